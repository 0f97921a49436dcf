//! No path that a job's owner can influence gains them a right, or makes root follow a link.

use std::{fs, path::Path};

use nix::sys::signal::{Signal, kill};
use torsion_tests::{Cluster, User, is_root, lacks, wait_until};

/// With `safe/file`, which only root may read or change, and `anns/file`.
fn cluster() -> Option<(Cluster, String)> {
    if lacks("root", is_root()) {
        return None;
    }
    let cluster = Cluster::up(1, 2);
    cluster.admin("mkdir -m 700 safe; echo secret >safe/file").ok();
    cluster.sh("mkdir anns; echo own >anns/file").ok();
    let work = cluster.work().display().to_string();
    cluster.configure_node("n1", format!("$tmpdir {work}\n"));
    Some((cluster, work))
}

#[track_caller]
fn assert_untouched(cluster: &Cluster) {
    let state = cluster.admin("stat -c '%U %a' safe safe/*; cat safe/* anns/*").ok();
    assert_eq!(state, "root 700\nroot 644\nsecret\nown");
}

#[test]
fn tmpdir_is_private_on_each_node_and_goes_whatever_is_in_it() {
    let cluster = Cluster::up(2, 1);
    // The directory is named after the job, and other tests' jobs must not take that name next.
    let number = 1_000_000 + std::process::id();
    cluster.qmgr(&format!("set server next_job_number = {number}"));
    cluster.sh("mkdir kept; echo own >kept/file").ok();
    let script = r#"pbsdsh -s sh -c 'touch $TMPDIR/file; stat -c "%n %U %a" $TMPDIR'
cd $TMPDIR; ln -s $PBS_O_WORKDIR/kept link; mkfifo fifo; mkdir -p closed/inner; touch closed/inner/file; chmod 0 closed/inner closed
deep=$(printf 'directory/%.0s' $(seq 300)); mkdir -p $deep
for round in 1 2 3 4 5; do mkdir -p new/$deep; mv directory new/$deep; mv new/directory .; done; chmod 0 ."#;
    let job = cluster.qsub("-l nodes=2 -v TMPDIR=/nosuch -o out -e err", script);
    assert_eq!((cluster.finish(&job), cluster.read("err").as_str()), (Some(0), ""));
    let output = cluster.read("out");
    let listed: Vec<_> = output.lines().map(|line| line.split_once(' ').unwrap()).collect();
    assert_ne!(listed[0].0, listed[1].0);
    for (path, rights) in listed {
        assert_eq!(rights, format!("{} 700", cluster.user.name));
        assert!(!Path::new(path).exists(), "{path}");
    }
    assert_eq!(cluster.read("kept/file"), "own\n");
}

#[test]
fn each_job_of_a_burst_finds_its_tmpdir_as_new_and_none_is_left() {
    let Some((cluster, work)) = cluster() else { return };
    cluster.admin("mkdir -m 1777 scratch; install -m 666 /dev/null found").ok();
    let config = format!("$tmpdir {work}/scratch\n$source_login_batch false\n");
    cluster.configure_node("n1", config);
    let script = format!(
        "#!/bin/sh\ncd $TMPDIR; echo $USER $(stat -c '%U %a' .) $(ls -A) >>{work}/found\n\
         case $PBS_ARRAYID in *3) touch left;; *6) chmod 777 .;; *9) rmdir $TMPDIR;; esac"
    );
    cluster.write("job.sh", script);
    let users = [User::ann(), User::bob()];
    cluster.qmgr("set queue batch started = false");
    for user in users.iter().cycle().take(4) {
        cluster.sh_as(user, "qsub -t 1-12 -j oe -o /dev/null job.sh").ok();
    }
    cluster.qmgr("set queue batch started = true");
    wait_until("every job to run", || cluster.read("found").lines().count() == 48);
    let as_new = users.map(|user| format!("{0} {0} 700", user.name));
    let found = cluster.read("found");
    assert!(found.lines().all(|line| as_new.contains(&line.into())), "{found}");
    wait_until("the directories to go", || cluster.admin("ls -A scratch").ok().is_empty());
}

