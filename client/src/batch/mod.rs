//! The commands' connection to the server. It waits out a restart or a failover, and sends a change
//! again under the same id, so that a lost reply neither loses the change nor repeats it.
//!
//! It is plain blocking I/O: a command lives for about a millisecond, and starting an async
//! runtime and HTTP/2 would be a large part of that.

mod delivery;
mod naming;

use std::{
    env,
    ffi::OsStr,
    io::{self, BufReader},
    os::unix::{ffi::OsStrExt, fs::MetadataExt, net::UnixStream},
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, ServerAttribute},
    host::{self, ServerHome},
    wire::{
        batch::{
            Await, Change, Cursor, Describe, Done, Events, Inquiry, ListJobs, Object, Shutdown,
            Status, Trace, change, reply, request, shutdown::Manner,
        },
        tunnel::{Open, open::Purpose},
    },
};

/// Names the home of the server that commands talk to.
pub const HOME_VARIABLE: &str = "PBS_SERVER_HOME";

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
/// A server that is silent for this long counts as gone.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Refusal),
    /// Nothing was changed.
    #[error("cannot connect to server {} (errno={}) {source}", socket.display(), Self::UNREACHABLE)]
    Unreachable { socket: PathBuf, source: io::Error },
    #[error(
        "lost the server before it answered, so the request may or may not have been carried \
         out; check with qstat once it is back ({0})"
    )]
    OutcomeUnknown(io::Error),
}

impl Error {
    const UNREACHABLE: u8 = 111;

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Refused(refusal) => refusal.exit_status(),
            Self::Unreachable { .. } | Self::OutcomeUnknown(_) => Self::UNREACHABLE,
        }
    }
}

pub struct Client {
    home: ServerHome,
    /// Which of this host's servers it is trying, where 0 is the one in `home`.
    turn: usize,
    patience: Duration,
    reply_timeout: Duration,
    /// The server that the environment asks for, until it proves to be the one at hand.
    expected: Option<String>,
    connection: Option<BufReader<UnixStream>>,
}

/// The directory that this program was started from, before any link was followed.
pub fn command_directory() -> Option<&'static Path> {
    Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes())).parent()
}

/// `directory/../name`, if that exists and is root's or has the same owner: from a directory in
/// `/tmp` it could be anyone's.
pub fn sibling(directory: &Path, name: &str) -> Option<PathBuf> {
    let sibling = directory.join("..").join(name);
    let owner = sibling.symlink_metadata().ok()?.uid();
    (owner == 0 || owner == directory.metadata().ok()?.uid()).then_some(sibling)
}

/// The servers that the environment names, joined by commas.
pub fn default_servers() -> Option<String> {
    let set = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    set("PBS_DEFAULT").or_else(|| set("PBS_SERVER"))
}

impl Client {
    /// For the server named by the environment, else the one whose `bin` this command was started
    /// from, else the one in Torque's usual place. Connects on first use.
    pub fn from_environment() -> Self {
        Self::beside(command_directory())
    }

    /// As `from_environment`, for a program or library that is installed in this directory.
    pub fn beside(directory: Option<&Path>) -> Self {
        let beside_command = || {
            let home = ServerHome::new(sibling(directory?, "server")?);
            home.private().is_dir().then_some(home)
        };
        let named = env::var_os(HOME_VARIABLE).map(ServerHome::new);
        let home =
            named.or_else(beside_command).unwrap_or_else(|| ServerHome::new(ServerHome::DEFAULT));
        let seconds = env::var("PBSAPITIMEOUT").ok().and_then(|text| text.trim().parse().ok());
        let reply_timeout = seconds.filter(|&s| s > 0).map_or(REPLY_TIMEOUT, Duration::from_secs);
        let patience = DEFAULT_PATIENCE.min(reply_timeout);
        Self { patience, reply_timeout, expected: default_servers(), ..Self::at(home) }
    }

    pub fn at(home: ServerHome) -> Self {
        Self {
            home,
            turn: 0,
            patience: DEFAULT_PATIENCE,
            reply_timeout: REPLY_TIMEOUT,
            expected: None,
            connection: None,
        }
    }

    /// For the same server, with a connection of its own.
    pub fn another(&self) -> Self {
        Self { home: self.home.clone(), expected: self.expected.clone(), connection: None, ..*self }
    }

