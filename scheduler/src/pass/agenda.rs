//! Whether a pass is needed, and when the next one is. Most events end here.

use torsion_proto::{JobNumber, Timestamp};

use crate::Name;

#[derive(Debug, Clone, Default)]
pub(crate) struct Agenda {
    /// Whether anything but the arrival of jobs has happened since the last pass.
    pub(super) changed: bool,
    pub(super) arrivals: Vec<JobNumber>,
    /// Whether the last pass left a job waiting for which there was room.
    pub held_back: bool,
    pub(super) due: Option<Timestamp>,
    pub(super) last_pass: Timestamp,
    pub(super) last_end: Option<Timestamp>,
    /// The balanced policy: whose job was the last to start as the oldest.
    pub(super) last_served: Option<Name>,
}

impl Agenda {
    pub fn changed(&mut self) {
        self.changed = true;
    }

    pub fn arrived(&mut self, number: JobNumber) {
        self.arrivals.push(number);
    }

    pub fn job_ended(&mut self, now: Timestamp) {
        self.last_end = Some(now);
        self.changed();
    }

    pub fn cores_unloaded(&mut self) {
        self.changed |= self.held_back;
    }

    /// Free memory moves a little with every report, so this brings one pass a second at most.
    pub fn memory_unloaded(&mut self) {
        if self.held_back {
            self.wake_at(self.last_pass + 1);
        }
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}
