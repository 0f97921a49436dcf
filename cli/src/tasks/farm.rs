//! `pbsdsh --tasks`: hands a list of commands to the job's first node, and reports how they went.

use std::{
    env, fs,
    io::{self, Read},
    os::unix::ffi::OsStringExt,
    path::Path,
};

use bytes::Bytes;
use nix::sys::signal::Signal;
use torsion_client::task::{self, Error, Job, Reply};
use torsion_proto::{
    limits,
    wire::{
        batch::Variable,
        task::{AwaitFarm, Farm, FarmReport, answer, call},
    },
};

use super::signals::{self, Signals};
use crate::commands::{
    qsub::script::{BYTE_ORDER_MARK, is_command},
    shared::{
        console::{Console, LOCAL_ERROR, Outcome, Stop},
        text::strerror,
    },
};

/// A longer list goes as several farms, one after another. The rest of a message is for variables.
const FARM_BYTES: usize = limits::MESSAGE_BYTES / 2;
/// More than a command adds to a message besides its text, or to the report by failing.
const COMMAND_OVERHEAD: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct Command {
    line: usize,
    text: Bytes,
}

enum Step {
    Submit,
    Await,
    Cancel,
}

struct Farmer<'a> {
    job: Job<Step>,
    signals: Signals,
    console: &'a mut Console,
    cancelled_by: Option<Signal>,
}

const FARM_VARIABLE: &str = "TORSION_FARM_OF";

pub fn run(
    list: &Path,
    mut environment: Vec<Variable>,
    is_verbose: bool,
    console: &mut Console,
) -> Outcome {
    let job = Job::join()?;
    let name = if list == "-" { "stdin".into() } else { list.display().to_string() };
    // The inner farm would wait for slots that the outer one's commands hold.
    let job_id = env::var("PBS_JOBID").unwrap_or_default();
    if env::var(FARM_VARIABLE).is_ok_and(|farming| farming == job_id) {
        return Err(Stop::local("a farmed command cannot start a farm of its own"));
    }
    environment.push(Variable::new(FARM_VARIABLE, job_id));
    let text = read(list).map_err(|error| Stop::local(strerror(&error)).at(&name))?;
    let commands = parse(&text.into()).map_err(|stop| stop.at(&name))?;
    let directory = env::current_dir()
        .map_err(|error| Stop::local(strerror(&error)).at("the current directory"))?;
    let directory = Bytes::from(directory.into_os_string().into_vec());

    let mut farmer = Farmer { job, signals: Signals::catch()?, console, cancelled_by: None };
    let (mut succeeded, mut failed, mut repeated) = (0, 0, 0);
    for batch in batches(&commands, FARM_BYTES) {
        let mut report = farmer.tend(Farm {
            nonce: task::nonce()?,
            commands: batch.iter().map(|command| command.text.clone()).collect(),
            environment: environment.clone(),
            directory: directory.clone(),
        })?;
        report.failed.sort_by_key(|failure| failure.command);
        for failure in &report.failed {
            let command = batch.get(failure.command as usize).ok_or_else(Error::misfit)?;
            let (node, text) = (farmer.job.roster().name(failure.node), &command.text);
            let (line, status, text) =
                (command.line, failure.status, String::from_utf8_lossy(text));
            farmer
                .console
                .notice(&format!("{name}:{line}: exit status {status} on {node}: {text}"));
        }
        succeeded += report.succeeded as usize;
        failed += report.failed.len();
        repeated += report.repeated as usize;
        if farmer.cancelled_by.is_some() {
            break;
        }
    }

    let summary = summary(commands.len(), succeeded, failed, repeated);
    match farmer.cancelled_by {
        Some(signal) => Err(Stop::failure(signals::exit_code(signal as i32), summary)),
        None if succeeded < commands.len() => Err(Stop::failure(LOCAL_ERROR, summary)),
        None => {
            if is_verbose || repeated > 0 {
                console.notice(&summary);
            }
            Ok(())
        }
    }
}

