//! A job's side of the task service: calls to its node's MOM, and news of the tasks that end.
//!
//! It has no threads, since it lives inside MPI launchers, and nothing in it depends on a
//! connection staying open, since MOMs restart and jobs are checkpointed.

mod calls;
mod journal;
mod roster;

use std::{
    collections::VecDeque,
    env, io,
    os::fd::BorrowedFd,
    path::PathBuf,
    time::{Duration, Instant},
};

use torsion_proto::{
    host::{self, MomHome},
    limits,
    task::SOCKET_VARIABLE,
    version,
    wire::task::{Call, Empty, Failure, Request, Signal, Spawn, answer, call, failure::Cause},
};

pub use self::roster::Roster;
use self::{calls::Calls, journal::Journal};

/// Nothing ends a process outside the job if the MOM never returns, so it has to give up.
const OUTSIDERS_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("not executing under PBS")]
    NotInJob,
    #[error("cannot reach the node's MOM at {}: {why}", socket.display())]
    Unreachable { socket: PathBuf, why: String },
    #[error("{}", .0.message)]
    Failed(Failure),
}

impl Error {
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Failed(failure) => Some(failure.cause()),
            _ => None,
        }
    }

    pub fn misfit() -> Self {
        Self::failed(Cause::System, "the MOM's answer does not fit the request")
    }

    fn failed(cause: Cause, message: impl Into<String>) -> Self {
        Self::Failed(Failure { cause: cause.into(), message: message.into() })
    }

    fn too_long() -> Self {
        let why = format!("a request has at most {} bytes", limits::MESSAGE_BYTES);
        Self::failed(Cause::System, why)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::failed(Cause::System, error.to_string())
    }
}

#[derive(Debug)]
pub enum Reply {
    Answer(answer::Kind),
    /// The task's exit code, 256 + its signal, or `exit_status::LOST`.
    Ended(i32),
}

pub type Outcome = Result<Reply, Error>;

/// Many requests may be under way at once. Each carries a tag, which comes back with its outcome.
pub struct Job<Tag> {
    id: String,
    roster: Roster,
    /// The call without a tag follows the journal.
    calls: Calls<Option<Tag>>,
    journal: Journal<Tag>,
    is_following: bool,
    finished: VecDeque<(Tag, Outcome)>,
}

impl<Tag> Job<Tag> {
    /// The job that this process is part of.
    pub fn join() -> Result<Self, Error> {
        let id = env::var("PBS_JOBID").ok().filter(|id| !id.is_empty()).ok_or(Error::NotInJob)?;
        let hello = request(&id, 0, call::Kind::Hello(Empty {}));
        let answer::Kind::Layout(layout) = Calls::once(socket(), &hello, None)? else {
            return Err(Error::misfit());
        };
        Ok(Self {
            id,
            roster: Roster::new(layout.nodes),
            calls: Calls::new(socket()),
            journal: Journal::new(layout.position, layout.lost_nodes),
            is_following: false,
            finished: VecDeque::new(),
        })
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn ask(&mut self, tag: Tag, node: u32, call: call::Kind) {
        self.calls.add(Some(tag), &request(&self.id, node, call));
    }

    /// Gives `spawn` its nonce. Answered by the task's id.
    pub fn spawn(&mut self, tag: Tag, spawn: Spawn) -> Result<(), Error> {
        let node = self.roster.node_of_slot(spawn.slot)?;
        self.ask(tag, node, call::Kind::Spawn(Spawn { nonce: nonce()?, ..spawn }));
        Ok(())
    }

    pub fn signal(&mut self, tag: Tag, task: u32, signal: i32) -> Result<(), Error> {
        let node = self.roster.node_of_task(task)?;
        self.ask(tag, node, call::Kind::Signal(Signal { task, signal }));
        Ok(())
    }

    /// For a task that has been running at some time since `join`.
    pub fn await_end(&mut self, tag: Tag, task: u32) -> Result<(), Error> {
        let ended = self.journal.watch(tag, task, self.roster.node_of_task(task)?);
        self.finished.extend(ended.map(|(tag, status)| (tag, Ok(Reply::Ended(status)))));
        Ok(())
    }

    /// Whether every request's outcome has been taken.
    pub fn is_idle(&self) -> bool {
        self.finished.is_empty()
            && !self.journal.is_watched()
            && self.calls.count() == usize::from(self.is_following)
    }

    /// Whether a request is under way that does not wait for a task.
    pub fn expects_prompt_answer(&self) -> bool {
        self.calls.has_prompt()
    }

    /// The next outcome. `None` if there is none to come, at `deadline`, or as soon as
    /// `interruption` can be read.
    pub fn next(
        &mut self,
        deadline: Option<Instant>,
        interruption: Option<BorrowedFd>,
    ) -> Option<(Tag, Outcome)> {
        while self.finished.is_empty() && !self.is_idle() {
            if self.journal.is_watched() && !self.is_following {
                let news = call::Kind::AwaitNews(self.journal.position());
                self.calls.add(None, &request(&self.id, 0, news));
                self.is_following = true;
            }
            if !self.advance(deadline, interruption) {
                break;
            }
        }
        self.finished.pop_front()
    }

    /// Returns once the MOM has been sent the requests so far, which `next` would also see to.
    pub fn send(&mut self) {
        self.advance(Some(Instant::now()), None);
        while self.calls.has_unsent_prompt() {
            self.advance(Some(Instant::now() + calls::FIRST_PAUSE), None);
        }
    }

    /// Waits for the answers that do not wait for a task, and keeps them for `next`.
    pub fn settle(&mut self, deadline: Option<Instant>) {
        while self.calls.has_prompt() && self.advance(deadline, None) {}
    }

    /// Whether any call was answered.
    fn advance(&mut self, deadline: Option<Instant>, interruption: Option<BorrowedFd>) -> bool {
        let answered = self.calls.wait(deadline, interruption);
        let is_any = !answered.is_empty();
        for (tag, answer) in answered {
            match tag {
                Some(tag) => self.finished.push_back((tag, answer.map(Reply::Answer))),
                None => self.take_news(answer),
            }
        }
        is_any
    }

    fn take_news(&mut self, answer: Result<answer::Kind, Error>) {
        self.is_following = false;
        match answer {
            Ok(answer::Kind::News(news)) => {
                let ended = self.journal.read(news).into_iter();
                self.finished.extend(ended.map(|(tag, status)| (tag, Ok(Reply::Ended(status)))));
            }
            other => {
                let error = other.err().unwrap_or_else(Error::misfit);
                self.finished.extend(self.journal.abandon().map(|tag| (tag, Err(error.clone()))));
            }
        }
    }
}

/// Makes a process on this host part of a job. The caller need not be in that job.
pub fn adopt(job_id: &str, process: i32) -> Result<(), Error> {
    let request = request(job_id, 0, call::Kind::Adopt(process));
    Calls::once(socket(), &request, Some(Instant::now() + OUTSIDERS_PATIENCE)).map(drop)
}

/// What makes a request to start something safe to repeat.
pub fn nonce() -> Result<u64, Error> {
    Ok(u64::from_ne_bytes(host::random_bytes()?))
}

/// For the job's shepherd on `node`. A call that is about no job has an empty id.
pub fn request(job_id: &str, node: u32, kind: call::Kind) -> Request {
    let (job_id, call) = (job_id.into(), Some(Call { kind: Some(kind) }));
    Request { protocol: version::OF_TASKS, job_id, node, call }
}

fn socket() -> PathBuf {
    env::var_os(SOCKET_VARIABLE).map_or_else(|| MomHome::new(MomHome::DEFAULT).socket(), Into::into)
}
