//! A shepherd is the parent and subreaper of one job at a time. It enforces the walltime, delivers
//! the output and writes the exit status down, all without the MOM, which can die or be upgraded
//! meanwhile. The MOM finds it again by its socket, never by a pid, which could have been reused.
//!
//! Once the server has a job's end, its shepherd and cgroup serve the next one, which keeps a fork
//! and several file system operations off the path of every start.

pub mod cgroup;
mod copies;
mod crew;
pub mod factory;
pub mod guard;
mod halt;
mod hooks;
mod job;
mod job_files;
mod log;
mod meter;
mod output;
mod particulars;
mod processes;
mod record;
pub mod remains;
pub mod scratch;
mod spawn;
mod workplace;

use std::{
    fmt, fs,
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use cgroup::Layout;
pub use cgroup::survey as survey_cgroups;
pub use crew::LONGEST_HOLD;
use job::Job;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::setsid,
};
use particulars::{bounds, first_node_name, own_node_name, variable};
use torsion_proto::{
    frame,
    host::MomHome,
    wire::shepherd::{Command, Notice, command},
};
use workplace::Workplace;

use crate::{
    checkpoint::Enclosure,
    moment::Moment,
    sys::{self, SingleThreaded},
};

/// For how long a shepherd waits for a MOM that should be calling, or listening.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShepherdId(pub u64);

impl ShepherdId {
    pub fn socket(self, home: &MomHome) -> PathBuf {
        home.shepherds().join(format!("{self}.sock"))
    }

    pub fn record(self, home: &MomHome) -> PathBuf {
        home.shepherds().join(format!("{self}.run"))
    }

    pub fn from_file_name(name: &str) -> Option<Self> {
        u64::from_str_radix(name.split_once('.')?.0, 16).ok().map(Self)
    }
}

impl fmt::Display for ShepherdId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

struct Shepherd {
    listener: UnixListener,
    mom: Option<UnixStream>,
    child_exits: SignalFd,
    workplace: Workplace,
    job: Option<Job>,
}

/// The whole life of a process that the factory has forked.
fn run(
    alone: SingleThreaded,
    home: &MomHome,
    id: ShepherdId,
    listener: UnixListener,
    cgroups: &Layout,
) -> Result<()> {
    setsid()?;
    prctl::set_child_subreaper(true)?;
    sys::set_ignored(Signal::SIGCHLD, false);
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let child_exits = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
    let workplace = Workplace::new(alone, home, id, cgroups)?;
    let mut shepherd = Shepherd { listener, mom: None, child_exits, workplace, job: None };

    let born = Instant::now();
    let mut has_met_mom = false;
    while shepherd.is_needed() || (!has_met_mom && born.elapsed() < PATIENCE) {
        shepherd.turn();
        has_met_mom |= shepherd.mom.is_some();
    }
    let _ = fs::remove_file(id.socket(home));
    shepherd.workplace.close();
    // Last, since all else is found by it.
    if shepherd.job.is_none() {
        let _ = fs::remove_file(id.record(home));
    }
    Ok(())
}

impl Shepherd {
    /// Without a MOM, an ended job's record can speak for it.
    fn is_needed(&self) -> bool {
        self.mom.is_some() || self.job.as_ref().is_some_and(|job| !job.is_written_down())
    }

    /// Waits for something to happen, and deals with it. No error may end a shepherd with a job.
    fn turn(&mut self) {
        let [has_message, has_exits, has_rung] = self.wait();
        if has_exits {
            let _ = self.child_exits.read_signal();
        }
        let is_greeting = has_message && self.mom.is_none();
        if is_greeting {
            self.mom = self.listener.accept().ok().map(|(mom, _)| mom);
            let _ = self.mom.as_ref().map(|mom| mom.set_write_timeout(Some(PATIENCE)));
        } else if has_message {
            self.obey();
        }
        let mut notice = Notice {
            pid: if is_greeting { std::process::id() as i32 } else { 0 },
            ..Notice::default()
        };
        if let Some(job) = &mut self.job {
            job.advance(&mut self.workplace, has_exits, has_rung);
            job.tell(&mut notice, is_greeting);
        }
        if self.workplace.scratch.deadline().is_some_and(|moment| moment <= Moment::now()) {
            self.workplace.scratch.discard();
        }
        if let Some(mom) = self.mom.as_ref().filter(|_| notice != Notice::default())
            && frame::write(mom, &notice).is_err()
        {
            // Commands may still wait in the socket; reading goes on until they run out.
            let _ = mom.shutdown(std::net::Shutdown::Both);
        }
    }

    /// Returns whether a MOM has something to say, a child has exited, or memory has run out.
    fn wait(&self) -> [bool; 3] {
        // A new MOM is let in only when all that the last one sent has been read.
        let socket = self.mom.as_ref().map_or(self.listener.as_fd(), AsFd::as_fd);
        let alarm = self.job.as_ref().and(self.workplace.confinement.alarm());
        let watched = [socket, self.child_exits.as_fd()]
            .into_iter()
            .chain(alarm)
            .chain(self.workplace.spawner.enclosure.as_ref().map(Enclosure::exits))
            .chain(self.job.iter().flat_map(Job::pipes));
        let mut watched: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let deadlines =
            [self.job.as_ref().and_then(Job::deadline), self.workplace.scratch.deadline()];
        let wait = match (deadlines.into_iter().flatten().min(), &self.mom) {
            (Some(deadline), _) => Some(deadline.since(Moment::now())),
            (None, None) => Some(PATIENCE),
            (None, Some(_)) => None,
        };
        let _ = poll(
            &mut watched,
            wait.map_or(PollTimeout::NONE, |wait| wait.try_into().unwrap_or(PollTimeout::MAX)),
        );
        let is_ready = |place: usize| watched[place].any().unwrap_or(true);
        [is_ready(0), is_ready(1), alarm.is_some() && is_ready(2)]
    }

    fn obey(&mut self) {
        let Some(Ok(Command { kind })) = self.mom.as_mut().map(frame::read) else {
            self.mom = None;
            return;
        };
        match (kind, &mut self.job) {
            (Some(command::Kind::Launch(launch)), None) => {
                self.job = Some(Job::begin(*launch, &mut self.workplace))
            }
            (Some(command::Kind::Forget(id)), Some(job))
                if job.is_over() && Some(id) == job.state().id =>
            {
                self.job = None;
                self.workplace.forget();
            }
            (Some(command), Some(job)) => job.obey(command, &mut self.workplace),
            _ => {}
        }
    }
}
