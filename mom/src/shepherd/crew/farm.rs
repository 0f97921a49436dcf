//! Task farming: each command runs on whichever of the job's slots is free, and runs again
//! elsewhere if its node is lost. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use torsion_proto::{
    resources::{ProcRange, Request, Shape},
    wire::{
        checkpoint::{
            self,
            farms::{Progress, Running},
        },
        shepherd::Team,
        task::{Farm, FarmReport, Spawn, farm_report::Failed},
    },
};
use torsion_scheduler::{Amount, Node, NodeId, Offer, place};

use crate::moment::Moment;

/// All of a job's farms share its slots.
#[derive(Default)]
pub struct Farms {
    farms: HashMap<u64, Progress>,
    /// The farm's nonce and the command's place in it.
    waiting: VecDeque<(u64, u32)>,
    /// By the nonce of the spawn.
    running: HashMap<u64, Running>,
    /// Commands on lost nodes, which may be at work there until then.
    stranded: VecDeque<(Moment, Running)>,
    nodes: Vec<Node>,
    /// Only nodes that have some.
    free_slots: BTreeMap<u32, Vec<u32>>,
    spawned: u64,
}

impl Farms {
    fn learn_nodes(&mut self, team: &Team, lost: &BTreeSet<u32>) {
        if self.nodes.is_empty() {
            let slots = team.slots();
            for (node, host) in (0..).zip(&team.hosts) {
                let capacity = Amount { cores: host.slots, ..Amount::default() };
                self.nodes.push(Node {
                    name: host.name.as_str().into(),
                    properties: Vec::new(),
                    capacity,
                    available: true,
                    checkpoints: Default::default(),
                });
                self.free_slots.extend(
                    (!lost.contains(&node)).then(|| (node, slots.on_node(node).rev().collect())),
                );
            }
        }
    }

    pub fn add(&mut self, farm: Farm, team: &Team, lost: &BTreeSet<u32>) {
        self.learn_nodes(team, lost);
        let (nonce, unfinished) = (farm.nonce, farm.commands.len());
        self.farms.entry(nonce).or_insert_with(|| {
            self.waiting.extend((0..unfinished as u32).map(|command| (nonce, command)));
            Progress { farm: Some(farm), unfinished: unfinished as u64, ..Progress::default() }
        });
    }

    pub fn has_work(&self) -> bool {
        !self.waiting.is_empty() && !self.free_slots.is_empty()
    }

    /// As many commands as there are free slots, each with its node.
    pub fn deal(&mut self) -> Vec<(u32, Spawn)> {
        let range = ProcRange { least: 1, most: self.waiting.len().try_into().unwrap_or(u32::MAX) };
        let request = Request {
            shape: Shape::Procs { range, labels: Vec::new() },
            job_memory: 0,
            core_memory: 0,
            walltime: None,
        };
        let offers = self.free_slots.iter().map(|(&node, slots)| Offer {
            id: NodeId(node),
            node: &self.nodes[node as usize],
            free: Amount { cores: slots.len() as u32, ..Amount::default() },
        });
        let placement = place(&request, &offers.collect::<Vec<_>>());
        let shares = placement.iter().flat_map(|placement| placement.shares());
        let nodes =
            shares.flat_map(|share| std::iter::repeat_n(share.node.0, share.amount.cores as usize));
        nodes.filter_map(|node| Some((node, self.start_next_on(node)?))).collect()
    }

    fn start_next_on(&mut self, node: u32) -> Option<Spawn> {
        let slots = self.free_slots.get_mut(&node)?;
        let (slot, (nonce, command)) = (slots.pop()?, self.waiting.pop_front()?);
        if slots.is_empty() {
            self.free_slots.remove(&node);
        }
        self.spawned += 1;
        self.running.insert(self.spawned, Running { farm: nonce, command, node, slot });
        let farm = self.farms.get(&nonce)?.farm.as_ref()?;
        Some(Spawn {
            nonce: self.spawned,
            slot,
            arguments: vec![
                "/bin/sh".into(),
                "-c".into(),
                farm.commands.get(command as usize)?.clone(),
            ],
            environment: farm.environment.clone(),
            directory: farm.directory.clone(),
            capture: false,
        })
    }

    pub fn ended(&mut self, nonce: u64, status: i32) {
        let Some(Running { farm, command, node, slot }) = self.running.remove(&nonce) else {
            return;
        };
        self.free_slots.entry(node).or_default().push(slot);
        let Some(progress) = self.farms.get_mut(&farm) else { return };
        progress.unfinished -= 1;
        match status {
            0 => progress.succeeded += 1,
            _ => progress.failed.push(Failed { command, status, node }),
        }
    }

