//! Children that run as the job's owner. Whatever touches the owner's files happens in the child,
//! after it has given up root, where a hung file system cannot hold up the shepherd either.

use std::{
    convert::Infallible,
    ffi::CString,
    fs::File,
    io::{self, IoSlice, Seek, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl, open},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::SigSet,
        socket::{
            AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair,
        },
        stat::{Mode, umask},
    },
    unistd::{self, ForkResult, Gid, Pid, Uid},
};
use torsion_proto::{
    exit_status,
    wire::{batch::Variable, shepherd::Launch, task::Spawn},
};

use super::{Cgroup, output::Output};
use crate::sys::{self, SingleThreaded};

/// What a child says before it becomes the job, or instead.
pub enum Word {
    /// The files that it opened, in the order of the streams that go straight to theirs.
    Opened(Vec<OwnedFd>),
    /// Nothing has run; it is to be tried again with this stream spooled.
    CannotOpen(usize),
    Failed(String),
}

const OPENED: u8 = b'o';
const CANNOT_OPEN: u8 = b'c';
const FAILED: u8 = b'f';

pub struct Spawner {
    alone: SingleThreaded,
    is_root: bool,
    hearing: OwnedFd,
    speaking: OwnedFd,
}

impl Spawner {
    pub fn new(alone: SingleThreaded) -> io::Result<Self> {
        let (hearing, speaking) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok(Self { alone, is_root: Uid::effective().is_root(), hearing, speaking })
    }

    pub fn job(
        &self,
        launch: &Launch,
        outputs: &[Output],
        cgroup: Option<&Cgroup>,
    ) -> io::Result<Pid> {
        // Built before the fork, where allocating copies no pages.
        let environment = environment(&launch.environment)?;
        self.as_owner(launch, cgroup, || {
            if !outputs.is_empty() {
                self.connect_streams(launch, outputs)?;
            }
            if !launch.earlier.is_empty() {
                let _ = writeln!(io::stderr(), "=>> PBS: {}", launch.earlier);
            }
            unistd::chdir(launch.directory.as_str()).map_err(|error| {
                let why =
                    format!("cannot change to directory {}: {}", launch.directory, error.desc());
                let _ = writeln!(io::stderr(), "PBS: {why}");
                io::Error::other(why)
            })?;
            become_job(launch, &environment)
        })
    }

    /// Runs `command` with all of its output in `log`.
    pub fn command(
        &self,
        launch: &Launch,
        command: &[String],
        log: &File,
        cgroup: Option<&Cgroup>,
    ) -> io::Result<Pid> {
        let (environment, command) = (environment(&launch.environment)?, c_strings(command)?);
        self.as_owner(launch, cgroup, || {
            unistd::dup2_stdout(log)?;
            unistd::dup2_stderr(log)?;
            let error = exec_on_path(&command, &environment);
            let _ = writeln!(io::stderr(), "cannot run the copy command: {}", error.desc());
            sys::exit_now(1)
        })
    }

    /// `streams` are for its output and its errors.
    pub fn task(
        &self,
        launch: &Launch,
        task: &Spawn,
        streams: [BorrowedFd; 2],
        cgroup: Option<&Cgroup>,
    ) -> io::Result<Pid> {
        let environment = environment(&task.environment)?;
        let arguments: Vec<_> = task
            .arguments
            .iter()
            .map(|word| CString::new(word.to_vec()))
            .collect::<Result<_, _>>()?;
        let directory =
            if task.directory.is_empty() { launch.directory.as_bytes() } else { &task.directory };
        self.as_owner(launch, cgroup, || {
            unistd::dup2_stdout(streams[0])?;
            unistd::dup2_stderr(streams[1])?;
            let (what, error) = match unistd::chdir(directory) {
                Err(error) => (directory, error),
                Ok(()) => (
                    arguments.first().map_or(&[][..], |program| program.to_bytes()),
                    exec_on_path(&arguments, &environment),
                ),
            };
            let _ = io::stderr()
                .write_all(&[b"PBS: ", what, b": ", error.desc().as_bytes(), b"\n"].concat());
            sys::exit_now(exit_status::NO_SHELL)
        })
    }

    pub fn hear(&self) -> Option<Word> {
        let mut buffer = [0; 4096];
        let (length, descriptors) = sys::receive(self.hearing.as_fd(), &mut buffer).ok()?;
        Some(match &buffer[..length] {
            [OPENED] => Word::Opened(descriptors),
            [CANNOT_OPEN, stream] => Word::CannotOpen((*stream).into()),
            text => Word::Failed(String::from_utf8_lossy(text.get(1..)?).into_owned()),
        })
    }

    fn say(&self, message: &[u8], descriptors: &[OwnedFd]) {
        let descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        let rights = if descriptors.is_empty() { &[][..] } else { &rights };
        let _ = sendmsg::<()>(
            self.speaking.as_raw_fd(),
            &[IoSlice::new(message)],
            rights,
            MsgFlags::empty(),
            None,
        );
    }

