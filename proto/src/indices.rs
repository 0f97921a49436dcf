//! Sets of small numbers kept as ranges: an array's members, a node's slots.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::{BitAnd, BitOr, Range, Sub},
    str::FromStr,
};

use itertools::Itertools;
use range_collections::RangeSet2;

use crate::{id::digits, limits, wire::store};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Indices(RangeSet2<u32>);

impl Indices {
    pub fn one(index: u32) -> Self {
        (index..index.saturating_add(1)).into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.ranges().map(|range| range.len() as u64).sum()
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.contains(&index)
    }

    pub fn first(&self) -> Option<u32> {
        self.0.boundaries().first().copied()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.0.boundaries().iter().tuples().map(|(&start, &end)| start..end)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges().flatten()
    }

    /// The lowest `count` numbers, or all if there are fewer.
    pub fn lowest(&self, mut count: u64) -> Self {
        for range in self.ranges() {
            if count <= range.len() as u64 {
                return self & &Self::from(0..range.start + count as u32);
            }
            count -= range.len() as u64;
        }
        self.clone()
    }

    pub fn add(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    pub fn remove(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }
}

impl Hash for Indices {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.boundaries().hash(state);
    }
}

impl From<Range<u32>> for Indices {
    fn from(range: Range<u32>) -> Self {
        Self(range.into())
    }
}

impl FromIterator<Range<u32>> for Indices {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        // Merging in pairs keeps a long list from costing its square.
        ranges.into_iter().map(Self::from).tree_reduce(|a, b| &a | &b).unwrap_or_default()
    }
}

impl BitAnd for &Indices {
    type Output = Indices;
    fn bitand(self, other: Self) -> Indices {
        Indices(self.0.intersection(&other.0))
    }
}

impl BitOr for &Indices {
    type Output = Indices;
    fn bitor(self, other: Self) -> Indices {
        Indices(self.0.union(&other.0))
    }
}

impl Sub for &Indices {
    type Output = Indices;
    fn sub(self, other: Self) -> Indices {
        Indices(self.0.difference(&other.0))
    }
}

impl From<&Indices> for store::Indices {
    fn from(indices: &Indices) -> Self {
        Self { boundaries: indices.0.boundaries().to_vec() }
    }
}

impl From<store::Indices> for Indices {
    fn from(stored: store::Indices) -> Self {
        stored.boundaries.into_iter().tuples().map(|(start, end)| start..end).collect()
    }
}

/// `0-3,5`
impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self.ranges().format_with(",", |range, write| match range.len() {
            1 => write(&range.start),
            _ => write(&format_args!("{}-{}", range.start, range.end - 1)),
        });
        write!(f, "{ranges}")
    }
}

impl FromStr for Indices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let index = |text: &str| digits::<i32>(text.trim()).map(i32::unsigned_abs);
            match (index(first), index(last)) {
                (Some(first), Some(last)) if first <= last => Ok(first..last + 1),
                (Some(_), Some(_)) => Err(format!("the range {item} runs backwards")),
                _ => Err(format!("{item:?} is neither an index nor a range such as 1-10")),
            }
        };
        text.split(',').map(range).collect()
    }
}

/// The argument of `qsub -t`: `1-10,20%4`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ArrayRequest {
    pub members: Indices,
    /// How many members may run at once.
    pub slot_limit: Option<u32>,
}

impl FromStr for ArrayRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (members, slot_limit) = match text.split_once('%') {
            None => (text, None),
            Some((members, limit)) => {
                let limit = digits(limit.trim()).filter(|&limit| limit > 0);
                (members, Some(limit.ok_or("the slot limit after % must be 1 or more")?))
            }
        };
        let members: Indices = members.parse()?;
        if members.len() > limits::ARRAY_MEMBERS {
            return Err(format!("an array has at most {} members", limits::ARRAY_MEMBERS));
        }
        Ok(Self { members, slot_limit })
    }
}

impl fmt::Display for ArrayRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.members.fmt(f)?;
        self.slot_limit.map_or(Ok(()), |limit| write!(f, "%{limit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_and_print_in_order() {
        let array: ArrayRequest = "7,0-2, 2-3%4".parse().unwrap();
        assert_eq!(array.to_string(), "0-3,7%4");
        assert_eq!(array.members.len(), 5);
    }

    #[test]
    fn lowest_takes_from_the_front() {
        let indices: Indices = "2-3,7,9-12".parse().unwrap();
        let lowest = |count| indices.lowest(count).to_string();
        assert_eq!([0, 1, 3, 4, 99].map(lowest), ["", "2", "2-3,7", "2-3,7,9", "2-3,7,9-12"]);
    }

    #[test]
    fn nonsense_is_refused() {
        for bad in ["", "5-1", "abc", "1-", "-1", "1,,2", "1%0", "1%", "4294967295", "0-10000000"] {
            assert!(bad.parse::<ArrayRequest>().is_err(), "{bad}");
        }
    }
}
