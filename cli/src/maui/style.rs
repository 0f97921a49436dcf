//! How Maui writes times, lists and shares.

use std::{fmt::Display, sync::LazyLock};

use itertools::Itertools;
use jiff::tz::TimeZone;
use torsion_proto::Timestamp;

pub const FOREVER: &str = "INFINITY";

/// `00:08:50`, `2:00:00` or `-1:23:59:51`.
pub fn span(seconds: i64) -> String {
    let (sign, all) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    let rest = format!("{:02}:{:02}", all / 60 % 60, all % 60);
    match (all / 86400, all / 3600 % 24) {
        (0, 0) => format!("{sign}00:{rest}"),
        (0, hours) => format!("{sign}{hours}:{rest}"),
        (days, hours) => format!("{sign}{days}:{hours:02}:{rest}"),
    }
}

pub fn walltime(limit: Option<u64>) -> i64 {
    torsion_scheduler::nominal_walltime(limit).try_into().unwrap_or(i64::MAX)
}

pub fn between(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    from.zip(to).map_or(FOREVER.into(), |(from, to)| span(to.saturating_sub(from)))
}

/// `Sat Jan  2 09:49:57`, in the local zone.
pub fn date(time: Timestamp) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    jiff::Timestamp::from_second(time)
        .map_or("-".into(), |time| ZONE.to_datetime(time).strftime("%a %b %e %H:%M:%S").to_string())
}

/// 0 where there is nothing to divide by.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * ratio(part as f64, whole as f64)
}

pub fn plural(count: impl TryInto<u8>) -> &'static str {
    if count.try_into().is_ok_and(|count| count == 1) { "" } else { "s" }
}

/// `[a][b]`
pub fn bracketed(items: impl IntoIterator<Item: Display>) -> String {
    or_none(items.into_iter().map(|item| format!("[{item}]")).join(""))
}

pub fn or_none(text: String) -> String {
    if text.is_empty() { "[NONE]".into() } else { text }
}

pub fn megabytes(bytes: u64) -> u64 {
    // A node that has never joined is taken to have all the memory there is.
    if bytes > 1 << 62 { 0 } else { bytes >> 20 }
}

#[test]
fn spans_are_written_as_maui_writes_them() {
    let written = [530, 7200, 172_791, -75].map(span);
    assert_eq!(written, ["00:08:50", "2:00:00", "1:23:59:51", "-00:01:15"]);
}
