//! schedctl.

use std::io::Write;

use clap::{ArgGroup, Parser};
use torsion_proto::{
    attributes::{Attribute, ServerAttribute},
    wire::batch::{Manage, Setting, change},
};

use super::server::change;
use crate::commands::shared::console::{Console, Outcome};

/// Stop or resume scheduling, as the server's `scheduling` attribute does. Running jobs go on.
#[derive(Parser)]
#[command(group = ArgGroup::new("action").required(true))]
pub struct Options {
    /// Start no more jobs
    #[arg(short, group = "action")]
    stop: bool,
    /// Start jobs again
    #[arg(short, group = "action")]
    resume: bool,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let settings =
        vec![Setting::new(ServerAttribute::Scheduling.name(), options.resume.to_string())];
    change(change::Kind::Manage(Manage { settings, ..Manage::default() }))?;
    let verb = if options.stop { "stop" } else { "resume" };
    Ok(writeln!(console.out, "scheduling will {verb} immediately\n")?)
}
