//! The PID, mount and IPC namespaces of a job that may be dumped. The shepherd stays outside, and
//! goes on knowing the job's processes by the pids that they have there.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    sys::{stat::fstat, wait::waitpid},
    unistd::{self, ForkResult, Pid},
};
use procfs::process::{Process, StatFlags};
use rustix::thread::{ThreadNameSpaceType as Namespace, move_into_thread_name_spaces};
use torsion_proto::{
    exit_status,
    host::{self, files},
};

use super::init;
use crate::sys::{self, SingleThreaded};

pub type Fork<'a> = &'a dyn Fn() -> io::Result<ForkResult>;

/// The job's TMPDIR is mounted here, so that the name stays good wherever it is restored.
pub const TEMPORARY_MOUNT: &str = "/run/torsion-tmp";
pub(super) const SHARED_MEMORY: &str = "/dev/shm";
const NOTHING: Option<&str> = None;

pub struct Enclosure {
    init: Pid,
    handle: OwnedFd,
    exits: PipeReader,
    /// For each child of init that the shepherd waits for, its pid outside by its pid inside.
    children: RefCell<HashMap<Pid, Pid>>,
    /// Those that were restored have run no program either, but are not starting.
    restored: HashSet<Pid>,
    /// The MOM's home as the job knows it, which after a restore may be another node's.
    pub home: PathBuf,
}

/// What the job sees in place of the node's own.
pub struct View<'a> {
    pub uid: u32,
    pub home: &'a Path,
    pub known_home: &'a Path,
    pub temporary_directory: &'a Path,
}

impl Enclosure {
    pub fn open(uid: u32, home: &Path, temporary_directory: &Path, fork: Fork) -> Result<Self> {
        let view = View { uid, home, known_home: home, temporary_directory };
        let ((exits, reports), (mut complaints, mut complaining)) = (Self::pipe()?, io::pipe()?);
        let forked = with_children_in(|| unshare(CloneFlags::CLONE_NEWPID), fork)?;
        let ForkResult::Parent { child } = forked else {
            let furnished = (|| {
                unistd::setsid()?;
                unshare(CloneFlags::CLONE_NEWIPC)?;
                view.enter()?;
                mount_own_proc()
            })();
            let error = furnished.err().unwrap_or_else(|| init::exec(reports).into());
            let _ = write!(complaining, "{error:#}");
            sys::exit_now(1)
        };
        drop(complaining);
        let mut complaint = String::new();
        if complaints.read_to_string(&mut complaint)? > 0 {
            waitpid(child, None)?;
            bail!("cannot make its namespaces: {complaint}");
        }
        Self::around(child, exits, home.into())
    }

    /// For init's reports.
    pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((reader, writer))
    }

    /// Takes charge of an init that is the caller's child, and of the children that it has.
    pub fn around(init: Pid, exits: PipeReader, home: PathBuf) -> Result<Self> {
        let children = Process::new(init.as_raw())?.task_main_thread()?.children()?;
        let children = children.into_iter().map(|child| Pid::from_raw(child as i32));
        let children: HashMap<_, _> =
            children.filter_map(|outer| Some((pid_inside(outer)?, outer))).collect();
        let restored = children.values().copied().collect();
        Ok(Self {
            init,
            handle: handle_on(init)?,
            exits,
            children: RefCell::new(children),
            restored,
            home,
        })
    }

    pub fn init(&self) -> Pid {
        self.init
    }

    pub fn end_when_empty(&self) {
        sys::signal(self.init, nix::libc::SIGTERM);
    }

    pub fn exits(&self) -> BorrowedFd<'_> {
        self.exits.as_fd()
    }

    pub fn exits_inode(&self) -> io::Result<u64> {
        Ok(fstat(&self.exits)?.st_ino)
    }

    pub fn outside(&self, inner: Pid) -> Option<Pid> {
        self.children.borrow().get(&inner).copied()
    }

    pub fn inside(&self, outer: Pid) -> Option<Pid> {
        self.children.borrow().iter().find_map(|(&inner, &own)| (own == outer).then_some(inner))
    }

    /// Makes a child of init, by way of a parent that exits at once.
    pub fn fork(&self, alone: SingleThreaded, fork: Fork) -> io::Result<ForkResult> {
        let (mut hearing, mut speaking) = io::pipe()?;
        let go_between =
            with_children_in(|| setns(&self.handle, CloneFlags::CLONE_NEWPID), &|| {
                Ok(alone.fork()?)
            })?;
        let ForkResult::Parent { child: go_between } = go_between else {
            match self.fork_inside(fork) {
                Ok(None) => return Ok(ForkResult::Child),
                Ok(Some(pids)) => drop(writeln!(speaking, "{pids}")),
                Err(error) => drop(writeln!(speaking, "{error}")),
            }
            sys::exit_now(0)
        };
        // The child holds the pipe too, for as long as it takes to start, so its end is not awaited.
        waitpid(go_between, None)?;
        fcntl(&hearing, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut said = Vec::new();
        let _ = hearing.read_to_end(&mut said);
        let said = String::from_utf8_lossy(&said);
        let pids: Vec<_> = said.split_whitespace().map_while(|pid| pid.parse().ok()).collect();
        let &[inner, outer] = pids.as_slice() else {
            return Err(io::Error::other(format!("cannot enter its namespaces: {}", said.trim())));
        };
        self.children.borrow_mut().insert(Pid::from_raw(inner), Pid::from_raw(outer));
        Ok(ForkResult::Parent { child: Pid::from_raw(outer) })
    }

    /// The child's pids inside and outside; `None` in the child.
    fn fork_inside(&self, fork: Fork) -> io::Result<Option<String>> {
        // Opened in the node's /proc, it lists the node's pids.
        let children = File::open("/proc/thread-self/children")?;
        // A restored job has a clock of its own, which leaves out the time that it was away.
        let namespaces =
            Namespace::MOUNT | Namespace::INTER_PROCESS_COMMUNICATION | Namespace::TIME;
        move_into_thread_name_spaces(self.handle.as_fd(), namespaces)?;
        Ok(match fork()? {
            ForkResult::Child => None,
            ForkResult::Parent { child } => {
                Some(format!("{child} {}", io::read_to_string(children)?))
            }
        })
    }

    /// Those that have ended since the last call, with their statuses.
    pub fn take_exits(&self) -> Vec<(Pid, i32)> {
        let mut reports = Vec::new();
        // It stops with an error when the pipe is empty. Each report is one write, so none is cut.
        let _ = (&self.exits).read_to_end(&mut reports);
        let reports = reports.as_chunks().0.iter().map(|&report| init::read_report(report));
        reports
            .filter_map(|(inner, status)| {
                Some((self.children.borrow_mut().remove(&inner)?, status))
            })
            .collect()
    }

    /// Once init is gone: the last exits. The kernel has killed whatever it did not report.
    pub fn close(self) -> Vec<(Pid, i32)> {
        let (mut exits, killed) =
            (self.take_exits(), exit_status::SIGNAL_BASE + nix::libc::SIGKILL);
        exits.extend(self.children.take().into_values().map(|outer| (outer, killed)));
        exits
    }

    /// Whether one has been forked, and does not run its program yet.
    pub(super) fn is_starting_a_child(&self) -> bool {
        let children = self.children.borrow();
        let new = children.values().filter(|pid| !self.restored.contains(pid));
        let mut stats = new.filter_map(|pid| Process::new(pid.as_raw()).ok()?.stat().ok());
        stats.any(|stat| stat.state != 'Z' && stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
    }

    /// Moves the caller among the job's mounts.
    pub(super) fn visit(&self) -> io::Result<()> {
        Ok(setns(&self.handle, CloneFlags::CLONE_NEWNS)?)
    }
}

impl View<'_> {
    /// Gives the caller mounts of its own. The node's later mounts, such as an automounter's, still
    /// reach it.
    pub(super) fn enter(&self) -> Result<()> {
        let temporary = Path::new(TEMPORARY_MOUNT);
        files::create_directory(temporary, 0o755)?;
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(NOTHING, "/", NOTHING, MsFlags::MS_REC | MsFlags::MS_SLAVE, NOTHING)?;
        bind(self.temporary_directory, temporary)?;
        if self.known_home != self.home {
            bind(self.home, self.known_home)?;
        }
        let memory = format!("mode=1777,uid={}", self.uid);
        mount_new("tmpfs", SHARED_MEMORY, MsFlags::MS_NOSUID | MsFlags::MS_NODEV, &memory)?;
        mount_new("devpts", "/dev/pts", MsFlags::MS_NOSUID, "newinstance,ptmxmode=666,mode=600")
    }
}

