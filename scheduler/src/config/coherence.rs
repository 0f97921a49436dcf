//! Settings that are sound by themselves, but come to nothing with the rest of the file.

use itertools::Itertools;
use strum::VariantArray;

use super::{Reader, Severity};
use crate::{
    Factor, Flag, Kind,
    policy::{Allocation, BackfillChoice, FairshareMetric, SetChoice, Style, Tenure},
};

impl Reader<'_> {
    pub(super) fn check_as_a_whole(&mut self) {
        self.check_standing();
        self.check_nodes();
        self.check_priorities();
        self.check_backfill();
        self.check_preemption();
        self.check_access();
    }

    pub(super) fn idle_if(&mut self, condition: bool, applies: impl Fn(&str) -> bool, why: &str) {
        self.remark_on_all(|setting| condition && applies(setting), Severity::NoEffect, why);
    }

    fn check_standing(&mut self) {
        let empty = self.policy.standing.iter().filter(|(_, rule)| rule.reserves_nothing());
        for prefix in empty.map(|(name, _)| format!("SRCFG[{name}] ")).collect_vec() {
            let why = "the reservation has neither HOSTLIST nor TASKCOUNT, so it reserves nothing";
            self.idle_if(true, |setting| setting.starts_with(&prefix), why);
        }
    }

    fn check_nodes(&mut self) {
        let (sets, allocation) = (self.policy.nodes.sets.clone(), self.policy.nodes.allocation);
        let is_on = sets.choice != SetChoice::None;
        let is_about_sets = |name: &str| name.starts_with("NODESET") && name != "NODESETPOLICY";
        self.idle_if(!is_on, is_about_sets, "NODESETPOLICY is not set");
        if is_on && sets.features.is_empty() {
            let why = "name the features that make the sets, in NODESETLIST";
            self.remark_on_all(|name| name == "NODESETPOLICY", Severity::Error, why);
        }
        let ranks_nodes = |name: &str| {
            name.starts_with("NODECFG")
                && (name.ends_with(" PRIORITY") || name.ends_with(" PRIORITYF"))
        };
        let why = "NODEALLOCATIONPOLICY is not PRIORITY";
        self.idle_if(allocation != Allocation::Priority, ranks_nodes, why);
    }

    fn check_priorities(&mut self) {
        let weights = self.policy.weights.clone();
        let is_off = self.policy.fairshare.metric == FairshareMetric::None;
        let is_fairshare = |name: &str| {
            (name.starts_with("FS") && name != "FSPOLICY") || name.ends_with(" FSTARGET")
        };
        self.idle_if(is_off, is_fairshare, "FSPOLICY is not set, so no usage is counted");
        for kind in Kind::VARIANTS {
            for (prefix, attribute) in [("", " PRIORITY"), ("FS", " FSTARGET")] {
                let Ok(factor) = format!("{prefix}{kind}").parse::<Factor>() else { continue };
                let component = factor.component();
                let unweighted = if weights.factors.get(&factor).is_none_or(|w| w.weight == 0.0) {
                    factor.to_string()
                } else if weights.components.get(&component).is_none_or(|w| w.weight == 0.0) {
                    component.to_string()
                } else {
                    continue;
                };
                let entry = format!("{kind}CFG[");
                let applies = |name: &str| name.starts_with(&entry) && name.ends_with(attribute);
                self.idle_if(true, applies, &format!("{unweighted}WEIGHT is 0"));
            }
        }
    }

    fn check_preemption(&mut self) {
        let entries = self.policy.credentials.values().flat_map(|entries| entries.values());
        let has_preemptor = entries
            .chain([&self.policy.system])
            .any(|entry| entry.flags.contains(&Flag::Preemptor));
        let why = "no QFLAGS or JOBFLAGS makes any job a PREEMPTOR";
        self.idle_if(
            !has_preemptor,
            |name| name.rsplit(' ').next().is_some_and(|last| last.contains("PREEMPT")),
            why,
        );
    }

    fn check_backfill(&mut self) {
        let (backfill, bookings) = (self.policy.backfill, self.policy.bookings.clone());
        let ranks = matches!(backfill.choice, BackfillChoice::BestFit | BackfillChoice::Greedy);
        self.idle_if(!ranks, |name| name == "BACKFILLMETRIC", "only BESTFIT and GREEDY use it");
        let is_half = (backfill.chunk_cores == 0) != (backfill.chunk_seconds == 0);
        let why = "chunking needs both BFCHUNKSIZE and BFCHUNKDURATION";
        self.idle_if(is_half, |name| name.starts_with("BFCHUNK"), why);
        let is_moot = self.policy.style == Style::Balanced && bookings.tenure == Tenure::Highest;
        let why = "the balanced policy keeps only its promise to the oldest job";
        self.idle_if(is_moot, |name| name == "RESERVATIONPOLICY", why);
        // Maui's first bucket holds every QOS until it is given a list.
        for (index, bucket) in bookings.buckets.iter().filter(|(_, bucket)| bucket.qos.is_empty()) {
            let setting = format!("RESERVATIONDEPTH[{index}]");
            match bucket.depth.filter(|_| &**index == "0") {
                Some(depth) => self.policy.bookings.depth = depth,
                None => self.idle_if(true, |name| name == setting, "it has no RESERVATIONQOSLIST"),
            }
        }
    }
}
