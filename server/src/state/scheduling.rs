//! What is stored for the scheduler: its policy, admins' reservations, and its ledger.

use std::collections::BTreeSet;

use torsion_proto::{Timestamp, attributes::ServerAttribute};
use torsion_scheduler::{
    History, Load, Name, NodeId,
    config::{self, Finding, Severity},
    reservations::Reservation,
};

use super::State;

pub const POLICY_FILE: &str = "maui.cfg";

/// The ledger is one record, so the larger it is the less often it is stored.
const ACCOUNTS_PER_SECOND: usize = 20;
const LONGEST_LEDGER_DELAY: usize = 60;

#[derive(Default)]
pub struct Scheduling {
    /// The maui.cfg in force; `None` under the default policy.
    pub text: Option<String>,
    pub findings: Vec<Finding>,
    /// Why the file on disk is not the one in force. Not stored: each server reads the file.
    pub rejection: Vec<String>,
    /// Of the stored reservations.
    ends: BTreeSet<(Timestamp, Name)>,
    /// A job has started or ended since the ledger was stored.
    pub is_ledger_behind: bool,
    ledger_rests_until: Timestamp,
    /// The ledger that is being stored comes from the scheduler, which need not load it again.
    pub is_ledger_own: bool,
}

impl Scheduling {
    /// False only if an earlier release stored a file that this one cannot follow.
    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Error)
    }

    pub fn ledger_due(&self) -> Option<Timestamp> {
        self.is_ledger_behind.then_some(self.ledger_rests_until)
    }

    pub fn next_to_lapse(&self) -> Option<(Timestamp, Name)> {
        self.ends.first().cloned()
    }
}

impl State {
    /// To be called when a node has reported its health.
    pub fn load_changed(&mut self, id: NodeId) {
        let link = self.nodes.link(id);
        let heeded = link.filter(|_| !self.server.is_on(ServerAttribute::IgnoreNodeLoad));
        let load = heeded.map(|link| &link.health).map(|health| Load {
            cores: if health.load.is_finite() { health.load.max(0.0).into() } else { 0.0 },
            memory: health.memory_bytes.saturating_sub(health.available_memory_bytes),
        });
        self.scheduler.set_load(id, load);
    }

    pub(super) fn put_policy(&mut self, text: Option<String>) {
        let reading = text.as_deref().map(|text| config::read(POLICY_FILE, text));
        let (policy, findings) = reading.map(|r| (r.policy, r.findings)).unwrap_or_default();
        self.scheduler.set_policy(policy.unwrap_or_default());
        (self.scheduling.text, self.scheduling.findings) = (text, findings);
    }

    pub(super) fn put_reservation(&mut self, reservation: Reservation) {
        self.scheduling.ends.retain(|(_, name)| *name != reservation.name);
        self.scheduling.ends.extend(reservation.end.map(|end| (end, reservation.name.clone())));
        match reservation.standing {
            true => self.scheduler.skip_occurrence(reservation),
            false => self.scheduler.add_reservation(reservation),
        }
    }

    pub(super) fn remove_reservation(&mut self, name: &str) {
        self.scheduling.ends.retain(|(_, other)| **other != *name);
        self.scheduler.remove_reservation(name);
    }

    pub(super) fn put_ledger(&mut self, history: History) {
        let rest = (1 + history.accounts.len() / ACCOUNTS_PER_SECOND).min(LONGEST_LEDGER_DELAY);
        self.scheduling.ledger_rests_until = history.as_of.saturating_add(rest as Timestamp);
        self.scheduling.is_ledger_behind = false;
        match std::mem::take(&mut self.scheduling.is_ledger_own) {
            true => self.scheduler.catch_up(history.as_of),
            false => self.scheduler.load_history(history),
        }
    }
}
