//! The node's processors in the order that slots are numbered: by NUMA domain, package and core.

use std::{collections::BTreeMap, fs, path::Path};

use itertools::Itertools;

#[derive(Debug, Default)]
pub struct Topology {
    /// In order, so the threads of a core are side by side.
    threads: Vec<Thread>,
    domain_memory: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Thread {
    domain: u32,
    package: u32,
    /// The lowest CPU number on its core.
    core: u32,
    cpu: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Binding {
    pub cpus: Vec<u32>,
    /// The NUMA domains that its memory must come from; empty for any.
    pub domains: Vec<u32>,
}

impl Topology {
    /// `system` is /sys/devices/system.
    pub fn read(system: &Path, cpus: impl Iterator<Item = u32>) -> Self {
        let text = |file: String| fs::read_to_string(system.join(file)).unwrap_or_default();
        let first_number = |text: &str| {
            text.split(|c: char| !c.is_ascii_digit()).find_map(|word| word.parse::<u64>().ok())
        };
        let thread = |cpu| {
            let fact =
                |name| Some(first_number(&text(format!("cpu/cpu{cpu}/topology/{name}")))? as u32);
            let entries = fs::read_dir(system.join(format!("cpu/cpu{cpu}"))).into_iter().flatten();
            let domain = (entries.flatten())
                .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
            Thread {
                domain: domain.unwrap_or(0),
                package: fact("physical_package_id").unwrap_or(0),
                core: fact("thread_siblings_list").unwrap_or(cpu),
                cpu,
            }
        };
        let threads = cpus.map(thread).sorted().collect_vec();
        let memory = |domain| {
            let text = text(format!("node/node{domain}/meminfo"));
            let kilobytes = text.split_once("MemTotal:").and_then(|(_, rest)| first_number(rest));
            (domain, kilobytes.unwrap_or(0) << 10)
        };
        let domain_memory = threads.iter().map(|it| it.domain).dedup().map(memory).collect();
        Self { threads, domain_memory }
    }

    pub fn domain_sizes(&self) -> Vec<u32> {
        let domains = self.threads.chunk_by(|a, b| a.domain == b.domain);
        domains.map(|threads| threads.len() as u32).collect()
    }

    /// A slot is a whole core if there are enough of those, else one thread; with more slots than
    /// threads nothing is bound. Memory is kept near the cores if `memory` fits their share of it.
    pub fn bind(&self, slots: &[u32], node_slots: u32, memory: u64) -> Option<Binding> {
        if slots.is_empty() || node_slots as usize > self.threads.len() {
            return None;
        }
        let mut places = self.threads.chunk_by(|a, b| a.core == b.core).collect_vec();
        if node_slots as usize > places.len() {
            places = self.threads.chunks(1).collect();
        }
        let own = slots.iter().map(|&slot| places.get(slot as usize).copied());
        let own = own.collect::<Option<Vec<_>>>()?.concat();
        let sizes = self.threads.iter().counts_by(|thread| thread.domain);
        let share = |thread: &Thread| {
            Some(self.domain_memory.get(&thread.domain)? / *sizes.get(&thread.domain)? as u64)
        };
        let fits = (1..=own.iter().filter_map(share).sum()).contains(&memory);
        let domains = own.iter().filter(|it| fits && share(it) > Some(0)).map(|it| it.domain);
        Some(Binding {
            cpus: own.iter().map(|thread| thread.cpu).sorted().collect(),
            domains: domains.sorted().dedup().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two domains of 4 GB, each with two cores of two threads, numbered alternately as on Xeons.
    fn two_sockets() -> Topology {
        let system = tempfile::tempdir().unwrap();
        let write = |file: String, text: String| {
            let path = system.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for cpu in 0..8 {
            let (domain, core) = (cpu % 2, cpu % 4);
            write(format!("cpu/cpu{cpu}/node{domain}"), String::new());
            write(format!("cpu/cpu{cpu}/topology/physical_package_id"), format!("{domain}\n"));
            write(
                format!("cpu/cpu{cpu}/topology/thread_siblings_list"),
                format!("{core},{}\n", core + 4),
            );
            write(
                format!("node/node{domain}/meminfo"),
                format!("Node {domain} MemTotal:  4194304 kB\n"),
            );
        }
        Topology::read(system.path(), 0..8)
    }

    #[test]
    fn slots_follow_domains_and_cores() {
        let topology = two_sockets();
        let cpus = |slots: &[u32], np| topology.bind(slots, np, 0).map(|binding| binding.cpus);
        assert_eq!(topology.domain_sizes(), [4, 4]);
        assert_eq!(cpus(&[0, 1], 4), Some(vec![0, 2, 4, 6]));
        assert_eq!(cpus(&[2], 4), Some(vec![1, 5]));
        assert_eq!(cpus(&[0, 1, 4], 8), Some(vec![0, 1, 4]));
        assert_eq!(cpus(&[0], 9), None);
        assert_eq!(cpus(&[7], 4), None);
    }

    #[test]
    fn memory_is_kept_near_the_cores_only_where_it_fits() {
        let domains = |memory| two_sockets().bind(&[2], 4, memory).unwrap().domains;
        assert_eq!(domains(2 << 30), [1]);
        assert_eq!((domains(3 << 30), domains(0)), (vec![], vec![]));
    }
}
