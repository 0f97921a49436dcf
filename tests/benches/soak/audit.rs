//! What must hold at the end. Each function returns the faults that it finds.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use torsion_tests::Cluster;

use crate::{
    NODES, SLOTS,
    work::{Job, OUTPUT, RUNS},
};

/// Of the files or the cgroups that an idle shepherd keeps.
const MOST_PER_SLOT: usize = 6;

#[derive(Debug, Default, PartialEq)]
struct Tally {
    runs: u32,
    outputs: u32,
    /// Less the starts that a node refused, each of which has an R record.
    starts: i32,
    good_ends: u32,
    bad_ends: u32,
}

pub fn jobs(cluster: &Cluster, submitted: &[Job]) -> Vec<String> {
    let mut tallies: HashMap<String, Tally> = HashMap::new();
    let (runs, mut order, mut requeues) = (cluster.read(RUNS), HashMap::new(), 0);
    for (place, id) in runs.lines().filter_map(|line| line.split(' ').next()).enumerate() {
        tallies.entry(id.into()).or_default().runs += 1;
        order.insert(id, place);
    }
    for file in entries(&cluster.work().join(OUTPUT)) {
        let output = fs::read_to_string(file).unwrap();
        output.lines().for_each(|id| tallies.entry(id.into()).or_default().outputs += 1);
    }
    for record in cluster.accounting() {
        let [kind, id, fields] = record.splitn(3, ';').collect::<Vec<_>>()[..] else { continue };
        let tally = if kind == "Q" { continue } else { tallies.entry(id.into()).or_default() };
        match kind {
            "S" => tally.starts += 1,
            "R" => (tally.starts, requeues) = (tally.starts - 1, requeues + 1),
            "E" if fields.contains(" Exit_status=0 ") => tally.good_ends += 1,
            _ => tally.bad_ends += 1,
        }
    }
    println!("{requeues} starts failed before the job ran, and were made again");

    let mut faults = Vec::new();
    for Job { id, after } in submitted {
        let tally = tallies.remove(id).unwrap_or_default();
        if tally != (Tally { runs: 1, outputs: 1, starts: 1, good_ends: 1, bad_ends: 0 }) {
            faults.push(format!("job {id}: {tally:?}"));
        }
        if let Some(after) = after.as_deref().filter(|&after| order.get(after) > order.get(&**id)) {
            faults.push(format!("job {id} did not run after {after}"));
        }
    }
    faults.extend(tallies.keys().map(|id| format!("{id} was never acknowledged as a job")));
    faults
}

/// How many there are of each thing that could leak.
pub struct Footprint(BTreeMap<&'static str, usize>);

impl Footprint {
    pub fn of(cluster: &Cluster, nodes: &[String]) -> Self {
        let processes = processes(cluster);
        assert!(processes.len() > nodes.len(), "the daemons are not to be found");
        let descriptors = processes.iter().map(|process| entries(&process.join("fd")).len());
        let folders = ["spool", "undelivered", "aux", "mom_priv/jobs", "mom_priv/shepherds"];
        let files = nodes.iter().flat_map(|node| folders.map(|f| cluster.dir().join(node).join(f)));
        Self(BTreeMap::from([
            ("processes", processes.len()),
            ("descriptors in one process", descriptors.max().unwrap_or(0)),
            ("cgroups", cgroups(cluster).len()),
            ("files on the nodes", files.map(|folder| entries(&folder).len()).sum()),
        ]))
    }
}

/// A node keeps idle shepherds, with their cgroups and files; a busier time leaves more of them.
pub fn growth(cluster: &Cluster, nodes: &[String], Footprint(fresh): &Footprint) -> Vec<String> {
    let Footprint(now) = Footprint::of(cluster, nodes);
    let mut faults = Vec::new();
    for (what, count) in now {
        let before = fresh[what];
        println!("{what}: {before} after the first jobs, {count} after the last");
        if count > before + MOST_PER_SLOT * (NODES * SLOTS) as usize {
            faults.push(format!("the {what} have grown from {before} to {count}"));
        }
    }
    faults
}

/// Once the cluster is down.
pub fn remains(cluster: &Cluster, servers: &[String], nodes: &[String]) -> Vec<String> {
    for _ in (0..100).take_while(|_| !processes(cluster).is_empty()) {
        thread::sleep(Duration::from_millis(100));
    }
    let folders = ["spool", "undelivered", "aux", "mom_priv/jobs"];
    let spools = nodes.iter().flat_map(|node| folders.map(|f| cluster.dir().join(node).join(f)));
    let files = spools.flat_map(|folder| entries(&folder));
    let left = processes(cluster).into_iter().chain(cgroups(cluster)).chain(files);
    let mut faults: Vec<_> = left.map(|path| format!("{} is left", path.display())).collect();
    for home in servers.iter().map(|server| cluster.dir().join(server)) {
        let check = cluster.torsion(&format!("store check -d {}", home.display()));
        faults.extend((check.status != 0).then_some(check.stderr));
    }
    faults
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Those that run the cluster's own copy of the binary, and those of its jobs.
fn processes(cluster: &Cluster) -> Vec<PathBuf> {
    let variable = format!("PBS_O_WORKDIR={}\0", cluster.work().display());
    let is_ours = |process: &PathBuf| {
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        fs::read_link(process.join("exe")).is_ok_and(|program| program.starts_with(cluster.dir()))
            || String::from_utf8_lossy(&environment).contains(&variable)
    };
    entries(Path::new("/proc")).into_iter().filter(is_ours).collect()
}

/// In every hierarchy, those that are named like one that a job has run in.
fn cgroups(cluster: &Cluster) -> Vec<PathBuf> {
    let runs = cluster.read(RUNS);
    let parts = runs.lines().flat_map(|line| line.rsplit('/').take(2));
    let names: HashSet<_> = parts.filter(|name| name.starts_with("torsion.")).collect();
    let (mut found, mut unseen) = (Vec::new(), vec![PathBuf::from("/sys/fs/cgroup")]);
    while let Some(cgroup) = unseen.pop() {
        unseen.extend(entries(&cgroup).into_iter().filter(|p| p.is_dir() && !p.is_symlink()));
        let name = cgroup.file_name().and_then(|name| name.to_str());
        found.extend(name.is_some_and(|name| names.contains(name)).then_some(cgroup));
    }
    found
}