    fn as_owner(
        &self,
        launch: &Launch,
        cgroup: Option<&Cgroup>,
        child: impl FnOnce() -> io::Result<Infallible>,
    ) -> io::Result<Pid> {
        let (forked, still_to_enter) =
            match cgroup.map(|cgroup| self.alone.fork_into(cgroup.directory())) {
                // Kernels before 5.7, and some containers, lack the call.
                None | Some(Err(Errno::ENOSYS | Errno::E2BIG | Errno::EINVAL | Errno::EPERM)) => {
                    (self.alone.fork()?, cgroup)
                }
                Some(forked) => (forked?, None),
            };
        if let ForkResult::Parent { child } = forked {
            return Ok(child);
        }
        let entered = still_to_enter.map_or(Ok(()), |cgroup| cgroup.take_in(Pid::from_raw(0)));
        let Err(error) = entered.and_then(|()| self.become_owner(launch)).and_then(|()| child());
        self.say(&[&[FAILED], error.to_string().as_bytes()].concat(), &[]);
        sys::exit_now(1)
    }

    fn become_owner(&self, launch: &Launch) -> io::Result<()> {
        unistd::setsid()?;
        if self.is_root {
            unistd::setgroups(
                &launch.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>(),
            )?;
            unistd::setgid(Gid::from_raw(launch.gid))?;
            unistd::setuid(Uid::from_raw(launch.team().uid))?;
        }
        umask(Mode::from_bits_truncate(launch.umask));
        Ok(SigSet::empty().thread_set_mask()?)
    }

    fn connect_streams(&self, launch: &Launch, outputs: &[Output]) -> io::Result<()> {
        let start = if launch.earlier.is_empty() { OFlag::O_TRUNC } else { OFlag::empty() };
        // Without O_NONBLOCK, a FIFO with no reader would keep the job from ever starting.
        let flags = OFlag::O_WRONLY
            | OFlag::O_CREAT
            | OFlag::O_APPEND
            | OFlag::O_NOCTTY
            | OFlag::O_NONBLOCK;
        let mut opened = Vec::new();
        for (stream, output) in outputs.iter().enumerate() {
            if output.spool().is_none() {
                let Ok(file) = open(
                    output.path(),
                    flags | start | OFlag::O_CLOEXEC,
                    Mode::from_bits_truncate(0o666),
                ) else {
                    self.say(&[CANNOT_OPEN, stream as u8], &[]);
                    sys::exit_now(1);
                };
                fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
                opened.push(file);
            }
        }
        self.say(&[OPENED], &opened);
        let mut direct = opened.iter().map(AsFd::as_fd);
        let files: Vec<_> = outputs
            .iter()
            .filter_map(|o| o.spool().map(AsFd::as_fd).or_else(|| direct.next()))
            .collect();
        unistd::dup2_stdout(files.first().ok_or(Errno::EINVAL)?)?;
        Ok(unistd::dup2_stderr(files.last().ok_or(Errno::EINVAL)?)?)
    }
}

fn become_job(launch: &Launch, environment: &[CString]) -> io::Result<Infallible> {
    if !launch.terminal.is_empty() {
        // This very binary, even if an upgrade has replaced the file.
        return Ok(unistd::execve(c"/proc/self/exe", &c_strings(&launch.terminal)?, environment)?);
    }
    if let Some(script) = launch.script.as_ref().filter(|_| !launch.login) {
        let arguments = c_strings([&script.path].into_iter().chain(&launch.arguments))?;
        // This fails for a script with no `#!` line, or a wrong one: the shell knows what to do.
        let _ = unistd::execve(&arguments[0], &arguments, environment);
    }
    let mut input = File::from(memfd_create(c"job", MFdFlags::MFD_CLOEXEC)?);
    input.write_all(&launch.shell_input)?;
    input.rewind()?;
    unistd::dup2_stdin(&input)?;
    let name = Path::new(&launch.shell).file_name().unwrap_or_default().to_string_lossy();
    let name = CString::new(format!("{}{name}", if launch.login { "-" } else { "" }))?;
    let Err(error) = unistd::execve(&CString::new(launch.shell.as_str())?, &[name], environment);
    let _ =
        writeln!(io::stderr(), "PBS: exec of shell '{}' failed: {}", launch.shell, error.desc());
    sys::exit_now(exit_status::NO_SHELL)
}

/// As `execvp`, but on the PATH that the program is to have rather than our own.
fn exec_on_path(arguments: &[CString], environment: &[CString]) -> Errno {
    let Some(program) = arguments.first() else { return Errno::ENOENT };
    let path = environment.iter().find_map(|entry| entry.to_bytes().strip_prefix(b"PATH="));
    let in_directory = |directory: &[u8]| {
        let candidate = CString::new([directory, b"/", program.to_bytes()].concat()).ok()?;
        unistd::access(candidate.as_c_str(), unistd::AccessFlags::X_OK).is_ok().then_some(candidate)
    };
    let found = match program.to_bytes().contains(&b'/') {
        true => Some(program.clone()),
        false => path.unwrap_or_default().split(|&byte| byte == b':').find_map(in_directory),
    };
    // Unlike `execve`, this gives a script with no `#!` line to the shell.
    found
        .and_then(|program| unistd::execvpe(&program, arguments, environment).err())
        .unwrap_or(Errno::ENOENT)
}

fn environment(variables: &[Variable]) -> io::Result<Vec<CString>> {
    let entries = variables.iter().map(|v| CString::new([&v.name[..], b"=", &v.value].concat()));
    Ok(entries.collect::<Result<_, _>>()?)
}

fn c_strings<'a>(words: impl IntoIterator<Item = &'a String>) -> io::Result<Vec<CString>> {
    Ok(words.into_iter().map(|word| CString::new(word.as_str())).collect::<Result<_, _>>()?)
}
