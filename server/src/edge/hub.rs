//! Where connections meet the state machine, and wait for the committer.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot, watch};
use torsion_proto::{JobNumber, Timestamp, host, wire::node::Order};

use super::clock;
use super::tunnels::Tunnels;
use crate::{
    accounting::Keeping,
    machine::{Machine, Step},
    replication::Leadership,
    state::{SessionId, State},
    store::Reader,
};

/// The wall clock can be set while we sleep, so no sleep towards a deadline is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Routine reports wait for at most this part of the time between two heartbeats.
const UNHURRIED_PART: u32 = 128;

pub type Outbox = mpsc::UnboundedSender<Result<Order, tonic::Status>>;

/// Where the machine's steps go.
pub enum Footing {
    Single,
    Leading(Leadership),
    /// Nowhere, for this reason: the machine only shows what is stored.
    Full(String),
}

pub struct Hub {
    pub footing: Footing,
    inner: Mutex<Inner>,
    work: Condvar,
    pub sessions: Mutex<HashMap<SessionId, Outbox>>,
    pub tunnels: Tunnels,
    pub store: Reader,
    watched: Mutex<HashMap<JobNumber, watch::Sender<()>>>,
}

struct Inner {
    machine: Machine,
    /// Each is told when all that it saw is durable.
    waiters: Vec<oneshot::Sender<()>>,
    has_events: bool,
    /// When the events that are in no hurry are to be concluded, if there are any.
    unhurried_until: Option<Instant>,
    is_committing: bool,
    is_closed: bool,
}

/// The tenure is ending, and cannot say whether the last changes were stored.
#[derive(Debug)]
pub struct Stopping;

pub struct Work {
    pub step: Step,
    pub waiters: Vec<oneshot::Sender<()>>,
    pub keeping: Keeping,
    pub is_last: bool,
}

/// Hears of each change to one job, once it is durable.
pub struct Watch<'a> {
    hub: &'a Hub,
    number: JobNumber,
    pub changes: watch::Receiver<()>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.hub.watched.lock();
        if watched.get(&self.number).is_some_and(|sender| sender.receiver_count() == 1) {
            watched.remove(&self.number);
        }
    }
}

impl Hub {
    pub fn new(machine: Machine, store: Reader, footing: Footing) -> Self {
        let inner = Inner {
            machine,
            waiters: Vec::new(),
            has_events: true,
            unhurried_until: None,
            is_committing: false,
            is_closed: false,
        };
        Self {
            footing,
            inner: Mutex::new(inner),
            work: Condvar::new(),
            sessions: Mutex::default(),
            tunnels: Tunnels::default(),
            store,
            watched: Mutex::default(),
        }
    }

    pub fn leadership(&self) -> Option<&Leadership> {
        match &self.footing {
            Footing::Leading(leadership) => Some(leadership),
            _ => None,
        }
    }

    /// While there is one, no event may be told that changes what is stored.
    pub fn want_of_room(&self) -> Option<&str> {
        match &self.footing {
            Footing::Full(why) => Some(why),
            _ => None,
        }
    }

    /// An event whose answer, if any, says nothing about what is stored.
    pub fn tell<T>(&self, event: impl FnOnce(&mut Machine) -> T) -> T {
        let mut inner = self.inner.lock();
        let answer = event(inner.machine.at(clock::now()));
        self.wake_committer(inner);
        answer
    }

    /// As `tell`. An event that says that it was routine, and has stored nothing, shares a step with
    /// others: waking the committer would cost more than the event itself.
    pub fn tell_unhurried<T>(&self, event: impl FnOnce(&mut Machine) -> (T, bool)) -> T {
        let mut inner = self.inner.lock();
        let (answer, is_routine) = event(inner.machine.at(clock::now()));
        if !is_routine || inner.machine.has_writes() {
            self.wake_committer(inner);
        } else if inner.unhurried_until.is_none() {
            let delay = inner.machine.state().node_timeout().interval() / UNHURRIED_PART;
            inner.unhurried_until = Some(Instant::now() + delay);
            drop(inner);
            self.work.notify_one();
        }
        answer
    }