    /// For how long to wait for a server that is restarting.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn home(&self) -> &ServerHome {
        &self.home
    }

    pub fn server_name(&mut self) -> Result<String, Error> {
        let mut found = self.describe_only(Object::Server, "", &[ServerAttribute::Name.name()])?;
        Ok(found.pop().unwrap_or_default().name)
    }

    pub fn change(&mut self, kind: change::Kind) -> Result<Done, Error> {
        let id = host::random_bytes::<16>().map_err(|source| self.unreachable(source))?;
        let change = Change { id: Bytes::copy_from_slice(&id), kind: Some(kind) };
        match self.ask(request::Kind::Change(change))? {
            reply::Kind::Done(done) => Ok(done),
            other => Err(refusal_in(other)),
        }
    }

    pub fn describe(&mut self, object: Object, name: &str) -> Result<Vec<Status>, Error> {
        self.describe_only(object, name, &[])
    }

    /// With no `attributes`, it gives all.
    pub fn describe_only(
        &mut self,
        object: Object,
        name: &str,
        attributes: &[&str],
    ) -> Result<Vec<Status>, Error> {
        let request = |resume| {
            let attributes = attributes.iter().map(|&name| name.into()).collect();
            let (object, name, resume) = (object.into(), name.into(), Some(resume));
            request::Kind::Describe(Describe { object, name, attributes, resume })
        };
        let (mut found, mut page) = (Vec::new(), self.ask_for_reply(request(Cursor::default()))?);
        loop {
            match page.kind {
                Some(reply::Kind::Statuses(page)) => found.extend(page.statuses),
                other => {
                    return Err(other.map_or(Error::Refused(Code::Protocol.into()), refusal_in));
                }
            }
            let Some(resume) = page.resume else { return Ok(found) };
            page = self.receive().or_else(|_| self.ask_for_reply(request(resume)))?;
        }
    }

    /// The job's `job_state`, `exit_status` and `comment`, once its state is one of these letters
    /// or else after several seconds.
    pub fn await_state(&mut self, job: &str, states: &str) -> Result<Status, Error> {
        // The server's silence is no fault here, however short PBSAPITIMEOUT is.
        if self.reply_timeout < REPLY_TIMEOUT {
            (self.reply_timeout, self.connection) = (REPLY_TIMEOUT, None);
        }
        match self.ask(request::Kind::Await(Await { job: job.into(), states: states.into() }))? {
            reply::Kind::Statuses(mut found) => {
                found.statuses.pop().ok_or(Error::Refused(Code::Protocol.into()))
            }
            other => Err(refusal_in(other)),
        }
    }

    pub fn trace(&mut self, job: &str) -> Result<Events, Error> {
        match self.ask(request::Kind::Trace(Trace { job: job.into() }))? {
            reply::Kind::Events(events) => Ok(events),
            other => Err(refusal_in(other)),
        }
    }

    /// Returns once the server has gone.
    pub fn shutdown(&mut self, manner: Manner) -> Result<(), Error> {
        let mut connection =
            self.open(request::Kind::Shutdown(Shutdown { manner: manner.into() }))?;
        let _ = io::copy(&mut connection, &mut io::sink());
        Ok(())
    }

    /// Hands over the connection, after a request that makes something else of it.
    pub fn open(&mut self, kind: request::Kind) -> Result<BufReader<UnixStream>, Error> {
        match self.ask(kind)? {
            reply::Kind::Done(_) => {
                let connection = self.connection.take().ok_or(io::ErrorKind::NotConnected.into());
                connection
                    .and_then(|open| open.get_ref().set_read_timeout(None).map(|()| open))
                    .map_err(|source| self.unreachable(source))
            }
            other => Err(refusal_in(other)),
        }
    }

    /// To a MOM, or to a job, through the server.
    pub fn tunnel(&mut self, purpose: Purpose) -> Result<BufReader<UnixStream>, Error> {
        self.open(request::Kind::Tunnel(Open { purpose: Some(purpose) }))
    }

    /// Hands each page, and each refusal of one selector, to `consume` as it arrives. If the
    /// server restarts midway, the listing goes on after the last page that arrived.
    pub fn list_jobs(
        &mut self,
        listing: ListJobs,
        mut consume: impl FnMut(reply::Kind),
    ) -> Result<(), Error> {
        self.try_list_jobs(listing, |page| {
            consume(page);
            Ok(())
        })
        .map(drop)
    }

    /// As `list_jobs`, but an error of `consume` ends the listing, in the server too. If it has
    /// a limit, this returns where more jobs may follow.
    pub fn try_list_jobs<E: From<Error>>(
        &mut self,
        mut listing: ListJobs,
        mut consume: impl FnMut(reply::Kind) -> Result<(), E>,
    ) -> Result<Option<Cursor>, E> {
        let mut page = self.ask_for_reply(request::Kind::ListJobs(listing.clone()))?;
        loop {
            let last = std::mem::replace(&mut listing.resume, page.resume);
            let is_inside = |at: &Cursor| (at.selector as usize) < listing.selectors.len().max(1);
            match page.kind {
                Some(reply::Kind::Done(_)) => {
                    return Ok(last.filter(is_inside).filter(|_| listing.limit > 0));
                }
                // Without a place to resume from, it is the whole request that was refused.
                Some(kind) if listing.resume.is_none() => return Err(refusal_in(kind).into()),
                Some(kind) => consume(kind).inspect_err(|_| self.connection = None)?,
                None => {}
            }
            page = match self.receive() {
                Ok(page) => page,
                Err(_) => self.ask_for_reply(request::Kind::ListJobs(listing.clone()))?,
            };
        }
    }

    /// The scheduler's answer, as JSON. If the server restarts midway, it is asked afresh.
    pub fn inquire(&mut self, inquiry: Inquiry) -> Result<Vec<u8>, Error> {
        loop {
            let mut report = Vec::new();
            let mut piece = Some(self.ask(request::Kind::Inquiry(inquiry.clone()))?);
            while let Some(kind) = piece {
                match kind {
                    reply::Kind::Report(bytes) => report.extend_from_slice(&bytes),
                    reply::Kind::Done(_) => return Ok(report),
                    other => return Err(refusal_in(other)),
                }
                piece = self.receive().ok().and_then(|reply| reply.kind);
            }
            self.connection = None;
        }
    }

    pub fn ask(&mut self, kind: request::Kind) -> Result<reply::Kind, Error> {
        self.ask_for_reply(kind)?.kind.ok_or(Error::Refused(Code::Protocol.into()))
    }
}

fn refusal_in(reply: reply::Kind) -> Error {
    Error::Refused(match reply {
        reply::Kind::Refusal(refusal) => refusal,
        _ => Code::Protocol.because("the server's answer does not fit the request"),
    })
}
