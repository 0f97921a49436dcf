//! The names of jobs and of their runs.

use std::{fmt, str::FromStr};

use crate::wire::node;

pub type JobNumber = u64;

/// A plain job, or one member of an array: the thing that runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub number: JobNumber,
    pub index: Option<u32>,
}

impl JobId {
    /// A plain job counts as the member 0.
    pub fn member(self) -> u32 {
        self.index.unwrap_or(0)
    }
}

/// One attempt at running a job; the first is 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    pub job: JobId,
    pub attempt: u32,
}

/// What a user can name: `7`, `7[3]` or `7[]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobName {
    One(JobId),
    Array(JobNumber),
}

impl JobName {
    pub fn number(self) -> JobNumber {
        match self {
            Self::One(id) => id.number,
            Self::Array(number) => number,
        }
    }

    /// Reads `7[3].server@server` and its shorter forms. The second part is the server's name,
    /// empty if none was given.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let text = text.trim();
        let (id, routed_to) = text.split_once('@').unwrap_or((text, ""));
        let (id, server) = id.split_once('.').unwrap_or((id, routed_to));
        let name = match id.strip_suffix(']').and_then(|id| id.split_once('[')) {
            None => Self::One(JobId { number: digits(id)?, index: None }),
            Some((number, "")) => Self::Array(digits(number)?),
            Some((number, index)) => {
                Self::One(JobId { number: digits(number)?, index: Some(digits(index)?) })
            }
        };
        Some((name, server))
    }
}

/// A number with no sign, which `str::parse` would allow.
pub(crate) fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok()).flatten()
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.index {
            None => write!(f, "{}", self.number),
            Some(index) => write!(f, "{}[{index}]", self.number),
        }
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::One(id) => id.fmt(f),
            Self::Array(number) => write!(f, "{number}[]"),
        }
    }
}

impl From<JobId> for JobName {
    fn from(id: JobId) -> Self {
        Self::One(id)
    }
}

impl From<RunId> for node::RunId {
    fn from(id: RunId) -> Self {
        Self { number: id.job.number, index: id.job.index, attempt: id.attempt }
    }
}

impl From<node::RunId> for RunId {
    fn from(id: node::RunId) -> Self {
        Self { job: JobId { number: id.number, index: id.index }, attempt: id.attempt }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_an_id_is_read() {
        let plain = JobName::One(JobId { number: 7, index: None });
        let member = JobName::One(JobId { number: 7, index: Some(3) });
        assert_eq!(JobName::parse("7"), Some((plain, "")));
        assert_eq!(JobName::parse("7.head.example.org\n"), Some((plain, "head.example.org")));
        assert_eq!(JobName::parse("7[3].head@head"), Some((member, "head")));
        assert_eq!(JobName::parse("7[]@head"), Some((JobName::Array(7), "head")));
        for bad in ["", "abc", "+7", "7[", "7[x]", "[3]", "7[3]x", "99999999999999999999"] {
            assert_eq!(JobName::parse(bad), None, "{bad}");
        }
    }
}
