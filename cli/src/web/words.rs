//! Numbers, times and states as people read them. Times are in this process's zone, as in qstat.

use std::sync::LazyLock;

use itertools::Itertools;
use jiff::tz::TimeZone;
use torsion_proto::{Timestamp, host};

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// `1,234,567`
pub fn count(number: impl TryInto<u64>) -> String {
    let digits = number.try_into().unwrap_or(0).to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// `1 node`, `2 nodes`
pub fn several(number: impl TryInto<u64>, thing: &str) -> String {
    let number = count(number);
    format!("{number} {thing}{}", if number == "1" { "" } else { "s" })
}

/// In its two largest units: `2d 4h`, `5m`.
pub fn span(seconds: u64) -> String {
    let all = [(seconds / 86400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm')];
    let largest = all.into_iter().skip_while(|&(amount, _)| amount == 0).take(2);
    let parts = largest.filter(|&(amount, _)| amount > 0).map(|(n, unit)| format!("{n}{unit}"));
    if seconds < 60 { format!("{seconds}s") } else { parts.format(" ").to_string() }
}

/// `in 2h`, `5m ago`
pub fn from_now(time: Timestamp) -> String {
    match time.saturating_sub(host::now()) {
        0 => "now".into(),
        ahead @ 1.. => format!("in {}", span(ahead.unsigned_abs())),
        ago => format!("{} ago", span(ago.unsigned_abs())),
    }
}

/// `Sat 2 Jan 14:05`
pub fn date(time: Timestamp) -> String {
    written(time, "%a %-d %b %H:%M")
}

pub fn written(time: Timestamp, format: &str) -> String {
    let zoned = jiff::Timestamp::from_second(time).map(|time| time.to_zoned(ZONE.clone()));
    zoned.map_or("-".into(), |zoned| zoned.strftime(format).to_string())
}

pub fn zone() -> &'static TimeZone {
    &ZONE
}

/// `1.5 GiB`
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    let amount = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {unit}", amount.trim_end_matches(".0"))
}

/// For the letter of a job's state. Each word is also a class in the style sheet.
pub fn state(letter: &str, exit_status: Option<i32>) -> &'static str {
    match (letter, exit_status) {
        ("R", _) => "running",
        ("S", _) => "suspended",
        ("E", _) => "exiting",
        ("Q", _) => "queued",
        ("H", _) => "held",
        ("W", _) => "waiting",
        (_, Some(0) | None) => "finished",
        (_, Some(_)) => "failed",
    }
}

/// A job's comment, where its state stands beside it.
pub fn reason(comment: &str) -> &str {
    comment.strip_prefix("Not Running: ").unwrap_or(comment)
}

#[test]
fn amounts_are_written_briefly() {
    assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
    assert_eq!([0, 61, 3600, 3725, 86_460, 187_200].map(span).join(","), "0s,1m,1h,1h 2m,1d,2d 4h");
    assert_eq!([0, 1536, 4 << 30, u64::MAX].map(size), ["0 B", "1.5 KiB", "4 GiB", "16 EiB"]);
}
