//! The jobs. Each writes a line to one file when it begins, and another when it ends.

use fastrand::Rng;
use torsion_tests::Cluster;

pub const RUNS: &str = "runs";
pub const OUTPUT: &str = "output";
/// Holds each job's TMPDIR.
pub const SCRATCH: &str = "scratch";

pub struct Job {
    pub id: String,
    /// The job that it must run after.
    pub after: Option<String>,
    pub may_run_again: bool,
}

pub fn prepare(cluster: &Cluster, nodes: &[String]) {
    let work = cluster.work().display().to_string();
    let note = |event| format!("echo \"$PBS_JOBID {event}\" >>{work}/{RUNS}");
    let (begin, end) = (note("begins"), note("ends"));
    for (name, body) in
        [("plain", ""), ("slow", "sleep 1; : >$TMPDIR/left"), ("parallel", "pbsdsh true")]
    {
        cluster.write(name, format!("#!/bin/sh\n{begin}\necho \"of $PBS_JOBID\"\n{body}\n{end}\n"));
    }
    cluster.write("rcp", "#!/bin/sh\nshift $(($# - 2))\nexec cp \"$1\" \"${2#*:}\"\n");
    cluster.sh(&format!("mkdir {OUTPUT}; mkdir -m 1777 {SCRATCH}")).ok();
    for node in nodes {
        cluster.configure_node(node, format!("$rcpcmd {work}/rcp\n$tmpdir {work}/{SCRATCH}\n"));
    }
}

/// Submits this many, counting each member of an array.
pub fn submit(cluster: &Cluster, count: usize, mut rng: Rng) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    while jobs.len() < count {
        let members = rng.usize(2..30).min(count - jobs.len());
        let recent = jobs.iter().rev().take(40).filter(|job| !job.id.contains('['));
        let mut after = None;
        let options = match rng.u8(..100) {
            0..5 => format!("-t 1-{members} plain"),
            5..15 => "-l nodes=2 parallel".into(),
            15..18 => "slow".into(),
            18..35 if let Some(earlier) = rng.choice(recent.collect::<Vec<_>>()) => {
                format!("-W depend=afterany:{} plain", after.insert(earlier.id.clone()))
            }
            _ => "plain".into(),
        };
        // Output for another host is spooled, and then copied.
        let host = if rng.u8(..10) == 0 { "far:$PWD/" } else { "" };
        let may_run_again = rng.u8(..10) == 0;
        let policy = if may_run_again { "-W on_node_failure=requeue" } else { "" };
        let id = cluster.sh(&format!("exec qsub -j oe -o {host}{OUTPUT}/ {policy} {options}")).ok();
        let ids = match id.contains("[]") {
            true => (1..=members).map(|index| id.replace("[]", &format!("[{index}]"))).collect(),
            false => vec![id],
        };
        jobs.extend(ids.into_iter().map(|id| Job { id, after: after.clone(), may_run_again }));
    }
    jobs
}
