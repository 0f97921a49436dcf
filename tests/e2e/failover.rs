//! Several servers: losing one, losing the majority, and changing who they are.

mod ailments;

use std::{collections::BTreeSet, fs, process::Command};

use nix::sys::signal::{Signal, kill};
use torsion_tests::{
    Cluster, Load, Outcome, Site, User, is_installed, lacks, leader_of, torsion, wait_for,
    wait_until, with_role,
};

const SERVERS: [&str; 3] = ["server", "server2", "server3"];

pub fn three_servers(nodes: u32, slots: u32) -> Cluster {
    let cluster = Cluster::unstarted(User::admin());
    cluster.start(&format!("--servers 3 --nodes {nodes} --np {slots}"));
    cluster
}

pub fn leader(cluster: &Cluster, followers: usize) -> String {
    leader_of(followers, || cluster.sh("torsion servers"))
}

fn follower(cluster: &Cluster) -> String {
    wait_for("a follower", || with_role(&cluster.sh("torsion servers"), "follower").pop())
}

/// Stops leaders until this server leads.
fn elect(cluster: &Cluster, wanted: &str) {
    wait_until("that server to lead", || {
        let leader = leader(cluster, 2);
        if leader != wanted {
            cluster.kill(&leader);
            self::leader(cluster, 1);
            cluster.restart(&leader);
        }
        leader == wanted
    });
}

fn file_of(cluster: &Cluster, server: &str, file: &str) -> String {
    cluster.admin(&format!("cat {}/{server}/{file}", cluster.dir().display())).stdout
}

/// Returns the log that all of them have, once it tells of so many ends.
pub fn same_accounting(cluster: &Cluster, servers: &[&str], ends: usize) -> String {
    wait_for("the accounting logs to agree", || {
        let logs =
            servers.iter().map(|server| file_of(cluster, server, "server_priv/accounting/*"));
        let mut logs: BTreeSet<_> = logs.collect();
        logs.pop_first().filter(|log| logs.is_empty() && log.matches(";E;").count() == ends)
    })
}

#[test]
fn each_server_is_killed_in_turn_and_every_acknowledged_job_runs_once() {
    let cluster = three_servers(2, 4);
    let (load, work) = (Load::new(&cluster), cluster.work().display().to_string());
    cluster.write("sendmail", format!("#!/bin/sh\ngrep ^Subject >>{work}/mailbox\n"));
    cluster.qmgr(&format!("set server sendmail_path = {work}/sendmail"));
    let lasting = cluster.qsub_gated("-l nodes=2", "gate");
    cluster.wait_at("gate");
    let on = |host| {
        let cluster = &cluster;
        move |line: &str| cluster.sh_on(host, &cluster.user, line)
    };
    let jobs = load.during(&[&on("server"), &on("server3"), &on("n1")], || {
        let mut spared = BTreeSet::from(SERVERS.map(String::from));
        let mut strike = |victim: String| {
            cluster.kill(&victim);
            load.await_progress();
            cluster.restart(&victim);
            spared.remove(&victim);
            spared.first().cloned()
        };
        strike(leader(&cluster, 2));
        let mut next = strike(leader(&cluster, 2));
        while let Some(victim) = next {
            leader(&cluster, 2);
            next = strike(victim);
        }
        cluster.release("gate");
    });
    assert_eq!(cluster.finish(&lasting), Some(3));
    assert_eq!(load.lines("errors"), [""; 0]);
    assert_eq!(cluster.read("gate.began").lines().count(), 1);
    let log = same_accounting(&cluster, &SERVERS, jobs + 1);
    assert_eq!([";Q;", ";S;"].map(|kind| log.matches(kind).count()), [jobs + 1; 2]);
    let letters = load.lines("mailbox");
    assert!(!letters.is_empty() && BTreeSet::from_iter(&letters).len() == letters.len());
}

