//! `--json`: one document, written as its items arrive. Its outline is that of PBS Pro's
//! `-F json`, which some tools already read.

use std::io::{self, Write};

use clap::Args;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Serialize, Serializer, ser::SerializeMap};
use torsion_proto::{
    attributes::{Attribute, JobAttribute, Kind},
    sheet::{Line, Sheet},
    wire::batch::{Object, Status},
};

use super::attributes;

#[derive(Args)]
pub struct Json {
    /// Print JSON, whose keys stay the same from one version to the next
    #[arg(long, group = "as_json")]
    json: bool,
    /// -F json is the same as --json
    #[arg(short = 'F', group = "as_json", value_parser = ["json"], ignore_case = true)]
    #[arg(hide_possible_values = true)]
    format: Option<String>,
}

impl Json {
    pub fn is_wanted(&self) -> bool {
        self.json || self.format.is_some()
    }
}

/// An object with one key, under which each item has a line.
pub struct Document {
    key: &'static str,
    brackets: [char; 2],
    has_begun: bool,
}

impl Document {
    pub const JOBS: &str = "Jobs";

    /// For `push`.
    pub fn list(key: &'static str) -> Self {
        Self { key, brackets: ['[', ']'], has_begun: false }
    }

    /// For `insert`.
    pub fn map(key: &'static str) -> Self {
        Self { key, brackets: ['{', '}'], has_begun: false }
    }

    pub fn push(&mut self, out: &mut impl Write, item: &impl Serialize) -> io::Result<()> {
        match std::mem::replace(&mut self.has_begun, true) {
            true => out.write_all(b",\n")?,
            false => writeln!(out, "{{\"{}\":{}", self.key, self.brackets[0])?,
        }
        Ok(serde_json::to_writer(out, item)?)
    }

    pub fn insert(
        &mut self,
        out: &mut impl Write,
        name: &str,
        item: &impl Serialize,
    ) -> io::Result<()> {
        self.push(out, &name)?;
        out.write_all(b":")?;
        Ok(serde_json::to_writer(out, item)?)
    }

    pub fn insert_job(&mut self, out: &mut impl Write, sheet: &Sheet) -> io::Result<()> {
        self.insert(out, sheet.name, &Attributes { object: None, sheet })
    }

    pub fn finish(&self, out: &mut impl Write) -> io::Result<()> {
        let [opening, closing] = self.brackets;
        match self.has_begun {
            true => writeln!(out, "\n{closing}}}"),
            false => writeln!(out, "{{\"{}\":{opening}{closing}}}", self.key),
        }
    }
}

/// A whole document of queues or nodes, or the server.
pub fn write(out: &mut impl Write, object: Object, statuses: &[Status]) -> io::Result<()> {
    let mut document = Document::map(match object {
        Object::Server => "Server",
        Object::Queue => "Queue",
        Object::Node => "nodes",
    });
    for status in statuses.iter().unique_by(|status| &status.name) {
        document.insert(
            out,
            &status.name,
            &Attributes { object: Some(object), sheet: &status.into() },
        )?;
    }
    document.finish(out)
}

struct Attributes<'a> {
    /// None for a job.
    object: Option<Object>,
    sheet: &'a Sheet<'a>,
}

impl Attributes<'_> {
    fn kind_of(&self, name: &str) -> Option<Kind> {
        match self.object {
            None => JobAttribute::named(name).map(|known| known.definition().kind),
            Some(object) => attributes::definition(object, name).ok().map(|known| known.kind),
        }
    }
}

/// The attribute's table decides a value's type, never how the value looks.
impl Serialize for Attributes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Sheet { name, lines } = self.sheet;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(if self.object.is_some() { "name" } else { "Job_Id" }, name)?;
        for lines in lines.chunk_by(|a, b| a.name == b.name) {
            let Some(first @ Line { name, resource, value }) = lines.first() else { continue };
            map.serialize_key(name)?;
            match self.kind_of(name) {
                // A job gets the last value of a name, and a key may come only once.
                _ if first.is_variable() => {
                    map.serialize_value(&Parts(last_of_each(lines).into_iter()))
                }
                _ if !resource.is_empty() => map.serialize_value(&Parts(lines.iter())),
                Some(Kind::Flag) => map.serialize_value(&(value == "True")),
                Some(Kind::Number(..) | Kind::Time) => {
                    map.serialize_value(&value.parse::<i64>().ok())
                }
                Some(Kind::List) => map.serialize_value(&value.split_terminator(',').collect_vec()),
                _ => map.serialize_value(value),
            }?;
        }
        map.end()
    }
}

fn last_of_each<'a>(lines: &'a [Line]) -> Vec<&'a Line<'a>> {
    let mut seen = FxHashSet::with_capacity_and_hasher(lines.len(), FxBuildHasher);
    let mut kept = lines.iter().rev().filter(|line| seen.insert(line.resource)).collect_vec();
    kept.reverse();
    kept
}

/// The lines of one attribute, by their resources.
struct Parts<I>(I);

impl<'a, I: Iterator<Item = &'a Line<'a>> + Clone> Serialize for Parts<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone().map(|line| (line.resource, &line.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    #[test]
    fn types_come_from_the_table() {
        let fields = [
            ("Job_Name", "007"),
            ("ctime", "5"),
            ("Mail_Users", "a,b"),
            ("Rerunable", "False"),
            ("Resource_List.nodes", "1"),
            ("Variable_List.A", "0"),
            ("Variable_List.A", "1"),
        ];
        let job = status("4.s", &fields);
        let job = Sheet::from(&job);
        let mut document = Document::map(Document::JOBS);
        assert_eq!(printed(|out| document.finish(out)), "{\"Jobs\":{}}\n");
        assert_eq!(
            printed(|out| document.insert_job(out, &job).and_then(|()| document.finish(out))),
            r#"{"Jobs":{
"4.s":{"Job_Id":"4.s","Job_Name":"007","ctime":5,"Mail_Users":["a","b"],"Rerunable":false,"Resource_List":{"nodes":"1"},"Variable_List":{"A":"1"}}
}}
"#
        );
    }
}
