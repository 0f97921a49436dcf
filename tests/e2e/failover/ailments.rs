//! Servers that are neither well nor plainly down, and commands that come at a bad moment.

use std::{fs, time::Duration};

use nix::sys::signal::{Signal, kill};
use prost::Message;
use torsion_proto::{
    PROTOCOL, host,
    tls::{Authority, Credentials, SERVER_NAME},
    wire::replication::{Canvass, Identity, peers_client::PeersClient},
};
use torsion_tests::{Cluster, Disk, Site, User, leader_of, wait_for, wait_until, with_role};

use super::{SERVERS, elect, file_of, follower, leader, same_accounting, three_servers};
use crate::durability::stop;

/// Restarts server2 with each of these, under the cluster's directory, on a disk of its own.
fn give_own_disks<const N: usize>(cluster: &Cluster, directories: [&str; N]) -> [Disk; N] {
    cluster.kill("server2");
    let disks = directories.map(|directory| {
        let image = cluster.work().join(directory.replace('/', "."));
        Disk::in_place_of(cluster.dir().join(directory), &image)
    });
    cluster.restart("server2");
    disks
}

#[test]
fn a_leader_whose_disk_hangs_gives_way() {
    if Disk::is_out_of_reach() {
        return;
    }
    let cluster = three_servers(1, 1);
    let [disk] = give_own_disks(&cluster, ["server2"]);
    for is_idle in [false, true] {
        elect(&cluster, "server2");
        let frozen = disk.freeze();
        if is_idle {
            wait_until("another leader", || {
                with_role(&cluster.sh("torsion servers"), "leader").iter().any(|it| it != "server2")
            });
        }
        assert_eq!(cluster.finish(&cluster.qsub("", "exit 4")), Some(4));
        drop(frozen);
    }
    leader(&cluster, 2);
    same_accounting(&cluster, &SERVERS, 2);
    wait_until("a word in its log", || {
        file_of(&cluster, "server2", "restarts.log").contains("hung")
    });
}

#[test]
fn a_server_whose_logs_hang_does_not_keep_the_lead_or_take_it() {
    if Disk::is_out_of_reach() {
        return;
    }
    let cluster = three_servers(1, 1);
    cluster.qmgr("set server log_events = 511");
    let [logs, accounting] =
        give_own_disks(&cluster, ["server2/server_logs", "server2/server_priv/accounting"]);
    elect(&cluster, "server2");
    let run_a_job = || assert_eq!(cluster.finish(&cluster.qsub("", "exit 4")), Some(4));
    let frozen = logs.freeze();
    run_a_job();
    drop(frozen);

    // Its raft log works, so it could win an election.
    let _frozen = accounting.freeze();
    for _ in 0..3 {
        run_a_job();
        let old = leader(&cluster, 2);
        stop(&cluster, &old);
        cluster.restart(&old);
    }
    run_a_job();
}

#[test]
fn a_server_that_hangs_passes_its_log_on_when_it_has_the_longest() {
    if Disk::is_out_of_reach() {
        return;
    }
    let cluster = three_servers(1, 1);
    let [disk] = give_own_disks(&cluster, ["server2/server_logs"]);
    elect(&cluster, "server3");
    let _frozen = disk.freeze();
    wait_until("it to notice", || file_of(&cluster, "server2", "restarts.log").contains("hung"));
    cluster.kill("server");
    let job = cluster.qsub("-h", "exit 4");
    cluster.kill("server3");
    cluster.restart("server");
    wait_until("a leader", || cluster.sh(&format!("qrls {job}")).status == 0);
    assert_eq!(cluster.finish(&job), Some(4));
}

#[test]
fn a_follower_whose_files_have_gone_back_in_time_catches_up() {
    let cluster = three_servers(1, 1);
    leader(&cluster, 2);
    let (server, copy) = (follower(&cluster), cluster.dir().join("copy"));
    let private = cluster.dir().join(&server).join("server_priv");
    cluster.kill(&server);
    cluster.admin(&format!("cp -a {} {}", private.display(), copy.display())).ok();
    cluster.restart(&server);
    cluster.finish(&cluster.qsub("", "true"));
    same_accounting(&cluster, &SERVERS, 1);

    cluster.kill(&server);
    fs::remove_dir_all(&private).unwrap();
    fs::rename(copy, private).unwrap();
    cluster.restart(&server);
    cluster.finish(&cluster.qsub("", "true"));
    same_accounting(&cluster, &SERVERS, 2);
}

