//! Gets one request answered, by trying each of the host's servers in turn for as long as that is
//! safe and of any use.

use std::{
    io::{self, BufRead, BufReader},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use torsion_proto::{
    Code, PROTOCOL, Refusal, frame,
    host::{ServerHome, files, socket},
    limits,
    wire::{
        batch::{Reply, Request, reply, request},
        membership::petition,
    },
};

use super::{Client, Error};

/// For how long a server may be silent at first, where the host has others to ask.
const HURRY: Duration = Duration::from_millis(1500);

impl Client {
    pub(super) fn ask_for_reply(&mut self, kind: request::Kind) -> Result<Reply, Error> {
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
        // Sent again, it would stop the next leader as well.
        let is_sent_once = matches!(kind, request::Kind::Shutdown(_));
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
                Ok(Err(unanswered)) if is_sent_once => {
                    return Err(Error::OutcomeUnknown(unanswered));
                }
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

    pub(super) fn receive(&mut self) -> io::Result<Reply> {
        frame::read(self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?)
    }

    pub(super) fn unreachable(&self, source: io::Error) -> Error {
        Error::Unreachable { socket: self.home.socket(), source }
    }
}
