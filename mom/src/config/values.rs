//! The kinds of value that settings take.

use std::{path::PathBuf, time::Duration};

use torsion_proto::attributes::{Kind, Value};

use super::{CheckInterval, SharedDirectory};

/// An error says what the key takes.
pub(super) type Parsed<T> = Result<T, &'static str>;

pub(super) fn given(value: &str) -> Parsed<&str> {
    if value.is_empty() { Err("needs a value") } else { Ok(value) }
}

pub(super) fn items(value: &str) -> impl Iterator<Item = &str> {
    value.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub(super) fn flag(value: &str) -> Parsed<bool> {
    Ok(Kind::Flag.parse(value).map_err(|_| "takes true or false")? == Value::Flag(true))
}

pub(super) fn count(value: &str) -> Parsed<u32> {
    value.parse().ok().filter(|&count| count > 0).ok_or("takes a whole number above 0")
}

pub(super) fn seconds(value: &str) -> Parsed<Duration> {
    Ok(Duration::from_secs(count(value)?.into()))
}

/// Torque's own way to turn a load limit off is -1, which comes out as 0.
pub(super) fn number(value: &str) -> Parsed<f64> {
    let number = value.parse().ok().filter(|number: &f64| number.is_finite());
    Ok(number.ok_or("takes a number such as 1.5")?.max(0.0))
}

pub(super) fn absolute<'a, T: From<&'a str>>(value: &'a str) -> Parsed<T> {
    if value.starts_with('/') { Ok(value.into()) } else { Err("takes a path that starts with /") }
}

pub(super) fn paths(value: &str) -> Parsed<Vec<PathBuf>> {
    items(given(value)?).map(absolute).collect()
}

pub(super) fn umask(value: &str) -> Parsed<u32> {
    if value.eq_ignore_ascii_case("userdefault") {
        return Ok(0o022);
    }
    let umask = u32::from_str_radix(value, 8).ok().filter(|&umask| umask <= 0o777);
    umask.ok_or("takes an octal number such as 022, or userdefault")
}

pub(super) fn shared_directory(value: &str) -> Parsed<SharedDirectory> {
    match value.split_whitespace().collect::<Vec<_>>()[..] {
        [source, here] if let Some((hosts, there)) = source.split_once(':') => {
            Ok(SharedDirectory { hosts: hosts.into(), there: there.into(), here: here.into() })
        }
        _ => Err("takes HOST:DIRECTORY, then the same directory on this node"),
    }
}

pub(super) fn check_interval(value: &str) -> Parsed<CheckInterval> {
    let mut interval = CheckInterval { updates: 0, ..CheckInterval::default() };
    for item in items(&given(value)?.to_ascii_lowercase()) {
        match item {
            "jobstart" => interval.at_job_start = true,
            "jobend" => interval.at_job_end = true,
            _ => {
                interval.updates = item.parse().map_err(|_| "takes a number, jobstart or jobend")?
            }
        }
    }
    Ok(interval)
}
