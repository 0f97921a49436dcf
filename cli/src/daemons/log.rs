//! A daemon's log: one line a record on standard error, be that the journal, a file or a terminal.

use std::{
    env,
    fmt::{self, Display},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::{sys::stat::fstat, unistd::dup2_stderr};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

use crate::commands::shared::text::printable;

const LEVEL_VARIABLE: &str = "TORSION_LOG";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The journal adds the time, and reads a priority from the start of each line.
    Journal,
    Dated,
}

/// If standard error is `file`, the log follows that name when the file is rotated.
pub fn start(file: PathBuf) -> Result<()> {
    let targets = targets()?;
    let followed = is_stderr(&file).then_some(file);
    let writer = move || {
        // A record that cannot go to the new file still goes to the old one.
        let _ = followed.as_deref().filter(|file| !is_stderr(file)).map(reopen);
        io::stderr()
    };
    let layer = tracing_subscriber::fmt::layer().log_internal_errors(false);
    let layer = layer.event_format(Style::of_stderr()).with_writer(writer);
    tracing_subscriber::registry().with(layer).with(targets).init();
    Ok(())
}

pub fn open(file: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o644).open(file)
}

/// Why a daemon exits.
pub fn last_words(message: impl Display) {
    let _ = match Style::of_stderr() {
        Style::Journal => write!(io::stderr(), "{}", Style::Journal.line(Level::ERROR, message)),
        Style::Dated => writeln!(io::stderr(), "{message}"),
    };
}

fn targets() -> Result<Targets> {
    let named = env::var(LEVEL_VARIABLE).ok().filter(|name| !name.trim().is_empty());
    let level = named.map_or(Some(Level::INFO), |name| name.trim().parse().ok());
    // A release build has no records below this.
    let level = (level.filter(|&level| level <= Level::INFO))
        .with_context(|| format!("{LEVEL_VARIABLE} takes error, warn or info"))?;
    // Raft tells of every message; the server says what matters in its own words.
    Ok(Targets::new().with_default(level).with_target("openraft", LevelFilter::OFF))
}

fn stderr_identity() -> Option<(u64, u64)> {
    fstat(io::stderr()).ok().map(|found| (found.st_dev, found.st_ino))
}

fn is_stderr(file: &Path) -> bool {
    fs::metadata(file).is_ok_and(|found| Some((found.dev(), found.ino())) == stderr_identity())
}

fn reopen(file: &Path) -> io::Result<()> {
    Ok(dup2_stderr(open(file)?)?)
}

impl Style {
    fn of_stderr() -> Self {
        let own = stderr_identity().map(|(device, inode)| format!("{device}:{inode}"));
        match env::var("JOURNAL_STREAM").is_ok_and(|stream| Some(stream) == own) {
            true => Self::Journal,
            false => Self::Dated,
        }
    }

    /// Users' text is in many messages, and must not pass for a record of its own.
    fn line(self, level: Level, message: impl Display) -> String {
        let message = message.to_string();
        let message = printable(&message);
        let priority = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            _ => 6,
        };
        match self {
            Self::Journal => format!("<{priority}>{message}\n"),
            Self::Dated => format!("{:.6} {level:>5} {message}\n", Timestamp::now()),
        }
    }
}

impl<S, N> FormatEvent<S, N> for Style
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        out.write_str(&self.line(*event.metadata().level(), message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_one_line_whatever_text_is_in_it() {
        let forged = "job a\n<0>b\r\u{1b}[2J";
        assert_eq!(Style::Journal.line(Level::WARN, forged), "<4>job a\\n<0>b\\r\\u{1b}[2J\n");
        let dated = Style::Dated.line(Level::INFO, forged);
        assert!(dated.ends_with("Z  INFO job a\\n<0>b\\r\\u{1b}[2J\n"), "{dated}");
    }
}
