//! setres and releaseres.

use clap::Parser;
use jiff::{Zoned, civil};
use serde_json::json;
use torsion_proto::{
    Timestamp,
    resources::Span,
    wire::batch::{
        Reserve, Setting,
        reserve::{Selection, Until},
        steer,
    },
};
use torsion_server::answers::Reservation;

use super::{
    reservations::procs,
    server::{Format, decode, steer},
    style::plural,
};
use crate::commands::shared::console::{Console, Outcome, Stop};

/// Reserve nodes for some jobs, or for none (operators, ADMIN1 and ADMIN2 only).
#[derive(Parser)]
#[command(
    after_help = "A TIME is HH[:MM[:SS]][_MO[/DD[/YY]]] on the local clock, or +[[[DD:]HH:]MM:]SS from now.\n\
    A LIST is names joined by colons; !NAME shuts one out.\n\n\
    Examples:\n  setres -n maint -s 08:00_06/30 -d 4:00:00 ALL\n  setres -u ann -d 1:00:00 TASKS==2"
)]
pub struct Setres {
    /// Its name, to which a number is added
    #[arg(short)]
    name: Option<String>,
    /// When it starts; by default now
    #[arg(short, value_name = "TIME", value_parser = time_from_now)]
    start: Option<Timestamp>,
    /// When it ends; by default never
    #[arg(short, value_name = "TIME", value_parser = time_from_now, conflicts_with = "duration")]
    end: Option<Timestamp>,
    /// How long it lasts, as [[[DD:]HH:]MM:]SS
    #[arg(short, value_parser = str::parse::<Span>)]
    duration: Option<Span>,
    /// Users who may run in it
    #[arg(short, value_name = "LIST")]
    users: Option<String>,
    /// Groups that may run in it
    #[arg(short, value_name = "LIST")]
    groups: Option<String>,
    /// Accounts that may run in it
    #[arg(short, value_name = "LIST")]
    accounts: Option<String>,
    /// Queues whose jobs may run in it
    #[arg(short, value_name = "LIST")]
    classes: Option<String>,
    /// QOS whose jobs may run in it
    #[arg(short, value_name = "LIST")]
    qos: Option<String>,
    /// Only nodes with all of these features
    #[arg(short, value_name = "LIST", value_delimiter = ':')]
    features: Vec<String>,
    /// Only nodes of this partition
    #[arg(short)]
    partition: Option<String>,
    /// The size of a task; by default a whole node
    #[arg(short = 'r', value_name = "PROCS=N", value_parser = cores_per_task)]
    cores_per_task: Option<u32>,
    /// With BYNAME, only jobs that ask for it with advres get in
    #[arg(short = 'x', value_name = "FLAG", value_parser = ["BYNAME"], ignore_case = true)]
    flag: Option<String>,
    /// Node names or regular expressions, ALL, or TASKS==N
    #[arg(required = true)]
    nodes: Vec<String>,
    #[command(flatten)]
    format: Format,
}

