//! A job's first process, from its cgroups to its program.

use std::{convert::Infallible, ffi::CString, os::fd::AsFd};

use nix::{errno::Errno, libc::STDIN_FILENO};
use rustix::{
    fs::{MemfdFlags, SeekFrom, memfd_create, seek},
    process::chdir,
};
use torsion_proto::exit_status;

use super::{Fault, Owner, Streams, Strings, Voice, errno, raw, with_text};
use crate::exit_now;

pub struct Entrance {
    pub voice: Voice,
    pub owner: Owner,
    pub streams: Streams,
    /// The first thing in its standard error.
    pub remark: String,
    pub directory: CString,
    pub environment: Strings,
    /// Is tried first. It fails if it has no `#!` line, or a wrong one: the shell knows what to do.
    pub script: Option<Program>,
    pub shell: Shell,
}

pub struct Program {
    pub path: CString,
    pub arguments: Strings,
}

pub struct Shell {
    pub program: Program,
    pub input: Option<Vec<u8>>,
    /// It is the job's own shell, whose failure is then just that of the job.
    pub is_bare: bool,
}

impl Entrance {
    /// For a child that is in the job's cgroups. `preamble` can write to the job's files.
    pub fn enter(&self, preamble: impl FnOnce()) -> ! {
        let Err(fault) = self.try_to_enter(preamble);
        if !matches!(fault, Fault::Call(_)) {
            with_text(format_args!("PBS: {fault}\n"), raw::write_errors);
        }
        match fault {
            Fault::Shell(..) => exit_now(exit_status::NO_SHELL),
            _ => self.voice.fail(fault),
        }
    }

    fn try_to_enter(&self, preamble: impl FnOnce()) -> Result<Infallible, Fault<'_>> {
        self.owner.take_over()?;
        self.streams.connect(&self.voice)?;
        raw::write_errors(self.remark.as_bytes());
        preamble();
        self.owner.restrict()?;
        let directory = self.directory.as_c_str();
        chdir(directory).map_err(|error| Fault::Directory(directory, errno(error)))?;
        if let Some(script) = &self.script {
            self.run(script);
        }
        let Shell { program, input, is_bare } = &self.shell;
        if let Some(input) = input {
            let file = memfd_create(c"job", MemfdFlags::CLOEXEC)?;
            raw::write_all(file.as_fd(), input)?;
            seek(&file, SeekFrom::Start(0))?;
            raw::connect(file.as_fd(), STDIN_FILENO)?;
        }
        let error = self.run(program);
        Err(if *is_bare { Fault::Shell(&program.path, error) } else { Fault::Call(error) })
    }

    fn run(&self, program: &Program) -> Errno {
        errno(raw::execute(&program.path, &program.arguments, &self.environment))
    }
}
