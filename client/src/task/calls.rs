//! Calls to the MOM, side by side. Each has a connection of its own, and is made again until it
//! is answered.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use torsion_proto::{
    frame,
    host::socket,
    limits,
    wire::task::{Answer, Request, answer, call, failure::Cause},
};

use super::Error;

/// Connections at once, in each lane. Both together stay well within the usual 1024 open files.
const LANE_WIDTH: usize = 128;
pub const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A MOM's socket stays while it is down, and is missing only for a moment as it starts.
const TRIES_WITHOUT_SOCKET: u32 = 8;

pub type Answered<Tag> = (Tag, Result<answer::Kind, Error>);

pub struct Calls<Tag> {
    socket: PathBuf,
    prompt: Lane<Tag>,
    /// Those that the MOM holds until something happens, which must not keep the others out.
    lingering: Lane<Tag>,
    answered: Vec<Answered<Tag>>,
}

struct Lane<Tag> {
    queued: VecDeque<Pending<Tag>>,
    paused: Vec<(Instant, Pending<Tag>)>,
    sent: Vec<(UnixStream, Pending<Tag>)>,
}

struct Pending<Tag> {
    tag: Tag,
    frame: Vec<u8>,
    pause: Duration,
    tries_without_socket: u32,
    was_sent: bool,
}

impl Calls<()> {
    pub fn once(
        socket: PathBuf,
        request: &Request,
        deadline: Option<Instant>,
    ) -> Result<answer::Kind, Error> {
        let mut calls = Self::new(socket);
        calls.add((), request);
        match calls.wait(deadline, None).pop() {
            Some(((), answer)) => answer,
            None => Err(Error::Unreachable { socket: calls.socket, why: "no answer".into() }),
        }
    }
}

impl<Tag> Calls<Tag> {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, prompt: Lane::new(), lingering: Lane::new(), answered: Vec::new() }
    }

    pub fn add(&mut self, tag: Tag, request: &Request) {
        let frame = frame::encode(request);
        if frame.len() > limits::MESSAGE_BYTES {
            return self.answered.push((tag, Err(Error::too_long())));
        }
        let lane = match request.call.as_ref().and_then(|call| call.kind.as_ref()) {
            Some(call::Kind::AwaitNews(_) | call::Kind::Read(_) | call::Kind::AwaitFarm(_)) => {
                &mut self.lingering
            }
            _ => &mut self.prompt,
        };
        lane.queued.push_back(Pending {
            tag,
            frame,
            pause: FIRST_PAUSE,
            tries_without_socket: 0,
            was_sent: false,
        });
    }

    pub fn count(&self) -> usize {
        self.prompt.count() + self.lingering.count() + self.answered.len()
    }

    pub fn has_prompt(&self) -> bool {
        self.prompt.count() > 0
    }

    pub fn has_unsent_prompt(&self) -> bool {
        let paused = self.prompt.paused.iter().map(|(_, call)| call);
        self.prompt.queued.iter().chain(paused).any(|call| !call.was_sent)
    }

    /// Empty only if there are no calls, at `deadline`, or once `interruption` can be read.
    pub fn wait(
        &mut self,
        deadline: Option<Instant>,
        interruption: Option<BorrowedFd>,
    ) -> Vec<Answered<Tag>> {
        while self.count() > 0 {
            for lane in [&mut self.prompt, &mut self.lingering] {
                lane.send(&self.socket, &mut self.answered);
            }
            let pauses = self.prompt.paused.iter().chain(&self.lingering.paused);
            let at_once = (!self.answered.is_empty()).then(Instant::now);
            let wake = pauses.map(|&(until, _)| until).chain(deadline).chain(at_once).min();
            let streams = self.prompt.sent.iter().chain(&self.lingering.sent);
            let watched = streams.map(|(stream, _)| stream.as_fd()).chain(interruption);
            let mut readable = readable(watched, wake).into_iter();
            for lane in [&mut self.prompt, &mut self.lingering] {
                lane.receive(&mut readable, &mut self.answered);
            }
            let is_interrupted = readable.next() == Some(true);
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if is_interrupted || is_late || !self.answered.is_empty() {
                break;
            }
        }
        std::mem::take(&mut self.answered)
    }
}

impl<Tag> Lane<Tag> {
    fn new() -> Self {
        Self { queued: VecDeque::new(), paused: Vec::new(), sent: Vec::new() }
    }

    fn count(&self) -> usize {
        self.queued.len() + self.paused.len() + self.sent.len()
    }