#[test]
fn a_leader_that_is_cut_off_is_replaced_and_does_nothing_more() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = Site::with_three_servers();
    let (load, ann) = (Load::new(&site.files), User::ann());
    let leader_for =
        |host, followers| leader_of(followers, || site.sh(host, &ann, "torsion servers"));
    let old = leader_for("beta", 2);
    let other = if old == "beta" { "gamma" } else { "beta" };

    let on = |host| {
        let (site, ann) = (&site, &ann);
        move |line: &str| site.sh(host, ann, line)
    };
    let jobs = load.during(&[&on(other), &on(&old)], || {
        site.cut_off(&old);
        assert_ne!(leader_for(other, 1), old);
        load.await_progress();
        site.sh(&old, &ann, "qstat").fails(30, "no majority");
        site.reconnect(&old);
        leader_for(&old, 2);
        load.await_progress();
    });
    let log = |host| site.root(host, "cat /var/spool/torque/server_priv/accounting/*").stdout;
    wait_until("the logs to agree", || {
        log(&old) == log(other) && log(other).matches(";E;").count() == jobs
    });
    let job = site.sh(other, &ann, "qsub -h job").ok();
    let listing = site.sh(&old, &ann, &format!("qstat -f {job}")).ok();
    assert!(listing.contains(&format!("Job_Owner = torsion-ann@{other}\n")), "{listing}");
    site.sh(other, &ann, "qmgr -c 'delete queue batch'").fails(2, "Unauthorized");
}

#[test]
fn without_a_majority_changes_are_refused_and_running_jobs_go_on() {
    let cluster = three_servers(1, 2);
    let running = cluster.qsub_gated("", "gate");
    let script = cluster.wait_at("gate");
    let survivor = leader(&cluster, 2);
    let lost: Vec<_> = SERVERS.into_iter().filter(|server| *server != survivor).collect();

    // The leader takes this job into its log, but cannot know what becomes of it.
    lost.iter().for_each(|server| kill(cluster.pid_of(server), Signal::SIGSTOP).unwrap());
    let doubtful =
        cluster.sh_on(&survivor, &cluster.user, "echo true | PBSAPITIMEOUT=1 qsub -h -N doubtful");
    assert!(doubtful.stderr.contains("may or may not") || doubtful.status == 111, "{doubtful:?}");
    lost.iter().for_each(|server| cluster.kill(server));

    wait_until("the leader to step down", || cluster.sh("qstat").stderr.contains("no majority"));
    let why =
        format!("2 of the 3 servers must be up, and this host cannot reach {}", lost.join(", "));
    for host in [&survivor, "server", "n1"] {
        cluster.sh_on(host, &cluster.user, "echo true | qsub -N refused").fails(30, &why);
    }
    assert!(Cluster::is_alive(script));
    cluster.release("gate");

    cluster.restart(lost[0]);
    leader(&cluster, 1);
    assert_eq!(cluster.finish(&running), Some(3));
    assert_eq!(cluster.sh("qselect -N refused").ok(), "");
    let is_there = !cluster.sh("qselect -N doubtful").ok().is_empty();
    assert!(!is_there || doubtful.stderr.contains("may or may not"), "{doubtful:?}");
}

#[test]
fn a_server_that_was_away_gets_a_snapshot_and_can_take_over() {
    let cluster = three_servers(1, 1);
    cluster.finish(&cluster.qsub("", "true"));
    let away = follower(&cluster);
    cluster.kill(&away);
    cluster.qmgr("set server keep_completed = 0");
    let ended = cluster.qsub("", "exit 7");
    cluster.finish(&ended);
    let held = cluster.qsub("-h -o out", "echo from the snapshot");
    // More than the log keeps.
    let journals = || SERVERS.into_iter().filter(|server| *server != away);
    let size = |server| {
        fs::metadata(cluster.dir().join(server).join("server_priv/replica/journal")).unwrap().len()
    };
    for number in 0..5 {
        cluster.write("large", format!("#{number}\n{}", "#".repeat(7 << 20)));
        cluster.sh("qdel $(qsub -h large)").ok();
    }
    wait_until("the logs to be cut", || journals().all(|server| size(server) < 32 << 20));

    cluster.restart(&away);
    wait_until("a snapshot", || {
        file_of(&cluster, &away, "restarts.log").contains("took the leader's snapshot")
    });
    same_accounting(&cluster, &SERVERS, 2);
    elect(&cluster, &away);
    assert_eq!(cluster.finish(&ended), Some(7));
    cluster.sh(&format!("qrls {held}")).ok();
    cluster.finish(&held);
    assert_eq!(cluster.read("out"), "from the snapshot\n");
}