/// Release reservations; of a standing one, the occurrence named (operators, ADMIN1 and ADMIN2 only).
#[derive(Parser)]
pub struct Releaseres {
    /// As showres names it
    #[arg(required = true)]
    reservations: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub fn setres(options: Setres, console: &mut Console) -> Outcome {
    let lists = [
        ("USER", options.users),
        ("GROUP", options.groups),
        ("ACCOUNT", options.accounts),
        ("CLASS", options.classes),
        ("QOS", options.qos),
    ];
    let length = options.duration.map(|Span(seconds)| seconds.try_into().unwrap_or(u32::MAX));
    let reserve = Reserve {
        name: options.name.unwrap_or_default(),
        start: options.start,
        until: options.end.map(Until::End).or(length.map(Until::Seconds)),
        selection: Some(selection(options.nodes.join(","))?),
        cores_per_task: options.cores_per_task,
        features: options.features,
        partition: options.partition,
        access: lists
            .into_iter()
            .filter_map(|(kind, list)| Some(Setting::new(kind, list?)))
            .collect(),
        by_name: options.flag.is_some(),
    };
    let made: Reservation = decode(&steer(steer::Kind::Reserve(reserve))?.reservation)?;
    options.format.print(console, &made, |out, made| {
        let (name, nodes, tasks) = (&made.name, made.nodes.len(), procs(made));
        writeln!(out, "reservation created\n\n")?;
        writeln!(
            out,
            "reservation '{name}' created on {nodes} node{} ({tasks} tasks)",
            plural(nodes)
        )?;
        made.nodes.iter().try_for_each(|share| writeln!(out, "{}:{}", share.node, share.procs))?;
        writeln!(out, "\n")
    })
}

pub fn releaseres(options: Releaseres, console: &mut Console) -> Outcome {
    let mut released = Vec::new();
    for name in &options.reservations {
        match steer(steer::Kind::Release(name.clone())) {
            Ok(_) => released.push(name),
            Err(Stop::Failure { status, message }) => console.fail(status, message),
            Err(other) => return Err(other),
        }
    }
    options.format.print(console, &json!({ "released": released }), |out, _| {
        released
            .iter()
            .try_for_each(|name| writeln!(out, "\n\nreleased User reservation '{name}'\n\n"))
    })
}

fn selection(text: String) -> Outcome<Selection> {
    let Some(count) = text.strip_prefix("TASKS==").or(text.strip_prefix("TASKS>=")) else {
        return Ok(Selection::Hosts(text));
    };
    let count = count.parse().map_err(|_| Stop::usage(format_args!("{text} is not TASKS==N")))?;
    Ok(Selection::Tasks(count))
}

fn cores_per_task(text: &str) -> Result<u32, &'static str> {
    let count = text.to_uppercase().strip_prefix("PROCS=").and_then(|count| count.parse().ok());
    count.filter(|&count| count > 0).ok_or("only cores can be reserved: write PROCS=N")
}

fn time_from_now(text: &str) -> Result<Timestamp, &'static str> {
    time(text, &Zoned::now()).ok_or("write HH[:MM[:SS]][_MO[/DD[/YY]]] or +[[[DD:]HH:]MM:]SS")
}

/// What the text leaves out of the date is today's.
pub fn time(text: &str, now: &Zoned) -> Option<Timestamp> {
    if let Some(offset) = text.strip_prefix('+') {
        return now.timestamp().as_second().checked_add_unsigned(offset.parse::<Span>().ok()?.0);
    }
    let fields = |text: &str, separator, mut fields: [i16; 3]| {
        for (place, field) in text.split_terminator(separator).enumerate() {
            *fields.get_mut(place)? = field.parse().ok().filter(|&number| number >= 0)?;
        }
        Some(fields)
    };
    let (clock, date) = text.split_once('_').unwrap_or((text, ""));
    let [hour, minute, second] = fields(clock, ':', [0; 3]).filter(|_| !text.is_empty())?;
    let [month, day, year] = fields(date, '/', [now.month().into(), now.day().into(), now.year()])?;
    let small = |field: i16| i8::try_from(field).ok();
    let date =
        civil::Date::new(if year < 100 { year + 2000 } else { year }, small(month)?, small(day)?);
    let clock = civil::Time::new(small(hour)?, small(minute)?, small(second)?, 0);
    Some(now.time_zone().to_timestamp(date.ok()?.to_datetime(clock.ok()?)).ok()?.as_second())
}

#[test]
fn a_time_is_on_the_local_clock_or_from_now() {
    let now =
        jiff::Timestamp::from_second(1_800_000_000).unwrap().to_zoned(jiff::tz::TimeZone::UTC);
    let from_now = |text| time(text, &now).map(|time| time - 1_800_000_000);
    assert_eq!(
        ["+1:00:00", "9", "08:00:30_1/16", "8_01/15/28"].map(from_now),
        [3600, 3600, 86430, 365 * 86400].map(Some)
    );
    assert_eq!(["", "+", "25", "1:2:3:4", "8_2/30", "-1", "soon"].map(from_now), [None; 7]);
}
