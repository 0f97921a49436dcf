//! What a job needs from the cluster, worked out from its resource list.

use std::{fmt, str::FromStr};

use super::{Part, Resource, ResourceList, Span, shape::shape};
use crate::{Code, Refusal, id::digits};

/// `procs=N` or `procs=N-M`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcRange {
    pub least: u32,
    pub most: u32,
}

impl FromStr for ProcRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        match (digits(least), digits(most)) {
            (Some(0), _) => Err("a job needs at least one core".into()),
            (Some(least), Some(most)) if least <= most => Ok(Self { least, most }),
            (Some(_), Some(_)) => Err(format!("the range {text} runs backwards")),
            _ => Err(format!("{text:?} is neither a number of cores nor a range such as 50-60")),
        }
    }
}

impl fmt::Display for ProcRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.least == self.most {
            true => write!(f, "{}", self.least),
            false => write!(f, "{}-{}", self.least, self.most),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Shape {
    /// Every node of every part is a different host.
    Parts(Vec<Part>),
    /// Each "node" of a part is a chunk, and several chunks may be on one host.
    Chunks(Vec<Part>),
    /// Cores on any nodes that have these labels.
    Procs { range: ProcRange, labels: Vec<String> },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub shape: Shape,
    /// Bytes for the whole job; 0 if it did not say.
    pub job_memory: u64,
    /// Bytes for each core; 0 if it did not say.
    pub core_memory: u64,
    /// Seconds.
    pub walltime: Option<u64>,
}

impl Request {
    pub fn from_resources(list: &ResourceList) -> Result<Self, Refusal> {
        let walltime = list.span(Resource::Walltime).map(|Span(seconds)| seconds);
        if walltime == Some(0) {
            return Err(nonsense(Resource::Walltime, "a job needs at least one second"));
        }
        let bytes = |resource| list.size(resource).map_or(0, |size| size.bytes());
        let shape = shape(list)?;
        // Where chunks have their own memory, `mem` is only their sum.
        let is_summed = matches!(&shape, Shape::Parts(parts) | Shape::Chunks(parts)
            if parts.iter().any(|part| part.memory > 0));
        Ok(Self {
            shape,
            job_memory: if is_summed { 0 } else { bytes(Resource::Mem) },
            core_memory: bytes(Resource::Pmem),
            walltime,
        })
    }

    /// How many cores the job can start on.
    pub fn cores(&self) -> ProcRange {
        match &self.shape {
            Shape::Procs { range, .. } => *range,
            Shape::Parts(parts) | Shape::Chunks(parts) => {
                let cores = parts.iter().map(|part| part.nodes * part.cores).sum();
                ProcRange { least: cores, most: cores }
            }
        }
    }

    /// For `PBS_NUM_PPN`.
    pub fn cores_per_node(&self) -> u32 {
        match &self.shape {
            Shape::Parts(parts) | Shape::Chunks(parts) => {
                parts.first().map_or(1, |part| part.cores)
            }
            Shape::Procs { .. } => 1,
        }
    }

    /// The bytes set aside in all, if the job starts on `cores`.
    pub fn memory(&self, cores: u32) -> u64 {
        let per_core = self.memory_per_core(cores);
        let of_part = |part: &Part| part.memory_with(per_core).saturating_mul(part.nodes.into());
        match &self.shape {
            Shape::Procs { .. } => per_core.saturating_mul(cores.into()),
            Shape::Parts(parts) | Shape::Chunks(parts) => {
                parts.iter().map(of_part).fold(0, u64::saturating_add)
            }
        }
    }

