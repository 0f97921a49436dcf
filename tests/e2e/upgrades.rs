//! Programs of different releases, and daemons that are replaced under running jobs.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_proto::{
    PROTOCOL, frame,
    host::socket,
    wire::{
        batch::{Describe, Reply, Request, reply, request},
        node::{Hello, Report, nodes_client::NodesClient, report},
    },
};
use torsion_tests::{Cluster, parent_of, wait_until};

use crate::{
    failover::{leader, three_servers},
    trust::call,
};

#[test]
fn a_server_speaks_to_the_last_release_and_tells_others_which_side_to_upgrade() {
    let cluster = Cluster::up(1, 1);
    let as_command = |protocol| {
        let mut stream = socket::connect(&cluster.dir().join("server/server.sock")).unwrap();
        let kind = Some(request::Kind::Describe(Describe::default()));
        frame::write(&stream, &Request { protocol, kind }).unwrap();
        match frame::read::<Reply>(&mut stream).unwrap().kind {
            Some(reply::Kind::Refusal(refusal)) => Err(refusal.detail),
            _ => Ok(()),
        }
    };
    let as_mom = |protocol| {
        let hello = Hello { protocol, name: "n1".into(), ..Hello::default() };
        let reports = tokio_stream::once(Report { kind: Some(report::Kind::Hello(hello)) });
        call(&cluster, "server", Some(&cluster.dir().join("n1")), async |channel| {
            NodesClient::new(channel).join(reports).await
        })
    };
    type Speak<'a> = &'a dyn Fn(u32) -> Result<(), String>;
    let callers: [(&str, Speak); 2] = [("this command", &as_command), ("this pbs_mom", &as_mom)];
    for (caller, speak) in callers {
        assert_eq!([PROTOCOL - 1, PROTOCOL].map(speak), [Ok(()), Ok(())]);
        let [old, new] = [PROTOCOL - 2, PROTOCOL + 1].map(|protocol| speak(protocol).unwrap_err());
        assert!(old.ends_with(&format!("upgrade {caller}")), "{old}");
        assert!(new.ends_with("upgrade the server first"), "{new}");
    }
}

/// The shepherd above a job's process.
fn shepherd_of(pid: Pid) -> Pid {
    match fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().trim() {
        "pbs_mom" => pid,
        _ => shepherd_of(parent_of(pid)),
    }
}

#[test]
fn the_binary_is_replaced_and_every_daemon_restarted_under_a_running_job() {
    let cluster = three_servers(2, 1);
    let job = cluster.qsub_gated("-l nodes=2 -o out", "gate");
    let script = cluster.wait_at("gate");
    let (new, installed) = (cluster.dir().join("bin/new"), cluster.dir().join("bin/torsion"));
    cluster.admin(&format!("install {} {}", cluster.binary().display(), new.display())).ok();
    fs::rename(new, installed).unwrap();
    for daemon in ["server", "server2", "server3", "n1", "n2"] {
        let old = cluster.pid_of(daemon);
        kill(old, Signal::SIGTERM).unwrap();
        wait_until("a daemon to stop", || !Cluster::is_alive(old));
        cluster.restart(daemon);
        leader(&cluster, 2);
    }
    let shepherd = shepherd_of(script);
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(3));
    assert_eq!(cluster.read("out"), "before\nafter\n");
    wait_until("the old binary's shepherd to leave", || !Cluster::is_alive(shepherd));
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=2", "true")), Some(0));
}