#[test]
fn a_server_is_not_removed_in_the_moment_after_another_is_lost() {
    let cluster = three_servers(1, 1);
    let head = leader(&cluster, 2);
    let others: Vec<_> = SERVERS.into_iter().filter(|server| *server != head).collect();
    cluster.kill(others[0]);
    let remove = format!("torsion servers remove {}", others[1]);
    cluster.sh_on(&head, &User::admin(), &remove).fails(1, "too few servers would be up");
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
}

#[test]
fn qterm_stops_one_server_even_if_its_answer_is_lost() {
    let cluster = three_servers(1, 1);
    // On a slow machine the election may be over before it asks.
    wait_until("an answer to be lost", || {
        let (old, relay) = (leader(&cluster, 2), follower(&cluster));
        let (pid, all) =
            (cluster.pid_of(&old), SERVERS.map(|server| (server, cluster.pid_of(server))));
        kill(pid, Signal::SIGSTOP).unwrap();
        let told = cluster.sh_on(&relay, &User::admin(), "qterm");
        cluster.kill(&old);
        let stopped =
            || all.into_iter().find(|&(_, other)| other != pid && !Cluster::is_alive(other));
        if told.status == 0 {
            cluster.restart(wait_for("the new leader to stop", stopped).0);
            cluster.restart(&old);
            return false;
        }
        assert!(told.stderr.contains("may or may not"), "{told:?}");
        cluster.qsub("-h", "true");
        assert_eq!(stopped(), None);
        true
    });
}

#[test]
fn servers_that_cannot_reach_each_other_say_so_to_a_host_that_reaches_them_all() {
    if Site::is_out_of_reach() {
        return;
    }
    let (site, ann) = (Site::with_three_servers(), User::ann());
    leader_of(2, || site.sh("n1", &ann, "torsion servers"));
    let isolate = |is_on| {
        for host in ["alpha", "beta", "gamma"] {
            site.root("n1", &format!("ip link set {host} type bridge_slave isolated {is_on}")).ok();
        }
    };
    isolate("on");
    for (host, why) in [("n1", "and reach each other"), ("beta", "cannot reach alpha, gamma")] {
        wait_until("a refusal", || site.sh(host, &ann, "qstat").stderr.contains(why));
        site.sh(host, &ann, "echo true | qsub -h").fails(30, "no majority");
    }
    isolate("off");
    leader_of(2, || site.sh("n1", &ann, "torsion servers"));
    assert_eq!(site.sh("n1", &ann, "qselect").ok(), "");
}

#[test]
fn a_bad_edit_of_the_policy_that_is_undone_leaves_no_error_behind() {
    let cluster = three_servers(1, 1);
    leader(&cluster, 2);
    let server = follower(&cluster);
    let file = cluster.dir().join(&server).join("maui.cfg");
    let shown = || cluster.admin("showconfig 2>&1; torsion doctor 2>&1").stdout;
    fs::write(&file, "QUEUETIMEWEIGHT 1111\n").unwrap();
    wait_until("the policy", || shown().contains("1111"));
    for is_restarted in [false, true] {
        fs::write(&file, "QUEUETIMEWEIGHT heavy\n").unwrap();
        wait_until("the error", || shown().contains("heavy"));
        if is_restarted {
            wait_until("its server to have heard", || {
                file_of(&cluster, &server, "server_logs/server.log")
                    .matches("cannot be used")
                    .count()
                    > 1
            });
            cluster.kill(&server);
        }
        fs::write(&file, "QUEUETIMEWEIGHT 1111\n").unwrap();
        if is_restarted {
            cluster.restart(&server);
        }
        wait_until("the error to go", || !shown().contains("heavy"));
    }
}

#[test]
fn no_server_votes_for_one_that_writes_a_newer_store_format() {
    let cluster = three_servers(1, 1);
    let identity = fs::read(cluster.dir().join("server2/server_priv/replica/identity")).unwrap();
    let Identity { server, authority, .. } = Identity::decode(&identity[..]).unwrap();
    let certified = Authority::open(&authority.unwrap()).unwrap().certify_server(host::now(), 600);
    let (credentials, server) =
        (Credentials::of_server(&certified.unwrap()).unwrap(), server.unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let canvass = |format: u64| {
        let mut request = tonic::Request::new(Canvass { is_trial: true, ..Canvass::default() });
        for (name, number) in [("to", server.id), ("protocol", PROTOCOL.into()), ("format", format)]
        {
            request.metadata_mut().insert(name, number.into());
        }
        runtime.block_on(async {
            let channel =
                credentials.channel(&server.address, SERVER_NAME, Duration::from_secs(60));
            PeersClient::new(channel).elect(request).await
        })
    };
    canvass(3).unwrap();
    assert!(canvass(1000).unwrap_err().message().ends_with("upgrade server server2"));
}
