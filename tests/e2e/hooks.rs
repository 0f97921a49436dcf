//! Prologues and epilogues.

use nix::unistd::Pid;
use torsion_tests::{Cluster, is_root, lacks, wait_until};

fn install(cluster: &Cluster, node: &str, name: &str, body: &str) {
    let path = cluster.dir().join(node).join("mom_priv").join(name);
    cluster.write(path, format!("#!/bin/sh\nwork={}\n{body}\n", cluster.work().display()));
}

#[test]
fn hooks_run_in_torques_order_with_its_arguments() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(2, 2);
    cluster.admin("mkdir -m 777 logs; : >logs/all; chmod 666 logs/all").ok();
    let log = r#"name=$(basename $0); echo "$name $PBS_NODENUM $(id -un) $(basename $PWD)" >>$work/logs/all
                 (IFS='|'; echo "$*"; env) >$work/logs/$name; echo "out of $name"; echo "error of $name" >&2"#;
    for node in ["n1", "n2"] {
        install(&cluster, node, "presetup.prologue", log);
        for moment in ["prologue", "epilogue"] {
            for variant in ["", ".user", ".parallel", ".user.parallel"] {
                install(&cluster, node, &format!("{moment}{variant}"), log);
            }
        }
    }
    cluster.sh("for own in before after; do printf '#!/bin/sh\necho own %s\n' $own >$own; chmod 700 $own; done").ok();
    let options = "-N h -A lab -v SECRET=1 -l nodes=2:ppn=2,prologue=before,epilogue=after";
    let job = cluster.qsub(options, "echo body; exit 3");
    assert_eq!(cluster.finish(&job), Some(3));

    assert_eq!(
        cluster.read("h.o0"),
        "out of presetup.prologue\nout of prologue\nout of prologue.user\nown before\nbody\nown after\nout of epilogue.user\nout of epilogue\n"
    );
    assert_eq!(cluster.read("h.e0").lines().filter(|line| line.starts_with("error of")).count(), 5);
    assert_eq!(
        cluster
            .read("logs/all")
            .replace("torsion-ann torsion-ann", "owner")
            .replace("root mom_priv", "root"),
        "prologue.parallel 1 root\nprologue.user.parallel 1 owner\npresetup.prologue 0 root\nprologue 0 root\nprologue.user 0 owner\n\
         epilogue.user.parallel 1 owner\nepilogue.parallel 1 root\nepilogue.user 0 owner\nepilogue 0 root\n"
    );
    let [before, after] = ["logs/prologue", "logs/epilogue"].map(|file| cluster.read(file));
    let arguments = |text: &str| -> Vec<String> {
        text.lines().next().unwrap().split('|').map(String::from).collect()
    };
    let (first, last) = (arguments(&before), arguments(&after));
    assert_eq!(first[..4], [&job, "torsion-ann", "torsion-ann", "h"]);
    assert!(
        first[4].ends_with(",neednodes=2:ppn=2") && first[7].ends_with(&format!("/jobs/{job}.SC"))
    );
    assert_eq!([&first[5..7], &last[7..9]], [["batch", "lab"]; 2]);
    assert!(last[4].parse::<u32>().unwrap() > 1 && last[6].starts_with("cput=00:00:0"), "{last:?}");
    assert_eq!((&last[5], last[9].as_str(), &last[10]), (&first[4], "3", &first[7]));
    for line in ["PBS_MSHOST=n1", "PBS_NP=4", "PBS_NUM_PPN=2", "PBS_RESOURCE_NODES=2:ppn=2"] {
        assert!(before.lines().any(|own| own == line), "no {line} in {before}");
    }
    assert!(!before.contains("SECRET") && !before.contains("\nTMPDIR"), "{before}");
}

