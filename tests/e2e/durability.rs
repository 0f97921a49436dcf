//! The server's store under power cuts and damage, and the stores of earlier releases.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_tests::{
    Cluster, Disk, Outcome, User, is_installed, is_root, lacks, number_of, wait_for, wait_until,
};

const HOME: &str = "$PBS_SERVER_HOME";

fn private(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("server/server_priv")
}

fn run(line: &str) -> String {
    Outcome::of(Command::new("sh").args(["-c", line])).ok()
}

pub fn stop_server(cluster: &Cluster) {
    stop(cluster, "server");
}

pub fn stop(cluster: &Cluster, server: &str) {
    let server = cluster.pid_of(server);
    kill(server, Signal::SIGTERM).unwrap();
    wait_until("the server to stop", || !Cluster::is_alive(server));
}

pub fn listed(cluster: &Cluster) -> BTreeSet<String> {
    cluster.admin("qselect").ok().lines().map(Into::into).collect()
}

fn stand_still(process: Pid) {
    kill(process, Signal::SIGSTOP).unwrap();
    wait_until("a server to stand still", || {
        let mut threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
        threads.all(|thread| {
            let stat = fs::read_to_string(thread.path().join("stat"));
            stat.map_or(true, |stat| stat.to_uppercase().contains(") T "))
        })
    });
}

/// Cuts the power of all servers several times under four submitters. Returns the jobs that were lost.
fn lost_to_power_cuts(servers: &[&str], wrapper: &str, cuts: usize) -> Vec<String> {
    let cluster = Cluster::unstarted(User::admin());
    cluster.start(&format!("--servers {} --nodes 1 --np 2", servers.len()));
    let (work, each) = (cluster.work(), |act: &dyn Fn(&str)| servers.iter().for_each(|it| act(it)));
    let private = |server: &str| cluster.dir().join(server).join("server_priv");
    let image = |server: &str, cut: usize| work.join(format!("{server}.{cut}"));
    each(&|server| stop(&cluster, server));
    let disks =
        Vec::from_iter(servers.iter().map(|it| Disk::in_place_of(private(it), &image(it, 0))));
    each(&|server| cluster.restart_by(wrapper, server));
    cluster.qmgr("set server keep_completed = 0");
    // Long scripts of jobs that soon go, so that the store reuses its space.
    let submit = "until [ -e stop ]; do echo true | qsub -h >>acknowledged
        (echo exit; head -c 40000 /dev/urandom | od -x) | qsub -j oe -o /dev/null >/dev/null; done";
    let acknowledged = || fs::read_to_string(work.join("acknowledged")).unwrap_or_default();
    let cut_power = |cut| {
        let enough = acknowledged().lines().count() + fastrand::usize(2..8);
        wait_until("more jobs", || acknowledged().lines().count() >= enough);
        each(&|server| stand_still(cluster.pid_of(server)));
        let jobs = acknowledged();
        each(&|it| {
            drop(run(&format!("cp --sparse=always {:?} {:?}", image(it, 0), image(it, cut))))
        });
        each(&|server| kill(cluster.pid_of(server), Signal::SIGCONT).unwrap());
        jobs
    };
    let promised: Vec<_> = thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| cluster.sh(submit))));
        let promised = std::panic::catch_unwind(|| (1..=cuts).map(cut_power).collect());
        cluster.release("stop");
        promised.unwrap()
    });
    each(&|server| stop(&cluster, server));
    drop(disks);
    // With no MOM, nothing acts on what these servers decide.
    cluster.kill("n1");
    let mut lost = Vec::new();
    for (cut, jobs) in (1..).zip(promised) {
        let _disks =
            Vec::from_iter(servers.iter().map(|it| Disk::mount(&image(it, cut), private(it))));
        let check =
            |it| cluster.admin(&format!("torsion store check -d {:?}", cluster.dir().join(it)));
        if servers.iter().any(|server| check(server).status != 0) {
            lost.extend(jobs.lines().map(Into::into));
            continue;
        }
        // Its pid need not have reached the disk.
        each(&|it| fs::write(private(it).join("server.lock"), i32::MAX.to_string()).unwrap());
        // Any majority must do.
        let majority = servers.iter().cycle().skip(cut).take(servers.len() / 2 + 1);
        majority.clone().for_each(|server| cluster.restart(server));
        let kept =
            wait_for("a listing", || Some(cluster.admin("qselect")).filter(|it| it.status == 0));
        lost.extend(
            jobs.lines().filter(|&job| !kept.stdout.lines().any(|it| it == job)).map(Into::into),
        );
        majority.for_each(|server| stop(&cluster, server));
    }
    lost
}

