//! The attributes of USERCFG, GROUPCFG, ACCOUNTCFG, CLASSCFG, QOSCFG and SYSCFG.

use super::{
    Applied, Reader, Remark, error, limits, no_effect, note,
    syntax::Statement,
    unsupported,
    values::{choice, credential_name, features, method, name, names, number, seconds, whole},
};
use crate::{
    Flag, Kind, Target, TargetKind,
    policy::{AccessList, Combine, CredentialPolicy, HostPattern},
};

const COMMON: &str = "PRIORITY FSTARGET QLIST QDEF PLIST PDEF ALIST ADEF QFLAGS JOBFLAGS MAXJOB \
                      MAXPROC MAXNODE MAXPS MAXPE MAXMEM MAXWC MAXIJOB MAXIPROC MAXINODE";

impl Reader<'_> {
    /// `owner` is not set for SYSCFG.
    pub(super) fn credential(
        &mut self,
        owner: Option<(Kind, &str)>,
        Statement { name: attribute, index, value, .. }: &Statement,
        setting: &str,
    ) -> Applied {
        let entry = match owner {
            Some((kind, name)) => {
                let name = credential_name(name)?;
                self.policy.credentials.entry(kind).or_default().entry(name).or_default()
            }
            None => &mut self.policy.system,
        };
        let kind = owner.map(|(kind, _)| kind);
        let overriding = attribute.strip_prefix('O').filter(|_| kind == Some(Kind::Qos));
        if let Some(subject) = limits::subject(overriding.unwrap_or(attribute)) {
            let list = if overriding.is_some() { &mut entry.overrides } else { &mut entry.limits };
            limits::replace(list, limits::limit(subject, index.as_deref(), value, setting)?);
            return Ok(());
        }
        match (kind, attribute.as_str()) {
            _ if index.is_some() => return error("only a limit takes a credential in brackets"),
            (None, "PRIORITY" | "FSTARGET") => return no_effect("it is the same for every job"),
            (_, "PRIORITY") => entry.priority = Some(number(value)?),
            (_, "FSTARGET") => entry.target = Some(target(value)?),
            (Some(Kind::Qos), "QLIST" | "QDEF" | "ALIST" | "ADEF") => {
                return error("a job's QOS and account are settled before its QOSCFG is read");
            }
            (_, "QLIST") => list(&mut entry.qos, value)?,
            (_, "PLIST") => list(&mut entry.partitions, value)?,
            (_, "ALIST") => list(&mut entry.accounts, value)?,
            (_, "QDEF") => entry.qos.default = Some(name(value)?),
            (_, "PDEF") => entry.partitions.default = Some(name(value)?),
            (_, "ADEF") => entry.accounts.default = Some(name(value)?),
            (_, "QFLAGS" | "FLAGS" | "JOBFLAGS") => flags(entry, value)?,
            (Some(Kind::Qos), "PREEMPTPOLICY") => entry.method = Some(method(value)?),
            (Some(Kind::Qos), "PREEMPTMINTIME") => entry.least_run = Some(seconds(value)?),
            (Some(Kind::Qos), "QTWEIGHT") => entry.service.queue_time_weight = number(value)?,
            (Some(Kind::Qos), "XFWEIGHT") => entry.service.expansion_weight = number(value)?,
            (Some(Kind::Qos), "QTTARGET") => {
                entry.service.queue_time_target = Some(seconds(value)?)
            }
            (Some(Kind::Qos), "XFTARGET") => entry.service.expansion_target = Some(number(value)?),
            (Some(Kind::Class), _) => class(entry, attribute, value)?,
            (_, "COMMENT" | "EMAILADDRESS" | "ID") => return no_effect("it only describes"),
            _ => unsupported::attribute(attribute, COMMON)?,
        }
        Ok(())
    }
}

fn class(entry: &mut CredentialPolicy, attribute: &str, value: &str) -> Applied {
    match attribute {
        "HOSTLIST" => entry.hosts.insert(HostPattern::default()).add(value)?,
        "DEFAULT.FEATURES" => entry.features = Some(features(value)?),
        "DEFAULT.WCLIMIT" => entry.default_walltime = Some(seconds(value)?).filter(|&s| s > 0),
        "MAXPROCPERNODE" => entry.cores_per_node = Some(whole(value)?).filter(|&cores| cores > 0),
        "NODEACCESSPOLICY" => entry.sharing = Some(choice(value)?),
        "WCOVERRUN" | "OVERRUN" => entry.overrun = Some(seconds(value)?),
        _ => unsupported::attribute(attribute, COMMON)?,
    }
    Ok(())
}

fn target(value: &str) -> Result<Target, Remark> {
    let kind = match value.chars().last() {
        Some('+') => TargetKind::Floor,
        Some('-') => TargetKind::Ceiling,
        Some('^') => return error("a cap on fairshare usage cannot be honoured"),
        _ => TargetKind::Both,
    };
    match number(value.trim_end_matches(['+', '-', '%']))? {
        percent if percent >= 1e-6 => Ok(Target { percent, kind }),
        _ => no_effect("a target must be above 0"),
    }
}

fn list(list: &mut AccessList, value: &str) -> Applied {
    list.combine = match value.chars().last() {
        Some('&') => Combine::Intersect,
        Some('^') => Combine::Only,
        _ => Combine::Add,
    };
    list.names = Some(names(value.trim_end_matches(['&', '^']))?);
    Ok(())
}

fn flags(entry: &mut CredentialPolicy, value: &str) -> Applied {
    entry.flags.clear();
    let mut idle = Vec::new();
    for word in names(&value.to_uppercase())? {
        match &*word {
            "RESTARTABLE" | "RESTARTPREEMPT" | "PREEMPTSPV" => idle.push(word),
            "RUNNOW" => entry.flags.extend([Flag::Ntr, Flag::IgnAll]),
            _ => drop(entry.flags.insert(choice(&word)?)),
        }
    }
    if idle.is_empty() {
        Ok(())
    } else {
        let why = "only PREEMPTEE makes a job a victim, and qsub -r says whether it can be rerun";
        note(format!("{} has no effect: {why}", idle.join(":")))
    }
}
