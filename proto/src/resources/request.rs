//! What a job needs from the cluster, worked out from its resource list.

use std::{fmt, str::FromStr};

use super::{Part, Resource, ResourceList, Span};
use crate::{Code, Refusal, attributes::Value, id::digits};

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
        Ok(Self {
            shape: shape(list)?,
            job_memory: bytes(Resource::Mem),
            core_memory: bytes(Resource::Pmem),
            walltime,
        })
    }

    /// How many cores the job can start on.
    pub fn cores(&self) -> ProcRange {
        match &self.shape {
            Shape::Procs { range, .. } => *range,
            Shape::Parts(parts) => {
                let cores = parts.iter().map(|part| part.nodes * part.cores).sum();
                ProcRange { least: cores, most: cores }
            }
        }
    }

    /// For `PBS_NUM_PPN`.
    pub fn cores_per_node(&self) -> u32 {
        match &self.shape {
            Shape::Parts(parts) => parts.first().map_or(1, |part| part.cores),
            Shape::Procs { .. } => 1,
        }
    }

    /// The bytes set aside with each core, if the job starts on `cores`.
    pub fn memory_per_core(&self, cores: u32) -> u64 {
        self.core_memory.max(self.job_memory / u64::from(cores.max(1)))
    }
}

fn shape(list: &ResourceList) -> Result<Shape, Refusal> {
    let labels: Vec<String> = [Resource::Feature, Resource::NeedNodes, Resource::Host]
        .into_iter()
        .filter_map(|resource| list.text(resource))
        .flat_map(|labels| labels.split(':').map(String::from))
        .collect();
    let gpus = list.count(Resource::Gpus).unwrap_or(0);
    let ncpus = list.count(Resource::Ncpus);
    let mut parts = match (list.get(Resource::Nodes), list.get(Resource::Procs)) {
        (Some(_), Some(_)) => {
            return Err(nonsense(Resource::Procs, "give either nodes or procs, not both"));
        }
        (Some(Value::Nodes(spec)), _) => spec.parts().to_vec(),
        (_, Some(&Value::Procs(range))) if gpus == 0 => return Ok(Shape::Procs { range, labels }),
        (_, Some(&Value::Procs(range))) if range.most > 1 => {
            let advice = format!("say where the GPUs go: nodes=1:ppn={}:gpus={gpus}", range.most);
            return Err(nonsense(Resource::Gpus, advice));
        }
        _ => vec![Part::one_node(1)],
    };
    // `nodes=1,ncpus=4` is an old way to write `nodes=1:ppn=4`.
    if let ([only @ Part { nodes: 1, cores: 1, .. }], Some(ncpus)) = (parts.as_mut_slice(), ncpus) {
        only.cores = ncpus;
    }
    for part in &mut parts {
        part.labels.extend_from_slice(&labels);
        if part.gpus == 0 {
            part.gpus = gpus;
        }
    }
    Ok(Shape::Parts(parts))
}

fn nonsense(resource: Resource, why: impl Into<String>) -> Refusal {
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
            ("procs=4,gpus=1", "nodes=1:ppn=4:gpus=1"),
            ("walltime=0", "at least one second"),
            ("walltime=600,nodes=1,ppn=2", "ppn belongs inside nodes"),
            ("select=1:ncpus=4", "nodes=1:ppn=4"),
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
}
