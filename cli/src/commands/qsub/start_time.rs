//! The time of `-a`: `[[[[CC]YY]MM]DD]hhmm[.SS]`.

use jiff::{
    ToSpan, Zoned,
    civil::{Date, Time},
};
use torsion_proto::Timestamp;

/// Whatever is left out is chosen so that the time comes next, in the zone of `now`.
pub fn parse(text: &str, now: &Zoned) -> Option<Timestamp> {
    let (digits, second) = text.split_once('.').unwrap_or((text, "00"));
    let (&[second], fields) = (&pairs(second)?[..], pairs(digits)?) else { return None };
    let [date @ .., hour, minute] = &fields[..] else { return None };
    let time = Time::new(*hour, *minute, second, 0).ok()?;
    let today = now.date();
    // A time within this minute means now, not this time tomorrow.
    let has_passed = |date: Date| (date, *hour, *minute) < (today, now.hour(), now.minute());
    let date = match *date {
        [] if has_passed(today) => today.tomorrow().ok()?,
        [] => today,
        [day] => (0..3).find_map(|ahead| {
            let month = today.first_of_month().checked_add(ahead.months()).ok()?;
            month.with().day(day).build().ok().filter(|&date| !has_passed(date))
        })?,
        [month, day] => {
            Date::new(today.year() + i16::from(month < today.month()), month, day).ok()?
        }
        [year @ ..69, month, day] => Date::new(2000 + i16::from(year), month, day).ok()?,
        [year, month, day] => Date::new(1900 + i16::from(year), month, day).ok()?,
        [century, year, month, day] => {
            Date::new(i16::from(century) * 100 + i16::from(year), month, day).ok()?
        }
        _ => return None,
    };
    Some(now.time_zone().to_timestamp(date.to_datetime(time)).ok()?.as_second().max(0))
}

fn pairs(digits: &str) -> Option<Vec<i8>> {
    let number = |pair: &[u8]| match *pair {
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(((tens - b'0') * 10 + ones - b'0') as i8),
        _ => None,
    };
    digits.as_bytes().chunks(2).map(number).collect()
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn in_utc(text: &str) -> Option<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = jiff::civil::date(2027, 3, 27).at(12, 0, 30, 0).to_zoned(zone).unwrap();
        Some(jiff::Timestamp::from_second(parse(text, &now)?).unwrap().to_string())
    }

    #[test]
    fn short_forms_mean_the_next_such_time_across_a_clock_change() {
        for (text, meant) in [
            ("1300.05", "2027-03-27T12:00:05Z"),
            ("1200", "2027-03-27T11:00:00Z"),
            ("1100", "2027-03-28T09:00:00Z"),
            ("011100", "2027-04-01T09:00:00Z"),
            ("01011100", "2028-01-01T10:00:00Z"),
            ("2807011100", "2028-07-01T09:00:00Z"),
            ("203012312359", "2030-12-31T22:59:00Z"),
        ] {
            assert_eq!(in_utc(text).unwrap(), meant, "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "x", "130", "2500", "1200.5", "02301200", "321200", "é100"] {
            assert_eq!(in_utc(text), None, "{text}");
        }
    }
}
