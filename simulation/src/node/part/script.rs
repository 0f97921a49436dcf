//! What a job does, as the text of its script.

use std::fmt;

use itertools::Itertools;

use crate::world::Millis;

/// Many jobs have the same, so that they share it in the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Script {
    pub length: Millis,
    pub status: i32,
}

impl Script {
    pub fn read(text: &[u8]) -> Option<Self> {
        let (_, length, _, status) = str::from_utf8(text).ok()?.split(' ').collect_tuple()?;
        Some(Self { length: length.parse().ok()?, status: status.parse().ok()? })
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "work {} exit {}", self.length, self.status)
    }
}
