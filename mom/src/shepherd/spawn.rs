//! Children that run as the job's owner. Whatever touches the owner's files happens in the child,
//! after it has given up root, where a hung file system cannot hold up the shepherd either.

use std::{
    convert::Infallible,
    ffi::CString,
    fs::{self, File},
    io::{self, IoSlice, Seek, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl, open},
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl,
        resource::{Resource, setrlimit},
        signal::{SigSet, Signal},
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

use super::{bounds, cgroup::Confinement, log::Log, output::Output};
use crate::{
    checkpoint::{self, Enclosure, TEMPORARY_MOUNT},
    sys::{self, SingleThreaded},
};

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
    pub alone: SingleThreaded,
    /// Where the job's own processes go, if it may be dumped.
    pub enclosure: Option<Enclosure>,
    is_root: bool,
    hearing: OwnedFd,
    speaking: OwnedFd,
}

impl Spawner {
    pub fn new(alone: SingleThreaded) -> io::Result<Self> {
        let (hearing, speaking) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok(Self { alone, enclosure: None, is_root: Uid::effective().is_root(), hearing, speaking })
    }

    /// `preamble` goes to its files first. With a `refusal`, that follows and nothing runs.
    pub fn job(
        &self,
        launch: &Launch,
        outputs: &[Output],
        (preamble, refusal): (&[Log], Option<&str>),
        confinement: &Confinement,
    ) -> io::Result<Pid> {
        // Built before the fork, where allocating copies no pages.
        let environment = self.environment(&launch.environment)?;
        self.as_owner(launch, Some(confinement), None, || {
            match outputs.is_empty() {
                // An interactive job's first process shows what it finds there, once qsub has come.
                true => Log::new(true)?.connect()?,
                false => self.connect_streams(launch, outputs)?,
            }
            if !launch.earlier.is_empty() {
                let _ = writeln!(io::stderr(), "=>> PBS: {}", launch.earlier);
            }
            for log in preamble {
                log.replay(|is_error, bytes| {
                    let _ = if is_error {
                        unistd::write(io::stderr(), bytes)
                    } else {
                        unistd::write(io::stdout(), bytes)
                    };
                });
            }
            if let Some(why) = refusal {
                let _ = writeln!(io::stderr(), "=>> PBS: job not started: {why}");
                sys::exit_now(1);
            }
            let entered = self.restrict(launch).and_then(|()| {
                unistd::chdir(launch.directory.as_str()).map_err(|error| {
                    io::Error::other(format!(
                        "cannot change to directory {}: {}",
                        launch.directory,
                        error.desc()
                    ))
                })
            });
            entered.inspect_err(|why| drop(writeln!(io::stderr(), "PBS: {why}")))?;
            become_job(launch, &environment)
        })
    }

    /// A child that does `work` as the owner. An error is its exit status, and what to say.
    pub fn errand(
        &self,
        launch: &Launch,
        log: &Log,
        confinement: Option<&Confinement>,
        work: impl FnOnce() -> Result<(), (i32, io::Error)>,
    ) -> io::Result<Pid> {
        self.as_owner(launch, confinement, Some(log), || self.do_errand(work))
    }

    /// The same with the MOM's own rights, outside the job's cgroups.
    pub fn roots_errand(
        &self,
        log: &Log,
        work: impl FnOnce() -> Result<(), (i32, io::Error)>,
    ) -> io::Result<Pid> {
        if let ForkResult::Parent { child } = self.alone.fork()? {
            return Ok(child);
        }
        let _ = (log.connect(), unistd::setsid(), SigSet::empty().thread_set_mask());
        // Nothing else would end it, should the shepherd be killed.
        let _ = prctl::set_pdeathsig(Signal::SIGKILL);
        self.do_errand(work)
    }

    /// A first process of the job with the MOM's own rights.
    pub fn roots_job(
        &self,
        confinement: &Confinement,
        exec: impl FnOnce() -> io::Error,
    ) -> io::Result<Pid> {
        let complain =
            |error: io::Error| self.say(&[&[FAILED], error.to_string().as_bytes()].concat(), &[]);
        if let ForkResult::Parent { child } = self.fork(Some(confinement), &complain)? {
            return Ok(child);
        }
        let _ = (unistd::setsid(), SigSet::empty().thread_set_mask());
        complain(exec());
        sys::exit_now(exit_status::NO_SHELL)
    }

