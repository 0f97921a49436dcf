//! What the first node makes of its sisters' answers to its polls.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use torsion_proto::{silence::NodeTimeout, wire::node::Roll};

use crate::moment::Moment;

/// While the job waits for its sisters to start or end, polls come at most this far apart.
const LONGEST_EAGER_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Watch {
    pub lost: BTreeSet<u32>,
    /// When the first of an unbroken series of unanswered polls began.
    silent_since: BTreeMap<u32, Moment>,
    eager_pause: Duration,
}

/// Over the sisters that are not lost.
#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    pub all_ready: bool,
    pub all_ended: bool,
}

impl Watch {
    pub fn take(
        &mut self,
        roll: &Roll,
        nodes: u32,
        began: Moment,
        is_ending: bool,
        timeout: NodeTimeout,
    ) -> Finding {
        let [ready, ended, preparing] = [&roll.ready, &roll.ended, &roll.preparing]
            .map(|nodes| nodes.iter().copied().collect::<HashSet<u32>>());
        for sister in 1..nodes {
            let is_lost = if [&ready, &ended, &preparing].iter().any(|set| set.contains(&sister)) {
                self.silent_since.remove(&sister);
                // Its part cannot be started again.
                ended.contains(&sister) && !is_ending
            } else {
                // Counted between failed polls, so that no shorter outage can reach the timeout.
                began.since(*self.silent_since.entry(sister).or_insert(began)) >= timeout.duration()
            };
            self.lost.extend(is_lost.then_some(sister));
        }
        let all_in = |set: &HashSet<u32>| {
            (1..nodes).all(|sister| self.lost.contains(&sister) || set.contains(&sister))
        };
        Finding { all_ready: all_in(&ready), all_ended: all_in(&ended) }
    }

    /// From the start of one poll to the start of the next.
    pub fn pause(&mut self, is_eager: bool, timeout: NodeTimeout) -> Duration {
        if !is_eager {
            self.eager_pause = Duration::ZERO;
            return timeout.interval();
        }
        self.eager_pause =
            (self.eager_pause * 3 / 2).clamp(Duration::from_millis(1), LONGEST_EAGER_PAUSE);
        self.eager_pause.min(timeout.interval())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sister_is_lost_only_by_a_whole_timeout_of_failed_polls() {
        let mut watch = Watch::default();
        let mut poll = |seconds: u64, ready: &[u32]| {
            watch.take(
                &Roll { ready: ready.into(), ..Roll::default() },
                3,
                Moment(seconds * 1000),
                false,
                NodeTimeout(10),
            );
            watch.lost.iter().copied().collect::<Vec<_>>()
        };
        assert_eq!([poll(0, &[1, 2]), poll(5, &[]), poll(14, &[]), poll(15, &[1])].concat(), [2]);
        assert_eq!([poll(20, &[]), poll(29, &[]), poll(30, &[2])], [vec![2], vec![2], vec![1, 2]]);
    }
}
