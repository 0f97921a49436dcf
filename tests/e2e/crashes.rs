//! `kill -9` at bad moments: an acknowledged job runs exactly once, and tells its true end.

mod shepherds;

use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
};

use torsion_proto::{
    frame,
    host::socket,
    wire::batch::{Reply, Request},
};
use torsion_tests::{
    Cluster, Outcome, is_installed, is_root, lacks, parent_of, wait_for, wait_until,
};

const LAST_PID: &str = "/proc/sys/kernel/ns_last_pid";

fn sorted(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

#[test]
fn under_repeated_kills_every_acknowledged_job_runs_exactly_once() {
    const KILLS: usize = 45;
    let cluster = Cluster::up(2, 8);
    let long = cluster.qsub_gated("", "long");
    cluster.wait_at("long");
    // Its exit status follows from its number, and some are still running at each kill.
    cluster.write("job.sh", "#!/bin/sh\necho $PBS_JOBID >>$PBS_O_WORKDIR/ran\nn=${PBS_JOBID%%.*}; sleep 0.0$((n % 5)); echo $n; exit $((n % 7))");
    let client = "until [ -e enough ]; do qsub -j oe job.sh || exit; done";
    let acknowledged = thread::scope(|scope| {
        let clients = [(); 4].map(|()| scope.spawn(|| cluster.sh(client).ok()));
        let killer = scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(12);
            for _ in 0..KILLS {
                let goal = cluster.lines_in("ran").len() + random.usize(1..12);
                wait_until("more jobs to run", || cluster.lines_in("ran").len() >= goal);
                let victims = [&["server"][..], &["server"], &["n1"], &["n2"], &["server", "n1"]]
                    [random.usize(..5)];
                victims.iter().for_each(|daemon| cluster.kill(daemon));
                victims.iter().for_each(|daemon| cluster.restart(daemon));
            }
        });
        let killed = killer.join();
        cluster.release("enough");
        killed.unwrap();
        sorted(
            clients
                .into_iter()
                .flat_map(|client| sorted(client.join().unwrap().lines().map(String::from))),
        )
    });
    assert_eq!(cluster.state(&long), "R");
    cluster.release("long");
    wait_until("every job to end", || cluster.sh("qstat -c").ok().is_empty());

    assert_eq!(
        acknowledged.iter().collect::<BTreeSet<_>>().len(),
        acknowledged.len(),
        "an id was given twice"
    );
    assert_eq!(sorted(cluster.lines_in("ran")), acknowledged);
    assert_eq!(
        (cluster.finish(&long), cluster.read("STDIN.o0").as_str()),
        (Some(3), "before\nafter\n")
    );
    let accounting = cluster.accounting();
    for kind in ["Q;", "S;", "E;"] {
        let ids =
            accounting.iter().filter_map(|record| record.strip_prefix(kind)?.split(';').next());
        assert_eq!(
            sorted(ids.filter(|id| *id != long).map(String::from)),
            acknowledged,
            "{kind} records"
        );
    }
    for record in accounting
        .iter()
        .filter_map(|record| record.strip_prefix("E;"))
        .filter(|r| !r.starts_with(&long))
    {
        let number: u32 = record.split('.').next().unwrap().parse().unwrap();
        assert!(record.contains(&format!(" Exit_status={} ", number % 7)), "{record}");
        assert_eq!(cluster.read(format!("job.sh.o{number}")), format!("{number}\n"));
    }
}

#[test]
fn an_array_keeps_its_slot_limit_and_its_count_across_kills() {
    let cluster = Cluster::up(2, 8);
    let array = cluster.qsub(
        "-t 1-40%4 -j oe",
        "cd $PBS_O_WORKDIR; echo + $PBS_ARRAYID >>log; sleep 0.1; echo - >>log",
    );
    for progress in [10, 30, 50] {
        wait_until("members to run", || cluster.lines_in("log").len() >= progress);
        cluster.kill("server");
        cluster.restart("server");
    }
    cluster.finish(&array);
    let log = cluster.lines_in("log");
    let began = log.iter().filter_map(|line| line.strip_prefix("+ ").map(String::from));
    assert_eq!(sorted(began), sorted((1..=40).map(|index| index.to_string())));
    let at_once = log.iter().scan(0, |running, line| {
        *running += if line == "-" { -1 } else { 1 };
        Some(*running)
    });
    assert!(at_once.max() <= Some(4));
}

/// Runs qsub through a relay that passes its request on, but loses the first `lost` replies.
fn qsub_losing_replies(cluster: &Cluster, options: &str, lost: usize, answered: usize) -> Outcome {
    let relay = tempfile::tempdir_in(cluster.work()).unwrap();
    let listener = socket::listen(&relay.path().join("server.sock")).unwrap();
    cluster.admin(&format!("chmod -R a+rwx {}", relay.path().display())).ok();
    let line = format!("echo true | PBS_SERVER_HOME={} qsub -h {options}", relay.path().display());
    thread::scope(|scope| {
        let qsub = scope.spawn(|| cluster.sh(&line));
        for attempt in 0..lost + answered {
            let (mut command, _) = listener.accept().unwrap();
            let mut server = socket::connect(&cluster.dir().join("server/server.sock")).unwrap();
            frame::write(&server, &frame::read::<Request>(&mut command).unwrap()).unwrap();
            let reply: Reply = frame::read(&mut server).unwrap();
            if attempt >= lost {
                frame::write(&command, &reply).unwrap();
            } else if attempt == 0 {
                cluster.kill("server");
                cluster.restart("server");
                cluster.sh("qstat").ok();
            }
        }
        drop(listener);
        qsub.join().unwrap()
    })
}