fn can_cut_power() -> bool {
    !Disk::is_out_of_reach() && !lacks("strace", is_installed("strace"))
}

#[test]
fn no_acknowledged_job_is_lost_with_what_was_not_synced() {
    if can_cut_power() {
        let cuts = std::env::var("CUTS").map_or(6, |cuts| cuts.parse().unwrap());
        assert_eq!(lost_to_power_cuts(&["server"], "", cuts), [""; 0]);
    }
}

#[test]
fn no_acknowledged_job_is_lost_when_three_servers_lose_their_power_at_once() {
    if can_cut_power() {
        assert_eq!(lost_to_power_cuts(&["server", "server2", "server3"], "", 3), [""; 0]);
    }
}

#[test]
fn a_server_whose_syncs_are_skipped_loses_jobs_to_a_power_cut() {
    if can_cut_power() {
        let skipping = "strace -f -o /dev/null -e trace=fdatasync -e inject=fdatasync:retval=0";
        assert_ne!(lost_to_power_cuts(&["server"], skipping, 3), [""; 0]);
    }
}

fn fingerprint(cluster: &Cluster) -> String {
    cluster.admin(&format!("cd {HOME}/server_priv; find store* -type f | sort | xargs cksum")).ok()
}

/// Where the store's file has this text.
fn places_of(file: &Path, text: &str) -> Vec<u64> {
    let bytes = fs::read(file).unwrap();
    let windows = (0..).zip(bytes.windows(text.len()));
    windows.filter(|(_, window)| *window == text.as_bytes()).map(|(at, _)| at).collect()
}

fn open(file: &Path) -> fs::File {
    fs::File::options().write(true).open(file).unwrap()
}

#[test]
fn a_torn_last_record_is_dropped_and_logged() {
    let cluster = Cluster::up(1, 1);
    let [file, mark] = ["store/redo.0", "store.commit"].map(|name| private(&cluster).join(name));
    let kept = cluster.qsub("-h", "true");
    cluster.qsub("-h -N unfinished", "true");
    cluster.kill("server");
    // As if the server had died in the middle of that commit, and before it answered.
    open(&file).write_all_at(&[0; 8192], places_of(&file, "unfinished")[0]).unwrap();
    fs::write(mark, "1").unwrap();
    assert!(cluster.admin("torsion store check").ok().contains("a torn last record"));
    cluster.restart("server");
    assert_eq!(listed(&cluster), [kept].into());
    assert!(cluster.read(cluster.dir().join("server/restarts.log")).contains("torn last record"));
}

#[test]
fn damage_to_the_redo_log_is_refused_and_the_commits_around_it_are_recovered() {
    let cluster = Cluster::up(1, 1);
    let [first, _, last] =
        ["a", "spoilt", "c"].map(|name| cluster.qsub(&format!("-h -N {name}"), "true"));
    cluster.kill("server");
    let file = private(&cluster).join("store/redo.0");
    open(&file).write_all_at(b"S", places_of(&file, "spoilt")[0]).unwrap();
    let before = fingerprint(&cluster);
    cluster.admin(&format!("pbs_server -D -d {HOME}")).fails(1, "cannot be read, but");
    assert_eq!(fingerprint(&cluster), before);
    assert!(cluster.admin("torsion store recover").ok().contains("Lost: job 1 "));
    cluster.restart("server");
    assert_eq!(listed(&cluster), [first, last].into());
}

#[test]
fn a_store_without_its_redo_log_is_refused_and_the_loaders_complaints_are_no_damage() {
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h", "true");
    stop_server(&cluster);
    let checked = cluster.admin("LD_PRELOAD=/no/such/library.so torsion store check");
    assert!(checked.status == 0 && checked.stdout.contains(" 1 jobs"), "{checked:?}");
    cluster.admin(&format!("cd {HOME}/server_priv; rm store.commit store/redo.0")).ok();
    cluster.admin("torsion store check").fails(1, "the file redo.0 is missing");
}

#[test]
fn a_store_is_refused_without_its_count_of_commits_and_when_it_has_been_emptied() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-h", "true");
    stop_server(&cluster);
    let start = format!("pbs_server -D -d {HOME}");
    for damage in ["rm store.commit", "echo x >store.commit"] {
        cluster.admin(&format!("cd {HOME}/server_priv; {damage}")).ok();
        cluster.admin(&start).fails(1, "store.commit is missing, or spoilt");
        cluster.admin("torsion store recover").ok();
    }
    cluster.restart("server");
    assert_eq!(listed(&cluster), [job].into());
    stop_server(&cluster);
    cluster.admin(&format!("cd {HOME}/server_priv; rm -r store.commit store/*")).ok();
    cluster.admin(&start).fails(1, "the file db is missing");
}