#[test]
fn a_single_server_grows_into_three_and_can_then_be_removed() {
    let cluster = Cluster::up(1, 2);
    assert_eq!(with_role(&cluster.sh("torsion servers"), "single").len(), 1);
    assert!(!cluster.dir().join("server/server_priv/replica").exists());
    cluster.finish(&cluster.qsub("", "true"));
    let running = cluster.qsub_gated("", "gate");
    cluster.wait_at("gate");

    let ip =
        file_of(&cluster, "server", "server_priv/address").split(':').next().unwrap().to_owned();
    let join = |command: &str, name: &str, port: u16| {
        let home = cluster.dir().join(name).display().to_string();
        cluster.admin(&format!("mkdir -p {home}/server_priv; echo {ip}:{port} >{home}/server_priv/address; {command} -d {home}"))
    };
    let command = cluster.admin("torsion servers add server2").ok();
    cluster.guest("stray").join(&command.replace("servers join", "join")).fails(1, "for a server");
    join(&command, "server2", 15002).ok();
    join(&command, "server3", 15003).fails(1, "has been used");
    join(&cluster.admin("torsion servers add server3").ok(), "server3", 15003).ok();
    join(&cluster.admin("torsion servers add server3").ok(), "server4", 15004)
        .fails(1, "server3 is a server already");
    leader(&cluster, 2);
    assert_eq!(cluster.token("n9").split(' ').nth(2).unwrap().split(',').count(), 3);

    let first = cluster.pid_of("server");
    cluster.admin("torsion servers remove nobody").fails(1, "no server is called nobody");
    cluster.admin("torsion servers remove server").ok();
    wait_until("the removed server to stop", || !Cluster::is_alive(first));
    // The MOM's files name only the first server, and it has to know the others after a restart.
    cluster.kill("n1");
    cluster.restart("n1");
    cluster.release("gate");
    let on_second = |line: &str| cluster.sh_on("server2", &cluster.user, line);
    let listing = || on_second(&format!("qstat -f {running}")).ok();
    wait_until("the job to end", || listing().contains("job_state = C"));
    assert!(listing().contains("exit_status = 3"), "{}", listing());
    same_accounting(&cluster, &SERVERS[1..], 2);
    assert!(
        on_second("torsion servers")
            .ok()
            .ends_with("2 servers survive no more losses than 1 would")
    );
}

#[test]
fn a_survivor_whose_fellows_are_gone_for_good_can_stand_alone() {
    let cluster = three_servers(1, 1);
    let [held, overtaken] = [5, 6].map(|status| cluster.qsub("-h", &format!("exit {status}")));
    wait_until("both to be stored", || {
        file_of(&cluster, "server2", "server_priv/accounting/*").lines().count() == 2
    });
    let alone = format!("torsion servers alone -d {}/server2", cluster.dir().display());
    cluster.admin(&alone).fails(1, "already holds");
    cluster.kill("server2");
    cluster.sh(&format!("qrls {overtaken}")).ok();
    let missed = cluster.qsub("", "true");
    [&overtaken, &missed].into_iter().for_each(|job| assert!(cluster.finish(job).is_some()));
    ["server", "server3"].into_iter().for_each(|server| cluster.kill(server));

    fs::remove_dir_all(cluster.dir().join("server3/server_priv/replica")).unwrap();
    let start = format!("pbs_server -D -d {}/server3", cluster.dir().display());
    cluster.admin(&start).fails(1, "torsion servers alone");

    assert!(cluster.admin(&alone).ok().contains("Scheduling is off"));
    cluster.restart("server2");
    let next = cluster.qsub("", "true");
    assert!(next != missed && cluster.state(&next) == "Q");
    cluster.qmgr("set server scheduling = true");
    cluster.sh(&format!("qrls {held}")).ok();
    assert_eq!(cluster.finish(&held), Some(5));
}

