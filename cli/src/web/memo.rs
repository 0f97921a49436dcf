//! Answers that all tabs share. A question is put to the server only while someone looks, once at a
//! time, and the more seldom the longer it takes; no page waits long for it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};
use torsion_client::{Client, Error};
use torsion_proto::{Code, Refusal, Timestamp, host};

/// An answer serves for this many times as long as it took, within the bounds below.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST_OF_EXTRA: Duration = Duration::from_secs(600);
/// For how long a page waits for all that it shows, and for an answer that it can do without.
const PATIENCE: Duration = Duration::from_secs(5);
const BRIEF_PATIENCE: Duration = Duration::from_secs(1);
/// After this, a server that has not answered counts as away, and a reader who has not asked again
/// as gone.
const SILENCE: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 64;

/// A connection, on which questions take turns.
pub type Lane = Arc<tokio::sync::Mutex<Client>>;
type Ask<Q, A> = fn(&mut Client, &Q) -> Result<A, Error>;

#[derive(Clone, Copy)]
enum Role {
    Main,
    /// A page is whole without it, and it may cost the server seconds.
    Extra,
}

pub struct Memo<Q, A> {
    role: Role,
    lane: Lane,
    ask: Ask<Q, A>,
    slots: Mutex<HashMap<Q, watch::Sender<Slot<A>>>>,
}

struct Slot<A> {
    /// The last that the server gave, and when.
    answer: Option<(Result<Arc<A>, Refusal>, Timestamp)>,
    /// Why it has given none since.
    failure: Option<String>,
    /// Set while the question is under way.
    asked: Option<Instant>,
    took: Duration,
    stale: Instant,
    wanted: Instant,
}

/// Why a page lacks something.
pub enum Gap {
    Pending,
    Away,
    Refused(Refusal),
}

/// The making of one page.
pub struct Visit {
    began: Instant,
    oldest: AtomicI64,
    is_incomplete: AtomicBool,
}

impl Visit {
    pub fn new() -> Self {
        let (oldest, is_incomplete) = (Timestamp::MAX.into(), false.into());
        Self { began: Instant::now(), oldest, is_incomplete }
    }

    /// Of the oldest answer on the page, extras aside.
    pub fn time(&self) -> Option<Timestamp> {
        Some(self.oldest.load(Relaxed)).filter(|&time| time != Timestamp::MAX)
    }

    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete.load(Relaxed)
    }
}

impl<Q: Clone + Eq + Hash + Send + 'static, A: Send + Sync + 'static> Memo<Q, A> {
    pub fn new(lane: &Lane, ask: Ask<Q, A>) -> Self {
        Self { role: Role::Main, lane: lane.clone(), ask, slots: Mutex::default() }
    }

    pub fn extra(lane: &Lane, ask: Ask<Q, A>) -> Self {
        Self { role: Role::Extra, ..Self::new(lane, ask) }
    }

    /// Why the server does not answer this question.
    pub fn trouble(&self, question: &Q) -> Option<String> {
        let slots = self.slots.lock();
        let slot = slots.get(question)?.borrow();
        let silence = slot.asked.map(|asked| asked.elapsed()).filter(|&time| time > SILENCE);
        let silence = silence.map(|_| "It can be reached, but may be stopped or very busy.".into());
        silence.or_else(|| slot.failure.clone())
    }

    /// While the server is away, this is the last that it said.
    pub async fn get(&self, question: Q, visit: &Visit) -> Result<Arc<A>, Gap> {
        let mut news = self.want(question);
        let deadline = match (&*news.borrow(), self.role) {
            (Slot { answer: Some(_), asked: Some(asked), .. }, _) => *asked + BRIEF_PATIENCE,
            (_, Role::Extra) => visit.began + BRIEF_PATIENCE,
            (_, Role::Main) => visit.began + PATIENCE,
        };
        let _ = timeout_at(deadline, news.wait_for(|slot| slot.asked.is_none())).await;
        match &*news.borrow() {
            Slot { answer: Some((answer, time)), .. } => {
                if let Role::Main = self.role {
                    visit.oldest.fetch_min(*time, Relaxed);
                }
                answer.clone().map_err(Gap::Refused)
            }
            Slot { failure: Some(_), .. } => Err(Gap::Away),
            _ => {
                visit.is_incomplete.store(true, Relaxed);
                Err(Gap::Pending)
            }
        }
    }

    fn want(&self, question: Q) -> watch::Receiver<Slot<A>> {
        let (mut slots, now) = (self.slots.lock(), Instant::now());
        if slots.len() >= MOST_KEPT && !slots.contains_key(&question) {
            let oldest = slots.iter().min_by_key(|(_, slot)| slot.borrow().wanted);
            oldest.map(|(question, _)| question.clone()).map(|question| slots.remove(&question));
        }
        let slot = slots.entry(question.clone()).or_insert_with(|| {
            let (answer, failure, asked, took) = Default::default();
            watch::Sender::new(Slot { answer, failure, asked, took, stale: now, wanted: now })
        });
        slot.send_modify(|own| {
            own.wanted = now;
            if own.asked.is_none() && own.stale <= now {
                own.asked = Some(now);
                tokio::spawn(renew(slot.clone(), self.lane.clone(), self.role, self.ask, question));
            }
        });
        slot.subscribe()
    }
}

async fn renew<Q: Send + 'static, A: Send + Sync + 'static>(
    slot: watch::Sender<Slot<A>>,
    lane: Lane,
    role: Role,
    ask: Ask<Q, A>,
    question: Q,
) {
    let mut client = lane.lock_owned().await;
    if slot.borrow().wanted.elapsed() > SILENCE {
        return slot.send_modify(|slot| slot.asked = None);
    }
    spawn_blocking(move || {
        let began = Instant::now();
        let outcome = ask(&mut client, &question);
        slot.send_modify(|slot| slot.settle(outcome, began.elapsed(), role));
    });
}

impl<A> Slot<A> {
    fn settle(&mut self, outcome: Result<A, Error>, took: Duration, role: Role) {
        let answer = match outcome {
            Ok(answer) => Ok(Ok(Arc::new(answer))),
            Err(Error::Refused(refusal)) if refusal.is(Code::Busy) => Err(refusal.detail),
            Err(Error::Refused(refusal)) => Ok(Err(refusal)),
            Err(failure) => Err(failure.to_string()),
        };
        self.failure = answer.as_ref().err().cloned();
        let rest = answer.map_or(SHORTEST_REST, |answer| {
            let (cost, longest) = match role {
                // One slow answer may be down to the server's moment, and not to the question.
                Role::Main => (took.min(self.took), LONGEST_REST),
                Role::Extra => (took, LONGEST_REST_OF_EXTRA),
            };
            (self.answer, self.took) = (Some((answer, host::now())), took);
            (cost * REST_FACTOR).clamp(SHORTEST_REST, longest)
        });
        (self.asked, self.stale) = (None, Instant::now() + rest);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use torsion_proto::host::ServerHome;

    use super::*;

    #[tokio::test]
    async fn many_tabs_cost_one_question_and_many_questions_little_memory() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        let lane = Arc::new(Client::at(ServerHome::new("unused")).into());
        let memo = Memo::new(&lane, |_, _: &usize| Ok(ASKED.fetch_add(1, Relaxed)));
        for mut tab in [0; 50].map(|question| memo.want(question)) {
            tab.wait_for(|slot| slot.answer.is_some()).await.unwrap();
        }
        assert_eq!(ASKED.load(Relaxed), 1);
        (0..1000).for_each(|question| drop(memo.want(question)));
        assert_eq!(memo.slots.lock().len(), MOST_KEPT);
    }
}
