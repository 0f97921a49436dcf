//! Amounts of memory and time, in Torque's notation.

use std::{fmt, str::FromStr};

use crate::id::digits;

const PREFIXES: [&str; 7] = ["", "k", "m", "g", "t", "p", "e"];
const WORD_BYTES: u64 = 8;

/// A size, which remembers its unit so that it is shown as it was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Size {
    amount: u64,
    power: u8,
    in_words: bool,
}

impl Size {
    pub fn from_bytes(amount: u64) -> Self {
        Self { amount, power: 0, in_words: false }
    }

    /// In whole kilobytes, as Torque reports usage.
    pub fn in_kilobytes(bytes: u64) -> Self {
        Self { amount: bytes >> 10, power: 1, in_words: false }
    }

    /// In the largest unit that is exact, or that leaves two digits or more, for messages.
    pub fn roughly(bytes: u64) -> Self {
        let mut size = Self::from_bytes(bytes);
        while size.amount >= 10 << 10 || (size.amount > 0 && size.amount.is_multiple_of(1024)) {
            size = Self { amount: size.amount >> 10, power: size.power + 1, ..size };
        }
        size
    }

    /// In the largest unit that is exact.
    pub fn exactly(bytes: u64) -> Self {
        let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
        Self { amount: bytes >> (10 * power), power: power as u8, in_words: false }
    }

    pub fn bytes(self) -> u64 {
        self.checked_bytes().unwrap_or(u64::MAX)
    }

    fn checked_bytes(self) -> Option<u64> {
        let unit = if self.in_words { WORD_BYTES } else { 1 };
        self.amount.checked_mul(unit)?.checked_mul(1 << (10 * self.power))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let unit = lower.trim_start_matches(|c: char| c.is_ascii_digit());
        let prefix = unit.strip_suffix(['b', 'w']).unwrap_or(unit);
        let amount = digits(&lower[..lower.len() - unit.len()]);
        let power = PREFIXES.iter().position(|known| *known == prefix);
        let (Some(amount), Some(power)) = (amount, power) else {
            return Err(format!(
                "{text:?} is not a whole number and a unit, such as 1500mb or 4gb"
            ));
        };
        let size = Self { amount, power: power as u8, in_words: unit.ends_with('w') };
        size.checked_bytes().map(|_| size).ok_or_else(|| format!("{text} is too large"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unit = if self.in_words { 'w' } else { 'b' };
        write!(f, "{}{}{unit}", self.amount, PREFIXES[usize::from(self.power)])
    }
}

/// A length of time in seconds, written `[[[DD:]HH:]MM:]SS[.fraction]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub u64);

impl Span {
    /// Over a century, and small enough to add to any time.
    const LONGEST: u64 = u32::MAX as u64;
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a time such as 1:30:00 (HH:MM:SS) or seconds");
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        if digits::<u128>(fraction).is_none() || whole.split(':').count() > 4 {
            return Err(malformed());
        }
        let mut seconds = u64::from(fraction >= "5");
        for (field, unit) in whole.rsplit(':').zip([1, 60, 3600, 86400]) {
            let amount: u64 = digits(field).ok_or_else(malformed)?;
            seconds = seconds.saturating_add(amount.saturating_mul(unit));
        }
        if seconds > Self::LONGEST {
            return Err(format!("{text} is too long"));
        }
        Ok(Self(seconds))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:02}:{:02}:{:02}", self.0 / 3600, self.0 / 60 % 60, self.0 % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_their_unit() {
        for (text, shown, bytes) in [
            ("1024", "1024b", 1024),
            ("1G", "1gb", 1 << 30),
            ("60GB", "60gb", 60 << 30),
            ("10MW", "10mw", 80 << 20),
        ] {
            let size: Size = text.parse().unwrap();
            assert_eq!((size.to_string().as_str(), size.bytes()), (shown, bytes));
        }
        for bad in ["", "gb", "1.5gb", "12xb", "-1", "4 gb", "16eb", "1gbb", "１gb"] {
            assert!(bad.parse::<Size>().is_err(), "{bad}");
        }
    }

    #[test]
    fn spans_are_shown_as_hours_minutes_and_seconds() {
        for (text, shown) in [
            ("5", "00:00:05"),
            ("90:90", "01:31:30"),
            ("100:00:00", "100:00:00"),
            ("1:02:03:04", "26:03:04"),
            ("88:0:0", "88:00:00"),
            ("1.75", "00:00:02"),
        ] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), shown);
        }
        for bad in ["", "abc", "1::2", "1:2:3:4:5", "-5", "1h", "1.", "99999999999999999999:00"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }
}
