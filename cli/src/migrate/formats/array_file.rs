//! An `.AR` file: how far an array has come.

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use torsion_proto::{ArrayRequest, Indices, attributes::Milestone, limits};

use super::{binary, xml};

/// In the binary form: numbers, names, and then the ranges of members that are still to be made.
mod layout {
    pub const VERSION: i32 = 4;
    pub const RANGE_COUNT: usize = 3264;
    pub const RANGES: usize = 3268;
    pub const RANGE_SIZE: usize = 32;
    pub const FIRST: usize = 24;
    pub const LAST: usize = 28;
}

/// By their names in XML, and their places in the binary form.
const NUMBERS: [(&str, usize); 6] = [
    ("number_jobs", 8),
    ("slot_limit", 12),
    ("jobs_done", 20),
    ("number_started", 28),
    ("number_failed", 32),
    ("number_successful", 36),
];

#[derive(Debug)]
pub struct ArrayFile {
    pub total: u64,
    pub slot_limit: Option<u32>,
    /// By `Milestone`.
    reached: [u64; 4],
    /// Torque makes members from the template a few at a time. These have no file yet.
    pub unmade: Indices,
}

impl ArrayFile {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (numbers, unmade) =
            if xml::is_xml(bytes) { from_xml(bytes)? } else { from_binary(bytes)? };
        ensure!(unmade.len() <= limits::ARRAY_MEMBERS, "it has too many members");
        // No slot limit is -1.
        let counts = numbers.into_iter().map(|number| u32::try_from(number).unwrap_or(0));
        let [total, slot_limit, done, started, failed, succeeded] =
            counts.collect_array().context("it is cut short")?;
        Ok(Self {
            total: total.into(),
            slot_limit: Some(slot_limit).filter(|&limit| limit > 0),
            reached: [started, succeeded, failed, done].map(u64::from),
            unmade,
        })
    }

    pub fn reached(&self, milestone: Milestone) -> u64 {
        self.reached[milestone as usize]
    }
}

fn from_xml(bytes: &[u8]) -> Result<(Vec<i32>, Indices)> {
    let leaves = xml::leaves(bytes, "array")?;
    let text = |name| xml::text(&leaves, "array", name);
    let number = |name| text(name).and_then(|text| text.parse::<i32>().ok());
    let numbers =
        NUMBERS.map(|(name, _)| number(name).with_context(|| format!("it has no {name}")));
    let unmade = match (text("range"), number("highest_id_created")) {
        (Some(range), Some(highest)) if !range.is_empty() => {
            let all: ArrayRequest = range.parse().map_err(|why: String| anyhow!(why))?;
            &all.members - &Indices::from(0..u32::try_from(highest).map_or(0, |last| last + 1))
        }
        _ => {
            let tokens = leaves.iter().filter(|leaf| leaf.parent == "tokens");
            let range = |token: &xml::Leaf| members(token.number("start")?, token.number("end")?);
            tokens.filter_map(range).collect()
        }
    };
    Ok((numbers.into_iter().try_collect()?, unmade))
}

fn from_binary(bytes: &[u8]) -> Result<(Vec<i32>, Indices)> {
    use binary::{int, length};
    use layout::*;
    let count = length(bytes, RANGE_COUNT).unwrap_or(0);
    let is_known = int(bytes, 0)? == VERSION && bytes.len() == RANGES + count * RANGE_SIZE;
    ensure!(is_known, "it is not laid out as an array's file is; {}", binary::REMEDY);
    let range = |one: &[u8]| members(int(one, FIRST).ok()?, int(one, LAST).ok()?);
    let unmade = bytes[RANGES..].chunks(RANGE_SIZE).filter_map(range).collect();
    Ok((NUMBERS.iter().map(|&(_, at)| int(bytes, at)).try_collect()?, unmade))
}

fn members(first: i32, last: i32) -> Option<std::ops::Range<u32>> {
    Some(u32::try_from(first).ok()?..u32::try_from(last).ok()? + 1).filter(|all| !all.is_empty())
}
