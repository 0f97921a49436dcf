//! Whatever is one word or one line: `NAME=VALUE` changes an attribute of every table that has it,
//! and the value is also read as an id, a range, a token, a time and so on.

use itertools::Itertools;
use jiff::{Timestamp, Zoned, tz::TimeZone};
use torsion::pure::{display_name, qsub, remote_command, reservation_time};
use torsion_proto::{
    Indices, JobName,
    attributes::{
        Attribute, JobAttribute, Kind, NodeAttribute, QueueAttribute, ServerAttribute, Settings,
    },
    node_names,
    tls::enrolment::Token,
    wire::{
        batch::{Setting, setting::Operation},
        store,
    },
};

use crate::promises::{or_one_line, reads_back, survives_the_store};

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let settings = text.lines().map(setting).collect_vec();
    change::<JobAttribute>(&settings);
    change::<QueueAttribute>(&settings);
    change::<ServerAttribute>(&settings);
    change::<NodeAttribute>(&settings);
    // With any line breaks that follow it.
    read_as_anything(
        text.split_once('=').map_or(&*text, |(_, value)| value).trim_end_matches('\n'),
    );
}

fn setting(line: &str) -> Setting {
    let Some((name, value)) = line.split_once('=') else {
        return Setting::new(line, "").with(Operation::Unset);
    };
    match (name.strip_suffix('+'), name.strip_suffix('-')) {
        (Some(name), _) => Setting::new(name, value).with(Operation::Add),
        (_, Some(name)) => Setting::new(name, value).with(Operation::Remove),
        _ => Setting::new(name, value),
    }
}

fn change<A: Attribute>(settings: &[Setting]) {
    let mut all = Settings::<A>::default();
    // Advice on unknown names would take nearly all of the time.
    for setting in settings.iter().filter(|setting| A::named(&setting.name).is_some()) {
        let before = all.clone();
        if or_one_line(all.change(setting)).is_none() {
            assert_eq!(all, before, "a refusal changes nothing");
        }
    }
    survives_the_store(&all);
}

fn read_as_anything(text: &str) {
    use Kind::*;
    for kind in [Flag, Time, Span, Size, List, Nodes, Procs, Array, Checkpoint, Depend, Staging] {
        reads_back(text, |text| kind.parse(text));
    }
    if let Some((name, _)) = JobName::parse(text) {
        assert_eq!(JobName::parse(&name.to_string()), Some((name, "")));
    }
    if let Ok(indices) = text.parse::<Indices>() {
        assert_eq!(indices.to_string().parse().as_ref(), Ok(&indices));
        assert_eq!(Indices::from(store::Indices::from(&indices)), indices);
    }
    if let Some(names) = or_one_line(node_names::expand(text)) {
        assert!(!names.is_empty() && !names.iter().any(|name| name.contains('[')));
    }
    if let Some(token) = or_one_line(text.parse::<Token>()) {
        assert!(token.to_string().eq_ignore_ascii_case(text.trim()));
    }
    let now = before_summer_time();
    for time in [qsub::start_time(text, &now), reservation_time(text, &now)].into_iter().flatten() {
        assert!(Timestamp::from_second(time).is_ok());
    }
    display_name(text);
    remote_command(&text.split(' ').map(Vec::from).collect_vec());
}

/// The day before the clocks go forward.
pub fn before_summer_time() -> Zoned {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    jiff::civil::date(2027, 3, 27).at(12, 30, 0, 0).to_zoned(zone).unwrap()
}
