//! `--json`: one document, written as its items arrive.

use std::io::{self, Write};

use clap::Args;
use serde::Serialize;

#[derive(Args)]
pub struct Json {
    /// Print JSON, whose keys stay the same from one version to the next
    #[arg(long)]
    json: bool,
    /// -F json is the same as --json
    #[arg(short = 'F', value_parser = ["json"], ignore_case = true, hide_possible_values = true)]
    format: Option<String>,
}

impl Json {
    pub fn is_wanted(&self) -> bool {
        self.json || self.format.is_some()
    }
}

/// `{"KEY":[...]}`, with a line for each item.
pub struct List {
    key: &'static str,
    has_begun: bool,
}

impl List {
    pub fn new(key: &'static str) -> Self {
        Self { key, has_begun: false }
    }

    pub fn push(&mut self, out: &mut impl Write, item: &impl Serialize) -> io::Result<()> {
        match std::mem::replace(&mut self.has_begun, true) {
            true => out.write_all(b",\n")?,
            false => writeln!(out, "{{\"{}\":[", self.key)?,
        }
        Ok(serde_json::to_writer(out, item)?)
    }

    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        match self.has_begun {
            true => out.write_all(b"\n]}\n"),
            false => writeln!(out, "{{\"{}\":[]}}", self.key),
        }
    }
}