    /// The bytes set aside with each core, if the job starts on `cores`.
    pub fn memory_per_core(&self, cores: u32) -> u64 {
        self.core_memory.max(self.job_memory / u64::from(cores.max(1)))
    }
}

pub(super) fn nonsense(resource: Resource, why: impl Into<String>) -> Refusal {
    Code::BadValue.because(why).about(format!("Resource_List.{resource}"))
}

/// For tests and tools: `nodes=2:ppn=8,walltime=60`.
impl FromStr for Request {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let mut list = ResourceList::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            list.change(&crate::wire::batch::Setting::new(name, value))?;
        }
        Self::from_resources(&list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(text: &str) -> Request {
        text.parse().unwrap()
    }

    #[test]
    fn other_spellings_come_to_the_same_request() {
        for (text, same) in [
            ("", "nodes=1"),
            ("ncpus=4", "nodes=1:ppn=4"),
            ("nodes=1,ncpus=4", "nodes=1:ppn=4"),
            ("procs=1,gpus=2", "nodes=1:gpus=2"),
            ("nodes=2+1:gpus=2,gpus=1", "nodes=2:gpus=1+1:gpus=2"),
            ("nodes=2:ppn=2,feature=fast:big", "nodes=2:ppn=2:fast:big"),
            ("host=n1", "nodes=n1"),
            ("ncpus=4,ngpus=1", "nodes=1:ppn=4:gpus=1"),
            ("procs=7,tpn=2", "nodes=3:ppn=2+1"),
            ("procs=6,tpn=2,gpus=4", "nodes=1:ppn=2:gpus=2+2:ppn=2:gpus=1"),
            ("procs=4,place=pack", "nodes=1:ppn=4"),
            ("hostlist=n1+n2", "nodes=n1+n2"),
            ("nodes=2:ppn=4,hostlist=n1+n2", "nodes=n1:ppn=4+n2:ppn=4"),
            ("select=1,ncpus=4", "select=ncpus=4"),
            ("select=2:ncpus=2:mem=1gb,place=pack:shared", "select=1:ncpus=4:mem=2gb:mpiprocs=2"),
            ("select=1:model=haswell:big=True", "select=1,feature=haswell:big"),
            ("select=1:mem=2gb,mem=1gb", "select=1:mem=2gb"),
            ("tasks=tasks=2:lprocs=4:usecores:maxtpn=1", "nodes=2:ppn=4"),
            ("tasks=tasks=1:gpus=1:exclusive_process+tasks=3", "procs=4,gpus=1"),
        ] {
            assert_eq!(request(text), request(same), "{text}");
        }
    }

    #[test]
    fn mem_is_for_the_job_and_pmem_for_each_core() {
        assert_eq!(request("nodes=2:ppn=2,mem=4kb").memory_per_core(4), 1024);
        assert_eq!(request("nodes=2:ppn=2,mem=4kb,pmem=2kb").memory_per_core(4), 2048);
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        for (text, complaint) in [
            ("nodes=2,procs=2", "not both"),
            ("procs=0", "at least one core"),
            ("procs=60-50", "backwards"),
            ("procs=2-4,gpus=1", "a range of cores"),
            ("walltime=0", "at least one second"),
            ("walltime=600,nodes=1,ppn=2", "ppn belongs inside nodes"),
            ("select=1,nodes=1", "not both"),
            ("select=0", "from 1 up"),
            ("select=1:ppn=4", "write ncpus=4"),
            ("select=2,ncpus=4", "belongs inside select"),
            ("select=2,mpiprocs=4", "belongs inside select"),
            ("select=1:ncpus=2:NCPUS=4", "twice"),
            ("select=1:walltime=60", "put a comma before walltime=60"),
            ("select=1:place=scatter", "put a comma before place=scatter"),
            ("select=1:scratch=420gb", "\"scratch=420gb\" is not known"),
            ("select=1:fast", "fast=true"),
            ("select=2,place=pack:scatter", "contradicts"),
            ("select=2,place=spread", "is not free, pack"),
            ("tasks=tasks=2:place=socket", "\"place=socket\" cannot be honoured"),
            ("nodes=2,tpn=2", "write :ppn="),
            ("nodes=3,hostlist=n1+n2", "3 nodes"),
            ("mics=1", "not scheduled"),
            ("signal=USR1@60", "no signal is sent"),
            ("waltime=60", "did you mean walltime?"),
        ] {
            let refusal = text.parse::<Request>().unwrap_err().to_string();
            assert!(refusal.contains(complaint), "{text}: {refusal}");
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let pieces = [
            "nodes=",
            "procs=",
            "mem=",
            "walltime=",
            "ncpus=",
            "ppn=",
            "select=",
            "tasks=",
            "tpn=",
            "place=pack",
            "#",
            "gpus=",
            ":",
            "+",
            ",",
            "-",
            ".",
            "0",
            "1",
            "4294967295",
            "18446744073709551615",
            "gb",
            "ew",
            "é",
            "n1",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..50_000 {
            let text: String =
                (0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(request) = text.parse::<Request>() {
                assert!(request.cores().least >= 1, "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }

    #[test]
    fn properties_are_not_copied_without_bound() {
        let refusal = |text: String| text.parse::<Request>().err().map(|why| why.detail);
        let for_parts =
            |count| refusal(format!("nodes=1{}{}", "+1".repeat(1023), "#a".repeat(count)));
        let hosts = ["h"; 1024].join("+");
        let for_hosts =
            |count| refusal(format!("nodes=1024{},hostlist={hosts}", ":a".repeat(count)));
        assert_eq!([for_parts(128), for_hosts(128)], [None, None]);
        for why in [for_parts(129), for_hosts(129)] {
            assert!(why.unwrap().starts_with("its properties come to over"));
        }
    }
}