impl Farmer<'_> {
    fn tend(&mut self, farm: Farm) -> Outcome<FarmReport> {
        let (nonce, mut is_submitted) = (farm.nonce, false);
        self.job.ask(Step::Submit, 0, call::Kind::Farm(farm));
        loop {
            let step = match self.job.next(None, Some(self.signals.arrival())) {
                Some((step, outcome)) => match (step, outcome?) {
                    (Step::Cancel, _) => continue,
                    (_, Reply::Answer(answer::Kind::FarmReport(report))) if report.is_over => {
                        return Ok(report);
                    }
                    _ => Step::Await,
                },
                None if self.take_cancellation()? && is_submitted => Step::Cancel,
                None => continue,
            };
            is_submitted = true;
            let cancel = self.cancelled_by.is_some();
            self.job.ask(step, 0, call::Kind::AwaitFarm(AwaitFarm { nonce, cancel }));
        }
    }

    /// The first signal lets the running commands finish; the second does not wait for them.
    fn take_cancellation(&mut self) -> Outcome<bool> {
        let Some(signal) = self.signals.take().filter(|&signal| signals::asks_to_end(signal))
        else {
            return Ok(false);
        };
        if self.cancelled_by.replace(signal).is_some() {
            let code = signals::exit_code(signal as i32);
            return Err(Stop::failure(code, format_args!("{signal}: not waiting any longer")));
        }
        self.console.notice(&format!("{signal}: starting no more, and waiting for those that run"));
        Ok(true)
    }
}

fn read(list: &Path) -> io::Result<Vec<u8>> {
    if list != "-" {
        return fs::read(list);
    }
    let mut text = Vec::new();
    io::stdin().read_to_end(&mut text).map(|_| text)
}

pub fn parse(list: &Bytes) -> Outcome<Vec<Command>> {
    let lines = list.strip_prefix(BYTE_ORDER_MARK).unwrap_or(list).split(|&byte| byte == b'\n');
    let command = |(line, text): (usize, &[u8])| {
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let complaint = if text.contains(&0) {
            "has a NUL byte; the list must be plain text, not UTF-16".into()
        } else if text.len() >= limits::VARIABLE_BYTES {
            format!("is too long; a command has less than {} bytes", limits::VARIABLE_BYTES)
        } else {
            return Ok(Command { line, text: list.slice_ref(text) });
        };
        Err(Stop::local(format_args!("line {line} {complaint}")))
    };
    (1..).zip(lines).filter(|(_, text)| is_command(text)).map(command).collect()
}

fn batches(commands: &[Command], bytes: usize) -> impl Iterator<Item = &[Command]> {
    let cost = |command: &Command| command.text.len() + COMMAND_OVERHEAD;
    let mut used = 0;
    commands.chunk_by(move |last, next| {
        used += cost(last);
        let fits = used + cost(next) <= bytes;
        used = if fits { used } else { 0 };
        fits
    })
}

fn summary(total: usize, succeeded: usize, failed: usize, repeated: usize) -> String {
    let others = [
        (failed, "failed"),
        (total.saturating_sub(succeeded + failed), "not run"),
        (repeated, "run again after losing their node"),
    ];
    let others = others.into_iter().filter(|&(count, _)| count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{succeeded} of {total} commands succeeded{others}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_split_where_the_next_command_would_not_fit() {
        let commands = parse(&"aaaa\nbbbb\ncccc\nd\nee\n".into()).unwrap();
        let lines = |batch: &[Command]| Vec::from_iter(batch.iter().map(|command| command.line));
        let split = |bytes| Vec::from_iter(batches(&commands, bytes).map(lines));
        assert_eq!(split(40), [vec![1, 2], vec![3, 4], vec![5]]);
        assert_eq!(split(39), [vec![1], vec![2], vec![3, 4], vec![5]]);
    }
}
