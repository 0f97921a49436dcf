//! What the daemons and their jobs hold, and what they leave behind.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use torsion_tests::{Cluster, is_root};

use crate::{NODES, SLOTS, work::SCRATCH};

/// A node keeps idle shepherds, each with so much; a busier time leaves more of them.
const PER_SLOT: [(&str, usize); 4] = [
    ("processes", 2),
    ("descriptors in one process", 1),
    ("cgroups", 5),
    ("files on the nodes", 5),
];

pub struct Watch<'a> {
    cluster: &'a Cluster,
    nodes: &'a [String],
    earlier_cgroups: HashSet<PathBuf>,
}

/// How many there are of each thing in [`PER_SLOT`].
pub struct Footprint([usize; 4]);

impl<'a> Watch<'a> {
    /// Before the cluster is started. Any later cgroup of Torsion's counts as this cluster's.
    pub fn new(cluster: &'a Cluster, nodes: &'a [String]) -> Self {
        Self { cluster, nodes, earlier_cgroups: cgroups().into_iter().collect() }
    }

    pub fn footprint(&self) -> Footprint {
        let (processes, cgroups) = (processes(self.cluster), self.cgroups().len());
        assert!(processes.len() > self.nodes.len(), "the daemons are not to be found");
        assert!(cgroups > 0 || !is_root(), "their cgroups are not to be found");
        let descriptors = processes.iter().map(|process| entries(&process.join("fd")).len());
        Footprint([processes.len(), descriptors.max().unwrap_or(0), cgroups, self.files().len()])
    }

    /// Returns the faults.
    pub fn growth_since(&self, Footprint(fresh): Footprint) -> Vec<String> {
        let counts = fresh.into_iter().zip(self.footprint().0);
        let faults =
            PER_SLOT.into_iter().zip(counts).filter_map(|((what, slack), (before, now))| {
                println!("{what}: {before} after the first jobs, {now} after the last");
                let has_grown = now > before + slack * (NODES * SLOTS) as usize;
                has_grown.then(|| format!("the {what} have grown from {before} to {now}"))
            });
        faults.collect()
    }

    /// Once the cluster is down. Returns the faults.
    pub fn remains(&self) -> Vec<String> {
        for _ in (0..100).take_while(|_| !processes(self.cluster).is_empty()) {
            thread::sleep(Duration::from_millis(100));
        }
        let left = processes(self.cluster).into_iter().chain(self.cgroups()).chain(self.files());
        left.map(|path| format!("{} is left", path.display())).collect()
    }

    fn cgroups(&self) -> Vec<PathBuf> {
        cgroups().into_iter().filter(|cgroup| !self.earlier_cgroups.contains(cgroup)).collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        let folders = ["spool", "aux", "mom_priv/jobs", "mom_priv/shepherds"];
        let homes = self.nodes.iter().map(|node| self.cluster.dir().join(node));
        let folders = homes.flat_map(|home| folders.map(|folder| home.join(folder)));
        let files = folders.chain([self.cluster.work().join(SCRATCH)]).flat_map(|it| entries(&it));
        files.filter(|file| !file.ends_with("shepherds/instance")).collect()
    }
}

pub fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

pub fn has(process: &Path, file: &str, text: &str) -> bool {
    String::from_utf8_lossy(&fs::read(process.join(file)).unwrap_or_default()).contains(text)
}

/// Those that run the cluster's own copy of the binary, and those of its jobs.
pub fn processes(cluster: &Cluster) -> Vec<PathBuf> {
    let variable = format!("PBS_O_WORKDIR={}\0", cluster.work().display());
    let is_ours = |process: &PathBuf| {
        fs::read_link(process.join("exe")).is_ok_and(|program| program.starts_with(cluster.dir()))
            || has(process, "environ", &variable)
    };
    entries(Path::new("/proc")).into_iter().filter(is_ours).collect()
}

/// Of jobs and shepherds, in every hierarchy.
fn cgroups() -> Vec<PathBuf> {
    let (mut found, mut unseen) = (Vec::new(), vec![PathBuf::from("/sys/fs/cgroup")]);
    while let Some(cgroup) = unseen.pop() {
        unseen.extend(entries(&cgroup).into_iter().filter(|p| p.is_dir() && !p.is_symlink()));
        let name = cgroup.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        found.extend((name.starts_with("torsion.") && name != "torsion.daemons").then_some(cgroup));
    }
    found
}
