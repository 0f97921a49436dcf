//! The argument of `qsub -W depend=`.

use std::{fmt, str::FromStr};

use itertools::Itertools;

use crate::{JobName, id::digits};

/// Jobs that one list may name.
pub const MOST_DEPENDENCIES: usize = 10_000;

/// What one job waits for another to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Milestone {
    Start,
    Ok,
    NotOk,
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// This job waits for the other.
    After,
    /// The other job waits for this one.
    Before,
    /// Torque's `before*array`: this job may start only until the array reaches the milestone.
    Until,
}

/// One job of a list.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Dependency {
    pub side: Side,
    pub milestone: Milestone,
    pub job: JobName,
    /// As typed after the job's number; may be empty.
    pub server: String,
    /// For an array, how many members must reach the milestone.
    pub count: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Dependencies {
    pub jobs: Vec<Dependency>,
    /// `on:COUNT`: how many jobs will name this one with a `before`.
    pub on: u32,
}

impl Milestone {
    pub const ALL: [Self; 4] = [Self::Start, Self::Ok, Self::NotOk, Self::Any];

    /// Such as `afterok` or `beforestartarray`.
    fn type_name(self, side: Side, of_array: bool) -> String {
        let of_array = side == Side::Until || (side == Side::After && of_array);
        let side = if side == Side::After { "after" } else { "before" };
        let milestone = match self {
            Self::Start if of_array => "start",
            Self::Start => "",
            Self::Ok => "ok",
            Self::NotOk => "notok",
            Self::Any => "any",
        };
        [side, milestone, if of_array { "array" } else { "" }].concat()
    }
}

impl Dependencies {
    fn add(&mut self, item: &str) -> Result<(), String> {
        let (name, ids) = item.split_once(':').unwrap_or((item, ""));
        let name = name.trim().to_ascii_lowercase();
        if name == "on" {
            let count = digits::<u32>(ids.trim()).ok_or("on: takes a count, as in on:2")?;
            self.on = self.on.saturating_add(count);
            return Ok(());
        }
        let (side, milestone) = type_named(&name)?;
        // Scripts build lists in loops, which leaves stray colons.
        let mut ids = ids.split(':').map(str::trim).filter(|id| !id.is_empty()).peekable();
        ids.peek().ok_or_else(|| format!("{name} names no job"))?;
        for id in ids {
            if self.jobs.len() == MOST_DEPENDENCIES {
                return Err(format!("a list names at most {MOST_DEPENDENCIES} jobs"));
            }
            let (job, server, count) =
                counted_id(id).ok_or_else(|| format!("{id:.64} is not a job's id"))?;
            self.jobs.push(Dependency { side, milestone, job, server, count });
        }
        Ok(())
    }
}

/// The id says whether an array is waited for, so `afterok` and `afterokarray` are one.
fn type_named(name: &str) -> Result<(Side, Milestone), String> {
    let all = itertools::iproduct!(
        [Side::After, Side::Before, Side::Until],
        Milestone::ALL,
        [false, true]
    );
    let is_it = |&(side, milestone, of_array): &(_, Milestone, _)| {
        milestone.type_name(side, of_array) == name
    };
    if let Some((side, milestone, _)) = all.clone().find(is_it) {
        return Ok((side, milestone));
    }
    let known = all.map(|(side, milestone, of_array)| milestone.type_name(side, of_array));
    match crate::spelling::nearest(name, known) {
        _ if name.starts_with("sync") => {
            Err(format!("{name:.64} is not supported: ask for all of the nodes in one job"))
        }
        Some(known) => Err(format!("{name} is no dependency; did you mean {known}?")),
        None => Err(format!("{name:.64} is no dependency, such as afterok or afterany")),
    }
}

/// `7[].head[3]`, `7[][3].head` or any plain id.
fn counted_id(text: &str) -> Option<(JobName, String, Option<u32>)> {
    let counted = text.split_once("[]").and_then(|(number, rest)| {
        let (before, rest) = rest.split_once('[')?;
        let (count, after) = rest.split_once(']')?;
        Some((format!("{number}[]{before}{after}"), count))
    });
    let (job, server) = JobName::parse(counted.as_ref().map_or(text, |(id, _)| id))?;
    let count = match (&counted, job) {
        (Some((_, count)), JobName::Array(_)) => Some(digits(count).filter(|&count| count > 0)?),
        (Some(_), JobName::One(_)) => return None,
        (None, _) => None,
    };
    // The list is stored as it is printed, where these would give the id another meaning.
    let is_misleading = |c: char| c.is_whitespace() || "[]@".contains(c);
    (!server.contains(is_misleading)).then(|| (job, server.into(), count))
}

impl FromStr for Dependencies {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut list = Self::default();
        text.split(',').filter(|item| !item.trim().is_empty()).try_for_each(|i| list.add(i))?;
        Ok(list)
    }
}

/// Neighbours of one type share its name.
impl fmt::Display for Dependencies {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let groups = self
            .jobs
            .iter()
            .chunk_by(|one| (one.side, one.milestone, matches!(one.job, JobName::Array(_))));
        let items = groups.into_iter().map(|((side, milestone, of_array), jobs)| {
            let ids = jobs.format_with("", |one, write| {
                let dot = if one.server.is_empty() { "" } else { "." };
                let count = one.count.map(|count| format!("[{count}]")).unwrap_or_default();
                write(&format_args!(":{}{count}{dot}{}", one.job, one.server))
            });
            format!("{}{ids}", milestone.type_name(side, of_array))
        });
        write!(f, "{}", items.chain((self.on > 0).then(|| format!("on:{}", self.on))).format(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_and_array_dependencies_share_a_list() {
        for (typed, shown) in [
            ("afterok:1:2.head, AFTERANY:3[4]", "afterok:1:2.head,afterany:3[4]"),
            ("on:2,after:7[],beforeok::8:", "afterstartarray:7[],beforeok:8,on:2"),
            ("afterokarray:7[].head[3]:8[][2]", "afterokarray:7[][3].head:8[][2]"),
        ] {
            let list: Dependencies = typed.parse().unwrap();
            assert_eq!(list.to_string(), shown);
            assert_eq!(shown.parse(), Ok(list));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let too_many = format!("afterok{}", ":1".repeat(MOST_DEPENDENCIES + 1));
        for (typed, why) in [
            ("afterok:", "afterok names no job"),
            ("afteroc:1", "did you mean afterok?"),
            ("syncwith:1", "not supported"),
            ("afterok:x", "x is not a job's id"),
            ("afterokarray:1[][0]", "not a job's id"),
            ("afterok:1.head 2.head", "not a job's id"),
            ("afterok:7.head@[][3]", "not a job's id"),
            ("on:x", "takes a count"),
            (&too_many, "at most 10000"),
        ] {
            assert!(typed.parse::<Dependencies>().unwrap_err().contains(why), "{why}");
        }
    }
}
