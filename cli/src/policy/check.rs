//! `torsion check`

use std::{
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
};

use serde_json::json;
use torsion_scheduler::config;

use super::read_text;

/// Checks a maui.cfg without a server. Exits with 0 if it can be used.
#[derive(clap::Parser)]
#[command(bin_name = "torsion check")]
pub struct Options {
    file: PathBuf,
    /// Also list every setting in effect, defaults included
    #[arg(short, long)]
    verbose: bool,
    /// Print the findings and the settings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let reading = config::read(&options.file.to_string_lossy(), &read_text(&options.file)?);
    let (is_usable, mut out) = (reading.policy.is_some(), stdout().lock());
    let settings = reading.policy.iter().flat_map(|policy| policy.settings());
    if options.json {
        let settings: std::collections::BTreeMap<_, _> = settings.collect();
        let all =
            json!({ "usable": is_usable, "findings": reading.findings, "settings": settings });
        writeln!(out, "{all:#}")?;
    } else {
        reading.findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
        for (name, value) in settings.filter(|_| options.verbose) {
            writeln!(out, "{name:<31} {value}")?;
        }
        let verdict = if is_usable { "can" } else { "cannot" };
        eprintln!("{} {verdict} be used", options.file.display());
    }
    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
