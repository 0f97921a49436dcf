//! The units of `-G` and `-M`.

use std::borrow::Cow;

use torsion_proto::resources::Size;

#[derive(Debug, Clone, Copy)]
pub enum Unit {
    Gigabytes,
    Megawords,
}

/// Rounds up, so that a small request does not show as none.
pub fn shown(size: &str, unit: Option<Unit>) -> Cow<'_, str> {
    let (bytes, suffix) = match unit {
        None => return size.into(),
        Some(Unit::Gigabytes) => (1 << 30, "gb"),
        Some(Unit::Megawords) => (8 << 20, "mw"),
    };
    let converted = |size: Size| format!("{}{suffix}", size.bytes().div_ceil(bytes)).into();
    size.parse().map_or(size.into(), converted)
}
