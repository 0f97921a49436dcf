//! Reads a job's output file for qpeek: on the node as the job's owner, or in qpeek itself once the
//! job has ended.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, OpenOptionsExt},
        },
    },
    path::Path,
    process::ExitCode,
};

use nix::{
    libc,
    poll::{PollFd, PollFlags, poll},
    unistd::{self, Gid, Uid},
};
use torsion_proto::{
    frame,
    wire::tunnel::{Excerpt, Reading, peek::Start},
};

use crate::commands::shared::text::strerror;

const PIECE_BYTES: usize = 64 << 10;
/// Polled, since inotify sees no writes from other hosts.
const LOOK_AGAIN_MILLIS: u8 = 100;

pub struct Reader {
    file: File,
    offset: u64,
}

impl Reader {
    pub fn open(path: &Path, start: Option<Start>) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let offset = match start {
            Some(Start::LastLines(lines)) => start_of_last(&file, lines)?,
            Some(Start::Offset(offset)) => offset,
            None => 0,
        };
        Ok(Self { file, offset })
    }

    /// Empty at the file's present end.
    pub fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        if self.length()? < self.offset {
            // It has been emptied and written anew.
            self.offset = 0;
        }
        let mut piece = vec![0; PIECE_BYTES];
        let length = self.file.read_at(&mut piece, self.offset)?;
        piece.truncate(length);
        self.offset += length as u64;
        Ok(piece)
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}

fn start_of_last(file: &File, lines: u64) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let Some(mut to_pass) = lines.checked_sub(1) else { return Ok(length) };
    // A line break at the very end starts no line.
    let (mut end, mut buffer) = (length.saturating_sub(1), vec![0; PIECE_BYTES]);
    while end > 0 {
        let start = end.saturating_sub(PIECE_BYTES as u64);
        let piece = &mut buffer[..(end - start) as usize];
        file.read_exact_at(piece, start)?;
        for place in (0..piece.len()).rev().filter(|&place| piece[place] == b'\n') {
            let Some(fewer) = to_pass.checked_sub(1) else { return Ok(start + place as u64 + 1) };
            to_pass = fewer;
        }
        end = start;
    }
    Ok(0)
}

/// As a MOM starts it, with a `Reading` on standard input.
pub fn main(_: Vec<OsString>) -> ExitCode {
    let serve = || {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let reading: Reading = frame::read(&mut input)?;
        let mut send = |excerpt| output.write_all(&frame::encode(&excerpt));
        become_owner(&reading).and_then(|()| relay(&reading, &input, &mut send)).or_else(|error| {
            let path = String::from_utf8_lossy(&reading.path);
            send(Excerpt {
                failure: format!("cannot read {path}: {}", strerror(&error)),
                ..Excerpt::default()
            })
        })
    };
    if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn become_owner(reading: &Reading) -> io::Result<()> {
    if Uid::effective().is_root() {
        unistd::setgroups(&reading.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setgid(Gid::from_raw(reading.gid))?;
        unistd::setuid(Uid::from_raw(reading.uid))?;
    }
    Ok(())
}

fn relay(
    reading: &Reading,
    mom: &File,
    send: &mut impl FnMut(Excerpt) -> io::Result<()>,
) -> io::Result<()> {
    let peek = reading.peek.clone().unwrap_or_default();
    let mut reader = match Reader::open(Path::new(OsStr::from_bytes(&reading.path)), peek.start) {
        // The job has yet to open it, or has just delivered it.
        Err(error) if error.kind() == io::ErrorKind::NotFound && peek.follows => return Ok(()),
        reader => reader?,
    };
    send(Excerpt { end: reader.offset, ..Excerpt::default() })?;
    // A job may write faster than this reads.
    let mut last = (!peek.follows).then(|| reader.length()).transpose()?;
    loop {
        let data = reader.next_piece()?;
        let is_last = last.is_some_and(|last| data.is_empty() || reader.offset >= last);
        let has_caught_up = data.is_empty();
        if is_last || !has_caught_up {
            send(Excerpt { data: data.into(), end: reader.offset, is_last, ..Excerpt::default() })?;
        }
        if is_last {
            return Ok(());
        }
        let mut word = [PollFd::new(mom.as_fd(), PollFlags::POLLIN)];
        if has_caught_up && poll(&mut word, LOOK_AGAIN_MILLIS)? > 0 {
            if word[0].revents().is_none_or(|events| !events.contains(PollFlags::POLLIN)) {
                // The MOM has died, not the job.
                return Ok(());
            }
            last = Some(reader.length()?);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_those_that_tail_shows() {
        let long = format!("a\n{}\nb\n", "x".repeat(3 * PIECE_BYTES));
        for (text, lines, start) in [
            ("a\nb\nc\n", 2, 2),
            ("a\nb\nc", 1, 4),
            ("a\nb\n", 9, 0),
            ("a\n", 0, 2),
            ("", 3, 0),
            (&long, 2, 2),
        ] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            assert_eq!(start_of_last(&file, lines).unwrap(), start, "{lines}");
        }
    }
}
