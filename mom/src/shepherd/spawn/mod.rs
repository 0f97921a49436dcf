//! Children that run as the job's owner. Whatever touches the owner's files happens in the child,
//! after it has given up root, where a hung file system cannot hold up the shepherd either.

mod plans;

use std::{
    cell::LazyCell,
    ffi::CString,
    io::{self, Write},
    os::fd::BorrowedFd,
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{SigSet, Signal},
        stat::{Mode, umask},
    },
    unistd::{self, ForkResult, Pid, Uid},
};
use torsion_proto::{
    exit_status,
    wire::{shepherd::Launch, task::Spawn},
};

use super::{
    bounds,
    cgroup::{Cgroup, Confinement, Controller},
    log::Log,
    output::Output,
};
use crate::{
    checkpoint::Enclosure,
    sys::{
        self, SingleThreaded,
        child::{Ear, Entrance, Lender, Voice, Word},
    },
};

/// The kernel kills no child for its memory while that is the shepherd's, so a job that might
/// pass its limit before it runs its program is forked.
const LEAST_MEMORY_TO_BORROW: u64 = 64 << 20;

pub struct Spawner {
    pub alone: SingleThreaded,
    /// Where the job's own processes go, if it may be dumped.
    pub enclosure: Option<Enclosure>,
    is_root: bool,
    ear: Ear,
    voice: Voice,
    lender: LazyCell<Option<Lender>, Box<dyn FnOnce() -> Option<Lender>>>,
}

impl Spawner {
    pub fn new(alone: SingleThreaded) -> io::Result<Self> {
        let (ear, voice) = Ear::new()?;
        let lender = LazyCell::new(Box::new(move || Lender::start(alone)) as Box<_>);
        Ok(Self { alone, enclosure: None, is_root: Uid::effective().is_root(), ear, voice, lender })
    }

    /// `preamble` goes to its files first. With a `refusal`, that follows and nothing runs.
    pub fn job(
        &mut self,
        launch: &Launch,
        outputs: &[Output],
        (preamble, refusal): (&[Log], Option<&str>),
        confinement: &Confinement,
    ) -> io::Result<Pid> {
        let mut entrance = self.entrance(launch, outputs)?;
        if preamble.is_empty() && refusal.is_none() {
            match self.lend(launch, entrance, confinement) {
                Ok(child) => return Ok(child),
                Err(unused) => entrance = *unused,
            }
        }
        if let ForkResult::Parent { child } = self.fork_for_job(confinement)? {
            return Ok(child);
        }
        entrance.enter(|| {
            preamble.iter().for_each(Log::print);
            if let Some(why) = refusal {
                let _ = writeln!(io::stderr(), "=>> PBS: job not started: {why}");
                sys::exit_now(1);
            }
        })
    }

    fn lend(
        &mut self,
        launch: &Launch,
        entrance: Entrance,
        confinement: &Confinement,
    ) -> Result<Pid, Box<Entrance>> {
        // Only a cgroup can tell a borrower's peak memory from the shepherd's.
        let may_borrow = self.enclosure.is_none()
            && confinement.has(Controller::Memory)
            && !(1..LEAST_MEMORY_TO_BORROW).contains(&bounds(launch).memory);
        match may_borrow.then(|| self.lender.as_mut()).flatten() {
            Some(lender) => {
                let cgroup = confinement.cgroup.as_ref().map(Cgroup::directory);
                lender.lend(entrance, cgroup, confinement.doors().cloned().collect())
            }
            None => Err(entrance.into()),
        }
    }

    /// Lets go of the last job's files and variables.
    pub fn forget(&mut self) {
        LazyCell::get_mut(&mut self.lender).and_then(|lender| lender.as_mut()?.take_back());
    }

    /// A child that does `work` as the owner. An error is its exit status, and what to say.
    pub fn errand(
        &self,
        launch: &Launch,
        log: &Log,
        confinement: Option<&Confinement>,
        work: impl FnOnce() -> Result<(), (i32, io::Error)>,
    ) -> io::Result<Pid> {
        let complain = |error: io::Error| drop((log.connect(), writeln!(io::stderr(), "{error}")));
        if let ForkResult::Parent { child } = self.fork(confinement, &complain)? {
            return Ok(child);
        }
        let owner = self.owner(launch, None);
        if let Err(error) = log.connect().map_err(Into::into).and_then(|()| Ok(owner.take_over()?))
        {
            complain(error);
            sys::exit_now(exit_status::NO_SHELL)
        }
        self.do_errand(work)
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
        let complain = |error: io::Error| self.voice.fail(error);
        if let ForkResult::Parent { child } = self.fork(Some(confinement), &complain)? {
            return Ok(child);
        }
        let _ = (unistd::setsid(), SigSet::empty().thread_set_mask());
        self.voice.fail(exec())
    }

    /// For a child with the owner's rights, where no shell will open the job's files.
    pub fn open_streams(&self, launch: &Launch, outputs: &[Output]) -> io::Result<()> {
        if outputs.is_empty() {
            return Ok(());
        }
        let streams = plans::streams(launch, outputs)?;
        let own = umask(Mode::from_bits_truncate(launch.umask));
        let opened = streams.connect(&self.voice);
        umask(own);
        Ok(opened?)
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
        // Built before the fork, where allocating copies no pages.
        let environment = self.environment(&task.environment).map(|it| CString::new(it.concat()));
        let environment: Vec<_> = environment.collect::<Result<_, _>>()?;
        let arguments = task.arguments.iter().map(|word| CString::new(word.to_vec()));
        let arguments: Vec<_> = arguments.collect::<Result<_, _>>()?;
        let directory =
            if task.directory.is_empty() { launch.directory.as_bytes() } else { &task.directory };
        let owner = self.owner(launch, Some(plans::limits(launch)));
        if let ForkResult::Parent { child } = self.fork_for_job(confinement)? {
            return Ok(child);
        }
        let settle = || {
            owner.take_over()?;
            unistd::dup2_stdout(streams[0])?;
            unistd::dup2_stderr(streams[1])?;
            io::Result::Ok(owner.restrict()?)
        };
        settle().unwrap_or_else(|error| self.voice.fail(error));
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
    }

    pub fn hear(&self) -> Option<Word> {
        self.ear.hear()
    }

    /// One of the job's own processes, in its enclosure if it has one.
    fn fork_for_job(&self, confinement: &Confinement) -> io::Result<ForkResult> {
        let fork = || self.fork(Some(confinement), &|error| self.voice.fail(error));
        match &self.enclosure {
            Some(enclosure) => enclosure.fork(self.alone, &fork),
            None => fork(),
        }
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