/// Gives a restored job its own /proc, which could not be there while CRIU was at work.
pub(super) fn finish_restoring(alone: SingleThreaded, init: Pid) -> Result<()> {
    let handle = handle_on(init)?;
    let enter = || setns(&handle, CloneFlags::CLONE_NEWPID);
    match with_children_in(enter, &|| Ok(alone.fork()?))? {
        ForkResult::Child => sys::exit_now(mount_own_proc().is_err().into()),
        ForkResult::Parent { child } => match waitpid(child, None)? {
            nix::sys::wait::WaitStatus::Exited(_, 0) => Ok(()),
            _ => bail!("cannot mount its /proc"),
        },
    }
}

/// Of the caller's PID namespace.
pub(super) fn mount_proc() -> Result<()> {
    mount_new("proc", "/proc", MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC, "")
}

pub(super) fn handle_on(pid: Pid) -> io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.as_raw()).ok_or(io::ErrorKind::NotFound)?;
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

/// `None` for a process that is in no enclosure.
pub(super) fn pid_inside(outer: Pid) -> Option<Pid> {
    let depth = Process::myself().ok()?.status().ok()?.nspid?.len();
    Process::new(outer.as_raw()).ok()?.status().ok()?.nspid?.get(depth).copied().map(Pid::from_raw)
}

/// Scripts name files after their pids, so those must not be the same in every job.
fn mount_own_proc() -> Result<()> {
    mount_proc()?;
    let highest = procfs::sys::kernel::pid_max()?.unsigned_abs();
    let first = u32::from_ne_bytes(host::random_bytes()?) % (highest / 2).max(1) + 1;
    fs::write("/proc/sys/kernel/ns_last_pid", first.to_string()).context("cannot choose its pids")
}

/// Forks into the PID namespace that `enter` chooses. The caller's later children are in its own.
fn with_children_in(enter: impl FnOnce() -> nix::Result<()>, fork: Fork) -> io::Result<ForkResult> {
    let own = File::open("/proc/self/ns/pid")?;
    enter()?;
    let forked = fork();
    if !matches!(forked, Ok(ForkResult::Child)) {
        setns(own, CloneFlags::CLONE_NEWPID)?;
    }
    forked
}

fn mount_new(kind: &str, at: &str, flags: MsFlags, options: &str) -> Result<()> {
    mount(Some(kind), at, Some(kind), flags, Some(options))
        .with_context(|| format!("cannot mount {at}"))
}

fn bind(source: &Path, at: &Path) -> Result<()> {
    mount(Some(source), at, NOTHING, MsFlags::MS_BIND | MsFlags::MS_REC, NOTHING)
        .with_context(|| format!("cannot mount {} on {}", source.display(), at.display()))
}
