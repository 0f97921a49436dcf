//! A server whose disk fills up: a small tmpfs, with a file that takes the rest of it.

use std::{fs, path::PathBuf};

use torsion_tests::{Cluster, is_root, lacks, wait_for, wait_until};

use crate::failover::{leader, same_accounting, three_servers};

const FULL: &str = "the server's disk is full";

struct SmallDisk<'a>(&'a Cluster, PathBuf);

impl<'a> SmallDisk<'a> {
    /// Restarts the server with this directory of its home on the new disk.
    fn under(cluster: &'a Cluster, server: &str, directory: &str) -> Self {
        let path = cluster.dir().join(server).join(directory);
        cluster.kill(server);
        let at = path.display();
        let moving = format!(
            "mv {at} {at}.old && mkdir {at} && mount -t tmpfs -o size=48m small {at} && cp -a {at}.old/. {at}"
        );
        cluster.admin(&moving).ok();
        let disk = Self(cluster, path);
        cluster.restart(server);
        disk
    }

    fn fill(&self) {
        self.0.admin(&format!("cat /dev/zero >>{}/filler", self.1.display())).fails(1, "No space");
    }

    fn free(&self) {
        fs::remove_file(self.1.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.0.down();
        self.0.admin(&format!("umount -l {}", self.1.display()));
    }
}

/// Returns the jobs that were acknowledged before the first refusal.
fn submit_until_refused(cluster: &Cluster) -> Vec<String> {
    let mut acknowledged = Vec::new();
    wait_until("a refusal", || match cluster.sh("echo true | qsub -h") {
        outcome if outcome.status == 0 => (acknowledged.push(outcome.ok()), false).1,
        outcome => (outcome.fails(164, FULL), true).1,
    });
    acknowledged
}

fn submit_when_taken(cluster: &Cluster) -> String {
    wait_for("a job to be taken", || {
        Some(cluster.sh("echo true | qsub -h")).filter(|o| o.status == 0)
    })
    .ok()
}

#[test]
fn a_full_disk_refuses_changes_shows_what_is_stored_and_recovers_by_itself() {
    if lacks("root", is_root()) {
        return;
    }
    for directory in ["server_priv", "server_priv/accounting"] {
        let cluster = Cluster::up(1, 1);
        let disk = SmallDisk::under(&cluster, "server", directory);
        let running = cluster.qsub_gated("", "gate");
        cluster.wait_at("gate");
        let mut held = vec![cluster.qsub("-h", "true")];

        disk.fill();
        held.extend(submit_until_refused(&cluster));
        cluster.release("gate");
        for is_restarted in [false, true] {
            if is_restarted {
                cluster.kill("server");
                cluster.restart("server");
            }
            cluster.admin("qmgr -c 'create node refused'").fails(2, FULL);
            for host in ["server", "n1"] {
                assert_eq!(
                    cluster.sh_on(host, &cluster.user, "qselect -s H").ok(),
                    held.join("\n")
                );
            }
            assert!(cluster.sh("showq").ok().contains("torsion-"));
        }

        if directory == "server_priv" {
            // With no room anywhere to check its store, it cannot even list.
            cluster.kill("server");
            disk.fill();
            cluster.restart_by(&format!("TMPDIR={}", disk.1.display()), "server");
            wait_until("a refusal to list", || cluster.sh("qstat").stderr.contains(FULL));
        }

        let server = cluster.pid_of("server");
        disk.free();
        held.push(submit_when_taken(&cluster));
        assert_eq!(cluster.finish(&running), Some(3));
        assert_eq!(cluster.pid_of("server"), server);
        assert_eq!(cluster.sh("qselect -s H").ok(), held.join("\n"));
        assert!(!cluster.sh("pbsnodes").ok().contains("refused"));
        let log = cluster.accounting();
        let queued = log.iter().filter_map(|line| line.strip_prefix("Q;")?.split(';').next());
        assert_eq!(Vec::from_iter(queued), [vec![running], held].concat());
    }
}

#[test]
fn a_leader_whose_disk_is_full_gives_way_and_comes_back_by_itself() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = three_servers(1, 1);
    let disks = ["server", "server2", "server3"]
        .map(|name| (name, SmallDisk::under(&cluster, name, "server_priv")));
    let full = leader(&cluster, 2);
    let (_, disk) = disks.iter().find(|(name, _)| *name == full).unwrap();
    disk.fill();
    let job = cluster.sh_on(&full, &cluster.user, "echo true | qsub").ok();
    assert_eq!(cluster.finish(&job), Some(0));
    assert_ne!(leader(&cluster, 1), full);

    disk.free();
    leader(&cluster, 2);
    let log = same_accounting(&cluster, &disks.each_ref().map(|(name, _)| *name), 1);
    assert_eq!(log.matches(";Q;").count(), 1);
}
