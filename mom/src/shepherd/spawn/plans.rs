//! What a child is to do, in a form that it can follow without allocating.

use std::{ffi::CString, io, path::Path};

use rustix::process::{Gid, Uid};
use torsion_proto::wire::{batch::Variable, shepherd::Launch};

use super::Spawner;
use crate::{
    checkpoint::{self, TEMPORARY_MOUNT},
    shepherd::{bounds, output::Output},
    sys::child::{Destination, Entrance, Limits, Owner, Program, Shell, Streams, Strings},
};

impl Spawner {
    pub(super) fn entrance(&self, launch: &Launch, outputs: &[Output]) -> io::Result<Entrance> {
        let shell = shell(launch)?;
        let is_direct = shell.is_bare
            && !launch.login
            && !launch.has_starter
            && launch.root_directory.is_empty();
        let script = launch.script.as_ref().filter(|_| is_direct).map(|script| {
            program(&script.path, [&script.path].into_iter().chain(&launch.arguments))
        });
        Ok(Entrance {
            voice: self.voice.clone(),
            owner: self.owner(launch, Some(limits(launch))),
            streams: streams(launch, outputs)?,
            remark: match launch.earlier.as_str() {
                "" => String::new(),
                earlier => format!("=>> PBS: {earlier}\n"),
            },
            directory: path(&launch.directory),
            environment: Strings::new(self.environment(&launch.environment))?,
            script: script.transpose()?,
            shell,
        })
    }

    pub(super) fn owner(&self, launch: &Launch, limits: Option<Limits>) -> Owner {
        let groups = launch.groups.iter().copied().map(Gid::from_raw);
        Owner {
            uid: Uid::from_raw(launch.team().uid),
            gid: Gid::from_raw(launch.gid),
            groups: self.is_root.then(|| groups.collect()),
            umask: launch.umask,
            oom_score_adjust: bounds(launch).oom_score_adjust.to_string(),
            limits,
        }
    }

    pub(super) fn environment<'a>(
        &self,
        variables: &'a [Variable],
    ) -> impl Iterator<Item = [&'a [u8]; 3]> {
        variables.iter().map(|Variable { name, value }| {
            let is_mounted = self.enclosure.is_some() && name == "TMPDIR";
            [name.as_ref(), b"=", if is_mounted { TEMPORARY_MOUNT.as_bytes() } else { value }]
        })
    }
}

pub fn limits(launch: &Launch) -> Limits {
    let bounds = bounds(launch);
    Limits {
        root: (!launch.root_directory.is_empty()).then(|| path(&launch.root_directory)),
        address_space: bounds.process_virtual_memory,
        file_size: match bounds.file_size {
            0 => 0,
            // The shell's input is a file too.
            most => most.max(launch.shell_input.len() as u64),
        },
        nice: bounds.nice,
    }
}

pub fn streams(launch: &Launch, outputs: &[Output]) -> io::Result<Streams> {
    let destination = |output: &Output| match output.spool() {
        Some(spool) => spool.try_clone().map(|file| Destination::Spool(file.into())),
        None => Ok(Destination::Path(path(output.path()))),
    };
    Ok(Streams {
        destinations: outputs.iter().map(destination).collect::<io::Result<_>>()?,
        starts_afresh: launch.earlier.is_empty() && !checkpoint::is_restored(launch),
    })
}

fn shell(launch: &Launch) -> io::Result<Shell> {
    if !launch.terminal.is_empty() {
        // This very binary, even if an upgrade has replaced the file.
        let program = program("/proc/self/exe", &launch.terminal)?;
        return Ok(Shell { program, input: None, is_bare: false });
    }
    let run_exe =
        launch.checkpoints.as_ref().map(|setup| &setup.run_exe).filter(|it| !it.is_empty());
    let program = match run_exe {
        Some(run_exe) => {
            let login = launch.login.then(|| "-l".into());
            program(run_exe, [run_exe, &launch.shell].into_iter().chain(&login))?
        }
        None => {
            let name = Path::new(&launch.shell).file_name().unwrap_or_default().display();
            program(&launch.shell, [&format!("{}{name}", if launch.login { "-" } else { "" })])?
        }
    };
    Ok(Shell { program, input: Some(launch.shell_input.to_vec()), is_bare: run_exe.is_none() })
}

/// As with a `path`, a NUL byte is the job's fault and not the node's, so it is for the child to fail.
fn program<'a>(file: &str, words: impl IntoIterator<Item = &'a String>) -> io::Result<Program> {
    Ok(match Strings::new(words.into_iter().map(|word| [word.as_bytes()])) {
        Ok(arguments) => Program { path: path(file), arguments },
        Err(_) => Program { path: CString::default(), arguments: Strings::new::<1>([])? },
    })
}

/// One with a NUL byte in it names no file.
fn path(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
