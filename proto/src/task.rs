//! How a job's slots and tasks are numbered.

use std::ops::Range;

/// In a job's environment: the socket of its node's MOM.
pub const SOCKET_VARIABLE: &str = "PBS_MOMSOCKET";
/// In a job's environment: marks its processes on that node.
pub const COOKIE_VARIABLE: &str = "PBS_JOBCOOKIE";

/// The job's script, which counts as a task on slot 0.
pub const SCRIPT_TASK: u32 = 1;

/// Slots are numbered through the job's nodes in order. A task's id tells its slot, so each node
/// hands out ids by itself, and anyone can tell where a task is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Slots {
    /// For each node, the slot after its last.
    ends: Vec<u32>,
}

impl Slots {
    pub fn new(per_node: impl IntoIterator<Item = u32>) -> Self {
        let ends = per_node.into_iter().scan(0u32, |end, slots| {
            *end = end.saturating_add(slots);
            Some(*end)
        });
        Self { ends: ends.collect() }
    }

    pub fn count(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn on_node(&self, node: u32) -> Range<u32> {
        let end_of =
            |node: Option<u32>| node.and_then(|node| self.ends.get(node as usize).copied());
        end_of(Some(node)).map_or(0..0, |end| end_of(node.checked_sub(1)).unwrap_or(0)..end)
    }

    pub fn node_of(&self, slot: u32) -> Option<u32> {
        (slot < self.count()).then(|| self.ends.partition_point(|&end| end <= slot) as u32)
    }

    /// The id of a task on `slot`, after `earlier` others there; `None` when ids run out.
    pub fn task(&self, slot: u32, earlier: u32) -> Option<u32> {
        earlier.checked_mul(self.count())?.checked_add(slot)?.checked_add(SCRIPT_TASK + 1)
    }

    pub fn slot_of(&self, task: u32) -> Option<u32> {
        match task {
            SCRIPT_TASK => Some(0),
            _ => task.checked_sub(SCRIPT_TASK + 1)?.checked_rem(self.count()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tasks_id_leads_back_to_its_slot_and_node() {
        let slots = Slots::new([2, 3, 1]);
        assert_eq!([0, 1, 2, 3].map(|node| slots.on_node(node)), [0..2, 2..5, 5..6, 0..0]);
        assert_eq!(
            [0, 1, 2, 5, 6].map(|slot| slots.node_of(slot)),
            [Some(0), Some(0), Some(1), Some(2), None]
        );
        assert_eq!(
            [(0, 0), (5, 0), (4, 2)].map(|(slot, earlier)| slots.task(slot, earlier).unwrap()),
            [2, 7, 18]
        );
        assert_eq!(
            [0, 1, 7, 18].map(|task| slots.slot_of(task)),
            [None, Some(0), Some(5), Some(4)]
        );
    }
}
