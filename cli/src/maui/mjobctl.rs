//! mjobctl: the commands on jobs under one name.

use clap::{ArgGroup, Parser};
use torsion_proto::wire::batch::control::{
    Action, Delete, Holds, Plain, Rerun, Run, SystemPriority,
};

use super::jobs::{Targets, act};
use crate::commands::shared::console::{Console, Outcome};

/// Cancel, hold, release, start, suspend, resume, requeue, checkpoint or prioritise jobs.
#[derive(Parser)]
#[command(group = ArgGroup::new("action").required(true))]
pub struct Options {
    /// Cancel them, as canceljob does
    #[arg(short, group = "action")]
    cancel: bool,
    /// Hold them, as sethold does
    #[arg(short, group = "action")]
    hold: bool,
    /// Release their holds, as releasehold does
    #[arg(short = 'u', group = "action")]
    release: bool,
    /// Start them now, as runjob does
    #[arg(short = 'x', group = "action")]
    run: bool,
    /// Suspend them, until they are resumed by hand
    #[arg(short, group = "action")]
    suspend: bool,
    /// Resume them, as soon as their cores are free
    #[arg(short, group = "action")]
    resume: bool,
    /// End their runs and queue them again, as qrerun does
    #[arg(short = 'R', group = "action")]
    requeue: bool,
    /// Take a checkpoint of them, as qchkpt does
    #[arg(short = 'C', group = "action")]
    checkpoint: bool,
    /// Set a system priority, as setspri does; +=N and -=N are relative
    #[arg(short, group = "action", allow_hyphen_values = true, value_parser = priority)]
    priority: Option<SystemPriority>,
    #[command(flatten)]
    targets: Targets,
}

fn priority(text: &str) -> Result<SystemPriority, &'static str> {
    let value = text.replacen('=', "", 1).parse().map_err(|_| "write N, +=N or -=N")?;
    Ok(SystemPriority { value, relative: text.starts_with(['+', '-']) })
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let every = Holds { types: "a".into() };
    let action = match options {
        Options { priority: Some(priority), .. } => Action::SystemPriority(priority),
        Options { cancel: true, .. } => Action::Delete(Delete::default()),
        Options { hold: true, .. } => Action::Hold(every),
        Options { release: true, .. } => Action::Release(every),
        Options { suspend: true, .. } => Action::Signal("suspend".into()),
        Options { resume: true, .. } => Action::Signal("resume".into()),
        Options { requeue: true, .. } => Action::Rerun(Rerun::default()),
        Options { checkpoint: true, .. } => Action::Checkpoint(Plain {}),
        _ => Action::Run(Run::default()),
    };
    act(action, options.targets, console)
}
