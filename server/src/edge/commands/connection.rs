//! One command's requests and their replies, over any stream of bytes.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    task::yield_now,
    time::timeout,
};
use torsion_proto::{
    Code, Refusal, frame, limits, version,
    wire::batch::{Cursor, Reply, Request, reply},
};

use super::{Origin, Service, Share, dispatch, reading};
use crate::edge::hub::Stopping;

/// A command that neither sends nor reads for this long is dropped; it reconnects by itself.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// A reply up to this size is sent whatever else its user has left unread.
const FREE_REPLY_BYTES: usize = 16 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub struct Connection {
    pub service: Arc<Service>,
    pub share: Arc<Share>,
    /// A request that takes this over for good ends with `Failure::Broken`.
    pub stream: BufReader<Box<dyn Stream>>,
}

/// The last reply to a request.
pub type Answer = Result<reply::Kind, Failure>;

/// Why a request got no answer of its own.
pub enum Failure {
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
    pub fn new(service: Arc<Service>, share: Arc<Share>, stream: impl Stream + 'static) -> Self {
        Self { service, share, stream: BufReader::new(Box::new(stream)) }
    }

    pub async fn serve(mut self, origin: Origin) -> io::Result<()> {
        loop {
            let (request, _memory) =
                match reading::request(&mut self.stream, &self.share.requests, IDLE_LIMIT).await {
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        return self.refuse(Code::Protocol.because(error.to_string())).await;
                    }
                    request => request?,
                };
            match self.answer(&origin, request).await {
                Ok(answer) => self.send(answer, None).await?,
                Err(Failure::Refused(refusal)) => self.refuse(refusal).await?,
                Err(Failure::Broken) => return Ok(()),
            }
            // One request to a turn, even if more have been sent ahead.
            if !self.stream.buffer().is_empty() {
                yield_now().await;
            }
        }
    }

    async fn answer(&mut self, origin: &Origin, request: Request) -> Answer {
        version::check("this command", request.protocol)?;
        let kind = request.kind.ok_or_else(|| Code::Protocol.because("an empty request"))?;
        let caller = self.service.identify(origin, &kind).await?;
        dispatch(self, caller, kind).await
    }

    pub async fn refuse(&mut self, mut refusal: Refusal) -> io::Result<()> {
        [&mut refusal.subject, &mut refusal.detail, &mut refusal.target]
            .into_iter()
            .for_each(limits::abridge);
        self.send(reply::Kind::Refusal(refusal), None).await
    }

    pub async fn send(&mut self, kind: reply::Kind, resume: Option<Cursor>) -> io::Result<()> {
        let frame = frame::encode(&Reply { kind: Some(kind), resume });
        let memory = (frame.len() > FREE_REPLY_BYTES)
            .then(|| self.share.replies.try_acquire_many(frame.len() as u32));
        // Waiting for room would hold this reply in memory too, so the command must ask again.
        let _memory = memory.transpose().map_err(io::Error::other)?;
        timeout(IDLE_LIMIT, self.stream.write_all(&frame)).await?
    }
}
