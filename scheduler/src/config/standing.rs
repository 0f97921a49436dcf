//! The attributes of SRCFG.

use jiff::civil::Weekday;

use super::{
    Applied, Reader, error, no_effect, note, unsupported,
    values::{choice, features, name, names, seconds, whole, words},
};
use crate::{Kind, reservations::Standing};

const KNOWN: &str = "PERIOD DAYS STARTTIME ENDTIME DEPTH HOSTLIST NODEFEATURES PARTITION TASKCOUNT \
                     RESOURCES USERLIST GROUPLIST ACCOUNTLIST CLASSLIST QOSLIST TIMELIMIT FLAGS";
const DAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const DAY: u64 = 86_400;

/// Whether a second line adds to the first, rather than replace it.
pub(super) fn adds_up(setting: &str) -> bool {
    setting.starts_with("ADMIN")
        || setting.ends_with("LIMITPOLICY")
        || (setting.starts_with("SRCFG") && setting.ends_with("LIST"))
        || (setting.starts_with("NODECFG")
            && (setting.ends_with(" GRES") || setting.ends_with(" FEATURES")))
}

impl Reader<'_> {
    pub(super) fn standing(&mut self, rule: &str, attribute: &str, value: &str) -> Applied {
        let rule = self.policy.standing.entry(rule.into()).or_default();
        if let Some(kind) =
            attribute.strip_suffix("LIST").and_then(|kind| kind.parse::<Kind>().ok())
        {
            return Ok(rule.access.grant(kind, value)?);
        }
        match attribute {
            "PERIOD" => rule.period = choice(value)?,
            "DAYS" => rule.days = days(value)?,
            "STARTTIME" | "WSTARTTIME" => rule.start = time_in_period(value)?,
            "ENDTIME" | "WENDTIME" => rule.end = time_in_period(value)?,
            "DEPTH" => rule.depth = Some(whole::<usize>(value)?.clamp(1, 366)),
            "HOSTLIST" => rule.hosts.get_or_insert_default().add(value)?,
            "NODEFEATURES" => rule.features = features(value)?,
            "PARTITION" => rule.partition = Some(name(value)?).filter(|name| &**name != "ALL"),
            "TASKCOUNT" => rule.tasks = Some(whole(value)?).filter(|&tasks| tasks > 0),
            "RESOURCES" => resources(rule, value)?,
            "TIMELIMIT" | "MAXTIME" => {
                rule.access.time_limit_required = value.ends_with('*');
                rule.access.time_limit = Some(seconds(value.trim_end_matches(['*', '+', '-']))?);
            }
            "FLAGS" => flags(rule, value)?,
            "ACCESS" if value.eq_ignore_ascii_case("DEDICATED") => {}
            "ACCESS" if value.eq_ignore_ascii_case("SHARED") => {
                return no_effect("where reservations overlap, a job needs access to each");
            }
            "ACCESS" => return error("it must be DEDICATED or SHARED"),
            "PRIORITY" | "OWNER" | "CHARGEACCOUNT" | "TPN" | "IDLETIME" => {
                return no_effect("it is not supported");
            }
            _ => unsupported::attribute(attribute, KNOWN)?,
        }
        Ok(())
    }
}

fn day(word: &str) -> Option<u8> {
    let word = word.to_uppercase();
    (0..).zip(DAYS).find(|(_, name)| word.starts_with(name)).map(|(number, _)| number)
}

fn days(text: &str) -> Result<Vec<Weekday>, String> {
    if text.trim_matches(['[', ']']).eq_ignore_ascii_case("ALL") {
        return Ok(Vec::new());
    }
    let weekday = |word: &str| {
        let number = day(word).filter(|_| word.chars().all(char::is_alphabetic));
        let weekday = number.map(|number| Weekday::Sunday.wrapping_add(number));
        weekday.ok_or_else(|| format!("{word:?} is not a day: list them as MON,TUE,WED"))
    };
    words(text).map(weekday).collect()
}

/// `08:00:00`, or within a week `MON:08:00:00` or `1:08:00:00`.
fn time_in_period(text: &str) -> Result<u64, String> {
    let named = text.split_once(':').and_then(|(word, rest)| Some((day(word)?, rest)));
    let (days, time) = named.unwrap_or((0, text));
    if time.matches(':').count() == 1 {
        return Err(format!(
            "Maui reads {time} as minutes and seconds: write {time}:00 or 00:{time}"
        ));
    }
    let offset = u64::from(days) * DAY + seconds(time)?;
    if offset > 7 * DAY { Err(format!("{text} is more than a week")) } else { Ok(offset) }
}

/// `PROCS:4;MEM:512`, or with `=` or brackets.
fn resources(rule: &mut Standing, text: &str) -> Applied {
    for item in text.split([';', ',', '+']).map(str::trim).filter(|item| !item.is_empty()) {
        let (resource, amount) = item.split_once([':', '=', '(']).unwrap_or((item, ""));
        match (resource.to_uppercase().as_str(), amount.trim_matches([')', '[', ']'])) {
            ("PROCS" | "PROC", "-1" | "ALL") => rule.cores_per_task = None,
            ("PROCS" | "PROC", cores) => rule.cores_per_task = Some(whole::<u32>(cores)?.max(1)),
            _ => return error(format!("only PROCS can be reserved, not {resource}")),
        }
    }
    Ok(())
}

fn flags(rule: &mut Standing, text: &str) -> Applied {
    let mut remark = Ok(());
    for flag in names(&text.to_uppercase())? {
        match &*flag {
            "BYNAME" => rule.access.by_name = true,
            // A reservation moves off nodes that fail, and takes busy ones if it must.
            "SPACEFLEX" | "IGNSTATE" | "FORCE" | "DEDICATEDRESOURCE" | "STANDINGRES" => {}
            "OWNERPREEMPT" | "PREEMPTEE" => {
                remark = note(format!("{flag} has no effect: only a PREEMPTOR preempts"))
            }
            _ => return error(format!("the flag {flag} cannot be honoured")),
        }
    }
    remark
}
