//! Holds what the jobs wrote, and the accounting log, against what was acknowledged.

use std::{collections::HashMap, fs, path::PathBuf};

use torsion_proto::JobId;
use torsion_tests::Cluster;

use crate::{
    leaks::entries,
    work::{Job, OUTPUT, RUNS},
};

#[derive(Debug, Default)]
struct Tally {
    runs: u32,
    /// The places of its first and last line among all that the jobs wrote.
    lines: Option<(usize, usize)>,
    outputs: u32,
    undelivered: u32,
    starts: u32,
    requeues: u32,
    statuses: Vec<i32>,
    other_records: u32,
}

impl Tally {
    fn is_perfect(&self) -> bool {
        (self.runs, self.outputs, self.undelivered, &self.statuses[..]) == (1, 1, 0, &[0])
    }

    /// Even if its shepherd was killed.
    fn keeps_the_promise(&self, job: &Job) -> bool {
        let [status] = self.statuses[..] else { return false };
        let allowed_runs = if job.may_run_again { self.starts } else { 1 };
        (self.starts, self.other_records) == (self.requeues + 1, 0)
            && self.runs <= allowed_runs
            && (status != 0 || (self.runs > 0 && self.outputs + self.undelivered > 0))
    }
}

fn tally(cluster: &Cluster, nodes: &[String]) -> HashMap<String, Tally> {
    let mut tallies: HashMap<String, Tally> = HashMap::new();
    for (place, line) in cluster.read(RUNS).lines().enumerate() {
        let (id, event) = line.split_once(' ').unwrap();
        let tally = tallies.entry(id.into()).or_default();
        tally.runs += u32::from(event == "begins");
        tally.lines.get_or_insert((place, place)).1 = place;
    }
    let undelivered = nodes.iter().map(|node| cluster.dir().join(node).join("undelivered"));
    for folder in undelivered.chain([cluster.work().join(OUTPUT)]) {
        for file in entries(&folder) {
            // The rest is what Torsion has told its owner.
            for id in
                fs::read_to_string(file).unwrap().lines().filter_map(|it| it.strip_prefix("of "))
            {
                let tally = tallies.entry(id.into()).or_default();
                *if folder.ends_with(OUTPUT) {
                    &mut tally.outputs
                } else {
                    &mut tally.undelivered
                } += 1;
            }
        }
    }
    for record in cluster.accounting() {
        let [kind, id, fields] = record.splitn(3, ';').collect::<Vec<_>>()[..] else { continue };
        let tally = if kind == "Q" { continue } else { tallies.entry(id.into()).or_default() };
        let status = fields.split(' ').find_map(|it| it.strip_prefix("Exit_status=")?.parse().ok());
        match (kind, status) {
            ("S", _) => tally.starts += 1,
            ("R", _) => tally.requeues += 1,
            ("E", Some(status)) => tally.statuses.push(status),
            _ => tally.other_records += 1,
        }
    }
    tallies
}

/// Returns the faults. Only the jobs in `struck` have had a helper killed.
pub fn jobs(
    cluster: &Cluster,
    nodes: &[String],
    submitted: &[Job],
    struck: &[JobId],
) -> Vec<String> {
    let mut tallies = tally(cluster, nodes);
    let mut faults = Vec::new();
    let is_struck = |id: &str| struck.iter().any(|job| id.starts_with(&format!("{job}.")));
    for Job { id, after, .. } in submitted {
        let lines = |id: &String| tallies.get(id)?.lines;
        if let Some(((first, _), (_, last))) = lines(id).zip(after.as_ref().and_then(lines))
            && first < last
        {
            faults.push(format!("job {id} began before the end of {after:?}"));
        }
    }
    for job in submitted {
        let tally = tallies.remove(&job.id).unwrap_or_default();
        if !tally.keeps_the_promise(job) || !(tally.is_perfect() || is_struck(&job.id)) {
            faults.push(format!("job {}: {tally:?}", job.id));
        } else if !tally.is_perfect() {
            println!("job {} had a helper killed: {tally:?}", job.id);
        }
    }
    faults.extend(tallies.keys().map(|id| format!("{id} was never acknowledged as a job")));
    let undelivered =
        nodes.iter().flat_map(|it| entries(&cluster.dir().join(it).join("undelivered")));
    let is_due =
        |file: &PathBuf| file.file_name().and_then(|it| it.to_str()).is_some_and(is_struck);
    faults
        .extend(undelivered.filter(|it| !is_due(it)).map(|it| format!("{it:?} was not delivered")));
    faults
}
