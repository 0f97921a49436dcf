//! The numbering by which each event arrives once and in order, however often its tunnel breaks.

use std::collections::VecDeque;

use torsion_proto::wire::terminal::{Event, Packet, event};

const EVENTS_AT_ONCE: usize = 32;

pub struct Ledger {
    own: u64,
    other: Option<u64>,
    unconfirmed: VecDeque<Event>,
    /// How many came before those.
    confirmed: u64,
    /// How many of those have gone into the present tunnel.
    sent: usize,
    received: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// The packet is not from the other end of this session.
    Stranger,
    /// The other end has been in a session that this one knows nothing of.
    Gap,
}

impl Ledger {
    pub fn new(own: u64) -> Self {
        Self { own, other: None, unconfirmed: VecDeque::new(), confirmed: 0, sent: 0, received: 0 }
    }

    pub fn push(&mut self, kind: event::Kind) {
        self.unconfirmed.push_back(Event { kind: Some(kind) });
    }

    pub fn has_met(&self) -> bool {
        self.other.is_some()
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.unconfirmed.len()
    }

    pub fn is_settled(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    pub fn begin_tunnel(&mut self) {
        self.sent = 0;
    }

    pub fn next_packet(&mut self) -> Packet {
        let position = self.confirmed + self.sent as u64;
        let events: Vec<_> =
            self.unconfirmed.range(self.sent..).take(EVENTS_AT_ONCE).cloned().collect();
        self.sent += events.len();
        Packet { sender: self.own, received: self.received, position, events }
    }

    /// The events that are new.
    pub fn take(&mut self, packet: Packet) -> Result<Vec<event::Kind>, Fault> {
        if *self.other.get_or_insert(packet.sender) != packet.sender {
            return Err(Fault::Stranger);
        }
        let known = self.received.checked_sub(packet.position).ok_or(Fault::Gap)?;
        let confirmed = usize::try_from(packet.received.saturating_sub(self.confirmed)).ok();
        let confirmed =
            confirmed.filter(|&count| count <= self.unconfirmed.len()).ok_or(Fault::Gap)?;
        self.unconfirmed.drain(..confirmed);
        self.confirmed += confirmed as u64;
        self.sent = self.sent.saturating_sub(confirmed);
        self.received = self.received.max(packet.position + packet.events.len() as u64);
        Ok(packet.events.into_iter().skip(known as usize).filter_map(|event| event.kind).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_arrives_once_and_in_order_however_often_the_tunnel_breaks() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ends = [Ledger::new(1), Ledger::new(2)];
            let mut in_flight: [VecDeque<Packet>; 2] = Default::default();
            let (mut said, mut heard): ([Vec<_>; 2], [Vec<_>; 2]) = Default::default();
            for step in 0..3000 {
                let (from, is_calm) = (random.usize(..2), step > 2000);
                match random.u8(..20) {
                    0 if !is_calm => {
                        in_flight = Default::default();
                        ends.iter_mut().for_each(Ledger::begin_tunnel);
                    }
                    1..8 if !is_calm => {
                        ends[from].push(event::Kind::End(step));
                        said[from].push(event::Kind::End(step));
                    }
                    8..13 => in_flight[from].push_back(ends[from].next_packet()),
                    _ => {
                        let arrived = in_flight[from].pop_front();
                        heard[from].extend(
                            arrived.into_iter().flat_map(|p| ends[1 - from].take(p).unwrap()),
                        );
                    }
                }
            }
            assert!(heard == said && ends.iter().all(Ledger::is_settled), "seed {seed}");
        }
    }

    #[test]
    fn a_second_qsub_and_a_second_run_are_told_from_the_first() {
        let (mut qsub, mut job) = (Ledger::new(1), Ledger::new(2));
        qsub.push(event::Kind::End(0));
        job.take(qsub.next_packet()).unwrap();
        qsub.take(job.next_packet()).unwrap();
        assert_eq!(job.take(Ledger::new(3).next_packet()), Err(Fault::Stranger));
        assert_eq!(Ledger::new(4).take(qsub.next_packet()), Err(Fault::Gap));
    }
}
