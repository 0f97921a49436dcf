//! The jobs that a listing has shown, at about a bit each.

use std::collections::HashMap;

use torsion_proto::{JobId, JobName, JobNumber};

/// Each entry is for 64 jobs, or for 64 members of the array with that number.
#[derive(Default)]
pub struct Seen(HashMap<(Option<JobNumber>, u64), u64>);

impl Seen {
    /// Whether it is new.
    pub fn insert(&mut self, id: &str) -> bool {
        let (array, place) = match JobName::parse(id) {
            Some((JobName::One(JobId { number, index: Some(index) }), _)) => {
                (Some(number), index.into())
            }
            Some((whole, _)) => (None, whole.number()),
            None => return true,
        };
        let (bits, bit) = (self.0.entry((array, place / 64)).or_default(), 1 << (place % 64));
        std::mem::replace(bits, *bits | bit) & bit == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_arrays_and_members_are_told_apart() {
        let (mut seen, ids) =
            (Seen::default(), ["1.s", "65.s", "2[].s", "2[1].s", "2[2].s", "3[1].s"]);
        assert_eq!(ids.map(|id| seen.insert(id)), [true; 6]);
        assert_eq!(ids.map(|id| seen.insert(id)), [false; 6]);
    }
}
