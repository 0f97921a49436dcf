//! The value of `nodes=`: `2:ppn=8:fast+n7:ppn=1:gpus=2`.

use std::{collections::HashMap, fmt, str::FromStr};

use itertools::Itertools;

use super::Resource;
use crate::{attributes::Attribute, id::digits, limits};

/// Torque's words for how a GPU is shared. They are no properties, and a job has its GPUs to itself.
pub(super) const GPU_MODES: [&str; 6] =
    ["default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr"];

/// The properties that `#` or `hostlist=` repeats, as if they were written out for every part or host.
pub const PROPERTY_BYTES: usize = 256 << 10;

/// Some nodes that are all asked for in the same way.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Part {
    pub nodes: u32,
    pub cores: u32,
    pub gpus: u32,
    /// Each must be the node's name or one of its properties; Torque does not tell the two apart.
    pub labels: Vec<String>,
    /// Bytes on each node; 0 leaves it to `mem` and `pmem`.
    pub memory: u64,
    /// `mpiprocs`: its lines in the node file, where that is not one for each core.
    pub ranks: Option<u32>,
}

impl Part {
    pub fn one_node(cores: u32) -> Self {
        Self { nodes: 1, cores, gpus: 0, labels: Vec::new(), memory: 0, ranks: None }
    }

    /// The bytes on each of its nodes, for a job that needs so many with each core.
    pub fn memory_with(&self, per_core: u64) -> u64 {
        self.memory.max(per_core.saturating_mul(self.cores.into()))
    }

    /// All of these on one node.
    pub(super) fn together(parts: &[Self]) -> Self {
        let add =
            |sum: u32, each: u32, part: &Self| sum.saturating_add(each.saturating_mul(part.nodes));
        let mut all = Self::one_node(0);
        for part in parts {
            (all.cores, all.gpus) =
                (add(all.cores, part.cores, part), add(all.gpus, part.gpus, part));
            all.memory = all.memory.saturating_add(part.memory.saturating_mul(part.nodes.into()));
            all.ranks = part.ranks.map(|ranks| add(all.ranks.unwrap_or(0), ranks, part));
        }
        Self {
            labels: parts.iter().flat_map(|part| &part.labels).unique().cloned().collect(),
            ..all
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NodeSpec {
    text: String,
    parts: Vec<Part>,
}

impl NodeSpec {
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.text.split('#').skip(1).any(|word| word == "excl")
    }

    pub fn node_count(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.nodes)).sum()
    }
}

impl FromStr for NodeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sections = text.split('#');
        let texts = split_parts("nodes=", sections.next().unwrap_or_default())?;
        let mut parts: Vec<Part> = texts.iter().map(|text| parse_part(text)).try_collect()?;
        check_total(text, &parts)?;
        // What follows a # holds for every part.
        let common = sections.filter(|word| !matches!(*word, "excl" | "shared"));
        let common: Vec<String> = common.map(label).try_collect()?;
        check_repeats([(&common[..], parts.len())])?;
        parts.iter_mut().for_each(|part| part.labels.extend_from_slice(&common));
        Ok(Self { text: text.into(), parts: join_by_host(&texts, parts) })
    }
}

/// A part that begins with a name is on that host, so `n1+n1` is two cores of `n1`.
fn join_by_host(texts: &[&str], parts: Vec<Part>) -> Vec<Part> {
    let (mut groups, mut positions) = (Vec::<Vec<Part>>::new(), HashMap::new());
    for (text, part) in texts.iter().zip(parts) {
        let host = text.split(':').next().filter(|&first| part.labels.iter().any(|l| l == first));
        let host = host.filter(|host| digits::<u32>(host).is_none());
        let position = host.map(|host| *positions.entry(host).or_insert(groups.len()));
        match position.and_then(|position| groups.get_mut(position)) {
            Some(group) => group.push(part),
            None => groups.push(vec![part]),
        }
    }
    let joined = |group: Vec<Part>| match <[Part; 1]>::try_from(group) {
        Ok([only]) => only,
        Err(several) => Part::together(&several),
    };
    groups.into_iter().map(joined).collect()
}

/// Takes lists of labels, each with how often it is about to be copied.
pub(super) fn check_repeats<'a>(
    lists: impl IntoIterator<Item = (&'a [String], usize)>,
) -> Result<(), String> {
    let bytes = |(labels, copies): (&[String], usize)| {
        labels.iter().map(|label| label.len() + 1).sum::<usize>().saturating_mul(copies)
    };
    match lists.into_iter().map(bytes).fold(0, usize::saturating_add) > PROPERTY_BYTES {
        true => Err(format!("its properties come to over {PROPERTY_BYTES} bytes for all nodes")),
        false => Ok(()),
    }
}

