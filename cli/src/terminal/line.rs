//! A session's streams and events over one tunnel after another. Each stream has a window of its
//! own, so memory is bounded and a slow one holds up no other.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    io,
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::Notify,
    time::{sleep, timeout},
};
use torsion_proto::{
    frame, host,
    wire::terminal::{Credit, Data, event::Kind},
};

use super::ledger::{Fault, Ledger};

const WINDOW: usize = 128 << 10;
pub const PIECE_BYTES: usize = 16 << 10;
/// What keeping a piece costs beyond its bytes.
const PIECE_OVERHEAD: usize = 128;
/// Far more than all windows together, so only an end that ignores them gets here.
const HELD_LIMIT: usize = 64 << 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Then the tunnel is given up for a new one. The session itself has no time limit.
const MISSED_HEARTBEATS: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Qsub,
    Job,
}

#[derive(Clone)]
pub struct Line {
    shared: Rc<(RefCell<State>, Notify)>,
    heartbeat: Duration,
}

struct State {
    ledger: Ledger,
    owes_receipt: bool,
    /// How much of each outgoing stream's window is taken.
    in_flight: HashMap<u32, usize>,
    /// `None` ends a stream.
    arrived: HashMap<u32, VecDeque<Option<Bytes>>>,
    news: VecDeque<Kind>,
    held: usize,
}

impl Line {
    pub fn new() -> io::Result<Self> {
        let state = State {
            ledger: Ledger::new(u64::from_ne_bytes(host::random_bytes()?)),
            owes_receipt: false,
            in_flight: HashMap::new(),
            arrived: HashMap::new(),
            news: VecDeque::new(),
            held: 0,
        };
        Ok(Self {
            shared: Rc::new((RefCell::new(state), Notify::new())),
            heartbeat: HEARTBEAT_INTERVAL,
        })
    }

    pub fn tell(&self, event: Kind) {
        self.change(|state| state.ledger.push(event));
    }

    /// The next event that is not about a stream.
    pub async fn hear(&self) -> Kind {
        let event = self.until(|state| state.news.pop_front()).await;
        self.change(|state| state.held -= cost(0));
        event
    }

    pub async fn met(&self) {
        self.until(|state| state.ledger.has_met().then_some(())).await;
    }

    /// Until the other end has all that was sent.
    pub async fn settled(&self) {
        self.until(|state| state.ledger.is_settled().then_some(())).await;
    }

    /// Sends without waiting for `room`.
    pub fn write(&self, stream: u32, bytes: &[u8]) {
        self.change(|state| {
            for piece in bytes.chunks(PIECE_BYTES) {
                *state.in_flight.entry(stream).or_default() += cost(piece.len());
                state
                    .ledger
                    .push(Kind::Data(Data { stream, bytes: Bytes::copy_from_slice(piece) }));
            }
        });
    }

    pub async fn room(&self, stream: u32) {
        let is_open =
            |state: &mut State| state.in_flight.get(&stream).is_none_or(|&used| used < WINDOW);
        self.until(|state| is_open(state).then_some(())).await;
    }

    pub fn end(&self, stream: u32) {
        self.change(|state| state.in_flight.remove(&stream));
        self.tell(Kind::End(stream));
    }

