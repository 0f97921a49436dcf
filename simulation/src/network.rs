//! When a message arrives. Torsion speaks only over TCP, so within one connection nothing is
//! reordered and only a tail is lost; between connections there is no order at all.

use std::collections::BTreeMap;

use crate::world::{Millis, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Head,
    Node(usize),
}

#[derive(Default)]
pub struct Network {
    /// From the first to the second, nothing gets through until then.
    cuts: BTreeMap<(Host, Host), Millis>,
}

/// One direction of a connection.
pub struct Stream {
    from: Host,
    to: Host,
    last_arrival: Millis,
}

impl Stream {
    pub fn new(from: Host, to: Host) -> Self {
        Self { from, to, last_arrival: 0 }
    }

    pub fn way(&self) -> (Host, Host) {
        (self.from, self.to)
    }

    /// Puts a message that would arrive then behind those before it.
    pub fn in_order(&mut self, arrival: Millis) -> Millis {
        self.last_arrival = self.last_arrival.max(arrival);
        self.last_arrival
    }
}

impl Network {
    fn cut_until(&self, way: (Host, Host), now: Millis) -> Option<Millis> {
        self.cuts.get(&way).copied().filter(|&end| end > now)
    }

    /// Whether a connection can be made.
    pub fn joins(&self, one: Host, other: Host, now: Millis) -> bool {
        self.cut_until((one, other), now).or(self.cut_until((other, one), now)).is_none()
    }
}

impl World {
    pub fn cut(&mut self, from: Host, to: Host, span: Millis) {
        let end = self.network.cuts.entry((from, to)).or_default();
        *end = (self.now + span).max(*end);
        self.note_delay((from, to), span);
    }

    fn note_delay(&mut self, (from, to): (Host, Host), span: Millis) {
        if let (Host::Node(node), _) | (_, Host::Node(node)) = (from, to) {
            self.witness.note_silence(node, span);
        }
    }

    /// Of a message that is sent now.
    pub fn arrival(&mut self, way: (Host, Host)) -> Millis {
        let departure = match self.network.cut_until(way, self.now) {
            // TCP backs off for up to as long again.
            Some(end) => end + self.dice.span(end - self.now),
            None if self.is_unlucky(self.climate.late_message) => {
                self.now + self.dice.span(self.climate.timeout_millis())
            }
            None => self.now,
        };
        if departure > self.now {
            self.note_delay(way, departure - self.now);
        }
        departure + self.dice.within(1..=3)
    }
}
