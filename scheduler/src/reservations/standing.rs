//! SRCFG. Its times are those of the clock on the wall, whatever daylight saving does to it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::{
    SignedDuration, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};
use strum::{EnumString, VariantNames};
use torsion_proto::Timestamp;

use super::{Access, Reservation, ReservedNode, take_tasks};
use crate::{Name, cluster::Cluster, policy::HostPattern, time::WEEK};

const DAY: u64 = 86_400;

#[derive(Debug, Clone, Default)]
pub(crate) struct Standing {
    pub period: Period,
    /// Empty for every day.
    pub days: Vec<Weekday>,
    /// Seconds on the clock from the period's start, which for a week is Sunday's midnight.
    pub start: u64,
    pub end: u64,
    /// How many occurrences are listed ahead.
    pub depth: Option<usize>,
    pub hosts: Option<HostPattern>,
    pub features: Vec<String>,
    pub partition: Option<Name>,
    pub tasks: Option<u32>,
    /// Not set for whole nodes.
    pub cores_per_task: Option<u32>,
    pub access: Access,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Period {
    #[default]
    #[strum(to_string = "DAY", serialize = "DAILY")]
    Day,
    #[strum(to_string = "WEEK", serialize = "WEEKLY")]
    Week,
    #[strum(to_string = "INFINITY", serialize = "INFINITE")]
    Infinity,
}

impl Standing {
    pub fn reserves_nothing(&self) -> bool {
        self.hosts.is_none() && self.tasks.is_none()
    }

    pub(super) fn depth(&self) -> usize {
        self.depth.unwrap_or(2)
    }

    /// Those that have not ended: a label, a start and an end. They go on for two weeks at least,
    /// so that every gap that opens within a week is seen to close.
    pub(super) fn occurrences(
        &self,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Vec<(String, Timestamp, Option<Timestamp>)> {
        let length = match self.period {
            _ if self.reserves_nothing() => return Vec::new(),
            Period::Infinity => return vec![("0".into(), now, None)],
            Period::Day => DAY,
            Period::Week => 7 * DAY,
        };
        // An end that is not after the start lies in the next period, as for a night shift.
        let end = if self.end > self.start { self.end } else { self.end + length };
        let on_the_clock = |date: Date, seconds: u64| {
            let time =
                date.to_datetime(Time::MIN).checked_add(SignedDuration::from_secs(seconds as i64));
            Some(zone.to_timestamp(time.ok()?).ok()?.as_second())
        };
        let Ok(instant) = jiff::Timestamp::from_second(now) else { return Vec::new() };
        let dates = zone.to_datetime(instant).date().saturating_sub(15.days()).series(1.day());
        let dates = dates.filter(|date| match self.period {
            Period::Week => date.weekday() == Weekday::Sunday,
            _ => self.days.is_empty() || self.days.contains(&date.weekday()),
        });
        let all = dates.map_while(|date| {
            let label = date.strftime("%Y%m%d").to_string();
            Some((label, on_the_clock(date, self.start)?, Some(on_the_clock(date, end)?)))
        });
        let coming = (1..).zip(all.filter(|&(_, _, end)| end > Some(now)));
        let wanted = coming.take_while_inclusive(|&(count, (_, start, _))| {
            count < self.depth() || start < now + 2 * WEEK
        });
        wanted.map(|(_, occurrence)| occurrence).collect()
    }

    /// A count of tasks goes first to nodes that are up, in no other reservation and clear of
    /// jobs. `kept` is the choice so far, which stands unless other jobs are in its way; `usual` is
    /// the last occurrence's, since long jobs need some nodes that are never reserved.
    pub(super) fn choose_nodes(
        &self,
        occurrence: &Reservation,
        (kept, usual): (&[ReservedNode], &[ReservedNode]),
        cluster: &Cluster,
        taken: &BTreeSet<&Name>,
        now: Timestamp,
    ) -> Vec<ReservedNode> {
        let suited = cluster.hosts.values().filter(|host| {
            self.hosts.as_ref().is_none_or(|hosts| hosts.matches(&host.node.name))
                && self.partition.as_ref().is_none_or(|name| **name == *host.partition())
                && host.node.has_labels(&self.features)
        });
        if self.tasks.is_none() {
            return take_tasks(suited, self.cores_per_task, None).0;
        }
        let (window, [kept, usual]) = (occurrence.window(), [kept, usual].map(cores_by_node));
        let ordered = suited.sorted_by_cached_key(|host| {
            let (name, all) = (&host.node.name, host.node.capacity.cores);
            let running = || host.running().filter(|tenant| tenant.overlaps(window, now));
            let outsiders = running().filter(|t| !occurrence.admits(&t.terms, t.window));
            let left = outsiders.fold(all, |left, t| left.saturating_sub(t.amount.cores));
            let stands = kept.get(name).is_some_and(|cores| cores.unwrap_or(all) <= left);
            let is_familiar = kept.contains_key(name) || usual.contains_key(name);
            let is_booked = host.timeline.peak(window, now).cores > 0;
            let is_busy = running().next().is_some();
            (!host.node.available, taken.contains(name), !stands, is_busy, !is_familiar, is_booked)
        });
        take_tasks(ordered, self.cores_per_task, self.tasks).0
    }
}

fn cores_by_node(nodes: &[ReservedNode]) -> BTreeMap<&Name, Option<u32>> {
    nodes.iter().map(|node| (&node.name, node.cores)).collect()
}
