//! Time, and the course of one simulation: work under faults, a calm in which it all must end, and
//! the wait until the server has forgotten it.

use std::{collections::BTreeMap, fmt};

use torsion_proto::{Timestamp, limits::RECEIPT_SECONDS};

use crate::{
    Summary,
    dice::Dice,
    faults::Climate,
    head::Head,
    network::Network,
    node::{Images, Node},
    users::Users,
    witness::Witness,
};

/// True time, which no host's clock shows.
pub type Millis = u64;
pub const SECOND: Millis = 1000;
/// What a wall clock that is right shows when a simulation begins.
pub const EPOCH: Timestamp = 1_800_000_000;

/// Once faults have stopped, all work must end within this.
const LONGEST_CALM: Millis = 3600 * SECOND;
const LOOK_AGAIN: Millis = 3 * SECOND;

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Millis,
    /// Those of one moment come in the order in which they were planned.
    agenda: BTreeMap<(Millis, u64), Event>,
    serial: u64,
    events: u64,
    is_traced: bool,
    pub dice: Dice,
    pub climate: Climate,
    pub network: Network,
    pub head: Head,
    pub nodes: Vec<Node>,
    pub images: Images,
    pub users: Users,
    pub witness: Witness,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut dice = Dice::new(seed);
        let climate = Climate::draw(&mut dice);
        let nodes = (0..dice.within(1..=4).max(dice.within(1..=3)) as usize)
            .map(|index| Node::draw(index, &mut dice))
            .collect();
        Self {
            now: 0,
            agenda: BTreeMap::new(),
            serial: 0,
            events: 0,
            is_traced,
            witness: Witness::default(),
            climate,
            network: Network::default(),
            head: Head::default(),
            nodes,
            images: Images::new(dice.one_in(2)),
            users: Users::draw(&mut dice),
            dice,
        }
    }

    pub fn run(mut self) -> Result<Summary, String> {
        self.start_server();
        self.set_up_cluster();
        self.run_for(SECOND)?;
        (0..self.nodes.len()).for_each(|node| self.start_mom(node, false));

        self.plan_work();
        self.begin_storm();
        self.run_for(self.climate.duration)?;
        self.end_storm();

        let calm = self.now;
        while let Some(what) = self.unfinished_business() {
            if self.now - calm > LONGEST_CALM {
                self.trace(format_args!("{}", self.describe_server()));
                return Err(format!("an hour after the last fault, {what}"));
            }
            self.clear_the_way();
            self.run_for(LOOK_AGAIN)?;
        }

        // Their heartbeats would be most of the simulation.
        (0..self.nodes.len()).for_each(|node| self.kill_mom(node));
        self.run_for(2 * RECEIPT_SECONDS.unsigned_abs() * SECOND)?;
        self.check_nothing_is_left()?;
        let digest = self.head.disk.digest();
        Ok(Summary { reached: self.witness.reached, events: self.events, digest })
    }

    fn run_for(&mut self, span: Millis) -> Result<(), String> {
        let end = self.now + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), event) = next.remove_entry();
            (self.now, self.witness.now, self.events) = (time, time, self.events + 1);
            event(self);
            if let Some(why) = self.witness.breach.take() {
                return Err(format!("{why}, at {}", Stamp(self.now)));
            }
        }
        self.now = end;
        Ok(())
    }

    pub fn at(&mut self, time: Millis, event: impl FnOnce(&mut World) + 'static) {
        let key = (time.max(self.now), self.unique());
        self.agenda.insert(key, Box::new(event));
    }

    pub fn after(&mut self, delay: Millis, event: impl FnOnce(&mut World) + 'static) {
        self.at(self.now + delay, event);
    }

    /// Greater than any before it.
    pub fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn trace(&self, line: fmt::Arguments) {
        if self.is_traced {
            println!("{:>9} {line}", Stamp(self.now).to_string());
        }
    }
}

struct Stamp(Millis);

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / SECOND, self.0 % SECOND)
    }
}
