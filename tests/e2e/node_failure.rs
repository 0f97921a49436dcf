//! A node dies, and each job meets that in the way that its owner chose. Every test runs one job
//! for each policy side by side, on n1 and n2; n3 can stand in for either.

use std::{fs, thread, time::Duration};

use nix::unistd::Pid;
use torsion_tests::{Cluster, Network, is_installed, is_root, lacks, wait_until};

const TIMEOUT: u64 = 4;
const POLICIES: [&str; 3] = ["kill", "continue", "requeue"];

/// Each node's task logs its run's number, in a file for its policy, until the gate opens.
const SCRIPT: &str = r#"#!/bin/sh
cd $PBS_O_WORKDIR; echo $$ >>pids; echo begins
pbsdsh -u sh -c "cd $PWD; echo \$\$ >>pids; until [ -e gate ]; do echo $$ >>$PBS_JOBNAME.ticks; sleep 0.1; done; echo task \$PBS_NODENUM"
echo pbsdsh $?; echo living $(cat $PBS_LIVE_NODEFILE)"#;

struct Scene {
    hosts: Network,
    /// In the order of `POLICIES`.
    jobs: [String; 3],
}

impl Scene {
    fn set() -> Option<Self> {
        if lacks("root, ip and nsenter", is_root() && is_installed("ip") && is_installed("nsenter"))
        {
            return None;
        }
        let hosts = Network::up(3, 3);
        hosts.qmgr(&format!(
            "set server node_timeout = {TIMEOUT}; set queue batch on_node_failure = requeue"
        ));
        hosts.qmgr("set node n1 properties = a; set node n2 properties = b; set node n3 properties = \"a,b\", state = offline");
        let jobs = ["-N kill -W on_node_failure=kill", "-N continue -f", "-N requeue"]
            .map(|options| hosts.qsub(&format!("{options} -l nodes=1:a+1:b"), SCRIPT));
        let scene = Self { hosts, jobs };
        wait_until("every task to begin", || scene.pids().len() == 9);
        scene.hosts.admin("pbsnodes -c n3").ok();
        Some(scene)
    }

    fn pids(&self) -> Vec<Pid> {
        let listed = fs::read_to_string(self.hosts.work().join("pids")).unwrap_or_default();
        listed.lines().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    }

    fn comment(&self, job: usize) -> String {
        self.hosts.comment(&self.jobs[job])
    }

    fn stream(&self, job: usize, letter: char) -> String {
        self.hosts.read(format!("{}.{letter}{job}", POLICIES[job]))
    }

    fn records(&self, job: usize) -> Vec<String> {
        self.hosts
            .accounting()
            .into_iter()
            .filter(|record| record[2..].starts_with(&self.jobs[job]))
            .collect()
    }

    fn assert_killed(&self, job: usize, node: &str) {
        assert_eq!(self.hosts.finish(&self.jobs[job]), Some(-4));
        assert!(
            self.comment(job).contains(&format!("node {node} was lost")),
            "{}",
            self.comment(job)
        );
        assert!(
            self.records(job).last().unwrap().ends_with(&format!(" lost_nodes={node}")),
            "{:?}",
            self.records(job)
        );
    }

    /// Once it runs again, opens the gate.
    fn assert_requeued(&self, node: &str) {
        let runs = || {
            let mut runs: Vec<String> =
                self.hosts.read("requeue.ticks").lines().map(String::from).collect();
            runs.dedup();
            runs.len()
        };
        wait_until("a second run", || runs() > 1);
        assert!(self.hosts.attribute(&self.jobs[2], "exec_host").unwrap().contains("n3"));
        self.hosts.release("gate");
        assert_eq!(self.hosts.finish(&self.jobs[2]), Some(0));
        assert_eq!(runs(), 2, "two runs worked at once");
        assert!(
            self.stream(2, 'o').starts_with("begins\n")
                && self.stream(2, 'o').contains("pbsdsh 0\n")
        );
        for text in [self.comment(2), self.stream(2, 'e')] {
            assert!(text.contains(&format!("Job requeued: node {node} was lost")), "{text}");
        }
        let records = self.records(2);
        assert_eq!(records.iter().map(|record| &record[..1]).collect::<String>(), "QSRSE");
        assert!(records[2].contains(&format!(";lost_nodes={node} ")), "{records:?}");
    }

    fn assert_clean(&self) {
        self.hosts.wait_for_nodes();
        assert_eq!(
            self.hosts.finish(&self.hosts.qsub("-l nodes=3:ppn=3", "pbsdsh true")),
            Some(0),
            "a core was leaked"
        );
        assert!(!self.pids().into_iter().any(Cluster::is_alive));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    DeadMom,
    Partition,
}

impl Fault {
    fn begin(self, hosts: &Network, node: &str) {
        match self {
            Self::Crash => hosts.crash(node),
            Self::DeadMom => hosts.kill(node),
            Self::Partition => hosts.cut_off(node),
        }
    }