    /// Until the source ends or fails. Nothing is lost if this is dropped midway.
    pub async fn send_from(&self, stream: u32, mut source: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; PIECE_BYTES];
        loop {
            self.room(stream).await;
            let Ok(length @ 1..) = source.read(&mut buffer).await else { return };
            self.write(stream, &buffer[..length]);
        }
    }

    /// Until the stream ends. After an error, the rest of it can be received elsewhere.
    pub async fn receive_into(
        &self,
        stream: u32,
        mut sink: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        loop {
            let piece = self.until(|state| state.arrived.get_mut(&stream)?.pop_front()).await;
            let amount = cost(piece.as_ref().map_or(0, Bytes::len));
            self.change(|state| state.held -= amount);
            let Some(piece) = piece else {
                self.change(|state| state.arrived.remove(&stream));
                return Ok(());
            };
            self.tell(Kind::Credit(Credit { stream, amount: amount as u32 }));
            sink.write_all(&piece).await?;
            sink.flush().await?;
        }
    }

    /// As `receive_into`, but what the sink no longer takes is dropped.
    pub async fn receive_or_drop(&self, stream: u32, mut sink: impl AsyncWrite + Unpin) {
        let received = self.receive_into(stream, &mut sink).await;
        let _ = sink.shutdown().await;
        drop(sink);
        if received.is_err() {
            let _ = self.receive_into(stream, tokio::io::sink()).await;
        }
    }

    /// Joins the stream of this number in each direction to a connection, until both have ended.
    pub async fn join(&self, stream: u32, connection: impl AsyncRead + AsyncWrite) {
        let (reading, writing) = tokio::io::split(connection);
        let send = async {
            self.send_from(stream, reading).await;
            self.end(stream);
        };
        tokio::join!(send, self.receive_or_drop(stream, writing));
    }

    /// Ends an incoming stream whose sender has died, after what has arrived of it.
    pub fn cut(&self, stream: u32) {
        self.change(|state| state.take(Kind::End(stream)));
    }

    /// Dials one tunnel after another. Returns only if the session cannot go on.
    pub async fn keep_up<T: AsyncRead + AsyncWrite>(
        &self,
        side: Side,
        mut dial: impl AsyncFnMut() -> Option<T>,
    ) -> io::Error {
        let mut pause = SHORTEST_PAUSE;
        loop {
            if let Some(tunnel) = dial().await {
                match self.converse(side, tunnel).await {
                    Ok(true) => pause = SHORTEST_PAUSE,
                    Ok(false) => {}
                    Err(error) => return error,
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Returns whether the other end was heard.
    async fn converse(&self, side: Side, tunnel: impl AsyncRead + AsyncWrite) -> io::Result<bool> {
        let (reading, mut writing) = tokio::io::split(tunnel);
        let mut reading = BufReader::new(reading);
        // The job shows nothing to a tunnel until it knows who is at the other end.
        if side == Side::Job && !self.listen(&mut reading).await? {
            return Ok(false);
        }
        self.change(|state| state.ledger.begin_tunnel());
        let speak = async {
            loop {
                let packet = self.change(|state| {
                    state.owes_receipt = false;
                    state.ledger.next_packet()
                });
                if writing.write_all(&frame::encode(&packet)).await.is_err() {
                    // What the other end said last may still be there to read.
                    return std::future::pending().await;
                }
                let has_more = |state: &mut State| state.owes_receipt || state.ledger.has_unsent();
                let _ = timeout(self.heartbeat, self.until(|state| has_more(state).then_some(())))
                    .await;
            }
        };
        let listen = async {
            let mut was_heard = side == Side::Job;
            while self.listen(&mut reading).await? {
                was_heard = true;
            }
            Ok(was_heard)
        };
        tokio::select! {
            never = speak => never,
            was_heard = listen => was_heard,
        }
    }

    /// Takes one packet, and returns whether the tunnel is still good.
    async fn listen(&self, tunnel: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        let Ok(Ok(packet)) =
            timeout(self.heartbeat * MISSED_HEARTBEATS, frame::read_async(tunnel)).await
        else {
            return Ok(false);
        };
        self.change(|state| match state.ledger.take(packet) {
            Err(Fault::Stranger) => Ok(false),
            Err(Fault::Gap) => Err(io::Error::other("the other end is in another session")),
            Ok(events) => {
                state.owes_receipt |= !events.is_empty();
                events.into_iter().for_each(|event| state.take(event));
                match state.held <= HELD_LIMIT {
                    true => Ok(true),
                    false => Err(io::Error::other("the other end sends more than it may")),
                }
            }
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (state, changed) = &*self.shared;
        changed.notify_waiters();
        change(&mut state.borrow_mut())
    }

    async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        let (state, changed) = &*self.shared;
        loop {
            if let Some(found) = look(&mut state.borrow_mut()) {
                return found;
            }
            changed.notified().await;
        }
    }
}

impl State {
    fn take(&mut self, event: Kind) {
        let (stream, piece) = match event {
            Kind::Credit(Credit { stream, amount }) => {
                if let Some(used) = self.in_flight.get_mut(&stream) {
                    *used = used.saturating_sub(amount as usize);
                }
                return;
            }
            Kind::Data(Data { stream, bytes }) => (stream, Some(bytes)),
            Kind::End(stream) => (stream, None),
            news => {
                self.held += cost(0);
                return self.news.push_back(news);
            }
        };
        self.held += cost(piece.as_ref().map_or(0, Bytes::len));
        self.arrived.entry(stream).or_default().push_back(piece);
    }
}

fn cost(bytes: usize) -> usize {
    bytes + PIECE_OVERHEAD
}

#[cfg(test)]
mod tests {
    use tokio::{io::duplex, sync::mpsc};

    use super::*;

    const HEARTBEAT: Duration = Duration::from_millis(10);

    /// Runs `story` with two ends whose first tunnel leads nowhere and never closes.
    async fn joined(story: impl AsyncFnOnce(&Line, &Line)) {
        let [qsub, job] = [(); 2].map(|()| Line { heartbeat: HEARTBEAT, ..Line::new().unwrap() });
        let ((offers, mut offered), mut silent) = (mpsc::unbounded_channel(), None);
        let dial = async || {
            let (near, far) = duplex(4096);
            match silent {
                None => silent = Some(far),
                Some(_) => offers.send(far).unwrap(),
            }
            Some(near)
        };
        tokio::select! {
            error = qsub.keep_up(Side::Qsub, dial) => panic!("{error}"),
            error = job.keep_up(Side::Job, async || offered.recv().await) => panic!("{error}"),
            () = story(&qsub, &job) => {}
        }
    }

    #[tokio::test]
    async fn a_session_outlasts_idleness_and_a_tunnel_that_has_gone_silent() {
        joined(async |qsub, job| {
            sleep(HEARTBEAT * MISSED_HEARTBEATS * 5).await;
            qsub.tell(Kind::Exit(7));
            assert_eq!(job.hear().await, Kind::Exit(7));
        })
        .await;
    }

    #[tokio::test]
    async fn a_stream_that_nobody_reads_takes_one_window_and_holds_up_no_other() {
        joined(async |qsub, job| {
            let (sent, mut received) = (vec![5; 5 * WINDOW], Vec::new());
            let send = async {
                job.send_from(0, sent.as_slice()).await;
                job.end(0);
            };
            tokio::select! {
                () = job.send_from(2, tokio::io::repeat(1)) => {}
                _ = async { tokio::join!(send, qsub.receive_or_drop(0, &mut received)) } => {}
            }
            assert!(received == sent);
            assert!((WINDOW..2 * WINDOW).contains(&qsub.change(|state| state.held)));
        })
        .await;
    }
}
