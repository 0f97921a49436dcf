//! What is brought, and all that is not.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{self, Display},
};

use itertools::Itertools;

use crate::commands::shared::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    NoEffect,
    NotHonoured,
    Stuck,
    Renumbered,
    Held,
    LeftBehind,
    /// Last, where the eye falls. While there is one, nothing is changed.
    Obstacle,
}

impl Topic {
    fn heading(self) -> &'static str {
        match self {
            Self::NoEffect => "Accepted, but without effect here",
            Self::NotHonoured => "Not brought as it was",
            Self::Stuck => "Jobs that cannot start as the cluster stands",
            Self::Renumbered => "Jobs with a new number",
            Self::Held => "Jobs with a user hold, for their owners to release or delete",
            Self::LeftBehind => "Jobs left behind",
            Self::Obstacle => "In the way",
        }
    }
}

#[derive(Default)]
pub struct Report {
    summary: Vec<(&'static str, String)>,
    topics: BTreeMap<Topic, Remarks>,
}

/// Each text once, in the order of first mention, with the jobs that it is true of.
#[derive(Default)]
struct Remarks(HashMap<String, (usize, Vec<String>)>);

impl Report {
    pub fn sum_up(&mut self, part: &'static str, text: impl Into<String>) {
        self.summary.push((part, text.into()));
    }

    pub fn say(&mut self, topic: Topic, text: impl Display) {
        self.jobs_of(topic, text);
    }

    pub fn about_job(&mut self, topic: Topic, job: impl Display, text: impl Display) {
        self.jobs_of(topic, text).push(job.to_string());
    }

    /// An error becomes an obstacle, so that one run shows them all.
    pub fn unless_in_the_way<T>(&mut self, read: anyhow::Result<T>) -> Option<T> {
        read.inspect_err(|error| self.say(Topic::Obstacle, format_args!("{error:#}"))).ok()
    }

    pub fn has(&self, topic: Topic) -> bool {
        self.topics.contains_key(&topic)
    }

    /// Of jobs.
    pub fn count(&self, topic: Topic) -> usize {
        let remarks = self.topics.get(&topic).into_iter().flat_map(|remarks| remarks.0.values());
        remarks.map(|(_, jobs)| jobs.len()).sum()
    }

    fn jobs_of(&mut self, topic: Topic, text: impl Display) -> &mut Vec<String> {
        let Remarks(remarks) = self.topics.entry(topic).or_default();
        let place = remarks.len();
        &mut remarks.entry(text.to_string()).or_insert((place, Vec::new())).1
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (part, text) in &self.summary {
            writeln!(f, "{part:<10} {}", printable(text))?;
        }
        for (topic, Remarks(remarks)) in &self.topics {
            writeln!(f, "\n{}:", topic.heading())?;
            for (text, (_, jobs)) in remarks.iter().sorted_by_key(|(_, (place, _))| place) {
                let jobs = if jobs.is_empty() { String::new() } else { jobs.join(" ") + ": " };
                // Much of it is users' text, and it goes to root's terminal.
                writeln!(f, "  {}", printable(&(jobs + text)))?;
            }
        }
        Ok(())
    }
}