    fn end(self, hosts: &Network, node: &str) {
        hosts.reconnect(node);
        if self != Self::Partition {
            hosts.restart(node);
        }
    }
}

fn lose_the_sister(fault: Fault) {
    let Some(scene) = Scene::set() else { return };
    fault.begin(&scene.hosts, "n2");
    scene.assert_killed(0, "n2");
    assert!(scene.stream(0, 'e').contains("=>> PBS: job killed: node n2 was lost\n"));
    assert_eq!(
        (scene.hosts.state(&scene.jobs[1]), scene.comment(1)),
        ("R".into(), "node n2 was lost".into())
    );
    scene.assert_requeued("n2");

    assert_eq!(scene.hosts.finish(&scene.jobs[1]), Some(0));
    let output = scene.stream(1, 'o');
    assert!(
        output.starts_with("begins\ntask 0\npbsdsh ")
            && output.ends_with("\nliving n1\n")
            && !output.contains("pbsdsh 0"),
        "{output}"
    );
    assert!(
        scene.stream(1, 'e').contains("=>> PBS: node n2 was lost\n")
            && scene.comment(1).contains("node n2 was lost")
    );
    assert!(scene.records(1).last().unwrap().ends_with(" lost_nodes=n2"));
    assert!(
        !scene.pids().into_iter().any(Cluster::is_alive),
        "the lost node's tasks end by themselves"
    );
    fault.end(&scene.hosts, "n2");
    scene.assert_clean();
}

fn lose_the_first_node(fault: Fault) {
    let Some(scene) = Scene::set() else { return };
    fault.begin(&scene.hosts, "n1");
    scene.assert_killed(0, "n1");
    scene.assert_killed(1, "n1");
    // Behind a partition, the job that goes on without its sister is still at work.
    fault.end(&scene.hosts, "n1");
    scene.assert_requeued("n1");
    scene.assert_clean();
    if fault != Fault::Crash {
        assert!(scene.stream(0, 'e').contains(" was lost"), "{}", scene.stream(0, 'e'));
    }
}

#[test]
fn a_sister_crashes() {
    lose_the_sister(Fault::Crash);
}

#[test]
fn a_sisters_mom_stays_dead() {
    lose_the_sister(Fault::DeadMom);
}

#[test]
fn a_sister_is_cut_off_and_comes_back() {
    lose_the_sister(Fault::Partition);
}

#[test]
fn the_first_node_crashes() {
    lose_the_first_node(Fault::Crash);
}

#[test]
fn the_first_nodes_mom_stays_dead() {
    lose_the_first_node(Fault::DeadMom);
}

#[test]
fn the_first_node_is_cut_off_and_comes_back() {
    lose_the_first_node(Fault::Partition);
}

#[test]
fn outages_shorter_than_the_timeout_harm_nothing() {
    let Some(scene) = Scene::set() else { return };
    // Together they last well past every lease.
    for (fault, node) in [
        (Fault::Partition, "n2"),
        (Fault::DeadMom, "n1"),
        (Fault::Partition, "n1"),
        (Fault::DeadMom, "n2"),
    ] {
        fault.begin(&scene.hosts, node);
        // The outage's length is the input here, not a wait for something.
        thread::sleep(Duration::from_secs(TIMEOUT) / 2);
        fault.end(&scene.hosts, node);
        let across = scene.hosts.sh("pbsnodes n1 n2 | grep -o 'rectime=[0-9]*'").ok();
        wait_until("both nodes to be heard again", || {
            let now = scene.hosts.sh("pbsnodes n1 n2 | grep -o 'rectime=[0-9]*' || :").ok();
            now.lines().count() == 2 && now.lines().all(|line| !across.contains(line))
        });
    }
    scene.hosts.release("gate");
    for (place, job) in scene.jobs.iter().enumerate() {
        assert_eq!(scene.hosts.finish(job), Some(0));
        assert!(scene.stream(place, 'o').ends_with("\npbsdsh 0\nliving n1 n2\n"));
        assert_eq!(
            (scene.stream(place, 'e'), scene.comment(place), scene.records(place).len()),
            (String::new(), String::new(), 3)
        );
    }
    scene.assert_clean();
}

#[test]
fn a_job_that_may_be_requeued_is_frozen_while_the_server_is_silent_and_no_job_is_killed() {
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set server node_timeout = 1");
    let jobs = ["requeue", "kill"].map(|policy| {
        cluster.qsub_gated(&format!("-N {policy} -W on_node_failure={policy}"), policy)
    });
    let [leased, other] = ["requeue", "kill"].map(|gate| cluster.wait_at(gate));
    cluster.kill("server");
    let is_frozen = |pid: Pid| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        read("stat").contains(") T ")
            || read("wchan").contains("freezer")
            || read("wchan") == "get_signal"
    };
    wait_until("the job to be frozen", || is_frozen(leased));
    cluster.release("requeue");
    cluster.release("kill");
    wait_until("the other job to end", || !Cluster::is_alive(other));
    assert_eq!(cluster.read("requeue.o0"), "before\n");
    cluster.restart("server");
    assert_eq!(jobs.each_ref().map(|job| cluster.finish(job)), [Some(3); 2]);
    assert_eq!(cluster.attribute(&jobs[0], "start_count").unwrap(), "1");
}

#[test]
fn a_job_that_may_be_requeued_does_not_outlive_its_lease_in_its_time_of_grace() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server node_timeout = 2, kill_delay = 600");
    cluster.qsub("-d . -W on_node_failure=requeue", "#!/bin/sh\ntrap 'echo $$ >term.began' TERM; echo $$ >job.began; while :; do sleep 0.05; done");
    let pid = cluster.wait_at("job");
    cluster.sh("qdel 0").ok();
    cluster.wait_at("term");
    cluster.kill("n1");
    wait_until("the job to be killed", || !Cluster::is_alive(pid));
}
