//! A command's output, complaints and exit status.

use std::{
    ffi::OsString,
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
    process::ExitCode,
};

use clap::Parser;
use torsion_client as client;

use super::{arguments, text::printable};

pub const LOCAL_ERROR: u8 = 1;
pub const USAGE_ERROR: u8 = 2;

/// Why a command ends early.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    Failure {
        status: u8,
        message: String,
    },
    /// The answer to `--help` or `--version`.
    Answer(String),
    /// As in `qstat | head`, which is no failure.
    ReaderLeft,
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl Stop {
    pub fn failure(status: u8, message: impl Display) -> Self {
        Self::Failure { status, message: message.to_string() }
    }

    pub fn local(message: impl Display) -> Self {
        Self::failure(LOCAL_ERROR, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::failure(USAGE_ERROR, message)
    }

    /// Says where a failure's cause is.
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::Failure { status, message } => {
                Self::failure(status, format_args!("{place}: {message}"))
            }
            other => other,
        }
    }
}

/// Only for writes to standard output: other I/O errors need their own words.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::local(format_args!("cannot write the output: {error}")),
        }
    }
}

impl From<client::Error> for Stop {
    fn from(error: client::Error) -> Self {
        Self::failure(error.exit_status(), error)
    }
}

pub struct Console {
    pub out: BufWriter<StdoutLock<'static>>,
    /// Failures still set the exit status, but print nothing.
    pub is_quiet: bool,
    program: &'static str,
    status: u8,
}

impl Console {
    /// Tells the user something on standard error, under the program's name.
    pub fn notice(&mut self, message: &str) {
        for line in message.lines() {
            self.write_errors(&format!("{}: {line}", self.program));
        }
    }

    /// Reports a failure that does not end the command.
    pub fn fail(&mut self, status: u8, message: impl Display) {
        self.status = status;
        self.notice(&message.to_string());
    }

    /// As `fail`, for those of Torque's messages that do not start with the program's name.
    pub fn fail_verbatim(&mut self, status: u8, message: impl Display) {
        self.status = status;
        self.write_errors(&message.to_string());
    }

    pub fn has_failed(&self) -> bool {
        self.status != 0
    }

    fn write_errors(&mut self, text: &str) {
        if !self.is_quiet {
            let text: String =
                text.lines().map(|line| printable(line).into_owned() + "\n").collect();
            // Clients merge the two streams, so a complaint must not land inside a line of output.
            let _ = self.out.flush();
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        match outcome {
            Ok(()) | Err(Stop::ReaderLeft) => {}
            Err(Stop::Failure { status, message }) => self.fail(status, message),
            Err(Stop::Answer(text)) => {
                let written = self.out.write_all(text.as_bytes());
                self.conclude(written.map_err(Stop::from));
            }
        }
    }
}

pub fn run(program: &'static str, main: impl FnOnce(&mut Console) -> Outcome) -> ExitCode {
    let out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut console = Console { out, is_quiet: false, program, status: 0 };
    let outcome = main(&mut console);
    console.conclude(outcome);
    if let (Err(error), false) = (console.out.flush(), console.has_failed()) {
        console.conclude(Err(error.into()));
    }
    console.status.into()
}

/// The command line that `run_parsed` reads for this `main`.
pub fn definition_for<O: Parser>(_main: fn(O, &mut Console) -> Outcome) -> clap::Command {
    arguments::definition::<O>()
}

pub fn run_parsed<O: Parser>(
    program: &'static str,
    words: Vec<OsString>,
    main: fn(O, &mut Console) -> Outcome,
) -> ExitCode {
    run(program, |console| main(arguments::parse(words)?, console))
}
