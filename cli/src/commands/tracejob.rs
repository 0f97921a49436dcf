//! tracejob: what has happened to a job.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::Parser;
use itertools::Itertools;
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use torsion_client::{Client, Error};
use torsion_proto::{
    Code,
    host::ServerHome,
    wire::batch::{Events, events::Event},
};

use super::shared::{
    console::{Console, LOCAL_ERROR, Outcome},
    json::{Document, Json},
    server,
    text::printable,
};

const EXAMPLES: &str =
    "The letter after the time is S for the server, and A for the accounting log.

Examples:
  tracejob 17
  tracejob -a '20[3]'     one member of an array, without its accounting records";

/// Where a line's text starts.
const MARGIN: usize = 26;

/// Show what has happened to jobs, for as long as the server remembers them.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Leave out the accounting log's lines
    #[arg(short = 'a')]
    no_accounting: bool,
    /// Leave out the server's lines
    #[arg(short = 's')]
    no_server: bool,
    /// Leave out the server's lines of this kind: job_usage tells of the end, job of all else
    #[arg(short = 'f', value_name = "KIND")]
    hidden_kinds: Vec<String>,
    /// Fold lines at this width
    #[arg(short = 'w', value_name = "COLUMNS")]
    width: Option<usize>,
    /// Ask the server whose home this is
    #[arg(short = 'p', value_name = "DIRECTORY")]
    home: Option<PathBuf>,
    /// Print no error messages
    #[arg(short = 'q')]
    quiet: bool,
    /// Has no effect, nor have -c, -l, -m, -v and -z: no log files are searched
    #[arg(short = 'n', short_alias = 'c', value_name = "DAYS")]
    _days: Option<u32>,
    #[arg(short = 'v', short_aliases = ['l', 'm', 'z'], hide = true)]
    _logs: bool,
    #[command(flatten)]
    json: Json,
    /// Such as 17, 17.server or '20[3]'
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

impl Options {
    fn shows(&self, event: &Event) -> bool {
        if event.source == "A" {
            return !self.no_accounting;
        }
        let kind = if event.text.starts_with("Exit_status=") { "job_usage" } else { "job" };
        !self.no_server && !self.hidden_kinds.iter().any(|hidden| hidden == kind)
    }
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    console.is_quiet = options.quiet;
    let home = options.home.as_ref().map(ServerHome::new);
    let mut client = home.map_or_else(Client::from_environment, Client::at);
    let mut traces = Vec::new();
    for typed in &options.jobs {
        let id = server::job_id(&mut client, typed)?;
        match id.map(|id| client.trace(id)) {
            None => console.fail(LOCAL_ERROR, server::malformed(typed)),
            Some(Ok(trace)) => traces.push(trace),
            // As in Torque, to find nothing is no failure.
            Some(Err(Error::Refused(refusal))) if refusal.is(Code::UnknownJob) => {
                console.notice(&format!("nothing is known of job {}", typed.trim()));
            }
            Some(Err(Error::Refused(refusal))) => {
                console.fail(refusal.exit_status(), format_args!("{refusal} {}", typed.trim()));
            }
            Some(Err(error)) => return Err(error.into()),
        }
    }
    traces.iter_mut().for_each(|trace| trace.events.retain(|event| options.shows(event)));
    let out = &mut console.out;
    if !options.json.is_wanted() {
        let zone = TimeZone::system();
        return Ok(traces.iter().try_for_each(|trace| write(out, trace, &zone, options.width))?);
    }
    let mut document = Document::map(Document::JOBS);
    for trace in traces.iter().unique_by(|trace| &trace.job_id) {
        let object = |e: &Event| json!({"time": e.time, "source": e.source, "text": e.text});
        document.insert(out, &trace.job_id, &trace.events.iter().map(object).collect_vec())?;
    }
    Ok(document.finish(out)?)
}

fn write(
    out: &mut impl Write,
    trace: &Events,
    zone: &TimeZone,
    width: Option<usize>,
) -> io::Result<()> {
    writeln!(out, "\nJob: {}\n", trace.job_id)?;
    for event in &trace.events {
        let time = zone.to_datetime(Timestamp::from_second(event.time).unwrap_or_default());
        write!(out, "{}  {:4}", time.strftime("%m/%d/%Y %H:%M:%S"), event.source)?;
        let mut column = MARGIN - 1;
        for (position, word) in printable(&event.text).split(' ').enumerate() {
            column += 1 + word.len();
            if position > 0 && width.is_some_and(|width| width > 0 && column > width) {
                write!(out, "\n{:1$}", "", MARGIN - 1)?;
                column = MARGIN + word.len();
            }
            write!(out, " {word}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::printed;

    #[test]
    fn folded_lines_keep_their_margin() {
        let event = Event { time: 61, source: "S".into(), text: "one two three".into() };
        let trace = Events { job_id: "5.s".into(), events: vec![event] };
        assert_eq!(
            printed(|out| write(out, &trace, &TimeZone::UTC, Some(33))),
            "\nJob: 5.s\n\n01/01/1970 00:01:01  S    one two\n                          three\n"
        );
    }
}
