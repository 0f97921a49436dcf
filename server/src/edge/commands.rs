//! The Unix socket that commands connect to. The kernel says who they are.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};
use torsion_proto::{
    Code, PROTOCOL, Refusal, frame,
    host::{
        self,
        accounts::{Accounts, Who},
        serving::{self, Visitor},
    },
    limits,
    wire::batch::{Cursor, Done, Inquiry, ListJobs, Reply, Request, Statuses, reply, request},
};

use super::hub::{Hub, Stopping};
use crate::{
    machine::Caller,
    state::Entry,
    store::Reader,
    view::{self, Listing, Page, Position},
};

/// A command that neither sends nor reads for this long is dropped; it reconnects by itself.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const REPORT_PIECE_BYTES: usize = 1 << 20;
/// Each works on a copy of the queue, so this bounds the memory and the cores that they take.
const SURVEYS_AT_ONCE: usize = 2;

struct Service {
    hub: Arc<Hub>,
    accounts: Accounts,
    host: Arc<str>,
    own_uid: u32,
    surveys: Semaphore,
}

pub async fn serve(listener: UnixListener, hub: Arc<Hub>) -> Result<()> {
    let service = Arc::new(Service {
        hub,
        accounts: Accounts::default(),
        host: host::name().into(),
        own_uid: geteuid().as_raw(),
        surveys: Semaphore::new(SURVEYS_AT_ONCE),
    });
    let attend = |Visitor { stream, who, seat }| {
        Connection { service: service.clone(), stream: BufReader::new(stream) }
            .serve(who.uid(), seat)
    };
    serving::admit(listener, limits::CONNECTIONS_PER_USER, attend).await
}

struct Connection {
    service: Arc<Service>,
    stream: BufReader<UnixStream>,
}