    pub fn lose(&mut self, node: u32, ended_by: Moment) {
        self.free_slots.remove(&node);
        let lost = self.running.extract_if(|_, running| running.node == node);
        self.stranded.extend(lost.map(|(_, lost)| (ended_by, lost)));
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.stranded.front().map(|&(ended_by, _)| ended_by)
    }

    /// No command runs twice at once.
    pub fn take_back_lost(&mut self, now: Moment) {
        while let Some((_, lost)) = self.stranded.pop_front_if(|(ended_by, _)| *ended_by <= now) {
            let Some(progress) = self.farms.get_mut(&lost.farm) else { continue };
            if progress.is_cancelled {
                progress.unfinished -= 1;
            } else {
                progress.repeated += 1;
                self.waiting.push_front((lost.farm, lost.command));
            }
        }
    }

    pub fn report(&mut self, nonce: u64, cancel: bool) -> Option<FarmReport> {
        let progress = self.farms.get_mut(&nonce)?;
        if cancel && !std::mem::replace(&mut progress.is_cancelled, true) {
            let before = self.waiting.len();
            self.waiting.retain(|&(farm, _)| farm != nonce);
            progress.unfinished -= (before - self.waiting.len()) as u64;
        }
        let Progress { succeeded, repeated, .. } = *progress;
        if progress.unfinished > 0 {
            return Some(FarmReport { succeeded, repeated, ..FarmReport::default() });
        }
        progress.farm = None;
        progress.failed.sort_by_key(|failed| failed.command);
        Some(FarmReport { is_over: true, succeeded, repeated, failed: progress.failed.clone() })
    }

    /// For an image, which is never taken once a node is lost.
    pub fn save(&self) -> checkpoint::Farms {
        let (waiting_farms, waiting_commands) = self.waiting.iter().copied().unzip();
        let (farms, running) = (self.farms.clone(), self.running.clone());
        checkpoint::Farms { farms, waiting_farms, waiting_commands, running, spawned: self.spawned }
    }

    pub fn load(saved: checkpoint::Farms, team: &Team) -> Self {
        let checkpoint::Farms { farms, waiting_farms, waiting_commands, running, spawned } = saved;
        let waiting = waiting_farms.into_iter().zip(waiting_commands).collect();
        let mut loaded = Self { farms, waiting, running, spawned, ..Self::default() };
        loaded.learn_nodes(team, &BTreeSet::new());
        let busy: BTreeSet<u32> = loaded.running.values().map(|running| running.slot).collect();
        loaded.free_slots.retain(|_, slots| {
            slots.retain(|slot| !busy.contains(slot));
            !slots.is_empty()
        });
        loaded
    }
}

#[cfg(test)]
mod tests {
    use torsion_proto::wire::node::start::Host;

    use super::*;

    fn dealt(farms: &mut Farms) -> Vec<String> {
        let describe = |(node, spawn): (u32, Spawn)| {
            format!("{} on {node}/{}", spawn.arguments[2].escape_ascii(), spawn.slot)
        };
        farms.deal().into_iter().map(describe).collect()
    }

    #[test]
    fn commands_take_free_slots_and_those_on_a_lost_node_run_again() {
        let hosts = [1, 2].map(|slots| Host { slots, ..Host::default() }).into();
        let farm = Farm {
            nonce: 9,
            commands: ["a", "b", "c", "d"].map(Into::into).into(),
            ..Farm::default()
        };
        let (mut farms, team) = (Farms::default(), Team { hosts, ..Team::default() });
        farms.add(farm.clone(), &team, &BTreeSet::new());
        farms.add(farm, &team, &BTreeSet::new());
        assert_eq!(dealt(&mut farms), ["a on 0/0", "b on 1/1", "c on 1/2"]);
        farms = Farms::load(farms.save(), &team);
        assert!(!farms.has_work());
        farms.ended(3, 7);
        assert_eq!(dealt(&mut farms), ["d on 1/2"]);
        farms.ended(4, 0);
        farms.lose(1, Moment(50));
        farms.ended(2, 0);
        assert!(!farms.has_work() && !farms.report(9, false).unwrap().is_over);
        farms.ended(1, 0);
        farms.take_back_lost(Moment(49));
        assert!(!farms.has_work());
        farms.take_back_lost(Moment(50));
        assert_eq!(dealt(&mut farms), ["b on 0/0"]);
        farms.ended(5, 0);
        let failed = vec![Failed { command: 2, status: 7, node: 1 }];
        assert_eq!(
            farms.report(9, false),
            Some(FarmReport { is_over: true, succeeded: 3, repeated: 1, failed })
        );
    }
}
