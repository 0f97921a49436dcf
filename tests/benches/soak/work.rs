//! The jobs. Each writes one line when it runs: its id, and its cgroup.

use fastrand::Rng;
use torsion_tests::Cluster;

pub const RUNS: &str = "runs";
pub const OUTPUT: &str = "output";

pub struct Job {
    pub id: String,
    /// The job that it must run after.
    pub after: Option<String>,
}

pub fn write_scripts(cluster: &Cluster) {
    let note = format!(
        "#!/bin/sh\nwhile read -r line; do cgroup=$line; done </proc/$$/cgroup\n\
         echo \"$PBS_JOBID $cgroup\" >>{}\necho \"$PBS_JOBID\"\n",
        cluster.work().join(RUNS).display()
    );
    cluster.write("plain", &note);
    cluster.write("slow", format!("{note}sleep 1\n"));
    cluster.write("parallel", format!("{note}pbsdsh true\n"));
    cluster.sh(&format!("mkdir {OUTPUT}")).ok();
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
                format!("-W depend=afterok:{} plain", after.insert(earlier.id.clone()))
            }
            _ => "plain".into(),
        };
        let id = cluster.sh(&format!("exec qsub -j oe -o {OUTPUT}/ {options}")).ok();
        let ids = match id.contains("[]") {
            true => (1..=members).map(|index| id.replace("[]", &format!("[{index}]"))).collect(),
            false => vec![id],
        };
        jobs.extend(ids.into_iter().map(|id| Job { id, after: after.clone() }));
    }
    jobs
}
