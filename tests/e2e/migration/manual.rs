//! The commands of `docs/migration.md`, on a head node and a compute node.

use torsion_proto::host;
use torsion_tests::{Page, Site, Step, wait_until};

use super::torque::{RUNNING, SERVER, Torque, fingerprint};

const HOSTS: [&str; 2] = ["head", "n1"];

/// Gives the hosts Torque's homes, as links to where the test can watch them, and stand-ins for its commands.
fn install_torque(site: &Site) -> Torque {
    let torque = Torque::beside(&site.files);
    torque.write("torque/server_priv/nodes", "n1 np=2\n");
    // The load of the machine that runs the tests must not make the node busy.
    torque.add_to_dump("set server ignore_node_load = True\n");
    torque.write("torque/torque.cfg", "VALIDATEPATH false\n");
    torque
        .write("maui/maui.cfg", "FSPOLICY DEDICATEDPS\nFSUSERWEIGHT 1\nUSERCFG[ann] FSTARGET=9\n");
    torque.write(&format!("maui/stats/FS.{}", host::now()), "user ann 60\n");
    torque.add(torque.job(412).in_state(RUNNING));
    torque.add(torque.job(413).after("afterok:414.SERVER"));
    torque.add(torque.job(414));
    torque.write("node/mom_priv/config", "$pbsserver old\n$usecp *:/ /\n");
    torque.write_program("node/mom_priv/prologue", "#!/bin/sh\necho prologue\n");
    torque.write_program("bin/qmgr", "#!/bin/sh\ncat old/torque.qmgr\n");
    for name in ["schedctl", "qterm", "momctl"] {
        torque.write_program(&format!("bin/{name}"), "#!/bin/sh\n");
    }
    for (host, home) in HOSTS.into_iter().zip(["torque", "node"]) {
        let line = format!("ln -s $PWD/old/{home} /var/spool/torque; cp old/bin/* /usr/local/bin");
        site.root(host, &line).ok();
    }
    site.root("head", "ln -s /usr/local/bin/torsion .").ok();
    torque
}

#[test]
fn the_manuals_commands_move_a_site_and_take_it_back() {
    if Site::is_out_of_reach() {
        return;
    }
    let (site, page) = (Site::of(&HOSTS), Page::read("docs/migration.md"));
    let torque = install_torque(&site);
    let maui = torque.root.join("maui").display().to_string();
    let run = |step: &Step, command: &str| {
        let install = "(cd /usr/local/bin; rm qmgr qterm momctl schedctl; torsion link .)";
        let command = command
            .replace("/usr/local/maui", &maui)
            .replace("apt install ./torsion_*.deb", install);
        let hosts = HOSTS
            .into_iter()
            .filter(|&host| [host, "all"].contains(&step.host.as_deref().unwrap()));
        hosts.map(|host| site.root(host, &command)).collect::<Vec<_>>()
    };

    let home = torque.root.join("torque");
    let daemon = host::PidLock::acquire(&home.join("server_priv/server.lock")).unwrap();
    for step in page.steps_under("Try it first") {
        let outcome = run(&step, &step.command).remove(0);
        assert!(step.shows(&outcome.stdout.replace(&maui, "/usr/local/maui")), "{outcome:?}");
        assert_eq!(outcome.stderr, "");
    }
    drop(daemon);
    let before = fingerprint(&torque.root);

    let mut printed = String::new();
    for step in page.steps_under("The move") {
        let join = printed.lines().find(|line| line.starts_with("torsion join"));
        let token = join.and_then(|line| line.split(' ').nth(3)).unwrap_or_default();
        for outcome in run(&step, &step.command.replace("TOKEN", token)) {
            printed += &(outcome.ok() + "\n");
        }
    }
    let state = format!("qstat -f 413.{SERVER} | grep -c 'exit_status = 0'");
    wait_until("the jobs to run", || site.root("head", &state).status == 0);
    assert_eq!(
        [site.files.read("ran"), site.files.read("work.o413")],
        ["414\n413\n", "prologue\n"]
    );

    for step in page.steps_under("The way back") {
        run(&step, &step.command).into_iter().for_each(|outcome| drop(outcome.ok()));
    }
    assert!(fingerprint(&torque.root) == before, "Torque's homes have changed");
    site.root("head", "test -e /var/spool/torque/server_priv/serverdb").ok();
}