    /// Returns the event's answer once its effects are durable.
    pub async fn decide<T>(&self, event: impl FnOnce(&mut Machine) -> T) -> Result<T, Stopping> {
        let (answer, durable) = {
            let mut inner = self.inner.lock();
            (event(inner.machine.at(clock::now())), self.await_commit(inner))
        };
        durable.await.map(|()| answer).map_err(|_| Stopping)
    }

    /// Returns what was read once it is durable, so that no one sees what a crash could undo.
    pub async fn read<T>(&self, look: impl FnOnce(&State, Timestamp) -> T) -> Result<T, Stopping> {
        let (answer, durable) = {
            let inner = self.inner.lock();
            // A leader's memory may also be behind: another may have been elected.
            let is_ahead =
                inner.is_committing || inner.machine.has_writes() || self.leadership().is_some();
            (look(inner.machine.state(), host::now()), is_ahead.then(|| self.await_commit(inner)))
        };
        if let Some(durable) = durable {
            durable.await.map_err(|_| Stopping)?;
        }
        Ok(answer)
    }

    /// For checks of a caller, whose outcome shows nothing that a crash could undo.
    pub fn peek<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(self.inner.lock().machine.state())
    }

    pub fn watch(&self, number: JobNumber) -> Watch<'_> {
        let changes = self.watched.lock().entry(number).or_default().subscribe();
        Watch { hub: self, number, changes }
    }

    pub fn announce(&self, changed: &[JobNumber]) {
        let watched = self.watched.lock();
        changed
            .iter()
            .filter_map(|number| watched.get(number))
            .for_each(|job| job.send_replace(()));
    }

    pub fn close(&self) {
        let mut inner = self.inner.lock();
        inner.is_closed = true;
        self.wake_committer(inner);
    }

    pub fn wait_until_closed(&self) {
        self.work.wait_while(&mut self.inner.lock(), |inner| !inner.is_closed);
    }

    /// For the committer: blocks until there are events, a deadline has come, or `patience` is out.
    pub fn next_work(&self, patience: Option<Duration>) -> Work {
        let mut inner = self.inner.lock();
        let impatient = patience.map(|patience| Instant::now() + patience);
        while !inner.has_events {
            let due = inner.machine.next_deadline().map(|deadline| {
                let deadline = UNIX_EPOCH + Duration::from_secs(deadline.max(0) as u64);
                let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
                Instant::now() + left.min(LONGEST_SLEEP)
            });
            match [due, impatient, inner.unhurried_until].into_iter().flatten().min() {
                Some(until) if self.work.wait_until(&mut inner, until).timed_out() => break,
                Some(_) => {}
                None => self.work.wait(&mut inner),
            }
        }
        let began = Instant::now();
        let step = inner.machine.at(clock::now()).conclude();
        super::metrics::observe_pass(began.elapsed());
        (inner.has_events, inner.unhurried_until) = (false, None);
        inner.is_committing = !step.batch.is_empty();
        let keeping = Keeping::of(&inner.machine.state().server);
        Work {
            step,
            waiters: std::mem::take(&mut inner.waiters),
            keeping,
            is_last: inner.is_closed,
        }
    }

    pub fn committed(&self) {
        self.inner.lock().is_committing = false;
    }

    fn await_commit(&self, mut inner: MutexGuard<Inner>) -> oneshot::Receiver<()> {
        let (waiter, durable) = oneshot::channel();
        match self.footing {
            Footing::Full(_) => drop(waiter.send(())),
            _ => inner.waiters.push(waiter),
        }
        self.wake_committer(inner);
        durable
    }

    fn wake_committer(&self, mut inner: MutexGuard<Inner>) {
        inner.has_events = true;
        drop(inner);
        self.work.notify_one();
    }
}
