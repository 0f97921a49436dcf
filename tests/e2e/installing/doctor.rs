//! `torsion doctor`: each mistake is made, found, and where the fix is a command, mended by it.

use std::{io::Write, os::unix::net::UnixListener, thread};

use torsion_proto::{
    PROTOCOL, frame, version,
    wire::batch::{Reply, Request, reply},
};
use torsion_tests::{Cluster, Outcome, Site, User, is_installed, lacks, wait_until};

const HOME: &str = "/var/spool/torque";
/// This machine's other accounts are none of the tests' business.
const DOCTOR: &str = "torsion doctor --user torsion-ann";

/// Returns the fix for the finding that starts with these words.
#[track_caller]
fn finds(outcome: &Outcome, finding: &str) -> String {
    let least =
        if finding.starts_with("fault") { 2 } else { i32::from(finding.starts_with("warning")) };
    let fix = outcome.stdout.lines().skip_while(|line| !line.starts_with(finding)).nth(1);
    assert!(
        fix.is_some() && outcome.status >= least,
        "wanted {finding:?}: {}{}",
        outcome.stdout,
        outcome.stderr
    );
    fix.unwrap().strip_prefix("  fix: ").unwrap().into()
}

#[track_caller]
fn is_content(outcome: Outcome) {
    // Without root, or in a container, there may be no cgroups.
    let is_grave = |line: &str| {
        line.starts_with("fault") || line.starts_with("warning") && !line.contains("cgroups")
    };
    assert!(
        outcome.stdout.contains(": 0 faults") && !outcome.stdout.lines().any(is_grave),
        "{}",
        outcome.stdout
    );
    assert_eq!(outcome.status, i32::from(outcome.stdout.contains("warning:")));
}

/// Gives one host a version of a file in /etc that `sed` has changed.
fn edit(site: &Site, host: &str, file: &str, script: &str) {
    site.root(host, &format!("sed '{script}' /etc/{file} >{file}.{host} && chmod 644 {file}.{host} && mount --bind {file}.{host} /etc/{file}")).ok();
}

#[test]
fn what_a_host_lacks_is_named() {
    let cluster = Cluster::up(1, 1);
    let doctor = format!("$(command -v torsion) doctor --user {}", cluster.user.name);
    let says = |line: &str, finding: &str| {
        let findings = cluster.admin(line).stdout;
        assert!(findings.contains(finding), "{findings}");
    };
    says(&format!("env PATH=/nowhere {doctor}"), "there is no qsub on PATH");
    cluster.admin("qmgr -c 'unset server default_queue' -c 'delete queue batch'").ok();
    says(&doctor, "fault: server: there is no queue");
    let home = cluster.dir().join("n1");
    cluster.kill("n1");
    cluster.write(home.join("mom_priv/config"), "$tmpdir x\n");
    says(&format!("{doctor} -d {}", home.display()), "mom_priv/config, line 1");
}

#[test]
fn mistakes_in_the_servers_settings_are_mended_by_the_fixes_that_it_gives() {
    let cluster = Cluster::up(2, 1);
    let doctor = || cluster.admin(&format!("torsion doctor --user {}", cluster.user.name));
    is_content(doctor());
    for (mistake, finding) in [
        ("qmgr -c 'set server scheduling=false'", "fault: server: scheduling is off"),
        ("qstop batch", "fault: queue batch: it is stopped"),
        ("qdisable batch", "fault: queue batch: it is disabled"),
        ("qmgr -c 'unset server default_queue'", "warning: server: there is no default queue"),
        ("qmgr -c 'delete queue batch'", "fault: server: the default queue, batch, does not exist"),
        ("qmgr -c 'create queue q enabled=true,started=true'", "warning: queue q: it has no type"),
    ] {
        cluster.admin(mistake).ok();
        cluster.admin(&finds(&doctor(), finding)).ok();
        is_content(doctor());
    }

    cluster.qmgr("create queue r queue_type=route; create node n9");
    cluster.admin("pbsnodes -o -N 'bad fan' n1; torsion token late").ok();
    cluster.write(cluster.dir().join("server/maui.cfg"), "RESERVATIONDEPTH many");
    cluster.configure_node("n1", "$tmpdir x");
    cluster.kill("n2");
    wait_until("n2 to be down", || cluster.sh("pbsnodes -l n2").ok().contains("down"));
    let outcome = doctor();
    for finding in [
        "fault: server: every node is down or offline",
        "warning: queue r: it routes to no queue",
        "warning: n1: it is offline (bad fan)",
        "warning: n1: its pbs_mom keeps its old settings",
        "warning: n2: it is down",
        "warning: n9: it has not joined",
        "warning: late: it has a token",
    ] {
        finds(&outcome, finding);
    }
    assert!(outcome.stdout.contains("maui.cfg:1"), "{}", outcome.stdout);
    assert!(
        cluster
            .sh("PBS_DEFAULT=elsewhere torsion doctor")
            .stdout
            .contains("fix: unset that variable")
    );
    cluster.admin("torsion doctor n7").fails(2, "no node is called n7");
}

