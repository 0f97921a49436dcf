//! Settings that do nothing here, each with why.

use torsion_proto::spelling::nearest;

use super::{Applied, error, no_effect};

/// Names, where a `*` at the end stands for anything.
const PARAMETERS: &[(&str, &str)] = &[
    (
        "SERVER* LOG* RM* SIM* STAT* CHECKPOINT* CLIENT* TRAP* PLOT* NOTIFICATION* SCHEDCFG \
         USESYSLOG LOCKFILE TOOLSDIR DISPLAYFLAGS NODEPOLLFREQUENCY NODEPURGETIME NODESYNCTIME \
         JOBPURGETIME JOBSYNCTIME JOBAGGREGATIONTIME MAXSLEEPITERATION MAXJOBPERITERATION \
         MCSOCKETPROTOCOL DEFAULTDOMAIN STEPCOUNT MAILPROGRAM FEEDBACKPROGRAM USEJOBREGEX \
         APIFAILURETHRESHHOLD MINADMINSTIME MINDISPATCHTIME",
        "it is about Maui's own daemon, and the scheduler runs inside the server",
    ),
    ("ADMIN4", "it grants no command that other users lack"),
    ("DEFER*", "a job is never deferred: it starts as soon as it can"),
    ("PREEMPT*", "victims are chosen by lost work, cores and priority, with no weights to set"),
    ("RESDEPTH", "a node takes any number of reservations"),
    ("ENABLEMULTIREQJOBS", "a request may always have several parts"),
    ("ENFORCERESOURCELIMITS", "RESOURCELIMITPOLICY alone says what is enforced"),
    (
        "ATTR* USAGE* BYPASS* SPVIOLATION* SWAPWEIGHT SWAPCAP DISKWEIGHT DISKCAP CONSUMED* \
         REMAINING* PERCENT* JOBPRIOF",
        "this part of Maui's priority is not computed",
    ),
    ("NODESETPRIORITYTYPE NODESETTOLERANCE", "sets are tried in the order of NODESETLIST"),
    ("NODEDOWNSTATEDELAYTIME", "nothing is booked on a node that is down"),
    ("RESERVATIONRETRYTIME", "a booking that cannot be kept moves to the next time that fits"),
    (
        "USEMACHINESPEED* USESYSTEMQUEUETIME USELOCALMACHINEPRIORITY USECPUTIME NODELOADPOLICY \
         NODEUNTRACKEDLOADFACTOR NODECPUOVERCOMMITFACTOR NODEMEMOVERCOMMITFACTOR JOBSIZEPOLICY \
         TASKDISTRIBUTIONPOLICY BFPRIORITYPOLICY BACKFILLPROCFACTOR FSSECONDARYGROUPS \
         RESERVATIONTHRESHOLD* ALLOCLOCALITYPOLICY IGNPBSGROUPLIST",
        "it is not supported",
    ),
];

/// In the name of a parameter, these suggest a limit or a rule on access.
const WORDS_OF_RULES: [&str; 12] = [
    "MAX",
    "LIMIT",
    "LIST",
    "CFG",
    "ACCESS",
    "HOSTS",
    "PARTITION",
    "BANK",
    "FILE",
    "QOSFLAGS",
    "ENFORCE",
    "RESCTL",
];

pub(super) fn parameter(name: &str, value: &str, known: &[&str]) -> Applied {
    if name == "AMCFG" || name == "BANKTYPE" {
        return match value.to_uppercase().contains("NONE") {
            true => no_effect("there is no allocation manager"),
            false => error("an allocation manager's limits cannot be honoured"),
        };
    }
    let matches =
        |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |p| name.starts_with(p));
    if let Some((_, why)) = PARAMETERS.iter().find(|(names, _)| names.split(' ').any(matches)) {
        return no_effect(*why);
    }
    let nearest = nearest(name, known.iter().copied());
    let is_rule = |name: &str| WORDS_OF_RULES.iter().any(|word| name.contains(word));
    let advice = nearest.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        error("this is not a setting; a comment starts with #")
    } else if is_rule(name) || nearest.is_some_and(is_rule) || name.starts_with("SR") {
        error(format!(
            "it is unknown or not supported, and may be a limit or a rule on access{advice}"
        ))
    } else {
        no_effect(format!("it is unknown{advice}"))
    }
}

/// Nearly every attribute limits or admits, so one that is unknown is never passed over.
pub(super) fn attribute(name: &str, known: &str) -> Applied {
    match nearest(name, known.split(' ')) {
        Some(near) if near != name => {
            error(format!("it is unknown or not supported; did you mean {near}?"))
        }
        _ => error("it is unknown or not supported here, and may be a limit or a rule on access"),
    }
}
