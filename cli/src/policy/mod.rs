//! The subcommands that try a scheduling policy without a server.

mod check;
mod progress;
mod report;
mod sim;
mod table;

use std::{fs, io, path::Path, process::ExitCode};

use anyhow::Context;
use clap::CommandFactory;
use itertools::Itertools;
use torsion_scheduler::{
    Policy,
    config::{self, Reading, Severity},
};

use crate::Program;

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "check",
        summary: "Check a maui.cfg, and name the settings that have no effect",
        run: |arguments| finish("check", check::run(clap::Parser::parse_from(arguments))),
        definition: check::Options::command,
    },
    Program {
        name: "sim",
        summary: "Replay a workload under a policy, or compare two",
        run: |arguments| finish("sim", sim::run(clap::Parser::parse_from(arguments))),
        definition: sim::Options::command,
    },
];

fn finish(name: &str, outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("torsion {name}: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = String::from_utf8_lossy(&read_file(path)?).into_owned();
    anyhow::ensure!(!text.contains('\0'), "{} is not plain text: save it as UTF-8", path.display());
    Ok(text)
}

/// The text of a maui.cfg for a server to follow, or else every error in it.
pub fn usable_text(path: &Path) -> anyhow::Result<String> {
    let text = read_text(path)?;
    usable_policy(path, &text).map(|_| text)
}

fn usable_policy(path: &Path, text: &str) -> anyhow::Result<Policy> {
    let Reading { policy, findings, .. } = config::read(&path.to_string_lossy(), text);
    let mut errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    policy.with_context(|| format!("{} cannot be used\n{}", path.display(), errors.join("\n")))
}