#[test]
fn a_first_start_that_died_while_it_made_the_store_is_no_damage() {
    let cluster = Cluster::up(1, 1);
    cluster.down().ok();
    let clear =
        "rm -r store.commit store/* reserve ../../n1/mom_priv/tls; echo segment >store/conf";
    cluster.admin(&format!("cd {HOME}/server_priv; {clear}")).ok();
    cluster.restart("server");
    wait_until("the server", || cluster.admin("qstat -B").status == 0);
}

/// A server's first commit gives sled all that the redo log has.
fn empty_the_redo_log(cluster: &Cluster) {
    stop_server(cluster);
    cluster.restart("server");
    cluster.qmgr("set server comment = filed");
}

#[test]
fn damage_is_reported_the_files_are_kept_and_the_intact_jobs_are_recovered() {
    let cluster = Cluster::up(1, 1);
    let ran = cluster.qsub("", "echo >>$PBS_O_WORKDIR/runs");
    cluster.finish(&ran);
    for (first, last) in [(1, 29), (30, 35), (36, 60)] {
        let submit = r#"echo "exit $job # script-$job-" | qsub -h"#;
        cluster.sh(&format!("for job in $(seq {first} {last}); do {submit}; done")).ok();
        empty_the_redo_log(&cluster);
    }
    let jobs = listed(&cluster);
    stop_server(&cluster);
    let (file, saved) = (private(&cluster).join("store/db"), cluster.work().join("saved"));
    run(&format!("cp -a {} {}", private(&cluster).display(), saved.display()));
    let places = places_of(&file, "script-30-");
    let overwrite = |bytes: &[u8]| {
        places.iter().for_each(|&place| open(&file).write_all_at(bytes, place).unwrap());
    };
    // With how many jobs must be left.
    let damages: [(&str, usize, &dyn Fn()); 5] = [
        ("a flipped bit", 40, &|| overwrite(b"r")),
        ("zeroed blocks", 30, &|| overwrite(&[0; 4096])),
        ("a cut", 30, &|| open(&file).set_len(places[0]).unwrap()),
        ("a missing file", 0, &|| fs::remove_file(&file).unwrap()),
        ("a missing directory", 0, &|| fs::remove_dir_all(file.parent().unwrap()).unwrap()),
    ];
    for (damage, least, inflict) in damages {
        run(&format!("rm -r {1}; cp -a {} {1}", saved.display(), private(&cluster).display()));
        inflict();
        let before = fingerprint(&cluster);
        for command in [&format!("pbs_server -D -d {HOME}"), "torsion store check"] {
            let outcome = cluster.admin(command);
            assert!(!outcome.stderr.contains("panicked"), "{damage}: {outcome:?}");
            outcome.fails(1, "torsion store recover");
        }
        assert_eq!(fingerprint(&cluster), before, "{damage}");

        let report = cluster.admin("torsion store recover").ok();
        let old_files = report.rsplit(' ').next().unwrap().trim_end_matches('.');
        assert_eq!(
            run(&format!("cd {old_files}; find store* -type f | sort | xargs cksum")),
            before
        );
        cluster.restart("server");
        let kept = listed(&cluster);
        assert!(kept.len() >= least && kept.is_subset(&jobs), "{damage}: {kept:?}\n{report}");
        for job in &jobs {
            let is_named = report.contains(&format!("Lost: job {} ", number_of(job)));
            assert_ne!(kept.contains(job), is_named, "{damage}: {job}\n{report}");
        }
        if least > 0 {
            cluster.qmgr("set server scheduling = true");
            let early = jobs.iter().find(|job| job.starts_with("10.")).unwrap();
            cluster.sh(&format!("qrls {early}")).ok();
            assert_eq!(cluster.finish(early), Some(10), "{damage}");
            assert!(cluster.qsub("-h", "true").starts_with("2000000."));
        }
        stop_server(&cluster);
    }
    assert_eq!(cluster.read("runs"), "\n");
}

