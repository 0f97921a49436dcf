//! What keeps one caller's flood from the others.

use std::{
    collections::HashMap,
    fmt,
    future::poll_fn,
    hash::Hash,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::yield_now};

/// Makes any number of tasks weigh as much as one. A daemon has one thread, and its runtime gives
/// each task that is ready a step in turn, so whoever had the most tasks would get most of the time.
#[derive(Default)]
pub struct Turns(tokio::sync::Mutex<()>);

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Turns {
    /// Runs `work`, each step of it in its turn. While it waits for something it holds up no one.
    pub async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let woken = Arc::new(Woken::default());
        let (mut work, waker) = (pin!(work), Waker::from(woken.clone()));
        loop {
            let turn = self.0.lock().await;
            let step =
                poll_fn(|_| Poll::Ready(work.as_mut().poll(&mut Context::from_waker(&waker))));
            let step = step.await;
            // The runtime looks at its sockets, and runs everyone else, before this returns.
            yield_now().await;
            drop(turn);
            match step {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => woken.0.notified().await,
            }
        }
    }
}

/// So many of something for each key in each period.
pub struct Ration<K> {
    most: u32,
    period: Duration,
    used: Mutex<(Instant, HashMap<K, u32>)>,
}

impl<K: Eq + Hash> Ration<K> {
    pub fn new(most: u32, period: Duration) -> Self {
        Self { most, period, used: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// Returns how many are left after this one, or `None` if there was none.
    pub fn take(&self, key: K, now: Instant) -> Option<u32> {
        let (since, used) = &mut *self.used.lock();
        if now.duration_since(*since) >= self.period {
            (*since, *used) = (now, HashMap::new());
        }
        let used = used.entry(key).or_default();
        *used = self.most.checked_sub(*used + 1).map(|_| *used + 1)?;
        Some(self.most - *used)
    }

    pub fn give_back(&self, key: &K) {
        self.used.lock().1.get_mut(key).into_iter().for_each(|used| *used = used.saturating_sub(1));
    }
}

/// Log lines that others can cause, which must not fill the disk.
pub struct Complaints(Ration<()>);

impl Default for Complaints {
    fn default() -> Self {
        Self(Ration::new(20, Duration::from_secs(10)))
    }
}

impl Complaints {
    pub fn log(&self, complaint: fmt::Arguments) {
        match self.0.take((), Instant::now()) {
            Some(0) => tracing::warn!("{complaint}; more of these are left out for some seconds"),
            Some(_) => tracing::warn!("{complaint}"),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    #[tokio::test]
    async fn a_thousand_busy_tasks_get_no_more_steps_than_another_users_one() {
        let (flood, steps) = (Arc::new(Turns::default()), Arc::new(AtomicU32::new(0)));
        for _ in 0..1000 {
            let (flood, steps) = (flood.clone(), steps.clone());
            let work = async move {
                loop {
                    steps.fetch_add(1, Relaxed);
                    yield_now().await;
                }
            };
            tokio::spawn(async move { flood.take::<()>(work).await });
        }
        while steps.load(Relaxed) < 2000 {
            yield_now().await;
        }
        let five_steps = async move {
            let before = steps.load(Relaxed);
            for _ in 0..5 {
                yield_now().await;
            }
            steps.load(Relaxed) - before
        };
        let meanwhile = tokio::spawn(async { Turns::default().take(five_steps).await }).await;
        assert!((1..=10).contains(meanwhile.as_ref().unwrap()), "{meanwhile:?}");
    }

    #[tokio::test]
    async fn a_task_that_waits_does_not_hold_up_its_users_others() {
        let (turns, (sender, receiver)) = (Turns::default(), tokio::sync::oneshot::channel());
        let (heard, _) = tokio::join!(turns.take(receiver), turns.take(async { sender.send(7) }));
        assert_eq!(heard, Ok(7));
    }

    #[test]
    fn a_ration_is_for_one_key_and_one_period() {
        let (ration, now) = (Ration::new(2, Duration::from_secs(10)), Instant::now());
        assert_eq!(
            ["a", "a", "a", "b"].map(|key| ration.take(key, now)),
            [Some(1), Some(0), None, Some(1)]
        );
        ration.give_back(&"a");
        assert_eq!(ration.take("a", now), Some(0));
        assert_eq!(ration.take("a", now + Duration::from_secs(10)), Some(1));
    }
}