#[test]
fn a_prologue_that_exits_1_ends_the_job_and_says_why() {
    let cluster = Cluster::up(1, 1);
    install(&cluster, "n1", "prologue", "echo no such project >&2; exit 1");
    install(&cluster, "n1", "epilogue", "echo status ${10}");
    let job = cluster.qsub("", "echo ran");
    assert_eq!(cluster.finish(&job), Some(-2));
    assert_eq!(cluster.read("STDIN.o0"), "status -2\n");
    assert!(cluster.read("STDIN.e0").starts_with("no such project\n=>> PBS: job not started"));
    assert!(
        cluster.comment(&job).contains("prologue failed on n1 (exit status 1: no such project)")
    );
}

#[test]
fn a_job_goes_elsewhere_when_a_nodes_prologue_fails_hangs_or_is_unsafe() {
    let cluster = Cluster::up(4, 1);
    install(&cluster, "n1", "prologue", "echo scratch is not mounted; exit 2");
    install(&cluster, "n2", "prologue", "echo $$ >$work/hung; exec sleep 600");
    cluster.configure_node("n2", "$prologalarm 1\n");
    install(&cluster, "n3", "prologue", "touch $work/unsafe");
    cluster.admin(&format!("chmod o+w {}/n3/mom_priv/prologue", cluster.dir().display())).ok();
    let job = cluster.qsub("", "echo once");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n4/0");
    assert_eq!(cluster.read("STDIN.o0"), "once\n");
    assert!(!cluster.work().join("unsafe").exists());
    assert!(!Cluster::is_alive(Pid::from_raw(cluster.read("hung").trim().parse().unwrap())));
    for (node, why) in
        [("n1", "scratch is not mounted"), ("n2", "more than 1 s"), ("n3", "written by others")]
    {
        let listing = cluster.admin(&format!("pbsnodes {node}")).ok();
        assert!(listing.contains(why), "{listing}");
    }
}

#[test]
fn a_jobs_own_prologue_has_only_its_owners_rights_and_holds_only_the_job() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 3);
    cluster.admin("printf '#!/bin/sh\ntouch $PBS_O_WORKDIR/ran\n' >roots; chmod 700 roots; cp roots open; chmod 777 open").ok();
    cluster.sh("ln -s roots link").ok();
    for (script, why) in
        [("link", "Permission denied"), ("open", "no one else's"), ("nosuch", "No such file")]
    {
        let job = cluster.qsub(&format!("-l prologue={script}"), "true");
        cluster.wait_for_state(&job, "H");
        assert!(cluster.comment(&job).contains(why), "{}", cluster.comment(&job));
    }
    assert!(!cluster.work().join("ran").exists());
}

#[test]
fn a_job_type_picks_its_own_hook_and_can_skip_none() {
    let cluster = Cluster::up(1, 4);
    for name in ["prologue", "prologue.gpu", "prologue.parallel"] {
        install(&cluster, "n1", name, "basename $0");
    }
    for (kind, hook) in
        [("gpu", "prologue.gpu\n"), ("other", "prologue\n"), ("parallel", "prologue\n")]
    {
        cluster.finish(&cluster.qsub(&format!("-T {kind} -o out"), "true"));
        assert_eq!(cluster.read("out"), hook);
    }
}

