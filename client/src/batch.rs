//! The commands' connection to the server. It waits out a restart or a failover, and sends a change again under
//! the same id, so that a lost reply neither loses the change nor repeats it.
//!
//! It is plain blocking I/O: a command lives for about a millisecond, and starting an async
//! runtime and HTTP/2 would be a large part of that.

use std::{
    env,
    ffi::OsStr,
    io::{self, BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::MetadataExt, net::UnixStream},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use torsion_proto::{
    Code, PROTOCOL, Refusal,
    attributes::{Attribute, ServerAttribute},
    frame,
    host::{self, MomHome, ServerHome, files, socket},
    limits,
    wire::batch::{
        Await, Change, Cursor, Describe, Done, Events, Inquiry, ListJobs, Object, Reply, Request,
        Shutdown, Status, Trace, change, reply, request, shutdown::Manner,
    },
    wire::membership::petition,
};

/// Names the home of the server that commands talk to.
pub const HOME_VARIABLE: &str = "PBS_SERVER_HOME";

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
/// A server that is silent for this long counts as gone.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// Or for this long at first, where the host has other servers to ask.
const HURRY: Duration = Duration::from_millis(1500);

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

    /// Refuses any server but the one at hand, so that nothing lands on the wrong cluster.
    /// `wanted` is one or more `HOST[:PORT]`, joined by commas, and overrides the environment.
    pub fn confirm(&mut self, wanted: &str) -> Result<(), Error> {
        if wanted.trim().is_empty() {
            return Ok(());
        }
        let expected = self.expected.take();
        self.check_name(wanted).inspect_err(|_| self.expected = expected)
    }

    fn check_name(&mut self, wanted: &str) -> Result<(), Error> {
        let is_wanted = |name: &str| hosts_in(wanted).any(|host| host::is_same(host, name));
        if is_wanted("localhost") || is_wanted(&host::name()) {
            return Ok(());
        }
        let aliases = files::read_optional(&MomHome::new(self.home.root()).server_name());
        if hosts_in(&aliases.ok().flatten().unwrap_or_default()).any(is_wanted) {
            return Ok(());
        }
        match self.server_name()? {
            actual if is_wanted(&actual) => Ok(()),
            actual => {
                let why = format!("the server is {actual}, not {wanted}");
                Err(Error::Refused(Code::BadHost.because(why)))
            }
        }
    }

    /// The name to send for `NAME[@SERVER]`, or for the server's own name, once that is confirmed.
    pub fn resolve<'a>(&mut self, object: Object, typed: &'a str) -> Result<&'a str, Error> {
        let (name, server) = match object {
            Object::Server => ("", typed.trim_start_matches('@')),
            _ => typed.split_once('@').unwrap_or((typed, "")),
        };
        self.confirm(server).map(|()| name)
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

    fn ask_for_reply(&mut self, kind: request::Kind) -> Result<Reply, Error> {
        if let Some(expected) = self.expected.clone() {
            self.confirm(&expected).map_err(|error| match error {
                Error::Refused(refusal) if refusal.is(Code::BadHost) => {
                    let why = format!("{}, which PBS_DEFAULT or PBS_SERVER names", refusal.detail);
                    Error::Refused(Code::BadHost.because(why))
                }
                other => other,
            })?;
        }
        let is_change = match &kind {
            request::Kind::Membership(petition) => !matches!(
                petition.kind,
                Some(petition::Kind::List(_) | petition::Kind::ListServers(_))
            ),
            other => matches!(other, request::Kind::Change(_)),
        };
        let homes = 1 + self.other_homes().len();
        let mut hurry = match kind {
            _ if homes == 1 => None,
            request::Kind::Await(_) => Some(5 * HURRY),
            request::Kind::Shutdown(_) | request::Kind::Tunnel(_) => None,
            _ => Some(HURRY),
        };
        let request = frame::encode(&Request { protocol: PROTOCOL, kind: Some(kind) });
        if request.len() > limits::MESSAGE_BYTES {
            let why = format!("a request has at most {} bytes", limits::MESSAGE_BYTES);
            return Err(Error::Refused(Code::InvalidRequest.because(why)));
        }
        let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
        // When a try was first sent that the server may have carried out.
        let mut first_sent: Option<Instant> = None;
        // Tries in a row that there is no use in repeating, and the last refusal among them.
        let (mut hopeless, mut lasting) = (0, None);
        loop {
            let sent_at = Instant::now();
            let error = match self.exchange(&request, hurry) {
                // This try was not carried out; only the server's record can tell of earlier ones.
                Ok(Ok(Reply { kind: Some(reply::Kind::Refusal(busy)), .. }))
                    if busy.is(Code::Busy) =>
                {
                    if busy.will_last {
                        lasting = Some(busy.clone());
                    }
                    io::Error::other(busy)
                }
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(unanswered)) => {
                    first_sent.get_or_insert(sent_at);
                    if unanswered.kind() == io::ErrorKind::WouldBlock {
                        hurry = hurry.map(|hurry| self.reply_timeout.min(2 * hurry));
                    }
                    unanswered
                }
                Err(unsent) => unsent,
            };
            self.connection = None;
            // A socket stays behind when its server stops, so where there is none, none will come.
            let will_last = match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => first_sent.is_none(),
                io::ErrorKind::ConnectionRefused => lasting.is_some(),
                _ => error
                    .get_ref()
                    .and_then(|cause| cause.downcast_ref())
                    .is_some_and(|busy: &Refusal| busy.will_last),
            };
            (hopeless, self.turn) =
                (if will_last { hopeless + 1 } else { 0 }, (self.turn + 1) % homes);
            // Only waiting can show what became of a change that has been sent.
            let is_unknown = is_change && first_sent.is_some();
            let is_hopeless = hopeless >= homes && !is_unknown;
            let may_be_forgotten =
                is_change && first_sent.is_some_and(|at| at.elapsed() > limits::RESEND_WINDOW);
            if is_hopeless || may_be_forgotten || began.elapsed() >= self.patience {
                return Err(match lasting {
                    Some(why) if is_unknown => Error::OutcomeUnknown(io::Error::other(why)),
                    None if is_unknown => Error::OutcomeUnknown(error),
                    Some(why) => Error::Refused(why),
                    None => self.unreachable(error),
                });
            }
            thread::sleep(pause / homes as u32);
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    /// Fails if the request could not be sent; else holds what came of waiting for the reply.
    fn exchange(
        &mut self,
        request: &[u8],
        hurry: Option<Duration>,
    ) -> io::Result<io::Result<Reply>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        match self.send(request) {
            Ok(()) => Ok(hurry
                .map_or(Ok(()), |limit| self.await_reply(limit))
                .and_then(|()| self.receive())),
            // A large request may be refused before all of it is read.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                let reply = self.receive().map_err(|_| error)?;
                self.connection = None;
                Ok(Ok(reply))
            }
            Err(error) => Err(error),
        }
    }

    fn send(&mut self, request: &[u8]) -> io::Result<()> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => {
                let stream = socket::connect(&self.socket())?;
                stream.set_read_timeout(Some(self.reply_timeout))?;
                self.connection.insert(BufReader::new(stream))
            }
        };
        socket::send_all(connection.get_ref(), request)
    }

    fn socket(&self) -> PathBuf {
        let other =
            self.turn.checked_sub(1).and_then(|place| self.other_homes().into_iter().nth(place));
        other.as_ref().unwrap_or(&self.home).socket()
    }

    fn other_homes(&self) -> Vec<ServerHome> {
        let listed =
            files::read_optional(&self.home.other_homes()).ok().flatten().unwrap_or_default();
        files::setting_lines(&listed)
            .map(|(_, path)| ServerHome::new(self.home.root().join(path)))
            .collect()
    }

    fn await_reply(&mut self, limit: Duration) -> io::Result<()> {
        let connection = self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        connection.get_ref().set_read_timeout(Some(limit.min(self.reply_timeout)))?;
        connection.fill_buf()?;
        connection.get_ref().set_read_timeout(Some(self.reply_timeout))
    }

    fn receive(&mut self) -> io::Result<Reply> {
        frame::read(self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?)
    }

    fn unreachable(&self, source: io::Error) -> Error {
        Error::Unreachable { socket: self.home.socket(), source }
    }
}

fn hosts_in(list: &str) -> impl Iterator<Item = &str> {
    let servers = list.split([',', '\n']).map(str::trim).filter(|server| !server.is_empty());
    servers.map(|server| server.split_once(':').map_or(server, |(host, _port)| host))
}

fn refusal_in(reply: reply::Kind) -> Error {
    Error::Refused(match reply {
        reply::Kind::Refusal(refusal) => refusal,
        _ => Code::Protocol.because("the server's answer does not fit the request"),
    })
}