#[test]
fn a_store_that_is_damaged_anywhere_is_refused_or_whole() {
    let cluster = Cluster::up(1, 1);
    cluster.sh("for job in $(seq 20); do seq $job 9000 | qsub -h; done").ok();
    stop_server(&cluster);
    cluster.restart("server");
    cluster.qsub("-h", "true");
    stop_server(&cluster);
    let whole = cluster.admin("torsion store check").ok();
    assert!(whole.contains(" 21 jobs"), "{whole}");
    let mut rng = fastrand::Rng::with_seed(1);
    for file in fs::read_dir(private(&cluster).join("store")).unwrap().map(|f| f.unwrap().path()) {
        let Ok(intact) = fs::read(&file) else { continue };
        for round in 0..if file.ends_with("db") { 12 } else { 4 } {
            let (mut bytes, at) = (intact.clone(), rng.usize(..intact.len()));
            match round % 4 {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 => bytes.iter_mut().skip(at).take(4096).for_each(|byte| *byte = 0),
                2 => bytes.truncate(at),
                _ => bytes.iter_mut().skip(at).take(512).for_each(|byte| *byte = rng.u8(..)),
            }
            fs::write(&file, bytes).unwrap();
            match cluster.admin("torsion store check") {
                outcome if outcome.status == 0 => assert!(outcome.ok().starts_with(&whole)),
                outcome => outcome.fails(1, "it is damaged"),
            }
        }
        fs::write(&file, intact).unwrap();
    }

    // Without the damaged file, nothing is missing.
    cluster
        .admin(&format!("for file in {HOME}/server_priv/store/snap*; do echo >$file; done"))
        .ok();
    assert!(cluster.admin("torsion store recover").ok().contains("nothing is lost"));
    assert_eq!(cluster.admin("torsion store check").ok(), whole);
}

/// Each line of a listing under the job that it is about, but for those that change with time.
fn facts(listing: &str) -> BTreeSet<(String, String)> {
    let mut job = "";
    let is_passing = |line: &&str| {
        let passing = ["comment", "resources_used", "Walltime.Remaining", "session_id", "#"];
        line.is_empty() || passing.iter().any(|name| line.trim().starts_with(name))
    };
    let lines = listing.lines().filter(|line| !is_passing(line)).map(|line| {
        if !line.starts_with(' ') {
            job = line;
        }
        (job.into(), line.trim().into())
    });
    lines.collect()
}

fn open_fixture(format: u32, waiting: &[&str]) {
    if lacks("root", is_root()) {
        return;
    }
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}"));
    let cluster = Cluster::up(3, 1);
    cluster.down().ok();
    let unpack = format!("tar -xzf {}.tar.gz", fixture.display());
    let clear = "rm -r server_priv/store* server_priv/nodes ../n?/mom_priv/tls";
    cluster.admin(&format!("cd {HOME}; {clear}; {unpack}")).ok();
    assert!(cluster.admin("torsion store check").ok().contains(&format!("format {format},")));

    cluster.restart("server");
    wait_until("the server's socket", || cluster.admin("qstat -B").status == 0);
    let list = "export TZ=UTC; qstat -f -1 0; qstat -f -1 -t; qmgr -c 'print server'
                qmgr -c 'print node n1'; torsion hosts";
    let then = facts(&fs::read_to_string(fixture.with_extension("txt")).unwrap());
    let now = facts(&cluster.admin(list).ok());
    assert_eq!(&then - &now, BTreeSet::new());
    let jobs = |facts: &BTreeSet<(String, String)>| {
        facts.iter().filter(|(_, line)| line.starts_with("Job Id")).count()
    };
    assert_eq!(jobs(&now), jobs(&then));
    assert!(cluster.admin("showres").ok().contains("works"));
    assert!(cluster.admin("showconfig").ok().contains("DEDICATEDPS"));
    let export = cluster.admin("torsion store export").ok();
    let mut lines = export.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let usage = lines.find(|line| line["kind"] == "usage" && line["name"] == cluster.user.name[..]);
    assert!(usage.unwrap()["core_seconds"].as_f64().unwrap() > 0.0);
    stop_server(&cluster);

    cluster.start("--nodes 3 --np 1");
    cluster.qmgr("set queue stopped started = true");
    cluster.sh("qrls 3 && qrls -t 5 '6[]'").ok();
    let statuses: BTreeMap<_, _> = waiting.iter().map(|&job| (job, cluster.finish(job))).collect();
    assert_eq!(statuses, waiting.iter().map(|&job| (job, Some(7))).collect());
}

const WAITING: [&str; 8] = ["3", "4", "5", "6[1]", "6[3]", "6[4]", "6[5]", "6[6]"];

#[test]
fn a_store_of_format_1_opens_whole_and_its_jobs_run() {
    open_fixture(1, &WAITING);
}

#[test]
fn a_store_of_format_2_opens_whole_and_its_jobs_run() {
    open_fixture(2, &[&WAITING[..], &["7", "11"]].concat());
}

#[test]
fn a_store_of_format_3_opens_whole_and_its_jobs_run() {
    open_fixture(3, &[&WAITING[..], &["7", "11"]].concat());
}
