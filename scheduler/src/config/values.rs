//! The forms that a value takes.

use std::str::FromStr;

use itertools::Itertools;
use strum::VariantNames;
use torsion_proto::resources::Span;

use crate::{Method, Name};

pub(crate) fn choice<T: FromStr + VariantNames>(text: &str) -> Result<T, String> {
    let word = text.trim().trim_matches(['[', ']']).to_uppercase();
    word.parse().map_err(|_| format!("{text:?} is not one of {}", T::VARIANTS.iter().join(", ")))
}

/// No core is ever given to two working jobs, so Maui's OVERCOMMIT comes to stopping one.
pub(super) fn method(text: &str) -> Result<Method, String> {
    if text.eq_ignore_ascii_case("OVERCOMMIT") { Ok(Method::Suspend) } else { choice(text) }
}

pub(super) fn whole<T: FromStr>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a whole number from 0 up"))
}

/// Bounded, so that no product of weights overflows.
pub(super) fn number(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.abs() <= 1e15);
    number.ok_or_else(|| format!("{text:?} is not a number such as 10 or 0.5"))
}

pub(super) fn seconds(text: &str) -> Result<u64, String> {
    match text.trim() {
        word if word.eq_ignore_ascii_case("INFINITY") || word == "-1" => Ok(u32::MAX.into()),
        time => time.parse().map(|Span(seconds)| seconds),
    }
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_uppercase().as_str() {
        "TRUE" | "ON" | "YES" | "1" => Ok(true),
        "FALSE" | "OFF" | "NO" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither TRUE nor FALSE")),
    }
}

/// Joined by commas, colons or spaces.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ':', ' ']).filter(|word| !word.is_empty())
}

/// Joined by commas or colons. A bare space is refused: it may be an attribute that lacks its `=`.
pub(super) fn names(text: &str) -> Result<Vec<Name>, String> {
    let names = text.split([',', ':']).map(str::trim).filter(|name| !name.is_empty());
    names.map(name).collect()
}

pub(super) fn name(text: &str) -> Result<Name, String> {
    match text.is_empty() || text.contains([' ', ',', '=']) {
        true => Err(format!("{text:?} is not one name")),
        false => Ok(text.into()),
    }
}

/// Of a user, group, account, queue or QOS. A list or a pattern would match nobody.
pub(super) fn credential_name(text: &str) -> Result<Name, String> {
    match text.contains(['*', '?', '^', '[', '|', ':', ';']) {
        true => Err(format!("{text:?} is not one name")),
        false => name(text),
    }
    .map_err(|mistake| format!("{mistake}: give each its own line, or use DEFAULT"))
}

pub(super) fn features(text: &str) -> Result<Vec<String>, String> {
    let names = names(&text.replace(['[', ']'], ":"))?;
    Ok(names.iter().map(|name| name.to_string()).collect())
}