#[test]
fn a_lost_reply_makes_no_second_job() {
    let cluster = Cluster::up(1, 1);
    assert!(qsub_losing_replies(&cluster, "", 2, 1).ok().starts_with("0."));
    assert_eq!(cluster.sh("qstat | grep -c batch").ok(), "1");
}

#[test]
fn qsub_that_never_hears_back_does_not_claim_a_refusal() {
    let cluster = Cluster::up(1, 1);
    qsub_losing_replies(&cluster, "-b 1", 1, 0).fails(111, "may or may not have been carried out");
}

#[test]
fn a_job_that_ends_while_its_mom_is_dead_is_not_confused_with_an_heir_to_its_pids() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub_gated("", "gate");
    let script = cluster.wait_at("gate");
    let pids = [script, parent_of(script), parent_of(parent_of(script))];
    cluster.kill("n1");
    cluster.release("gate");
    let mut heirs = pids.map(|pid| {
        // Another process may take the pid first.
        wait_for("the pid to be had again", || {
            (!fs::exists(format!("/proc/{pid}")).unwrap()).then_some(())?;
            let last = fs::read_to_string(LAST_PID).unwrap();
            fs::write(LAST_PID, (pid.as_raw() - 1).to_string()).unwrap();
            let mut heir = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            // Or the pids that other tests watch would be given out again too.
            fs::write(LAST_PID, last.trim()).unwrap();
            if heir.id() == pid.as_raw() as u32 {
                return Some(heir);
            }
            heir.wait().unwrap();
            None
        })
    });
    cluster.restart("n1");
    assert_eq!(cluster.finish(&job), Some(3));
    assert_eq!(cluster.read("STDIN.o0"), "before\nafter\n");
    cluster.down().ok();
    assert!(heirs.iter_mut().all(|heir| heir.wait().unwrap().success()), "an heir was signalled");
}

#[test]
fn walltime_holds_with_neither_server_nor_mom() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub_gated("-l walltime=3", "never");
    let pid = cluster.wait_at("never");
    cluster.kill("server");
    cluster.kill("n1");
    wait_until("the job to be killed", || !Cluster::is_alive(pid));
    cluster.restart("n1");
    cluster.restart("server");
    assert_eq!(cluster.finish(&job), Some(-11));
}

#[test]
fn a_damaged_store_is_refused_rather_than_opened_short() {
    let cluster = Cluster::up(1, 1);
    cluster.sh("for job in $(seq 20); do echo true | qsub -h; done").ok();
    cluster.kill("server");
    let data = fs::File::options()
        .write(true)
        .open(cluster.dir().join("server/server_priv/store/redo.0"))
        .unwrap();
    data.set_len(5000).unwrap();
    cluster.admin("pbs_server -D -d $PBS_SERVER_HOME").fails(1, "it is damaged");
}

#[test]
fn no_job_is_acknowledged_before_the_store_is_synced() {
    if lacks("root and strace", is_root() && is_installed("strace")) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let (trace, server) = (cluster.work().join("trace"), cluster.pid_of("server").to_string());
    let mut strace = Command::new("strace")
        .args([
            "-f",
            "-y",
            "-s",
            "9000",
            "-e",
            "trace=pwrite64,fdatasync,sendto",
            "-p",
            &server,
            "-o",
        ])
        .arg(&trace)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut messages = BufReader::new(strace.stderr.take().unwrap()).lines();
    assert!(messages.next().unwrap().unwrap().contains("attached"));
    let job = cluster.qsub("-h -N traced", "true");
    cluster.kill("server");
    strace.wait().unwrap();

    let trace = fs::read_to_string(trace).unwrap();
    let mut calls =
        trace.lines().take_while(|call| !(call.contains("sendto(") && call.contains(&job)));
    assert!(calls.any(|call| call.contains("/store/redo.") && call.contains("traced")), "{trace}");
    assert!(
        calls.any(|call| call.contains("fdatasync(") && call.contains("/store/redo.")),
        "{trace}"
    );
    assert!(trace.lines().any(|call| call.contains("sendto(") && call.contains(&job)), "{trace}");
}

#[test]
fn the_accounting_directory_can_be_moved_away_under_the_server() {
    let cluster = Cluster::up(1, 1);
    cluster.admin("mv $PBS_SERVER_HOME/server_priv/accounting old").ok();
    let job = cluster.qsub("-h", "true");
    let log = cluster.accounting();
    assert!(log.len() == 1 && log[0].starts_with(&format!("Q;{job};queue=batch ")), "{log:?}");
}
