//! What a job has in files that go when it leaves the node: its TMPDIR, its shared memory, and
//! output that is still to be copied to another host.

use std::{
    fs::File,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use torsion_proto::wire::{
    checkpoint::{Method, part::Output},
    shepherd::launch::Stream,
};

use super::{Subject, enclosure::SHARED_MEMORY, holdings::link_to, programs};

/// To be called among the job's mounts, as is `unpack`.
pub fn pack(subject: &Subject, part: &Path) -> Result<()> {
    for (name, directory) in directories(subject) {
        let mut tar = tar(subject, directory)?;
        tar.args(["--create", "--sparse", "--format=posix", "--warning=no-file-ignored", "."]);
        programs::run(tar.stdout(File::create(part.join(name))?))
            .with_context(|| format!("cannot save {}", directory.display()))?;
    }
    Ok(())
}

pub fn unpack(subject: &Subject, part: &Path) -> Result<()> {
    for (name, directory) in directories(subject) {
        let mut tar = tar(subject, directory)?;
        tar.args(["--extract", "--preserve-permissions"]).stdin(File::open(part.join(name))?);
        // In the job's cgroups, where its shared memory counts.
        programs::run_in(subject.fork, tar.stdout(Stdio::null()))
            .with_context(|| format!("cannot fill {}", directory.display()))?;
    }
    Ok(())
}

pub fn save_outputs(subject: &Subject, part: &Path) -> Result<Vec<Output>> {
    let save = |(place, (file, stream)): (usize, (&Option<&File>, &Stream))| {
        let Some(file) = file else { return Ok(Output::default()) };
        let (found, is_carried) = (file.metadata()?, !stream.host.is_empty());
        if is_carried {
            let mut saved = File::create(copy(part, place))?;
            // A run that goes on from this image overwrites that too.
            if let Some(mut earlier) = (subject.fetch_delivered)(subject, stream)? {
                io::copy(&mut earlier, &mut saved)?;
            }
            io::copy(&mut File::open(link_to(file))?, &mut saved)?;
        }
        // What the image takes as written must be on disk before the image is.
        let size = found.is_file().then(|| file.sync_data().map(|()| found.len())).transpose()?;
        Ok(Output { size, is_carried })
    };
    let outputs = subject.outputs.iter().zip(&subject.launch.streams).enumerate();
    outputs.map(save).collect::<io::Result<_>>().context("cannot save its output")
}

/// Takes back what was written after the image, since it will be written again.
pub fn rewind_outputs(subject: &Subject, saved: &[Output], part: &Path) -> Result<()> {
    let rewind = |(place, (file, saved)): (usize, (&Option<&File>, &Output))| {
        let (Some(mut file), Some(size)) = (*file, saved.size) else { return Ok(()) };
        let found = file.metadata()?;
        if saved.is_carried {
            file.set_len(0)?;
            io::copy(&mut File::open(copy(part, place))?, &mut file)?;
        } else if found.is_file() && found.len() > size {
            file.set_len(size)?;
        }
        io::Result::Ok(())
    };
    let mut outputs = subject.outputs.iter().zip(saved).enumerate();
    outputs.try_for_each(rewind).context("cannot rewind its output")
}

fn directories<'a>(subject: &Subject<'a>) -> impl Iterator<Item = (&'static str, &'a Path)> {
    let is_enclosed = subject.setup.method() == Method::Criu;
    let memory = is_enclosed.then_some(("memory.tar", Path::new(SHARED_MEMORY)));
    [("tmpdir.tar", subject.temporary_directory)].into_iter().chain(memory)
}

fn tar(subject: &Subject, directory: &Path) -> Result<Command> {
    let mut tar = Command::new(programs::find("tar")?);
    tar.env_clear().uid(subject.launch.team().uid).gid(subject.launch.gid);
    tar.args(["--file=-", "--numeric-owner", "--directory"]).arg(directory);
    Ok(tar)
}

fn copy(part: &Path, place: usize) -> PathBuf {
    part.join(format!("output-{place}"))
}
