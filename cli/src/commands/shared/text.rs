//! Showing the server's values to people.

use std::{borrow::Cow, io};

use jiff::{Timestamp, tz::TimeZone};
use torsion_proto::{
    attributes::{Attribute, Kind},
    sheet::Sheet,
};

/// Spells out what a terminal would obey, or XML forbids.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}');
    if is_plain(text) || !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match is_unsafe(c) {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown.into()
}

/// Without an early exit, the compiler tests many bytes at once.
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'))
}

/// `1 queue`, `2 queues`
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// `Resource_List.mem`, or just the name.
pub fn full_name<'a>(name: &'a str, resource: &str) -> Cow<'a, str> {
    match resource {
        "" => name.into(),
        resource => format!("{name}.{resource}").into(),
    }
}

/// Shows times as dates.
pub struct Calendar {
    zone: TimeZone,
    /// The last time and its date: a job's times tend to be alike, and like the next job's.
    last: (String, Option<String>),
}

impl Calendar {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, last: Default::default() }
    }

    pub fn show_dates<A: Attribute>(&mut self, sheet: &mut Sheet) {
        let is_time = |name| A::named(name).is_some_and(|a| a.definition().kind == Kind::Time);
        for line in sheet.lines.iter_mut().filter(|line| is_time(line.name)) {
            if self.last.0 != line.value {
                self.last = (line.value.to_string(), date(&line.value, &self.zone));
            }
            if let Some(date) = &self.last.1 {
                line.value = date.clone().into();
            }
        }
    }
}

/// Seconds since the epoch as C's `ctime` shows them.
fn date(seconds: &str, zone: &TimeZone) -> Option<String> {
    let time = Timestamp::from_second(seconds.parse().ok()?).ok()?;
    Some(zone.to_datetime(time).strftime("%a %b %e %H:%M:%S %Y").to_string())
}

/// The first `count` characters.
pub fn head(text: &str, count: usize) -> &str {
    if text.len() <= count {
        return text;
    }
    if let Some(head) = text.get(..count).filter(|head| head.is_ascii()) {
        return head;
    }
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// An error as C's `strerror` words it, without Rust's "(os error 2)".
pub fn strerror(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(number) => nix::errno::Errno::from_raw(number).desc().into(),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\ta\nb\x1b[2J\u{9b}"), "é\ta\\nb\\u{1b}[2J\\u{9b}");
    }

    #[test]
    fn dates_pad_the_day_with_a_space() {
        assert_eq!(date("86461", &TimeZone::UTC).unwrap(), "Fri Jan  2 00:01:01 1970");
        assert_eq!(date("soon", &TimeZone::UTC), None);
    }
}