    fn send(&mut self, socket: &Path, answered: &mut Vec<Answered<Tag>>) {
        let now = Instant::now();
        let due = self.paused.extract_if(.., |(until, _)| *until <= now);
        self.queued.extend(due.map(|(_, call)| call));
        while self.sent.len() < LANE_WIDTH
            && let Some(mut call) = self.queued.pop_front()
        {
            match socket::connect(socket) {
                Ok(stream) => {
                    // A MOM that hangs up early may have said why, so reading decides.
                    let _ = socket::send_all(&stream, &call.frame);
                    (call.tries_without_socket, call.was_sent) = (0, true);
                    self.sent.push((stream, call));
                }
                Err(error) => {
                    let is_mom_down = error.kind() == ErrorKind::ConnectionRefused;
                    // Short of descriptors, say, it is enough that other calls will end.
                    call.tries_without_socket += u32::from(!is_mom_down && self.sent.is_empty());
                    if call.tries_without_socket < TRIES_WITHOUT_SOCKET {
                        self.pause(call);
                    } else {
                        let (socket, why) = (socket.into(), error.to_string());
                        answered.push((call.tag, Err(Error::Unreachable { socket, why })));
                    }
                }
            }
        }
    }

    /// Takes one item of `readable` for each call that was sent.
    fn receive(
        &mut self,
        readable: &mut impl Iterator<Item = bool>,
        answered: &mut Vec<Answered<Tag>>,
    ) {
        let ready: Vec<_> = self.sent.extract_if(.., |_| readable.next() == Some(true)).collect();
        for (mut stream, call) in ready {
            match verdict(frame::read(&mut stream)) {
                Some(answer) => answered.push((call.tag, answer)),
                None => self.pause(call),
            }
        }
    }

    fn pause(&mut self, mut call: Pending<Tag>) {
        let until = Instant::now() + call.pause;
        call.pause = (call.pause * 2).min(LONGEST_PAUSE);
        self.paused.push((until, call));
    }
}

/// `None` if the call is to be made again.
fn verdict(received: io::Result<Answer>) -> Option<Result<answer::Kind, Error>> {
    match received.map(|answer| answer.kind) {
        Ok(Some(answer::Kind::Failure(failure))) if failure.cause() == Cause::TryAgain => None,
        Ok(Some(answer::Kind::Failure(failure))) => Some(Err(Error::Failed(failure))),
        Ok(kind) => Some(kind.ok_or_else(Error::misfit)),
        Err(error) if error.kind() == ErrorKind::InvalidData => Some(Err(error.into())),
        Err(_) => None,
    }
}

/// Waits until one of them can be read, a signal is handled, or `wake`.
fn readable<'a>(watched: impl Iterator<Item = BorrowedFd<'a>>, wake: Option<Instant>) -> Vec<bool> {
    let mut watched: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let timeout = wake.map_or(PollTimeout::NONE, |wake| {
        let millis = wake.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
        PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
    });
    // After a failure nothing is marked, and the caller comes round again.
    let _ = poll(&mut watched, timeout);
    watched.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}

#[cfg(test)]
mod tests {
    use std::{os::unix::net::UnixListener, thread};

    use torsion_proto::wire::task::Failure;

    use super::*;

    fn accept(mom: &UnixListener) -> (UnixStream, Request) {
        let (mut stream, _) = mom.accept().unwrap();
        let request = frame::read(&mut stream).unwrap();
        (stream, request)
    }

    fn answer((stream, _): &(UnixStream, Request), kind: answer::Kind) {
        frame::write(stream, &Answer { kind: Some(kind) }).unwrap();
    }

    #[test]
    fn a_call_is_repeated_through_a_dead_mom_a_hang_up_and_a_try_again() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("mom.sock");
        drop(socket::listen(&path).unwrap());
        let mut calls = Calls::new(path.clone());
        calls.add('a', &Request { node: 7, ..Request::default() });
        assert!(calls.wait(Some(Instant::now()), None).is_empty());
        let mom = socket::listen(&path).unwrap();
        thread::spawn(move || {
            drop(accept(&mom));
            let busy = Failure { cause: Cause::TryAgain.into(), message: String::new() };
            answer(&accept(&mom), answer::Kind::Failure(busy));
            let call = accept(&mom);
            answer(&call, answer::Kind::Task(call.1.node));
        });
        assert!(matches!(calls.wait(None, None)[..], [('a', Ok(answer::Kind::Task(7)))]));
    }

    #[test]
    fn a_lanes_worth_of_calls_go_out_before_any_is_answered() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("mom.sock");
        let (mom, mut calls) = (socket::listen(&path).unwrap(), Calls::new(path));
        for node in 0..2 * LANE_WIDTH as u32 {
            calls.add(node, &Request { node, ..Request::default() });
        }
        thread::spawn(move || {
            for _ in 0..2 {
                let open: Vec<_> = (0..LANE_WIDTH).map(|_| accept(&mom)).collect();
                open.iter().rev().for_each(|call| answer(call, answer::Kind::Task(call.1.node)));
            }
        });
        while calls.count() > 0 {
            for (node, answer) in calls.wait(None, None) {
                assert_eq!(answer.unwrap(), answer::Kind::Task(node));
            }
        }
    }

    #[test]
    fn where_there_is_no_socket_no_mom_is_waited_for() {
        let home = tempfile::tempdir().unwrap();
        let outcome = Calls::once(home.path().join("mom.sock"), &Request::default(), None);
        assert!(matches!(outcome, Err(Error::Unreachable { .. })));
    }
}
