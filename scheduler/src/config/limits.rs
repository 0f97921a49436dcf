//! The many spellings of limits.

use super::{
    Applied, Reader, Remark, error, no_effect,
    syntax::Statement,
    values::{choice, credential_name, seconds, switch, whole},
};
use crate::{
    Kind, Measure, Stage,
    policy::{DEFAULT, Limit},
};

fn measure(word: &str) -> Option<Measure> {
    Some(match word {
        "JOB" | "JOBS" => Measure::Jobs,
        "PROC" | "PROCS" => Measure::Cores,
        "NODE" | "NODES" => Measure::Nodes,
        "PE" => Measure::Equivalents,
        "MEM" => Measure::Megabytes,
        "PS" | "PROCSECOND" => Measure::CoreSeconds,
        "WC" | ".WCLIMIT" | "JOBWALLTIME" => Measure::Walltime,
        _ => return None,
    })
}

/// What `MAXIJOB`, `MAXJOBQUEUEDPERUSER` or `MAXPROCPERJOB` limits, and for each of what.
pub(super) fn subject(name: &str) -> Option<(Stage, Measure, Option<Kind>)> {
    let rest = name.strip_prefix("MAX")?;
    let (what, per) = rest.split_once("PER").map_or((rest, None), |(what, per)| (what, Some(per)));
    let staged = |stage, word: Option<&str>| Some((stage, measure(word?)?));
    let (stage, measure) = match what {
        ".WCLIMIT" | "JOBWALLTIME" => (Stage::OneJob, Measure::Walltime),
        _ => staged(Stage::Running, Some(what))
            .or_else(|| staged(Stage::Idle, what.strip_prefix('I').or(what.strip_suffix("QUEUED"))))
            .or_else(|| staged(Stage::OneJob, what.strip_prefix(['J', '.'])))?,
    };
    match per {
        None => Some((stage, measure, None)),
        Some("JOB") => Some((Stage::OneJob, measure, None)),
        Some(kind) => Some((stage, measure, Some(kind.parse().ok()?))),
    }
}

/// `HARD` or `SOFT,HARD`, where -1 lifts a limit that DEFAULT would give.
fn soft_and_hard(value: &str, measure: Measure) -> Result<(u64, u64), Remark> {
    let one = |text: &str| match (text.trim(), measure) {
        ("-1", _) => Ok(Limit::NONE),
        (time, Measure::Walltime | Measure::CoreSeconds) if time.contains(':') => seconds(time),
        (number, _) => whole(number),
    };
    let (soft, hard) = value.split_once(',').unwrap_or((value, value));
    match (one(soft)?, one(hard)?) {
        (0, 0) => no_effect("to Maui, 0 means that the limit is not set"),
        (soft, hard) if soft > hard => {
            error("the soft limit comes first, and cannot be the greater")
        }
        both => Ok(both),
    }
}

/// `per` is what stands in brackets after the name: `USER`, or `USER:ann`.
pub(super) fn limit(
    (stage, measure, kind): (Stage, Measure, Option<Kind>),
    per: Option<&str>,
    value: &str,
    setting: &str,
) -> Result<Limit, Remark> {
    let per = match per.map(|per| per.split_once(':').map_or((per, None), |(k, n)| (k, Some(n)))) {
        Some((kind, name)) => {
            Some((choice(kind)?, name.map(|name| credential_name(name.trim())).transpose()?))
        }
        None => kind.map(|kind| (kind, None)),
    };
    let (soft, hard) = soft_and_hard(value, measure)?;
    Ok(Limit { setting: setting.into(), stage, measure, per, soft, hard })
}

pub(super) fn replace(limits: &mut Vec<Limit>, new: Limit) {
    limits.retain(|old| (old.subject(), &old.per) != (new.subject(), &new.per));
    limits.push(new);
}

impl Reader<'_> {
    /// SYSTEMMAX..., and `MAXJOBPERUSER` with or without its `COUNT`, `POLICY` and soft `S` forms.
    pub(super) fn old_limit(
        &mut self,
        Statement { name, value, .. }: &Statement,
    ) -> Option<Applied> {
        if name == "ENABLEMULTINODEJOBS" {
            let most = switch(value).map(|allowed| if allowed { "-1" } else { "1" });
            let subject = (Stage::OneJob, Measure::Nodes, None);
            return Some(
                most.map_err(Into::into).and_then(|most| self.system_limit(subject, most, name)),
            );
        }
        if let Some(rest) = name.strip_prefix("SYSTEM") {
            return Some(self.system_limit(subject(rest)?, value, name));
        }
        let stem = name.strip_prefix('S').unwrap_or(name);
        let stem = stem
            .strip_suffix("POLICY")
            .or(stem.strip_suffix("COUNT").filter(|s| subject(s).is_some()))
            .unwrap_or(stem);
        let (stage, measure, kind) = subject(stem)?;
        Some(self.default_limit(name, stem, (stage, measure, None), kind?, value))
    }

    fn system_limit(
        &mut self,
        subject: (Stage, Measure, Option<Kind>),
        value: &str,
        name: &str,
    ) -> Applied {
        replace(&mut self.policy.system.limits, limit(subject, None, value, name)?);
        Ok(())
    }

    fn default_limit(
        &mut self,
        name: &str,
        stem: &str,
        subject: (Stage, Measure, Option<Kind>),
        kind: Kind,
        value: &str,
    ) -> Applied {
        let value_of = |name: String| {
            self.statements
                .iter()
                .rfind(|other| other.name == name)
                .map(|other| other.value.as_str())
        };
        let is_off =
            value_of(format!("{stem}POLICY")).is_some_and(|word| switch(word) == Ok(false));
        let hard = value_of(format!("{stem}COUNT")).or(value_of(stem.into()));
        let soft = value_of(format!("S{stem}COUNT")).or(value_of(format!("S{stem}")));
        if is_off {
            return no_effect(format!("{stem}POLICY is OFF"));
        }
        if name.ends_with("POLICY") {
            switch(value)?;
            return hard.or(soft).map_or(no_effect(format!("{stem}COUNT is not set")), |_| Ok(()));
        }
        let both = soft.map(|soft| format!("{soft},{}", hard.unwrap_or("-1")));
        let new =
            limit(subject, None, both.as_deref().unwrap_or(value), name.trim_start_matches('S'))?;
        let entry =
            self.policy.credentials.entry(kind).or_default().entry(DEFAULT.into()).or_default();
        replace(&mut entry.limits, new);
        Ok(())
    }
}
