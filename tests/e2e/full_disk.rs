//! A server whose disk fills up: a small tmpfs, with a file that takes the rest of it.

use std::{fs, path::PathBuf};

use torsion_tests::{Cluster, is_installed, is_root, lacks, wait_for, wait_until};

use crate::failover::{leader, same_accounting, three_servers};

const FULL: &str = "the server's disk is full";
/// Its script is its own, and takes 60 KB.
const SUBMIT: &str = "head -c 20000 /dev/urandom | od -x | qsub -h";

struct SmallDisk<'a>(&'a Cluster, PathBuf);

impl<'a> SmallDisk<'a> {
    /// Restarts the server with this directory of its home on the new disk.
    fn under(cluster: &'a Cluster, server: &str, directory: &str, variables: &str) -> Self {
        let path = cluster.dir().join(server).join(directory);
        cluster.kill(server);
        let at = path.display();
        let moving = format!(
            "mv {at} {at}.old && mkdir {at} && mount -t tmpfs -o size=48m small {at} && cp -a {at}.old/. {at}"
        );
        cluster.admin(&moving).ok();
        let disk = Self(cluster, path);
        cluster.restart_by(variables, server);
        disk
    }

    fn fill(&self) {
        self.0.admin(&format!("cat /dev/zero >>{}/filler", self.1.display())).fails(1, "No space");
    }

    fn fill_but_for(&self, kilobytes: u32) {
        self.fill();
        self.0.admin(&format!("truncate -s -{kilobytes}K {}/filler", self.1.display())).ok();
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
    wait_until("a refusal", || match cluster.sh(SUBMIT) {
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
        let disk = SmallDisk::under(&cluster, "server", directory, "");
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

/// The variables with which a server is not warned that its disk is filling.
fn as_under_a_quota(cluster: &Cluster) -> String {
    cluster.write("quota.c", include_str!("c/quota.c"));
    cluster.admin("cc -shared -fPIC -o quota.so quota.c").ok();
    format!("LD_PRELOAD={}/quota.so", cluster.work().display())
}

#[test]
fn a_write_that_fails_for_want_of_room_loses_nothing_and_the_server_recovers_by_itself() {
    if lacks("root and a C compiler", is_root() && is_installed("cc")) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let disk = SmallDisk::under(&cluster, "server", "server_priv", "");
    let (quota, mut held) = (as_under_a_quota(&cluster), Vec::new());
    let amounts = std::env::var("KILOBYTES").unwrap_or("0 100 700".into());
    for (round, kilobytes) in amounts.split(' ').enumerate() {
        cluster.kill("server");
        cluster.restart_by(&quota, "server");
        held.push(submit_when_taken(&cluster));
        disk.fill_but_for(kilobytes.parse().unwrap());
        held.extend(submit_until_refused(&cluster));
        if round % 2 == 1 {
            // With no reserve, and no room for the check of its store either.
            cluster.kill("server");
            cluster.admin(&format!("rm -f {}/reserve", disk.1.display())).ok();
            disk.fill();
            cluster.restart_by(&format!("{quota} TMPDIR={}", disk.1.display()), "server");
            cluster.sh(SUBMIT).fails(30, FULL);
        }
        let server = cluster.pid_of("server");
        disk.free();
        held.push(submit_when_taken(&cluster));
        assert_eq!(cluster.pid_of("server"), server);
        assert_eq!(cluster.sh("qselect").ok(), held.join("\n"), "with {kilobytes} KB left");
    }
    let log = cluster.accounting();
    let queued = log.iter().filter_map(|line| line.strip_prefix("Q;")?.split(';').next());
    assert_eq!(Vec::from_iter(queued), held);
    let log = cluster.read(cluster.dir().join("server/restarts.log"));
    assert!(log.contains("cannot write the store"), "{log}");
}

#[test]
fn a_leader_whose_disk_is_full_gives_way_and_comes_back_by_itself() {
    if !lacks("root", is_root()) {
        fill_the_leaders_disk(|_| String::new());
    }
}

#[test]
fn a_leader_whose_writes_fail_for_want_of_room_gives_way_and_comes_back_by_itself() {
    if !lacks("root and a C compiler", is_root() && is_installed("cc")) {
        fill_the_leaders_disk(as_under_a_quota);
    }
}

fn fill_the_leaders_disk(variables: fn(&Cluster) -> String) {
    let cluster = three_servers(1, 1);
    let variables = variables(&cluster);
    let disks = ["server", "server2", "server3"]
        .map(|name| (name, SmallDisk::under(&cluster, name, "server_priv", &variables)));
    let full = leader(&cluster, 2);
    let (_, disk) = disks.iter().find(|(name, _)| *name == full).unwrap();
    disk.fill();
    let job = cluster.sh_on(&full, &cluster.user, "(echo exit 0; seq 9000) | qsub").ok();
    assert_eq!(cluster.finish(&job), Some(0));
    assert_ne!(leader(&cluster, 1), full);

    disk.free();
    leader(&cluster, 2);
    let log = same_accounting(&cluster, &disks.each_ref().map(|(name, _)| *name), 1);
    assert_eq!(log.matches(";Q;").count(), 1);
}
