//! Letters between a job's shepherds: kept until they have arrived, and read once and in order
//! however often they are sent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use torsion_proto::wire::{
    shepherd::notice::Outgoing,
    task::{Letter, Mail, letter},
};

/// About how much goes in one message, and how much may wait before tasks are held up.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Post {
    outboxes: BTreeMap<u32, Outbox>,
    /// Nodes that have letters waiting and none on the way.
    due: BTreeSet<u32>,
    /// How many letters have come from each node.
    received: BTreeMap<u32, u64>,
}

#[derive(Default)]
struct Outbox {
    /// How many have arrived.
    position: u64,
    letters: VecDeque<letter::Kind>,
    bytes: usize,
}

impl Post {
    pub fn send(&mut self, node: u32, letter: letter::Kind) {
        let outbox = self.outboxes.entry(node).or_default();
        self.due.extend(outbox.letters.is_empty().then_some(node));
        outbox.bytes += letter.encoded_len();
        outbox.letters.push_back(letter);
    }

    pub fn has_room(&self, node: u32) -> bool {
        self.outboxes.get(&node).is_none_or(|outbox| outbox.bytes < BATCH_BYTES)
    }

    pub fn is_empty(&self) -> bool {
        self.outboxes.values().all(|outbox| outbox.letters.is_empty())
    }

    pub fn unsent(&self, node: u32) -> impl Iterator<Item = &letter::Kind> {
        self.outboxes.get(&node).into_iter().flat_map(|outbox| &outbox.letters)
    }

    /// One batch for each node that has none on the way.
    pub fn collect(&mut self, from: u32) -> Vec<Outgoing> {
        let outgoing = std::mem::take(&mut self.due).into_iter().filter_map(|node| {
            let (outbox, mut bytes) = (self.outboxes.get(&node)?, 0);
            let batch = outbox.letters.iter().take_while(|letter| {
                bytes += letter.encoded_len();
                bytes - letter.encoded_len() < BATCH_BYTES
            });
            let letters = batch.map(|letter| Letter { kind: Some(letter.clone()) }).collect();
            Some(Outgoing {
                id: None,
                node,
                mail: Some(Mail { from, position: outbox.position, letters }),
            })
        });
        outgoing.collect()
    }

    pub fn delivered(&mut self, node: u32, position: u64) {
        let Some(outbox) = self.outboxes.get_mut(&node).filter(|outbox| outbox.position < position)
        else {
            return;
        };
        let arrived = ((position - outbox.position) as usize).min(outbox.letters.len());
        outbox.bytes -=
            outbox.letters.drain(..arrived).map(|letter| letter.encoded_len()).sum::<usize>();
        outbox.position += arrived as u64;
        self.due.extend((!outbox.letters.is_empty()).then_some(node));
    }

    /// What was on the way has gone with the MOM that carried it.
    pub fn recall(&mut self) {
        let waiting = self.outboxes.iter().filter(|(_, outbox)| !outbox.letters.is_empty());
        self.due = waiting.map(|(&node, _)| node).collect();
    }

    pub fn give_up(&mut self, node: u32) {
        self.outboxes.remove(&node);
    }

    /// Those of its letters that are new.
    pub fn open(&mut self, mail: Mail) -> Vec<letter::Kind> {
        let received = self.received.entry(mail.from).or_default();
        let Some(known) = received.checked_sub(mail.position) else { return Vec::new() };
        let new: Vec<_> = mail.letters.into_iter().skip(known as usize).collect();
        *received += new.len() as u64;
        new.into_iter().filter_map(|letter| letter.kind).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_read_once_and_in_order_whatever_is_lost_or_repeated() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut sender, mut receiver) = (Post::default(), Post::default());
            let (mut sent, mut read, mut on_the_way) = (Vec::new(), Vec::new(), Vec::new());
            for step in 0..400u32 {
                let is_calm = step >= 300;
                if !is_calm && random.bool() {
                    sent.push(letter::Kind::Output(step.to_string().into()));
                    sender.send(0, sent[sent.len() - 1].clone());
                }
                if step == 300 || (!is_calm && random.u8(..8) == 0) {
                    sender.recall();
                }
                on_the_way
                    .extend(sender.collect(1).into_iter().filter_map(|outgoing| outgoing.mail));
                let chosen = if is_calm { on_the_way.last() } else { random.choice(&on_the_way) };
                let Some(mail) = chosen.cloned() else { continue };
                let position = mail.position + mail.letters.len() as u64;
                read.extend(receiver.open(mail));
                if is_calm || random.bool() {
                    sender.delivered(0, position);
                }
            }
            assert_eq!(read, sent, "seed {seed}");
            assert_eq!(sender.unsent(0).count(), 0);
        }
    }
}