#[test]
fn a_link_in_the_place_of_tmpdir_is_never_followed() {
    let Some((cluster, work)) = cluster() else { return };
    let job = cluster.qsub("-h", "echo $TMPDIR; rmdir $TMPDIR && ln -s anns $TMPDIR");
    cluster.sh(&format!("ln -s safe {job}; qrls {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(0));
    let used = cluster.read("STDIN.o0");
    assert!(
        used.starts_with(&format!("{work}/{job}.")) && fs::symlink_metadata(used.trim()).is_err()
    );
    assert_untouched(&cluster);
}

#[test]
fn swapping_directories_for_links_while_tmpdir_is_removed_gains_nothing() {
    let Some((cluster, work)) = cluster() else { return };
    let job = cluster.qsub("-h", "cd $TMPDIR; mkdir $(seq 500); touch $PBS_O_WORKDIR/filled");
    let race = format!(
        "qrls {job}; until [ -e filled ]; do sleep 0.01; done; cd {job} || exit\n\
         for name in $(seq 500); do mv $name x$name && ln -s {work}/safe $name || break; done"
    );
    cluster.sh(&race);
    assert_eq!(cluster.finish(&job), Some(0));
    assert_untouched(&cluster);
}

#[test]
fn a_killed_shepherd_leaves_no_tmpdir_and_no_cgroup() {
    let Some((cluster, work)) = cluster() else { return };
    let script = format!(
        "mkdir -p $TMPDIR/a/b; ln -s {work}/safe $TMPDIR/a; cat /proc/self/cgroup >{work}/cgroups\n\
                          awk '{{print $4}}' /proc/$PPID/stat >{work}/shepherd.began; sleep 600"
    );
    let job = cluster.qsub("-S /bin/bash", &format!("#!/bin/sh\n{script}"));
    kill(cluster.wait_at("shepherd"), Signal::SIGKILL).unwrap();
    assert_eq!(cluster.finish(&job), Some(-4));
    assert!(!cluster.work().join(&job).exists());
    let cgroups = cluster.read("cgroups");
    let name = cgroups
        .lines()
        .filter_map(|line| line.rsplit('/').next())
        .find(|it| it.starts_with("torsion."));
    let left =
        cluster.admin(&format!("find /sys/fs/cgroup -ignore_readdir_race -name {}", name.unwrap()));
    assert_eq!(left.stdout, "");
    assert_untouched(&cluster);
}

#[test]
fn staging_has_the_owners_rights_alone() {
    let Some((cluster, work)) = cluster() else { return };
    cluster.sh("ln -s safe/file link; echo forged >forged").ok();
    for item in [format!("{work}/stolen@n1:{work}/link"), format!("{work}/link@n1:{work}/forged")] {
        let job = cluster.qsub(&format!("-W stagein={item}"), "true");
        cluster.wait_for_state(&job, "H");
    }
    for item in
        [format!("{work}/link@n1:{work}/stolen"), format!("{work}/forged@n1:{work}/safe/file")]
    {
        let job = cluster.qsub(&format!("-W stageout={item}"), "true");
        cluster.finish(&job);
        assert!(cluster.attribute(&job, "comment").unwrap().contains("Permission denied"));
    }
    assert!(!cluster.work().join("stolen").exists());
    assert_untouched(&cluster);
}

#[test]
fn links_laid_in_a_spool_that_anyone_may_write_are_not_followed() {
    let Some((cluster, work)) = cluster() else { return };
    let home = cluster.dir().join("n1").display().to_string();
    cluster.admin(&format!("chmod 1777 {home}/spool")).ok();
    let job = cluster.qsub("-h -o nosuch/out -W umask=0", "echo precious");
    let links = format!(
        "ln -s {work}/safe/file {home}/spool/{job}.OU; ln -s {work}/safe {home}/undelivered/{job}.OU"
    );
    cluster.sh(&format!("{links}; qrls {job}")).ok();
    cluster.finish(&job);
    let comment = cluster.attribute(&job, "comment").unwrap();
    let kept = comment.rsplit(' ').next().unwrap();
    assert_eq!(cluster.sh(&format!("cat {kept}; stat -c %a {kept}")).ok(), "precious\n600");
    assert_untouched(&cluster);
}

#[test]
fn another_user_can_read_nothing_of_a_running_job() {
    let Some((cluster, _)) = cluster() else { return };
    let job = cluster.qsub_gated("-o nosuch/out -W umask=0 -v TOKEN=before", "gate");
    let (pid, home) = (cluster.wait_at("gate"), cluster.dir().join("n1").display().to_string());
    for file in [
        format!("{home}/mom_priv/jobs/{job}.SC"),
        format!("{home}/spool/{job}.OU"),
        format!("/proc/{pid}/environ"),
    ] {
        cluster.sh(&format!("grep -q before {file}")).ok();
        cluster.sh_as(&User::bob(), &format!("cat {file}")).fails(1, "Permission denied");
    }
}

#[test]
fn punctuation_in_an_output_path_is_only_a_name() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-d . -o 'new/-a;touch b`touch c`'", "mkdir new; echo out");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(
        cluster.sh("ls . new | xargs -0 echo -n; cat new/*").ok(),
        ".:\nSTDIN.e0\nnew\n\nnew:\n-a;touch b`touch c`\nout"
    );
}

