//! `torsion setup`, where there is no systemd.

use torsion_tests::{Site, User};

const HOME: &str = "/var/spool/torque";

#[test]
fn setup_again_changes_nothing_and_invites_only_those_who_are_missing() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = Site::of(&["head", "n1", "n2"]);
    site.root(
        "n1",
        &format!("mkdir -p {HOME}/mom_priv; printf '$ignmem true' >{HOME}/mom_priv/config"),
    )
    .ok();
    site.set_up("head n1 --shared /tmp");
    let config = site.root("n1", &format!("cat {HOME}/mom_priv/config")).ok();
    assert_eq!(config, "$ignmem true\n$usecp *:/tmp /tmp");
    let job =
        "echo 'pbsdsh -u hostname' | qsub -z -l nodes=n1+head -W block=true -o out && sort out";
    assert_eq!(site.sh("head", &User::ann(), job).ok(), "head\nn1");

    site.root("head", "qmgr -c 'set server scheduling=false; create node n2 np=7; create node n3'")
        .ok();
    site.root("head", "qmgr -c 'set server submit_hosts=login'").ok();
    let state = || site.root("head", &format!("qmgr -c 'print server'; cat {HOME}/*/*.lock")).ok();
    let (before, printed) = (state(), site.root("head", "torsion setup head n1").ok());
    assert_eq!(state(), before);
    let commands: Vec<_> = printed.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(
        Vec::from_iter(commands.iter().map(|line| line.rsplit(' ').next().unwrap())),
        ["n2", "n3", "login"]
    );
    site.root("n2", commands[0]).ok();
    assert!(site.root("head", "pbsnodes n2").ok().contains("np = 7"));
    site.root("head", "torsion revoke n2").ok();
    assert!(!site.root("head", "torsion setup").ok().contains("--name n2"));
    site.root("n1", "torsion setup").fails(1, "has joined a cluster as n1");
}

#[test]
fn a_mistaken_setup_or_torques_home_is_refused_before_anything_is_written() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = Site::of(&["head", "n1"]);
    site.sh("head", &User::ann(), "torsion setup").fails(1, "run this as root");
    site.root("head", "torsion setup 'a b'").fails(1, "a b");
    site.root("head", "torsion setup n1 --login n1").fails(1, "both as a node and");
    site.root("head", "torsion setup --shared home").fails(2, "starts with /");
    assert_eq!(site.root("head", "ls /var/spool").ok(), "");

    let refuses = |host, mark: &str, commands: &[&str]| {
        site.root(host, &format!("install -D /dev/null {HOME}/{mark}")).ok();
        let files =
            || site.root(host, &format!("find {HOME} /usr/local/bin -printf '%p %C@\\n'")).ok();
        let before = files();
        commands.iter().for_each(|line| site.root(host, line).fails(1, "is Torque's home"));
        assert!(
            site.root(host, "torsion doctor")
                .stdout
                .contains("mv /var/spool/torque /var/spool/torque.old")
        );
        assert_eq!(files(), before);
        site.root(host, &format!("rm -r {HOME}")).ok();
    };
    refuses(
        "head",
        "server_priv/serverdb",
        &["torsion setup", "torsion pbs_server", "torsion pbs_server -D"],
    );
    let printed = site.root("head", "torsion setup n1").ok();
    let (join, as_server) = (
        printed.lines().last().unwrap(),
        site.root("head", "torsion token x").ok().replace("join", "servers join"),
    );
    for mark in ["mom_logs/20190301", "undelivered/7.head.OU"] {
        refuses("n1", mark, &[join, &as_server, "torsion pbs_mom", "torsion pbs_mom --drain"]);
    }
    assert_eq!(site.root("n1", join).ok(), "joined as n1; pbs_mom is running");
}

#[test]
fn a_binary_that_only_root_can_reach_is_installed_for_all() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = Site::of(&["head"]);
    site.root(
        "head",
        "mkdir -m 700 own; cp /usr/local/bin/torsion own/; rm /usr/local/bin/torsion",
    )
    .ok();
    assert!(
        site.root("head", "own/torsion setup head")
            .ok()
            .contains("to /usr/local/bin, for all users")
    );
    site.sh("head", &User::ann(), "echo 'pbsdsh true' | qsub -z -W block=true").ok();
    site.root("head", "own/torsion setup").ok();
    assert!(!site.root("head", "torsion doctor").stdout.contains("has been replaced"));
}
