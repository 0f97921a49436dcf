//! The types of attributes, and how each is read and shown.

use std::fmt;

use itertools::Itertools;

use super::{CheckpointRequest, Dependencies, StagedFile};
use crate::{
    ArrayRequest, Code, Refusal, Timestamp, limits,
    resources::{NodeSpec, ProcRange, ResourceList, Size, Span},
};

/// The last second of the year 9999.
const LATEST: Timestamp = 253_402_300_799;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Flag,
    /// From the first to the second, both included.
    Number(i64, i64),
    /// Seconds since the epoch, which commands show as a date.
    Time,
    Span,
    Size,
    /// One line.
    Text,
    /// A name: short and without spaces, so that it is safe in the accounting log.
    Word,
    /// One of these, or the start of only one.
    Choice(&'static [&'static str]),
    /// Any of these letters, or `n` for none.
    Letters(&'static str),
    /// Words joined by commas.
    List,
    Nodes,
    Procs,
    Array,
    Checkpoint,
    Depend,
    /// `LOCAL@HOST:REMOTE`, joined by commas.
    Staging,
    /// A value for each of some resources, written `NAME.RESOURCE`.
    Resources,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Value {
    Flag(bool),
    Number(i64),
    Span(Span),
    Size(Size),
    Text(Box<str>),
    List(Box<[String]>),
    Nodes(Box<NodeSpec>),
    Procs(ProcRange),
    Array(Box<ArrayRequest>),
    Checkpoint(Box<CheckpointRequest>),
    Depend(Box<Dependencies>),
    Resources(Box<ResourceList>),
}

impl Kind {
    pub const COUNT: Self = Self::Number(0, i32::MAX as i64);
    pub const POSITIVE: Self = Self::Number(1, i32::MAX as i64);

    pub fn parse(self, text: &str) -> Result<Value, Refusal> {
        let code = match self {
            Self::Nodes => Code::Syntax,
            Self::Array => Code::BadArray,
            Self::Depend => Code::BadDependency,
            _ => Code::BadValue,
        };
        self.read(text).map_err(|why| code.because(why))
    }

    fn read(self, text: &str) -> Result<Value, String> {
        // A list of dependencies has a limit of its own.
        if text.len() > limits::VALUE_BYTES && self != Self::Depend {
            return Err(format!("a value has at most {} bytes", limits::VALUE_BYTES));
        }
        if text.contains(|c: char| c.is_control() && c != '\t') {
            return Err("a value cannot hold a line break or another control character".into());
        }
        let trimmed = text.trim();
        Ok(match self {
            Self::Flag => Value::Flag(flag(trimmed)?),
            Self::Number(least, most) => Value::Number(number(trimmed, least, most)?),
            Self::Time => Value::Number(number(trimmed, 0, LATEST)?),
            Self::Span => Value::Span(trimmed.parse()?),
            Self::Size => Value::Size(trimmed.parse()?),
            Self::Text => Value::Text(text.into()),
            Self::Word => Value::Text(word(trimmed)?.into()),
            Self::Choice(choices) => Value::Text(choice(trimmed, choices)?.into()),
            Self::Letters(allowed) => Value::Text(letters(trimmed, allowed)?.into()),
            Self::List => {
                Value::List(items(trimmed).map(|item| word(item).map(String::from)).try_collect()?)
            }
            Self::Nodes => Value::Nodes(Box::new(trimmed.parse()?)),
            Self::Procs => Value::Procs(trimmed.parse()?),
            Self::Array => Value::Array(Box::new(trimmed.parse()?)),
            Self::Checkpoint => Value::Checkpoint(Box::new(trimmed.parse()?)),
            Self::Depend => Value::Depend(Box::new(trimmed.parse()?)),
            Self::Staging => Value::List(items(trimmed).map(staged_file).try_collect()?),
            Self::Resources => return Err("name a resource after a dot, as in .walltime".into()),
        })
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).unique()
}

fn staged_file(item: &str) -> Result<String, String> {
    StagedFile::parse(item).map(|_| item.into())
}

fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither True nor False")),
    }
}

fn number(text: &str, least: i64, most: i64) -> Result<i64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

fn word(text: &str) -> Result<&str, String> {
    if text.len() > limits::NAME_BYTES {
        Err(format!("a name has at most {} bytes", limits::NAME_BYTES))
    } else if text.is_empty() {
        Err("a value is missing".into())
    } else if text.contains(char::is_whitespace) {
        Err(format!("{text:?} must be one word, without spaces"))
    } else {
        Ok(text)
    }
}

fn choice(text: &str, choices: &[&'static str]) -> Result<&'static str, String> {
    let begins_so = |choice: &&&str| {
        !text.is_empty() && choice.get(..text.len()).is_some_and(|c| c.eq_ignore_ascii_case(text))
    };
    let found = choices.iter().filter(begins_so).exactly_one().ok().copied();
    found.ok_or_else(|| format!("{text:?} is not one of {}", choices.join(", ")))
}

fn letters<'a>(text: &'a str, allowed: &str) -> Result<&'a str, String> {
    match text == "n" || (!text.is_empty() && text.chars().all(|c| allowed.contains(c))) {
        true => Ok(text),
        false => Err(format!("{text:?} is neither n nor letters from {allowed:?}")),
    }
}

impl Value {
    /// The amount to compare with a queue's limit, where that makes sense.
    pub fn magnitude(&self) -> Option<i128> {
        match self {
            Self::Number(number) => Some((*number).into()),
            Self::Span(Span(seconds)) => Some((*seconds).into()),
            Self::Size(size) => Some(size.bytes().into()),
            Self::Nodes(spec) => Some(spec.node_count().into()),
            Self::Procs(range) => Some(range.most.into()),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Flag(true) => f.write_str("True"),
            Self::Flag(false) => f.write_str("False"),
            Self::Number(number) => number.fmt(f),
            Self::Span(span) => span.fmt(f),
            Self::Size(size) => size.fmt(f),
            Self::Text(text) => f.write_str(text),
            Self::List(items) => f.write_str(&items.join(",")),
            Self::Nodes(spec) => spec.fmt(f),
            Self::Procs(range) => range.fmt(f),
            Self::Array(array) => array.fmt(f),
            Self::Checkpoint(request) => request.fmt(f),
            Self::Depend(list) => list.fmt(f),
            Self::Resources(list) => {
                f.write_str(&list.iter().map(|(name, value)| format!("{name}={value}")).join(","))
            }
        }
    }
}