#[test]
fn each_step_of_the_way_to_the_server_is_told_apart() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = Site::of(&["head", "n1", "other"]);
    let doctor = |host| site.root(host, DOCTOR);
    finds(&doctor("n1"), "fault: n1: it belongs to no cluster");
    site.set_up("n1 --shared /home");
    is_content(doctor("n1"));
    finds(&site.sh("n1", &User::ann(), "torsion doctor"), "note: n1: this user may not");

    site.root("head", "qmgr -c 'set server allow_node_submit = true'").ok();
    finds(&site.sh("n1", &User::ann(), "torsion doctor"), "note: n1: the nodes' users");

    site.root("other", "torsion setup").ok();
    finds(&doctor("other"), "fault: server: there is no node");
    for (server, finding) in [
        ("heda", "the server's name, heda, does not resolve"),
        ("head:15009", "nothing listens at port 15009 of head (10.0.0.1)"),
        ("10.0.1.1", "port 15001 of 10.0.1.1 (10.0.1.1) cannot be reached"),
        ("other", "its certificate is refused: other:15001 is the server of another cluster"),
    ] {
        site.root("n1", &format!("echo {server} >{HOME}/server_name")).ok();
        finds(&doctor("n1"), &format!("fault: n1: {finding}"));
    }
    site.root("n1", &format!("echo head >{HOME}/server_name")).ok();

    for (host, daemon) in [("n1", "pbs_mom"), ("head", "pbs_server")] {
        site.stop_mom(host);
        site.stop_server(host);
        let fix = finds(&doctor(host), &format!("fault: {host}: {daemon} is not running"));
        site.root(host, fix.split('`').nth(1).unwrap()).ok();
    }
    site.wait_for_nodes();
    is_content(doctor("head"));

    edit(&site, "head", "passwd", "/^torsion-ann:/d");
    site.stop_server("head");
    site.root("head", "pbs_server").ok();
    site.wait_for_nodes();
    assert!(
        finds(&site.sh("n1", &User::ann(), "torsion doctor"), "fault: n1: commands fail")
            .contains("an account")
    );
    site.root("head", "torsion revoke n1").ok();
    assert!(
        finds(&doctor("n1"), "fault: n1: its certificate is refused").contains("torsion token n1")
    );

    site.root("head", "mount -o remount,size=90m /var/spool; ln -sf /bin/true /usr/local/bin/qsub")
        .ok();
    let outcome = doctor("head");
    finds(&outcome, "warning: head: the disk of the server's store has only");
    finds(&outcome, "warning: head: the qsub on PATH, /usr/local/bin/qsub, is not Torsion's");
    site.root("head", "mv ../torsion old; cp old ../torsion; rm old").ok();
    finds(&doctor("head"), "warning: head: pbs_server still runs a binary that has been replaced");
}