/// Why a request got no answer of its own.
enum Failure {
    Refused(Refusal),
    /// The connection is dropped, and the command asks again.
    Broken,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Stopping> for Failure {
    fn from(_: Stopping) -> Self {
        Self::Broken
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

impl Connection {
    async fn serve(mut self, uid: u32, seat: Option<OwnedSemaphorePermit>) -> io::Result<()> {
        let Some(_seat) = seat else {
            let why = format!("a user may have {} connections", limits::CONNECTIONS_PER_USER);
            return self.send(reply::Kind::Refusal(Code::Busy.because(why)), None).await;
        };
        loop {
            let request = match timeout(IDLE_LIMIT, frame::read_async(&mut self.stream)).await? {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return self
                        .send(reply::Kind::Refusal(Code::Protocol.because(error.to_string())), None)
                        .await;
                }
                request => request?,
            };
            let answer = match self.answer(uid, request).await {
                Ok(answer) => answer,
                Err(Failure::Refused(refusal)) => reply::Kind::Refusal(refusal),
                Err(Failure::Broken) => return Ok(()),
            };
            self.send(answer, None).await?;
        }
    }

    async fn answer(&mut self, uid: u32, request: Request) -> Result<reply::Kind, Failure> {
        if request.protocol != PROTOCOL {
            let why = format!(
                "the command speaks protocol {}, and this server {PROTOCOL}",
                request.protocol
            );
            return Err(Code::Protocol.because(why).into());
        }
        let (caller, hub) = (self.service.identify(uid).await?, &self.service.hub);
        Ok(match request.kind.ok_or_else(|| Code::Protocol.because("an empty request"))? {
            request::Kind::Change(change) => {
                reply::Kind::Done(hub.decide(|machine| machine.change(&caller, change)).await??)
            }
            request::Kind::Describe(describe) => {
                let statuses = hub.read(|state, _| view::describe(state, &describe)).await??;
                reply::Kind::Statuses(Statuses { statuses })
            }
            request::Kind::ListJobs(request) => {
                self.list_jobs(caller, request).await?;
                reply::Kind::Done(Done::default())
            }
            request::Kind::Await(_) | request::Kind::Trace(_) | request::Kind::Shutdown(_) => {
                return Err(Refusal::from(Code::Unsupported).into());
            }
            request::Kind::Inquiry(inquiry) => {
                let mut report = self.service.report(caller, inquiry).await?;
                while !report.is_empty() {
                    let piece = report.split_to(report.len().min(REPORT_PIECE_BYTES));
                    self.send(reply::Kind::Report(piece), None).await?;
                }
                reply::Kind::Done(Done::default())
            }
        })
    }

    async fn list_jobs(&mut self, caller: Caller, mut request: ListJobs) -> Result<(), Failure> {
        let mut selectors = std::mem::take(&mut request.selectors);
        if selectors.is_empty() {
            selectors.push(String::new());
        }
        let resume = request.resume.unwrap_or_default();
        let listing = Listing::new(caller, request)?;
        let mut from = (resume.number, resume.index);
        for (place, selector) in (0..).zip(&selectors).skip(resume.selector as usize) {
            let mut archived = None;
            loop {
                let (next, part) =
                    match self.service.page(&listing, selector, &mut archived, from).await {
                        Ok(page) => (page.next, page.into_reply()),
                        Err(Failure::Refused(refusal)) => {
                            (None, Some(reply::Kind::Refusal(refusal)))
                        }
                        Err(Failure::Broken) => return Err(Failure::Broken),
                    };
                from = next.unwrap_or_default();
                let selector = place + u32::from(next.is_none());
                if let Some(part) = part {
                    self.send(part, Some(Cursor { selector, number: from.0, index: from.1 }))
                        .await?;
                }
                if next.is_none() {
                    break;
                }
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn send(&mut self, kind: reply::Kind, resume: Option<Cursor>) -> io::Result<()> {
        let frame = frame::encode(&Reply { kind: Some(kind), resume });
        timeout(IDLE_LIMIT, self.stream.write_all(&frame)).await?
    }
}

impl Service {
    async fn identify(&self, uid: u32) -> Result<Caller, Failure> {
        let runs_server = uid == self.own_uid;
        if !runs_server && self.own_uid != 0 {
            let why =
                "this cluster was started without root, and serves only the user who started it";
            return Err(Code::Unauthorized.because(why).into());
        }
        match self.accounts.find(Who::Uid(uid)).await {
            Ok(Some(account)) => {
                Ok(Caller { account, host: self.host.clone(), runs_server, admin_level: None })
            }
            Ok(None) => {
                Err(Code::BadUser.because(format!("uid {uid} has no account on the server")).into())
            }
            // Not a refusal: this may be a change that is being sent again, and is already done.
            Err(error) => {
                Err(Code::Busy.because(format!("cannot look up uid {uid}: {error}")).into())
            }
        }
    }

    /// Only the copying holds up the state machine; another thread works the answer out.
    async fn report(&self, caller: Caller, inquiry: Inquiry) -> Result<Bytes, Failure> {
        let _turn = self.surveys.acquire().await;
        let survey = self.hub.decide(|machine| machine.survey(&caller, inquiry)).await??;
        Ok(spawn_blocking(survey).await.map_err(io::Error::other)??.into())
    }

    /// `archived` keeps a job from history between its pages.
    async fn page(
        &self,
        listing: &Listing,
        selector: &str,
        archived: &mut Option<Entry>,
        from: Position,
    ) -> Result<Page, Failure> {
        let look = |archived: &Option<_>, state: &_, now| {
            listing.page(state, selector, archived.as_ref(), from, now)
        };
        let (mut page, missing) = self
            .hub
            .read(|state, now| (look(archived, state, now), Listing::missing_job(state, selector)))
            .await?;
        if let (Some(number), None) = (missing, &archived) {
            *archived = self.with_store(move |store| store.history(number)).await?;
            page = self.hub.read(|state, now| look(archived, state, now)).await?;
        }
        let mut page = page?;
        if !page.has_gaps() {
            return Ok(page);
        }
        Ok(self
            .with_store(move |store| page.fill_gaps(|id| store.variables(id)).map(|()| page))
            .await?)
    }

    async fn with_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let store = self.hub.store.clone();
        let outcome =
            spawn_blocking(move || read(&store)).await.map_err(anyhow::Error::from).flatten();
        outcome.map_err(|error| Code::System.because(format!("cannot read the store: {error:#}")))
    }
}
