//! showconfig.

use clap::Parser;
use torsion_proto::{VERSION, wire::batch::inquiry::Subject};
use torsion_scheduler::config::Severity;
use torsion_server::answers::Config;

use super::server::{Format, ask};
use crate::commands::shared::{
    console::{Console, Outcome},
    text::printable,
};

/// Show every setting in force, and say so if maui.cfg on disk could not be used.
#[derive(Parser)]
pub struct Options {
    /// Also name the settings that have no effect
    #[arg(short)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let config: Config = ask(Subject::Config, "")?;
    options.format.print(console, &config, |out, config| {
        let source = if config.from_file { "maui.cfg" } else { "the default policy" };
        writeln!(out, "# Torsion version {VERSION}, following {source}")?;
        if !config.rejected.is_empty() {
            writeln!(out, "# The maui.cfg on disk cannot be used, so the policy stays as it was:")?;
        }
        // A note qualifies a setting that is listed below.
        let findings = (config.findings.iter())
            .filter(|finding| options.verbose || finding.severity == Severity::Note)
            .map(ToString::to_string);
        for remark in config.rejected.iter().cloned().chain(findings) {
            writeln!(out, "# {}", printable(&remark))?;
        }
        writeln!(out)?;
        let mut settings = config.settings.iter();
        settings.try_for_each(|(name, value)| {
            writeln!(out, "{}", printable(&format!("{name:<31} {value}")))
        })
    })
}