#[test]
fn what_a_node_lacks_is_seen_there_and_from_the_head_node() {
    if Site::is_out_of_reach() || ["faketime", "nft"].iter().any(|it| lacks(it, is_installed(it))) {
        return;
    }
    let site = Site::of(&["head", "n1", "n2", "n3", "login"]);
    site.set_up("'n[1-3]' --login login --shared /home");
    is_content(site.root("head", DOCTOR));
    finds(
        &site.root("head", "torsion doctor --user nobody-at-all n3"),
        "fault: n3: there is no account for nobody-at-all",
    );

    let config = format!("{HOME}/mom_priv/config");
    edit(&site, "n1", "passwd", "/^torsion-ann:/d");
    edit(&site, "n2", "passwd", "s|^\\(torsion-ann:x:\\)[0-9]*\\(.*\\)/home/|\\14242\\2/lost/|");
    site.root("n2", "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c tcp dport 15002 reject'").ok();
    site.root("n2", &format!("touch {HOME}/undelivered/1.head.OU")).ok();
    site.stop_mom("n3");
    site.root(
        "n3",
        &format!(
            "printf '$criu /no/criu\\n$rcpcmd /no/rcp\\n' >{config}; umount -l /sys/fs/cgroup"
        ),
    )
    .ok();
    let ahead = "FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -f +1h";
    site.root("n3", &format!("{ahead} pbs_mom -D >/dev/null 2>&1 &")).ok();
    wait_until("n3", || site.root("head", "pbsnodes n3").ok().contains("/no/criu"));

    // It finds the users by itself.
    let outcome = site.root("head", "torsion doctor");
    let line_for = |node: &str, words: &str| {
        outcome.stdout.lines().any(|line| line.contains(node) && line.contains(words))
    };
    assert!(line_for("fault: n1: there is no account for", "torsion-ann"), "{}", outcome.stdout);
    let outcome = site.root("head", DOCTOR);
    for finding in [
        "fault: n2: another node cannot reach its port 15002",
        "warning: n2: these homes do not exist: /lost/torsion-ann",
        "warning: n2: the output of torsion-ann's jobs cannot be copied to login",
        "warning: n2: there is output in undelivered/",
        "note: n2: these users have other uids than on head: torsion-ann",
        "warning: n3: the output of torsion-ann's jobs cannot be copied to login: there is no /no/rcp",
    ] {
        finds(&outcome, finding);
    }
    for words in [
        "ahead of that of head",
        "for want of cgroups, jobs are followed by descent",
        "cannot take checkpoints (/no/criu",
    ] {
        assert!(
            outcome.stdout.lines().any(|line| line.contains("n3") && line.contains(words)),
            "{words}: {}",
            outcome.stdout
        );
    }
    finds(&site.root("n1", DOCTOR), "fault: n1: there is no account for torsion-ann");
    let outcome = site.root("login", &format!("{ahead} {DOCTOR}"));
    assert!(finds(&outcome, "warning: login: the server's clock is").contains("timedatectl"));
    assert!(outcome.stdout.contains(" behind this host's"));

    // As Debian's installer leaves /etc/hosts.
    edit(&site, "head", "hosts", "s/10.0.0.1 /127.0.1.1 /");
    site.set_up("head");
    finds(&site.root("head", DOCTOR), "fault: head: other nodes look for it at 127.");
}

#[test]
fn a_server_of_another_release_is_named_as_the_cause() {
    let cluster = Cluster::unstarted(User::admin());
    std::fs::create_dir(cluster.work().join("server_priv")).unwrap();
    let listener = UnixListener::bind(cluster.work().join("server.sock")).unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let refusal = version::check("this command", PROTOCOL + 1).unwrap_err();
            let reply = Reply { kind: Some(reply::Kind::Refusal(refusal)), ..Reply::default() };
            let _ = frame::read::<Request>(&mut stream)
                .and_then(|_| stream.write_all(&frame::encode(&reply)));
        }
    });
    let outcome = cluster.torsion("doctor -d .");
    assert!(
        outcome.stdout.contains("upgrade the server first\n  fix: install one release"),
        "{outcome:?}"
    );
    assert_eq!(outcome.status, 2);
}