#[test]
fn the_policy_and_the_nodes_are_edited_on_any_server_and_no_stale_copy_undoes_them() {
    let cluster = three_servers(1, 1);
    let edit = |server: &str, text: &str| {
        fs::write(cluster.dir().join(server).join("maui.cfg"), text).unwrap()
    };
    let await_policy = |servers: &[&str], text: &str| {
        wait_until("every copy", || {
            servers.iter().all(|server| file_of(&cluster, server, "maui.cfg") == text)
        });
        assert!(cluster.admin("showconfig").ok().contains(text.split_whitespace().last().unwrap()));
    };
    edit(&follower(&cluster), "QUEUETIMEWEIGHT 1111\n");
    await_policy(&SERVERS, "QUEUETIMEWEIGHT 1111\n");

    let away = follower(&cluster);
    let others: Vec<_> = SERVERS.into_iter().filter(|server| *server != away).collect();
    for (weight, stale_edit) in [(2222, None), (3333, Some("QUEUETIMEWEIGHT 9999\n"))] {
        cluster.kill(&away);
        let text = format!("QUEUETIMEWEIGHT {weight}\n");
        edit(others[0], &text);
        cluster.qmgr(&format!("create node spare{weight}"));
        await_policy(&others, &text);
        stale_edit.inspect(|text| edit(&away, text));
        cluster.restart(&away);
        await_policy(&SERVERS, &text);
        assert_eq!(file_of(&cluster, &away, "maui.cfg.rejected"), stale_edit.unwrap_or_default());
        wait_until("the nodes file", || {
            file_of(&cluster, &away, "server_priv/nodes").contains(&format!("spare{weight}"))
        });
    }

    cluster.kill(&away);
    let nodes = file_of(&cluster, &away, "server_priv/nodes") + "added np=3\n";
    fs::write(cluster.dir().join(&away).join("server_priv/nodes"), nodes).unwrap();
    cluster.restart(&away);
    wait_until("the new node", || cluster.sh("pbsnodes added").stdout.contains("np = 3"));

    cluster.down().ok();
    cluster.start("");
    leader(&cluster, 2);
    await_policy(&SERVERS, "QUEUETIMEWEIGHT 3333\n");
    cluster.sh("pbsnodes added spare2222 spare3333").ok();
}

#[test]
fn replication_brings_no_shared_library_into_the_binary() {
    if lacks("readelf", is_installed("readelf")) {
        return;
    }
    let needs = Outcome::of(Command::new("readelf").arg("-d").arg(torsion())).ok();
    assert!(
        needs.contains("[libc.") && !needs.contains("[libm.") && !needs.contains("[libgcc_s"),
        "{needs}"
    );
}

#[test]
fn five_servers_outlast_two_with_their_fairshare_and_their_authority() {
    let cluster = Cluster::unstarted(User::admin());
    cluster.write("maui.cfg", "FSPOLICY DEDICATEDPS\n");
    cluster.start("--servers 5 --sched-config maui.cfg");
    let job = cluster.qsub("", "sleep 1");
    cluster.finish(&job);
    let usage = || {
        let listing = cluster.admin("diagnose -f").ok();
        listing.lines().find(|line| line.starts_with(&cluster.user.name)).map(String::from)
    };
    let used = usage().unwrap();

    // A leader that has been stopped must not take what it remembers for the present.
    let sleeper = leader(&cluster, 4);
    let pid = cluster.pid_of(&sleeper);
    kill(pid, Signal::SIGSTOP).unwrap();
    let later = cluster.sh_on(&sleeper, &cluster.user, "echo true | qsub -h");
    kill(pid, Signal::SIGCONT).unwrap();
    assert_eq!(cluster.sh_on(&sleeper, &cluster.user, "qselect -s H").ok(), later.ok());

    for followers in [4, 3] {
        cluster.kill(&leader(&cluster, followers));
    }
    assert_eq!(usage(), Some(used));
    cluster.login("login");
}
