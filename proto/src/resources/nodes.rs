//! The value of `nodes=`: `2:ppn=8:fast+n7:ppn=1:gpus=2`.

use std::{fmt, str::FromStr};

use super::Resource;
use crate::{attributes::Attribute, id::digits, limits};

/// Torque's words for how a GPU is shared. They are no properties, and a job has its GPUs to itself.
const GPU_MODES: [&str; 6] =
    ["default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr"];

/// Some nodes that are all asked for in the same way.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Part {
    pub nodes: u32,
    pub cores: u32,
    pub gpus: u32,
    /// Each must be the node's name or one of its properties; Torque does not tell the two apart.
    pub labels: Vec<String>,
}

impl Part {
    pub fn one_node(cores: u32) -> Self {
        Self { nodes: 1, cores, gpus: 0, labels: Vec::new() }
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

    pub fn node_count(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.nodes)).sum()
    }
}

impl FromStr for NodeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.split('+').count() > limits::REQUEST_PARTS {
            return Err(format!("nodes= takes at most {} parts", limits::REQUEST_PARTS));
        }
        let parts: Vec<Part> = text.split('+').map(parse_part).collect::<Result<_, _>>()?;
        let cores = parts.iter().map(|part| u128::from(part.nodes) * u128::from(part.cores));
        if cores.sum::<u128>() > u32::MAX.into() {
            return Err(format!("nodes={text} is more cores than any cluster has"));
        }
        Ok(Self { text: text.into(), parts })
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
            if gpus.is_none() || !GPU_MODES.contains(&item) {
                labels.push(label(item)?);
            }
            continue;
        };
        let earlier = match key.to_ascii_lowercase().as_str() {
            "ppn" => cores.replace(number("ppn", value, 1)?),
            "gpus" => gpus.replace(number("gpus", value, 0)?),
            "ncpus" | "procs" => return Err(format!("inside nodes=, write ppn={value}")),
            other if Resource::named(other).is_some() => {
                return Err(format!("{key} is a resource of its own: put a comma before {item}"));
            }
            _ => return Err(format!("nodes= knows ppn= and gpus=, but not {item:?}")),
        };
        if earlier.is_some() {
            return Err(format!("{key} is given twice in {text:?}"));
        }
    }
    Ok(Part { nodes, cores: cores.unwrap_or(1), gpus: gpus.unwrap_or(0), labels })
}

fn number(what: &str, text: &str, least: u32) -> Result<u32, String> {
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
    use itertools::Itertools;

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
