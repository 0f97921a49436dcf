//! The settings that stand alone on a line.

use super::{
    Applied, Reader, Remark, STYLE, error, no_effect, note,
    syntax::Statement,
    unsupported,
    values::{choice, method, number, seconds, switch, whole, words},
};
use crate::{
    AdminLevel, Component, Factor,
    policy::{Allocation, BackfillChoice, DEFAULT, FairshareMetric, Style, Weight},
};

/// Bounds the memory that fairshare takes for each credential.
const MOST_INTERVALS: usize = 1000;

/// For suggestions, beside the settings that have a default.
const COMMON: [&str; 14] = [
    "USERCFG",
    "GROUPCFG",
    "ACCOUNTCFG",
    "CLASSCFG",
    "QOSCFG",
    "NODECFG",
    "SRCFG",
    "SYSCFG",
    "MAXJOBPERUSER",
    "USERWEIGHT",
    "GROUPWEIGHT",
    "QOSWEIGHT",
    "XFACTORWEIGHT",
    "FSUSERWEIGHT",
];

impl Reader<'_> {
    pub(super) fn parameter(&mut self, statement: &Statement) -> Applied {
        let Statement { name, index, value, .. } = statement;
        let is_bucket = matches!(name.as_str(), "RESERVATIONDEPTH" | "RESERVATIONQOSLIST");
        let is_for_partition = index.is_some() && !is_bucket;
        match self.global(statement) {
            Some(Ok(())) if is_for_partition => {
                error("a setting for one partition is not supported")
            }
            Some(applied) => applied,
            None => {
                let known = self.policy.in_effect.keys().map(String::as_str).chain(COMMON);
                unsupported::parameter(name, value, &known.collect::<Vec<_>>())
            }
        }
    }

    /// `None` if the name is not one that takes effect.
    fn global(&mut self, statement: &Statement) -> Option<Applied> {
        let Statement { name, index, value, .. } = statement;
        if let Some((weight, is_cap)) = self.weight(name) {
            let slot = if is_cap { &mut weight.cap } else { &mut weight.weight };
            return Some(number(value).map(|number| *slot = number).map_err(Into::into));
        }
        self.old_limit(statement).or_else(|| self.named(name, index.as_deref(), value).transpose())
    }

    fn weight(&mut self, name: &str) -> Option<(&mut Weight, bool)> {
        let stem = name.strip_suffix("WEIGHT").or(name.strip_suffix("CAP"))?;
        let stem = match stem {
            "RESOURCE" => "RES",
            "SERV" | "SERVICEW" => "SERVICE",
            "TARG" => "TARGET",
            "DIRECTSPEC" => "CRED",
            "UFS" => "FSUSER",
            "GFS" => "FSGROUP",
            "AFS" => "FSACCOUNT",
            "XF" => "XFACTOR",
            other => other,
        };
        let weights = &mut self.policy.weights;
        let weight = match stem.parse::<Component>() {
            Ok(component) => weights.components.entry(component).or_default(),
            Err(_) => weights.factors.entry(stem.parse::<Factor>().ok()?).or_default(),
        };
        Some((weight, name.ends_with("CAP")))
    }

    fn named(
        &mut self,
        name: &str,
        index: Option<&str>,
        value: &str,
    ) -> Result<Option<()>, Remark> {
        let policy = &mut self.policy;
        let word = value.to_uppercase();
        match name {
            STYLE => drop(choice::<Style>(value)?),
            "PREEMPTPOLICY" | "PREEMPTIONPOLICY" => policy.preemption.method = method(value)?,
            "JOBPREEMPTMINACTIVETIME" => policy.preemption.least_run = seconds(value)?,
            "ENABLEPOSUSERPRIORITY" => policy.weights.users_may_raise = switch(value)?,
            "BACKFILLPOLICY" | "BACKFILLTYPE" if word == "PREEMPT" => {
                policy.backfill.choice = BackfillChoice::FirstFit;
                note(
                    "it acts as FIRSTFIT: backfill delays no booking, so it need not be preempted",
                )?;
            }
            "BACKFILLPOLICY" | "BACKFILLTYPE" => {
                policy.backfill.choice = match switch(value) {
                    Ok(true) => BackfillChoice::FirstFit,
                    Ok(false) => BackfillChoice::None,
                    Err(_) => choice(value)?,
                }
            }
            "BACKFILLMETRIC" => policy.backfill.metric = choice(value)?,
            "BACKFILLDEPTH" => policy.backfill.depth = whole(value)?,
            "BACKFILLMAXSCHEDULES" => policy.backfill.most_schedules = whole(value)?,
            "BFCHUNKSIZE" => policy.backfill.chunk_cores = whole(value)?,
            "BFCHUNKDURATION" => policy.backfill.chunk_seconds = seconds(value)?,
            "RESERVATIONPOLICY" => policy.bookings.tenure = choice(value)?,
            "RESERVATIONDEPTH" => match index {
                None => policy.bookings.depth = whole(value)?,
                Some(index) => {
                    policy.bookings.buckets.entry(index.into()).or_default().depth =
                        Some(whole(value)?)
                }
            },
            "RESERVATIONQOSLIST" => {
                let bucket =
                    policy.bookings.buckets.entry(index.unwrap_or("0").into()).or_default();
                bucket.qos = words(value)
                    .filter(|qos| !matches!(*qos, "ALL" | "[ALL]"))
                    .map(Into::into)
                    .collect();
            }
            "FSPOLICY" => self.fairshare_policy(&word)?,
            "FSINTERVAL" => match seconds(value)? {
                0 => return error("an interval needs at least one second"),
                interval => policy.fairshare.interval = interval,
            },
            "FSDEPTH" => match whole(value)? {
                depth @ 1..=MOST_INTERVALS => policy.fairshare.depth = depth,
                _ => return error(format!("it must be from 1 to {MOST_INTERVALS}")),
            },
            "FSDECAY" => match number(value)? {
                decay @ 0.0..=1.0 => policy.fairshare.decay = decay,
                _ => return error("it must be from 0 to 1"),
            },
            "XFMINWCLIMIT" => policy.weights.least_walltime = seconds(value)?,
            "ENABLENEGJOBPRIORITY" => policy.weights.allow_negative = switch(value)?,
            "REJECTNEGPRIOJOBS" => policy.weights.reject_negative = switch(value)?,
            "JOBPRIOACCRUALPOLICY" => match word.as_str() {
                "ALWAYS" | "QUEUEPOLICY" => policy.weights.always_accrue = word == "ALWAYS",
                "FULLPOLICY" => note("a job's wait counts unless an idle limit blocks it")?,
                _ => return error("it must be ALWAYS, QUEUEPOLICY or FULLPOLICY"),
            },
            "ADMIN1" | "ADMINS" => self.admins(AdminLevel::Full, value),
            "ADMINHOSTS" | "ADMINHOST" => self.admin_hosts(value)?,
            "ADMIN2" => self.admins(AdminLevel::Jobs, value),
            "ADMIN3" => self.admins(AdminLevel::Viewing, value),
            "RESOURCELIMITPOLICY" | "RESLIMITPOLICY" => self.resource_limits(&word)?,
            "WCVIOLATIONACTION" if word == "CANCEL" => {}
            "WCVIOLATIONACTION" => return error("a job past its walltime can only be cancelled"),
            "JOBMAXOVERRUN" => policy.system.overrun = Some(seconds(value)?),
            "JOBNODEMATCHPOLICY" => {
                // Every request is matched exactly, so there is nothing to switch on.
                if !words(&word).all(|word| word == "EXACTNODE" || word == "EXACTPROC") {
                    return error("it must be EXACTNODE or EXACTPROC");
                }
            }
            "NODEACCESSPOLICY" => self.node(DEFAULT, "ACCESS", value)?,
            "NODEMAXLOAD" => self.node(DEFAULT, "MAXLOAD", value)?,
            "NODEALLOCATIONPOLICY" => match word.as_str() {
                "CONTIGUOUS" | "MAXBALANCE" | "LOCAL" => {
                    policy.nodes.allocation = Allocation::FirstAvailable;
                    note("it is not supported, so nodes are taken in their order")?;
                }
                _ => policy.nodes.allocation = choice(value)?,
            },
            "NODEAVAILABILITYPOLICY" => self.availability(&word)?,
            "NODESETPOLICY" => policy.nodes.sets.choice = choice(value)?,
            "NODESETATTRIBUTE" if word == "FEATURE" => {}
            "NODESETATTRIBUTE" => return error("only sets by FEATURE are supported"),
            "NODESETLIST" => policy.nodes.sets.features = words(value).map(Into::into).collect(),
            "NODESETDELAY" => policy.nodes.sets.binding = seconds(value)? > 0,
            "SERVERMODE" if word == "TEST" || word == "MONITOR" => {
                return no_effect("jobs really start; to try a policy first, use torsion sim");
            }
            _ => return Ok(None),
        }
        Ok(Some(()))
    }

    fn fairshare_policy(&mut self, word: &str) -> Applied {
        let fairshare = &mut self.policy.fairshare;
        fairshare.relative = word.ends_with('%');
        let word = word.trim_end_matches('%');
        fairshare.metric = match word {
            "PSDEDICATED" | "UTILIZEDPS" | "PSUTILIZED" | "ON" | "TRUE" => {
                FairshareMetric::DedicatedPs
            }
            "PESDEDICATED" => FairshareMetric::DedicatedPes,
            "OFF" | "FALSE" => FairshareMetric::None,
            _ => choice(word)?,
        };
        if word.contains("UTILIZED") {
            note("jobs are charged for the cores they hold, used or not")
        } else {
            Ok(())
        }
    }

    /// `COMBINED`, or for each resource: `DEDICATED:PROCS COMBINED:MEM`.
    fn availability(&mut self, text: &str) -> Applied {
        let nodes = &mut self.policy.nodes;
        for item in text.split([' ', ',']).filter(|item| !item.is_empty()) {
            let (policy, resource) = item.split_once(':').unwrap_or((item, ""));
            let heeds = match policy {
                "DEDICATED" => false,
                "COMBINED" | "UTILIZED" => true,
                _ => return error(format!("{policy:?} is not DEDICATED, COMBINED or UTILIZED")),
            };
            match resource {
                "PROC" | "PROCS" => nodes.heed_load = heeds,
                "MEM" => nodes.heed_memory = heeds,
                "" | "[DEFAULT]" => (nodes.heed_load, nodes.heed_memory) = (heeds, heeds),
                "SWAP" | "DISK" => {}
                _ => return error(format!("{resource:?} is not PROCS, MEM, SWAP or DISK")),
            }
        }
        if text.contains("UTILIZED") {
            note("it acts as COMBINED: no core is given out twice")
        } else {
            Ok(())
        }
    }
}
