//! Settings, nodes, fairshare, and each host's own files.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use torsion_proto::host;
use torsion_tests::Cluster;

use super::{
    reports, start_scheduling,
    torque::{SERVER, Torque},
};

#[test]
fn queues_and_nodes_are_as_they_were() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    torque.add_to_dump(
        "create queue batch\nset queue batch queue_type = Route\nset queue batch enabled = True\n\
         set queue batch route_destinations = main\nset queue batch started = True\n\
         set server tcp_timeout = 6\nset server wishes = 3\nset server kill_delay = soon\n",
    );
    torque.write("torque/server_priv/nodes", "n1 np=4 fast\nn2 np=8 gpus=1\nn3 np=8 gpus=1\n");
    torque.write("torque/server_priv/node_status", "n2 9\nn3 8\n");
    torque.write("torque/server_priv/node_note", "n2 fan #2; see \"log\"\n");
    torque.add(torque.job(7).in_queue("batch"));
    let wanted = [
        "3 nodes: 1 offline, 1 with a note",
        "qmgr: tcp_timeout",
        "torque.qmgr:16: set server wishes",
        "torque.qmgr:17: Illegal",
    ];
    reports(torque.apply(&cluster), 0, &wanted);

    let printed = cluster.admin("qmgr -c 'print queue batch' -c 'print node @default'").ok();
    for line in ["n1 np = 4", "n1 properties = fast", "n3 gpus = 1"] {
        assert!(printed.contains(line), "{line}\n{printed}");
    }
    assert!(!printed.contains("resources_default"), "set-up's defaults stay:\n{printed}");
    let printed = cluster.admin("qmgr -c 'print server'").ok();
    assert!(!printed.contains("query_other_jobs"), "users see more than before:\n{printed}");
    let notes = cluster.admin("pbsnodes -l offline -n").ok();
    assert!(notes.starts_with("n2") && notes.ends_with("fan #2; see \"log\""), "{notes}");
    assert_eq!(cluster.attribute("7", "queue").unwrap(), "main");
    assert_eq!(cluster.qsub("", "true"), format!("500.{SERVER}"));
}

#[test]
fn past_usage_counts_once_and_decays_as_it_did() {
    const WEEK: i64 = 7 * 86_400;
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    torque.write(
        "maui/maui.cfg",
        "FSPOLICY DEDICATEDPS\nFSINTERVAL 7:00:00:00\nFSDEPTH 4\nFSDECAY 0.5\n",
    );
    for (age, lines) in [
        (0, "user ann 1000.000\ngroup lab 1000.000\nacct grant 1000.000\nsched old 1000.000\n"),
        (1, "User   bob   6000.000\r\nTOTAL TOTAL 6000.000\r\n"),
        (9, "user cy 1000000.000\n"),
    ] {
        let start = (host::now() / WEEK - age) * WEEK;
        torque.write(&format!("maui/stats/FS.{start}"), format!("# FS Data File\n\n{lines}"));
    }
    reports(torque.apply(&cluster), 0, &["2 intervals, of 2 users"]);
    cluster.kill("server");
    cluster.restart("server");
    cluster.qmgr("set server query_other_jobs = true");
    let shares = || {
        let listing = cluster.admin("diagnose -f").ok();
        ["ann", "bob", "lab", "grant", "cy"].map(|name| {
            let mut rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            rows.find(|row| row.first() == Some(&name))
                .map(|row| row[1].to_owned())
                .unwrap_or_default()
        })
    };
    assert_eq!(shares(), ["25.00", "75.00", "25.00", "25.00", ""]);
    // Were it added again, this would change the shares.
    torque.write(&format!("maui/stats/FS.{}", host::now() / WEEK * WEEK), "user ann 9000\n");
    reports(torque.apply(&cluster), 0, &["Fairshare  brought earlier"]);
    assert_eq!(shares()[0], "25.00");
}

#[test]
fn a_node_gets_its_configuration_hooks_and_environment() {
    let cluster = Cluster::up(1, 1);
    let (torque, home) = (Torque::beside(&cluster), cluster.dir().join("n1"));
    torque.write(
        "torque/mom_priv/config",
        "\u{feff}$pbsserver old\r\n$logevent 255\r\n$job_output_file_umask 022",
    );
    torque.write("torque/mom_priv/jobs/3.old.SC", "a job's");
    torque.write("torque/pbs_environment", "SITE=north\nTZ\n");
    torque.write_program("torque/mom_priv/prologue", "#!/bin/sh\nexec ${0%/*}/hooks.d/greet\n");
    torque.write_program("torque/mom_priv/hooks.d/greet", "#!/bin/sh\necho welcome\n");
    let secrets = "mom_priv/secrets";
    torque.write(&format!("torque/{secrets}/key"), "1234");
    fs::set_permissions(
        torque.root.join("torque").join(secrets),
        fs::Permissions::from_mode(0o700),
    )
    .unwrap();
    let command =
        format!("torsion migrate {}/torque --node -d {}", torque.root.display(), home.display());
    let wanted = [
        "mom_priv/config, mom_priv/hooks.d, mom_priv/prologue",
        "\"$logevent\" has no effect",
        "TZ needs a value",
    ];
    reports(cluster.admin(&command), 0, &wanted);
    assert!(!home.join("mom_priv/prologue").exists());
    reports(cluster.admin(&format!("{command} --apply")), 0, &wanted);
    let config = cluster.read(home.join("mom_priv/config"));
    reports(cluster.admin(&format!("{command} --apply")), 0, &["none that this host lacks"]);
    assert_eq!(cluster.read(home.join("mom_priv/config")), config);
    assert!(!home.join("mom_priv/jobs/3.old.SC").exists());
    let mode_of = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode_of(home.join(secrets)), 0o700);

    cluster.kill("n1");
    cluster.restart("n1");
    start_scheduling(&cluster);
    cluster.finish(&cluster.qsub("-o out", "echo $SITE"));
    assert_eq!(cluster.read("out"), "welcome\nnorth\n");
    assert_eq!(mode_of(cluster.work().join("out")), 0o644);
}
