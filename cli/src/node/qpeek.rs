//! qpeek: a job's output while it runs, wherever that is being written.

use std::{
    ffi::OsString,
    io::Write,
    ops::ControlFlow,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use torsion_client::{Client, Error};
use torsion_proto::{
    Code, frame,
    wire::tunnel::{Excerpt, Peek, open::Purpose, peek::Start},
};

use super::reader::Reader;
use crate::commands::shared::{
    arguments,
    console::{Console, Outcome, Stop},
    text::strerror,
};

const DEFAULT_LINES: u64 = 10;
const PAUSE: Duration = Duration::from_millis(200);
/// Without -f, for a node that is starting the job or coming back.
const PATIENCE: Duration = Duration::from_secs(5);

/// Shows a job's output while it runs, also where that is spooled on a node.
///
/// -NUM is short for -t -n NUM, and -NUMf for -f -n NUM. For the job's owner and for operators.
#[derive(Parser)]
#[command(name = "qpeek")]
pub struct Options {
    /// Show all of it, which is the default without -f
    #[arg(short = 'c', overrides_with_all = ["head", "tail"])]
    all: bool,
    /// Show only the first lines
    #[arg(short = 'h', overrides_with_all = ["all", "tail"])]
    head: bool,
    /// Show only the last lines
    #[arg(short = 't', overrides_with_all = ["all", "head"])]
    tail: bool,
    /// Wait for the job to start, show the last lines, and go on until it ends
    #[arg(short = 'f')]
    follows: bool,
    /// How many lines; by default 10
    #[arg(short = 'n', value_name = "NUM")]
    lines: Option<u64>,
    /// Show standard error; with -o, after standard output
    #[arg(short = 'e')]
    error: bool,
    /// Show standard output, which is the default
    #[arg(short = 'o')]
    output: bool,
    job: String,
}

pub fn main(words: Vec<OsString>, console: &mut Console) -> Outcome {
    let options: Options = arguments::parse(words.into_iter().flat_map(spell_out))?;
    if options.follows && options.output && options.error {
        return Err(Stop::usage("-f follows one stream: give -o or -e"));
    }
    let is_tail = !options.all
        && !options.head
        && (options.tail || options.follows || options.lines.is_some());
    let lines = options.lines.unwrap_or(DEFAULT_LINES);
    let start = is_tail.then_some(Start::LastLines(lines));
    let streams = [(options.output || !options.error, false), (options.error, true)];
    for (_, is_error) in streams.into_iter().filter(|&(is_wanted, _)| is_wanted) {
        let peek = Peek { job: options.job.clone(), is_error, start, follows: options.follows };
        show(peek, &mut Screen { console, lines_left: options.head.then_some(lines) })?;
    }
    Ok(())
}

/// The spellings of the script that sites have under this name.
fn spell_out(word: OsString) -> Vec<OsString> {
    let text = word.to_str().unwrap_or_default();
    let number = text.strip_prefix('-').map(|rest| rest.strip_suffix('f').unwrap_or(rest));
    let words = match (text, number.filter(|number| number.parse::<u64>().is_ok())) {
        ("-ssh" | "-rsh" | "--ssh" | "--rsh", _) => vec![],
        ("-help" | "-?", _) => vec!["--help"],
        ("+0f", _) => vec!["-cf"],
        (_, Some(number)) => vec![if text.ends_with('f') { "-fn" } else { "-n" }, number],
        _ => return vec![word],
    };
    words.into_iter().map(OsString::from).collect()
}

fn show(mut peek: Peek, screen: &mut Screen) -> Outcome {
    let (mut client, mut last_heard) = (Client::from_environment(), Instant::now());
    loop {
        let failure = match client.tunnel(Purpose::Peek(peek.clone())) {
            Ok(mut connection) => {
                while let Ok(excerpt) = frame::read::<Excerpt>(&mut connection) {
                    if !excerpt.failure.is_empty() {
                        return Err(Stop::local(excerpt.failure));
                    }
                    if screen.put(&excerpt.data)?.is_break() || excerpt.is_last {
                        return Ok(());
                    }
                    (peek.start, last_heard) = (Some(Start::Offset(excerpt.end)), Instant::now());
                }
                Stop::local(format_args!("job {}: its node has no output of it", peek.job))
            }
            Err(Error::Refused(refusal))
                if refusal.is(Code::BadState) && !refusal.subject.is_empty() =>
            {
                return show_file(Path::new(&refusal.subject), peek.start, screen);
            }
            Err(Error::Refused(refusal)) => {
                let why = if refusal.detail.is_empty() {
                    refusal.to_string()
                } else {
                    refusal.detail.clone()
                };
                let failure =
                    Stop::failure(refusal.exit_status(), format_args!("job {}: {why}", peek.job));
                if refusal.is(Code::BadState)
                    && peek.follows
                    && awaits_start(&mut client, &peek.job)?
                {
                    // All that it writes is new to one who was there before it.
                    peek.start.take_if(|start| matches!(start, Start::LastLines(_)));
                    continue;
                }
                if !refusal.is(Code::Unavailable) {
                    return Err(failure);
                }
                failure
            }
            Err(error) => return Err(error.into()),
        };
        if !peek.follows && last_heard.elapsed() > PATIENCE {
            return Err(failure);
        }
        thread::sleep(PAUSE);
    }
}

/// Waits a while for a job that has yet to start, and returns whether it is one.
fn awaits_start(client: &mut Client, job: &str) -> Outcome<bool> {
    if client.await_state(job, "QHWTRSEC")?.get("job_state") == Some("C") {
        return Ok(false);
    }
    client.await_state(job, "RSEC")?;
    Ok(true)
}

fn show_file(path: &Path, start: Option<Start>, screen: &mut Screen) -> Outcome {
    let failure =
        |error| Stop::local(format_args!("cannot read {}: {}", path.display(), strerror(&error)));
    let mut reader = Reader::open(path, start).map_err(failure)?;
    loop {
        let piece = reader.next_piece().map_err(failure)?;
        if piece.is_empty() || screen.put(&piece)?.is_break() {
            return Ok(());
        }
    }
}

struct Screen<'a> {
    console: &'a mut Console,
    lines_left: Option<u64>,
}

impl Screen<'_> {
    fn put(&mut self, bytes: &[u8]) -> Outcome<ControlFlow<()>> {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.lines_left == Some(0) {
                break;
            }
            self.console.out.write_all(line)?;
            self.lines_left = self.lines_left.map(|left| left - u64::from(line.ends_with(b"\n")));
        }
        self.console.out.flush()?;
        Ok(if self.lines_left == Some(0) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }
}