#[test]
fn a_root_directory_of_the_owners_choice_gains_no_right() {
    let Some((cluster, work)) = cluster() else { return };
    let fill = "for program in /bin/sh /usr/bin/id; do cp --parents -L $program $(ldd $program | grep -o '/[^ ]*') jail; done";
    cluster
        .admin(&format!("mkdir jail; {fill}; chmod u+s jail/usr/bin/id; cp -a jail safe/.jail"))
        .ok();
    let job =
        cluster.qsub(&format!("-D {work}/jail -S /bin/sh -o out"), "[ -e /tmp ] || /usr/bin/id -u");
    assert_eq!(
        (cluster.finish(&job), cluster.read("out")),
        (Some(0), format!("{}\n", cluster.user.uid))
    );

    let job = cluster.qsub(&format!("-h -D {work}/jail -S /bin/sh"), "true");
    cluster.admin(&format!("mv jail gone; ln -s safe/.jail jail; qrls {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(-1));
    assert!(cluster.attribute(&job, "comment").unwrap().contains("Permission denied"));
}

#[test]
fn output_on_its_way_to_another_host_is_private_and_arrives_with_the_jobs_umask() {
    let Some((cluster, work)) = cluster() else { return };
    let copy = format!(
        "#!/bin/sh\ncd {work}; echo $1 >source; echo $$ >copy.began\n\
         until [ -e copy ]; do sleep 0.02; done; cp -p $1 ${{2#far:}}"
    );
    cluster.write("rcp", copy);
    cluster.configure_node("n1", format!("$rcpcmd {work}/rcp\n"));
    let options = format!("-W umask=022 -o far:{work}/out");
    let job = cluster.qsub(&options, "echo private; chmod 755 $TMPDIR");
    cluster.wait_at("copy");
    let spooled = cluster.dir().join(format!("n1/spool/{job}.OU")).display().to_string();
    for file in [spooled, cluster.read("source")] {
        cluster.sh_as(&User::bob(), &format!("cat {file}")).fails(1, "Permission denied");
    }
    cluster.release("copy");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.sh("cat out; stat -c %a out").ok(), "private\n644");
}

#[test]
fn another_users_directory_in_the_place_of_tmpdir_is_not_entered() {
    let Some((cluster, work)) = cluster() else { return };
    let script = format!(
        "rmdir $TMPDIR; cd {work}; echo $$ >gate.began; until [ -e gate ]; do sleep 0.02; done"
    );
    let job = cluster.admin(&format!("echo '{script}' | qsub")).ok();
    cluster.wait_at("gate");
    cluster.sh(&format!("mkdir {job}; echo own >{job}/file")).ok();
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.read(format!("{job}/file")), "own\n");
}

#[test]
fn a_huge_output_file_that_is_deleted_does_not_fill_the_spool() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-d . -o out", "truncate -s 200M out; rm out; echo; echo last");
    cluster.finish(&job);
    let comment = cluster.attribute(&job, "comment").unwrap();
    let kept = comment.rsplit(' ').next().unwrap();
    assert!(comment.contains("only its last") && fs::metadata(kept).unwrap().len() <= 64 << 20);
    assert_eq!(cluster.sh(&format!("tail -c 5 {kept}")).ok(), "last");
}
