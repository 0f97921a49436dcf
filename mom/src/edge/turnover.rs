//! When another shepherd is worth having. One costs as much as several short jobs, and on busy cores
//! more jobs at once only slow each other. So while shepherds keep coming free, a job waits for one
//! of those. Jobs that last use them up, and hiring then goes on at full speed.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use procfs::{Current, LoadAverage};
use tokio::time::sleep;

use crate::hardware::TOPOLOGY;

/// Turnover is brisk if a shepherd comes free this often.
const BRISK: Duration = Duration::from_millis(10);
const PAUSE: Duration = Duration::from_millis(30);
/// With this many threads ready to run on each CPU, the node is saturated.
const CROWD: u32 = 8;

pub struct Turnover {
    /// Since it was last asked.
    freed: Arc<AtomicU32>,
    asked: Instant,
}

impl Turnover {
    pub fn new() -> Self {
        Self { freed: Arc::default(), asked: Instant::now() }
    }

    pub fn note_freed(&self) {
        self.freed.fetch_add(1, Relaxed);
    }

    /// Ends when it is time to hire.
    pub fn need_for_another(&mut self) -> impl Future<Output = ()> + use<> {
        let (freed, since) = (self.freed.clone(), mem::replace(&mut self.asked, Instant::now()));
        let was_brisk = is_brisk(freed.swap(0, Relaxed), since.elapsed());
        async move {
            let mut is_needless = was_brisk;
            while is_needless {
                let before = freed.load(Relaxed);
                sleep(PAUSE).await;
                is_needless =
                    is_brisk(freed.load(Relaxed).wrapping_sub(before), PAUSE) && is_saturated();
            }
        }
    }
}

fn is_brisk(freed: u32, span: Duration) -> bool {
    freed > 1 && span / freed < BRISK
}

fn is_saturated() -> bool {
    let cpus: u32 = TOPOLOGY.domain_sizes().iter().sum();
    LoadAverage::current().is_ok_and(|load| load.cur > CROWD * cpus)
}