    /// For a child with the owner's rights, where no shell will open the job's files.
    pub fn open_streams(&self, launch: &Launch, outputs: &[Output]) -> io::Result<()> {
        let own = umask(Mode::from_bits_truncate(launch.umask));
        let opened =
            if outputs.is_empty() { Ok(()) } else { self.connect_streams(launch, outputs) };
        umask(own);
        opened
    }

    fn do_errand(&self, work: impl FnOnce() -> Result<(), (i32, io::Error)>) -> ! {
        // Or the MOM would not see the shepherd die.
        sys::close_inherited_descriptors(self.alone);
        let Err((status, error)) = work() else { sys::exit_now(0) };
        let _ = writeln!(io::stderr(), "{error}");
        sys::exit_now(status)
    }

    /// `streams` are for its output and its errors.
    pub fn task(
        &self,
        launch: &Launch,
        task: &Spawn,
        streams: [BorrowedFd; 2],
        confinement: &Confinement,
    ) -> io::Result<Pid> {
        let environment = self.environment(&task.environment)?;
        let arguments: Vec<_> = task
            .arguments
            .iter()
            .map(|word| CString::new(word.to_vec()))
            .collect::<Result<_, _>>()?;
        let directory =
            if task.directory.is_empty() { launch.directory.as_bytes() } else { &task.directory };
        self.as_owner(launch, Some(confinement), None, || {
            unistd::dup2_stdout(streams[0])?;
            unistd::dup2_stderr(streams[1])?;
            self.restrict(launch)?;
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

    /// With a `log` it is an errand; without, one of the job's own, and must call `restrict`.
    fn as_owner(
        &self,
        launch: &Launch,
        confinement: Option<&Confinement>,
        log: Option<&Log>,
        child: impl FnOnce() -> io::Result<Infallible>,
    ) -> io::Result<Pid> {
        let complain = |error: io::Error| match log {
            Some(log) => drop((log.connect(), writeln!(io::stderr(), "{error}"))),
            None => self.say(&[&[FAILED], error.to_string().as_bytes()].concat(), &[]),
        };
        let fork = || self.fork(confinement, &complain);
        let forked = match self.enclosure.as_ref().filter(|_| log.is_none()) {
            Some(enclosure) => enclosure.fork(self.alone, &fork)?,
            None => fork()?,
        };
        if let ForkResult::Parent { child } = forked {
            return Ok(child);
        }
        let become_owner = || {
            log.map(Log::connect).transpose()?;
            self.become_owner(launch, log.is_none() && !launch.root_directory.is_empty())
        };
        let Err(error) = become_owner().and_then(|()| child());
        match log {
            Some(_) => drop(writeln!(io::stderr(), "{error}")),
            None => complain(error),
        }
        sys::exit_now(exit_status::NO_SHELL)
    }

    /// A child that cannot enter the cgroups complains and exits.
    pub fn fork(
        &self,
        confinement: Option<&Confinement>,
        complain: &dyn Fn(io::Error),
    ) -> io::Result<ForkResult> {
        let cgroup = confinement.and_then(|confinement| confinement.cgroup.as_ref());
        let (forked, still_to_enter) =
            match cgroup.map(|cgroup| self.alone.fork_into(cgroup.directory())) {
                // Kernels before 5.7, and some containers, lack the call.
                None | Some(Err(Errno::ENOSYS | Errno::E2BIG | Errno::EINVAL | Errno::EPERM)) => {
                    (self.alone.fork()?, cgroup)
                }
                Some(forked) => (forked?, None),
            };
        let enter = || {
            still_to_enter.map(|cgroup| cgroup.take_in(Pid::from_raw(0))).transpose()?;
            confinement.map(Confinement::enter_older).transpose()
        };
        if forked.is_child()
            && let Err(error) = enter()
        {
            complain(error);
            sys::exit_now(exit_status::NO_SHELL)
        }
        Ok(forked)
    }

    fn environment(&self, variables: &[Variable]) -> io::Result<Vec<CString>> {
        let entries = variables.iter().map(|Variable { name, value }| {
            let is_mounted = self.enclosure.is_some() && name == "TMPDIR";
            let value = if is_mounted { TEMPORARY_MOUNT.as_bytes() } else { value };
            CString::new([name, b"=".as_slice(), value].concat())
        });
        Ok(entries.collect::<Result<_, _>>()?)
    }

    fn become_owner(&self, launch: &Launch, will_change_root: bool) -> io::Result<()> {
        unistd::setsid()?;
        // Set by root, it is also as low as the owner can set it. Without the right, it stays.
        let _ = fs::write("/proc/self/oom_score_adj", bounds(launch).oom_score_adjust.to_string());
        if self.is_root {
            unistd::setgroups(
                &launch.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>(),
            )?;
            unistd::setgid(Gid::from_raw(launch.gid))?;
            let uid = Uid::from_raw(launch.team().uid);
            unistd::setresuid(uid, uid, if will_change_root { Uid::from_raw(0) } else { uid })?;
        }
        umask(Mode::from_bits_truncate(launch.umask));
        Ok(SigSet::empty().thread_set_mask()?)
    }

    /// The limits that hold for each of the job's processes, and its root directory.
    fn restrict(&self, launch: &Launch) -> io::Result<()> {
        if !launch.root_directory.is_empty() {
            change_root(launch).map_err(|error| {
                io::Error::other(format!(
                    "cannot make {} its root: {}",
                    launch.root_directory,
                    error.desc()
                ))
            })?;
        }
        let bounds = bounds(launch);
        let limits = [
            (Resource::RLIMIT_AS, bounds.process_virtual_memory, 0),
            // The shell's input is a file too.
            (Resource::RLIMIT_FSIZE, bounds.file_size, launch.shell_input.len() as u64),
        ];
        for (resource, limit, least) in limits.into_iter().filter(|&(_, limit, _)| limit > 0) {
            // It fails only if the limit is lower already.
            let _ = setrlimit(resource, limit.max(least), limit.max(least));
        }
        if bounds.nice > 0 {
            let _ = rustix::process::setpriority_process(None, bounds.nice);
        }
        Ok(())
    }

    fn connect_streams(&self, launch: &Launch, outputs: &[Output]) -> io::Result<()> {
        let is_first_run = launch.earlier.is_empty() && !checkpoint::is_restored(launch);
        let start = if is_first_run { OFlag::O_TRUNC } else { OFlag::empty() };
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

/// The owner finds the directory, with their own rights. They may have filled it with anything,
/// such as a link to `su` beside a password file of their own, so no program there gains a right.
fn change_root(launch: &Launch) -> nix::Result<()> {
    unistd::chdir(launch.root_directory.as_str())?;
    prctl::set_no_new_privs()?;
    unistd::seteuid(Uid::from_raw(0))?;
    let changed = unistd::chroot(".");
    unistd::setuid(Uid::from_raw(launch.team().uid))?;
    changed
}

fn become_job(launch: &Launch, environment: &[CString]) -> io::Result<Infallible> {
    if !launch.terminal.is_empty() {
        // This very binary, even if an upgrade has replaced the file.
        return Ok(unistd::execve(c"/proc/self/exe", &c_strings(&launch.terminal)?, environment)?);
    }
    let run_exe =
        launch.checkpoints.as_ref().map(|setup| &setup.run_exe).filter(|it| !it.is_empty());
    let is_direct = run_exe.is_none()
        && !launch.login
        && !launch.has_starter
        && launch.root_directory.is_empty();
    if let Some(script) = launch.script.as_ref().filter(|_| is_direct) {
        let arguments = c_strings([&script.path].into_iter().chain(&launch.arguments))?;
        // This fails for a script with no `#!` line, or a wrong one: the shell knows what to do.
        let _ = unistd::execve(&arguments[0], &arguments, environment);
    }
    let mut input = File::from(memfd_create(c"job", MFdFlags::MFD_CLOEXEC)?);
    input.write_all(&launch.shell_input)?;
    input.rewind()?;
    unistd::dup2_stdin(&input)?;
    if let Some(run_exe) = run_exe {
        let login = launch.login.then(|| "-l".into());
        let words = c_strings([run_exe, &launch.shell].into_iter().chain(&login))?;
        return Ok(unistd::execve(&words[0], &words, environment)?);
    }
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

fn c_strings<'a>(words: impl IntoIterator<Item = &'a String>) -> io::Result<Vec<CString>> {
    Ok(words.into_iter().map(|word| CString::new(word.as_str())).collect::<Result<_, _>>()?)
}