#[test]
fn precancel_runs_before_any_signal() {
    let cluster = Cluster::up(1, 1);
    install(
        &cluster,
        "n1",
        "epilogue.precancel",
        "kill -0 $(cat $work/gate.began) && echo alive >$work/seen",
    );
    let job = cluster.qsub_gated("", "gate");
    cluster.wait_at("gate");
    cluster.sh(&format!("qdel {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(271));
    assert_eq!(cluster.read("seen"), "alive\n");
}

#[test]
fn a_job_deleted_during_its_prologue_never_runs_and_gets_its_epilogue() {
    let cluster = Cluster::up(1, 1);
    let wait = "echo $$ >$work/gate.began; until [ -e $work/gate ]; do sleep 0.02; done";
    install(&cluster, "n1", "prologue.user", wait);
    install(&cluster, "n1", "epilogue", "echo ${10} >$work/status");
    let job = cluster.qsub("", "touch $PBS_O_WORKDIR/ran");
    let prologue = cluster.wait_at("gate");
    cluster.sh(&format!("qdel {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(271));
    assert!(!Cluster::is_alive(prologue) && !cluster.work().join("ran").exists());
    assert_eq!(cluster.read("status"), "271\n");
}

#[test]
fn a_service_that_roots_prologue_starts_outlives_the_job() {
    let cluster = Cluster::up(1, 1);
    let service = "(until [ -e $work/stop ] || [ ! -d $work ]; do sleep 0.05; done) & echo $! >$work/service.began";
    install(&cluster, "n1", "prologue", service);
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    assert!(Cluster::is_alive(cluster.wait_at("service")));
    cluster.release("stop");
}

#[test]
fn a_failing_prologue_on_a_sister_sends_the_job_elsewhere_or_ends_it() {
    let cluster = Cluster::up(3, 1);
    install(&cluster, "n2", "prologue.parallel", "echo no fabric; exit $(cat $work/status)");
    install(&cluster, "n2", "epilogue.parallel", "touch $work/tidied");
    cluster.write("status", "2");
    let job = cluster.qsub("-l nodes=2", "echo once");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n1/0+n3/0");
    assert_eq!(cluster.read("STDIN.o0"), "once\n");
    assert!(cluster.work().join("tidied").exists());

    let job = cluster.qsub("-l nodes=n1+n2", "touch $PBS_O_WORKDIR/ran");
    let shows_why = |node| cluster.admin(&format!("pbsnodes {node}")).ok().contains("no fabric");
    wait_until("the sister to rest with its reason", || {
        cluster.state(&job) == "Q" && shows_why("n2")
    });
    assert!(!shows_why("n1"));
    cluster.write("draft", "1");
    cluster.admin("mv draft status").ok();
    assert_eq!(cluster.finish(&job), Some(-2));
    assert!(cluster.comment(&job).contains("no fabric") && !cluster.work().join("ran").exists());
}

#[test]
fn a_node_that_keeps_failing_starts_goes_offline_with_a_note_and_no_job_is_lost() {
    let cluster = Cluster::up(2, 2);
    install(&cluster, "n1", "prologue", "echo scratch is not mounted; exit 2");
    let jobs = [(); 4].map(|()| cluster.qsub_gated("", "gate"));
    let offline = || cluster.admin("pbsnodes -n -l offline").ok();
    wait_until("the node to go offline", || !offline().is_empty());
    let listed = offline();
    assert!(listed.starts_with("n1 ") && listed.contains("jobs keep failing to start"), "{listed}");
    assert!(listed.contains("scratch is not mounted") && listed.lines().count() == 1, "{listed}");
    cluster.release("gate");
    assert_eq!(jobs.map(|job| cluster.finish(&job)), [Some(3); 4]);
}

#[test]
fn one_users_jobs_that_fail_everywhere_are_held_and_take_out_one_node_at_most() {
    let cluster = Cluster::up(3, 2);
    cluster.admin("pbsnodes -o n2 n3").ok();
    for node in ["n1", "n2", "n3"] {
        install(&cluster, node, "prologue", "[ $4 != doomed ] || exit 2");
    }
    let jobs = [(); 4].map(|()| cluster.qsub("-h -N doomed", "true"));
    cluster.sh(&format!("qrls {}", jobs.join(" "))).ok();
    wait_until("the only node to go", || cluster.admin("pbsnodes n1").ok().contains("offline"));
    cluster.admin("pbsnodes -c n2 n3").ok();
    wait_until("the jobs to be held", || {
        assert!(!cluster.admin("pbsnodes n2 n3").ok().contains("offline"));
        jobs.iter().all(|job| cluster.state(job) == "H")
    });
    assert!(cluster.comment(&jobs[0]).contains("held after 8 failed starts"));
    cluster.admin("pbsnodes -c n1").ok();
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=3", "true")), Some(0));
}

#[test]
fn an_interactive_job_shows_what_its_prologues_print() {
    let cluster = Cluster::up(1, 1);
    install(&cluster, "n1", "prologue", "echo welcome; echo warning >&2");
    let shown = cluster.sh("qsub -I -x 'echo body'").stdout;
    assert!(shown.contains("welcome\nwarning\nbody\n"), "{shown}");
}