pub(super) fn split_parts<'a>(what: &str, text: &'a str) -> Result<Vec<&'a str>, String> {
    match text.split('+').count() {
        count if count <= limits::REQUEST_PARTS => Ok(text.split('+').collect()),
        _ => Err(format!("{what} takes at most {} parts", limits::REQUEST_PARTS)),
    }
}

pub(super) fn check_total(text: &str, parts: &[Part]) -> Result<(), String> {
    let cores = parts.iter().map(|part| u128::from(part.nodes) * u128::from(part.cores));
    match cores.sum::<u128>() > u32::MAX.into() {
        true => Err(format!("{text} is more cores than any cluster has")),
        false => Ok(()),
    }
}

fn parse_part(text: &str) -> Result<Part, String> {
    let mut items = text.split(':').peekable();
    let is_count = |item: &&str| !item.is_empty() && item.bytes().all(|b| b.is_ascii_digit());
    let nodes =
        items.next_if(is_count).map_or(Ok(1), |count| number("the node count", count, 1))?;
    let (mut cores, mut gpus, mut labels) = (None, None, Vec::new());
    for item in items {
        let Some((key, value)) = item.split_once('=') else {
            labels.push(label(item)?);
            continue;
        };
        let earlier = match key.to_ascii_lowercase().as_str() {
            "ppn" => cores.replace(number("ppn", value, 1)?),
            "gpus" => gpus.replace(number("gpus", value, 0)?),
            "ncpus" | "procs" => return Err(format!("inside nodes=, write ppn={value}")),
            "ngpus" => return Err(format!("inside nodes=, write gpus={value}")),
            other if Resource::named(other).is_some() => {
                return Err(format!("{key} is a resource of its own: put a comma before {item}"));
            }
            _ => return Err(format!("nodes= knows ppn= and gpus=, but not {item:?}")),
        };
        if earlier.is_some() {
            return Err(format!("{key} is given twice in {text:?}"));
        }
    }
    labels.retain(|label| gpus.is_none() || !GPU_MODES.contains(&label.as_str()));
    Ok(Part { nodes, gpus: gpus.unwrap_or(0), labels, ..Part::one_node(cores.unwrap_or(1)) })
}

pub(super) fn number(what: &str, text: &str, least: u32) -> Result<u32, String> {
    let number = digits(text).filter(|&number| number >= least);
    number.ok_or_else(|| format!("{what} must be a whole number from {least} up, not {text:?}"))
}

fn label(text: &str) -> Result<String, String> {
    match text {
        "" => Err("nothing stands before or after a : or + in nodes=".into()),
        _ if is_label(text) => Ok(text.into()),
        _ => Err(format!("{text:?} is not a node count, a host name or a property")),
    }
}

/// Whether a request can name this as a host or a property.
pub fn is_label(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl fmt::Display for NodeSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `2:ppn=8:fast`
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:ppn={}", self.nodes, self.cores)?;
        if self.gpus > 0 {
            write!(f, ":gpus={}", self.gpus)?;
        }
        self.labels.iter().try_for_each(|label| write!(f, ":{label}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_read_in_any_order_of_their_items() {
        for (text, parts) in [
            ("3", "3:ppn=1"),
            ("1:ppn=8+1:ppn=3", "1:ppn=8 1:ppn=3"),
            ("n1+n2.example.org:ppn=2", "1:ppn=1:n1 1:ppn=2:n2.example.org"),
            ("1:r641:PPN=32", "1:ppn=32:r641"),
            ("1:ppn=12:gpus=1:exclusive_process", "1:ppn=12:gpus=1"),
            ("2:shared", "2:ppn=1:shared"),
            ("1:exclusive_process:gpus=1", "1:ppn=1:gpus=1"),
            ("n1+n2+n1:ppn=2", "1:ppn=3:n1 1:ppn=1:n2"),
            ("1:fast+1:fast", "1:ppn=1:fast 1:ppn=1:fast"),
            ("2+1:ppn=2#fast#excl", "2:ppn=1:fast 1:ppn=2:fast"),
            ("ppn=4", "1:ppn=4"),
        ] {
            assert_eq!(text.parse::<NodeSpec>().unwrap().parts().iter().join(" "), parts);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, complaint) in [
            ("0", "from 1 up"),
            ("1:ppn=0", "from 1 up"),
            ("1:ppn=x", "from 1 up"),
            ("-1", "not a node count"),
            ("1+", "nothing stands"),
            ("1::fast", "nothing stands"),
            ("1:ppn=2:ppn=4", "twice"),
            ("1:ppn=4:mem=2gb", "put a comma before mem=2gb"),
            ("1:ncpus=4", "write ppn=4"),
            ("4000000000:ppn=4000000000", "more cores than"),
        ] {
            let error = text.parse::<NodeSpec>().unwrap_err();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
