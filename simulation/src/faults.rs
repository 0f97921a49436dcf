//! What goes wrong. Each seed has its own few kinds of fault, at its own rate: with all of them at
//! once, no job would live long enough to meet a rare one.

use strum::{EnumIter, IntoEnumIterator};
use torsion_proto::Timestamp;

use crate::{
    Situation,
    dice::Dice,
    network::Host,
    witness::Harm,
    world::{Millis, SECOND, World},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumIter)]
pub enum Fault {
    ServerCrash,
    Deposal,
    FullDisk,
    ServerClock,
    NodeClock,
    MomCrash,
    Drain,
    ShepherdKill,
    PowerCut,
    BrokenConnection,
    CutFromServer,
    CutFromNode,
    CutFromAll,
}

impl Fault {
    /// It must cost no job its run.
    fn spares_nodes(self) -> bool {
        use Fault::*;
        matches!(self, ServerCrash | Deposal | FullDisk | ServerClock | NodeClock)
    }
}

/// Odds are one in so many, and 0 is never.
#[derive(Debug, Default)]
pub struct Climate {
    pub duration: Millis,
    pub node_timeout: u32,
    pub is_stormy: bool,
    faults: Vec<Fault>,
    longest_lull: Millis,
    /// That a fault comes within milliseconds of a commit, or of a change in a job.
    ambush: u64,
    pub late_message: u64,
    pub repeated_message: u64,
    pub slow_commit: u64,
    pub failed_start: u64,
    pub failed_step: u64,
}

impl Climate {
    pub fn draw(dice: &mut Dice) -> Self {
        let (duration, node_timeout) = (dice.pick([20, 40, 80]) * SECOND, dice.pick([4, 8, 8]));
        let fair = Self { duration, node_timeout, ..Self::default() };
        if dice.one_in(12) {
            return fair;
        }
        let rarity = dice.pick([1, 2, 3, 4]);
        let mild = Self {
            faults: Fault::iter().filter(|fault| fault.spares_nodes()).collect(),
            longest_lull: dice.pick([4, 12, 30]) * SECOND,
            ambush: dice.pick([0, 10, 30, 100]),
            repeated_message: dice.pick([0, 0, 5, 30]),
            slow_commit: dice.pick([0, 10, 50]),
            ..fair
        };
        if dice.one_in(8) {
            return mild;
        }
        Self {
            faults: Fault::iter().filter(|_| dice.one_in(rarity)).collect(),
            late_message: dice.pick([0, 0, 20, 100]),
            failed_start: dice.pick([0, 0, 8, 30]),
            failed_step: dice.pick([0, 5, 15]),
            ..mild
        }
    }

    pub fn timeout_millis(&self) -> Millis {
        Millis::from(self.node_timeout) * SECOND
    }
}

impl World {
    pub fn is_unlucky(&mut self, odds: u64) -> bool {
        self.climate.is_stormy && self.dice.one_in(odds)
    }

    pub fn begin_storm(&mut self) {
        self.climate.is_stormy = true;
        self.trace(format_args!("{:?}", self.climate));
        self.plan_fault();
    }

    /// Whatever is down comes back by itself, and every partition has an end.
    pub fn end_storm(&mut self) {
        self.trace(format_args!("faults stop"));
        self.climate.is_stormy = false;
        // Or jobs would rightly wait for a time that the clock had once been near.
        self.set_server_clock(self.head.furthest_skew);
    }

    fn plan_fault(&mut self) {
        let lull = self.dice.within(0..=self.climate.longest_lull);
        if self.climate.is_stormy && !self.climate.faults.is_empty() {
            self.after(lull, |world| {
                world.strike(None);
                world.plan_fault();
            });
        }
    }

    /// To be called when something has just happened, on this node if on any.
    pub fn tempt_fate(&mut self, node: Option<usize>) {
        if self.is_unlucky(self.climate.ambush) {
            let delay = self.dice.within(0..=8);
            self.after(delay, move |world| world.strike(node));
        }
    }

    /// What ends the server in the middle of handing out what it has committed, if anything does.
    pub fn ambush_of_server(&mut self) -> Option<Fault> {
        let fault = self.dice.pick([Fault::ServerCrash, Fault::Deposal]);
        if !self.climate.faults.contains(&fault) || !self.is_unlucky(2 * self.climate.ambush) {
            return None;
        }
        // So that its last orders come after the next server has begun.
        for node in (0..self.nodes.len()).filter(|_| fault == Fault::Deposal) {
            let delay = self.dice.span(SECOND);
            self.cut(Host::Head, Host::Node(node), delay);
        }
        Some(fault)
    }

    /// Around the timeouts, where a little more or less decides.
    pub fn outage(&mut self) -> Millis {
        self.dice.span(4 * self.climate.timeout_millis())
    }

    fn strike(&mut self, node: Option<usize>) {
        let fault = self.dice.among(&self.climate.faults).filter(|_| self.climate.is_stormy);
        let Some(&fault) = fault else { return };
        let node = node.unwrap_or_else(|| self.dice.below(self.nodes.len()));
        self.inflict(fault, node);
    }

    pub fn inflict(&mut self, fault: Fault, node: usize) {
        let (outage, own) = (self.outage(), Host::Node(node));
        self.trace(format_args!("FAULT {fault:?}, n{node}, {outage} ms"));
        match fault {
            Fault::ServerCrash => self.crash_server(outage),
            Fault::Deposal => {
                let skew = self.draw_skew();
                self.depose_server(skew);
            }
            Fault::FullDisk => self.head.full_until = self.now + outage,
            Fault::ServerClock => {
                let skew = self.draw_skew();
                self.set_server_clock(skew);
            }
            Fault::NodeClock => self.nodes[node].skew = self.draw_skew(),
            Fault::MomCrash => {
                self.witness.note_silence(node, outage);
                self.kill_mom(node);
                self.after(outage, move |world| world.start_mom(node, false));
            }
            Fault::Drain => {
                self.witness.note_harm(node, Harm::Blow, 0);
                self.kill_mom(node);
                self.start_mom(node, true);
            }
            Fault::ShepherdKill => self.kill_shepherd(node),
            Fault::PowerCut => self.cut_power(node, outage),
            Fault::BrokenConnection => self.break_connection(node),
            Fault::CutFromServer => self.partition(own, [Host::Head], outage),
            Fault::CutFromNode => {
                let other = Host::Node(self.dice.below(self.nodes.len()));
                self.partition(own, [other], outage);
            }
            Fault::CutFromAll => {
                let others = (0..self.nodes.len()).map(Host::Node).chain([Host::Head]);
                self.partition(own, others, outage);
            }
        }
    }

    fn draw_skew(&mut self) -> Timestamp {
        self.dice.pick([0, 2, 20, 300, 4000, 200_000]) * self.dice.pick([-1, 1])
    }

    fn partition(&mut self, own: Host, others: impl IntoIterator<Item = Host>, outage: Millis) {
        let (is_mute, is_deaf) =
            self.dice.pick([(true, true), (true, true), (true, false), (false, true)]);
        self.witness.reach_if(is_mute != is_deaf, Situation::OneSidedPartition);
        for other in others {
            if is_mute {
                self.cut(own, other, outage);
            }
            if is_deaf {
                self.cut(other, own, outage);
            }
        }
    }
}
