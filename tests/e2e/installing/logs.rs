//! The daemons' logs, where they are files.

use std::collections::BTreeSet;

use torsion_tests::{Cluster, is_installed, lacks};

#[test]
fn rotation_under_a_running_server_loses_no_line() {
    if lacks("logrotate", is_installed("logrotate")) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let logs = cluster.dir().join("server/server_logs").display().to_string();
    let rules = include_str!("../../../deploy/logrotate")
        .replace("/var/spool/torque", &format!("{logs}/.."));
    cluster.write("rules", rules);
    cluster.admin("chmod 644 rules").ok();
    let revoke =
        |names: &str| format!("torsion token '{names}' >/dev/null && torsion revoke '{names}'");
    for round in 0..4 {
        let (write, rotate) =
            (revoke(&format!("h{round}x[1-20]")), "logrotate --force --state state rules");
        cluster.admin(&format!("{write} & {rotate} && wait $!")).ok();
    }
    cluster.admin(&revoke("last")).ok();
    assert!(cluster.read(format!("{logs}/server.log")).contains("last is revoked"));
    let all = cluster
        .admin(&format!("ls {logs}/server.log.2.gz >/dev/null && zcat -f {logs}/server.log*"))
        .ok();
    let revoked: BTreeSet<_> = all
        .lines()
        .filter_map(|line| line.split_once(" is revoked")?.0.rsplit(' ').next())
        .collect();
    assert_eq!(revoked.len(), 81);
}

#[test]
fn the_environment_sets_the_level() {
    let cluster = Cluster::up(1, 1);
    let home = cluster.dir().join("n1").display().to_string();
    cluster.kill("n1");
    cluster
        .admin(&format!("TORSION_LOG=debug pbs_mom -d {home}"))
        .fails(1, "TORSION_LOG takes error, warn");
    cluster.write(format!("{home}/mom_priv/config"), "$logevent 255");
    cluster.restart_by("TORSION_LOG=Warn", "n1");
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    let log = cluster.read(format!("{home}/restarts.log"));
    assert!(log.contains("Z  WARN ") && !log.contains(" INFO "), "{log}");
}
