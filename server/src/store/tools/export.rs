//! A backup as JSON lines, in the words of `qstat -f` and `qmgr`.

use std::io::{BufRead, Write};

use anyhow::Result;
use itertools::Itertools;
use prost::Message;
use serde_json::{Map, Value, json};
use torsion_proto::{
    Timestamp,
    wire::{
        batch::{Describe, Field, Object, Status, Variable},
        store,
    },
};

use super::{backup::Backup, rebuild::Draft};
use crate::{
    state::{Entry, State},
    store::{Key, Reader, Shelf, tag},
    view,
};

pub fn export(input: impl BufRead, mut output: impl Write) -> Result<()> {
    let backup = Backup::open(input)?;
    let time = backup.header.time;
    let store = Draft::nameless(backup.records())?;
    let (state, reader) = (store.load()?, store.reader());
    let mut put = |line: Value| anyhow::Ok(writeln!(output, "{line}")?);

    put(json!({"kind": "export", "version": 1, "time": time}))?;
    let objects = [("server", Object::Server), ("queue", Object::Queue), ("node", Object::Node)];
    for (kind, object) in objects {
        let request = Describe { object: object.into(), ..Describe::default() };
        // A cluster without nodes refuses to list them.
        for Status { name, fields, .. } in view::describe(&state, &request).unwrap_or_default() {
            put(json!({"kind": kind, "name": name, "attributes": attributes(fields)}))?;
        }
    }
    if let Some(text) = &state.scheduling.text {
        put(json!({"kind": "policy", "text": text}))?;
    }
    for record in reader.records.scan(&[tag::RESERVATION]) {
        put(reservation(Message::decode(record?.1)?))?;
    }
    let ledger =
        store::Ledger::decode(reader.records.get(&Key::Ledger.bytes())?.unwrap_or_default())?;
    for account in ledger.accounts {
        put(json!({
            "kind": "usage", "credential": account.kind, "name": account.name, "as_of": ledger.as_of,
            "intervals": account.intervals, "jobs": account.jobs,
            "core_seconds": account.core_seconds_used,
        }))?;
    }
    for entry in state.jobs.values() {
        job(&state, reader, entry, Shelf::Live, time, &mut put)?;
    }
    for number in reader.numbers(Shelf::History, 0) {
        if let Some(entry) = reader.history(number?)? {
            job(&state, reader, &entry, Shelf::History, time, &mut put)?;
        }
    }
    Ok(output.flush()?)
}

fn job(
    state: &State,
    reader: &Reader,
    entry: &Entry,
    shelf: Shelf,
    time: Timestamp,
    put: &mut impl FnMut(Value) -> Result<()>,
) -> Result<()> {
    for (place, Status { name, fields, variables }) in view::in_full(state, entry, time).enumerate()
    {
        let mut line = json!({"kind": "member", "id": name, "attributes": attributes(fields)});
        if place == 0 {
            let private = entry.job.variables.map(|id| reader.variables(id)).transpose()?;
            let all = private.flatten().into_iter().flatten().chain(variables);
            let named =
                |Variable { name, value }| (String::from_utf8_lossy(&name).into(), text(&value));
            let script = reader.blob(entry.job.script)?.filter(|_| shelf == Shelf::Live);
            line["kind"] = "job".into();
            line["in_history"] = (shelf == Shelf::History).into();
            line["variables"] = all.map(named).collect::<Map<_, _>>().into();
            line["script"] = script.map(|script| text(&script)).into();
        }
        put(line)?;
    }
    Ok(())
}

fn attributes(fields: Vec<Field>) -> Map<String, Value> {
    let named = |Field { name, resource, value }| match resource.is_empty() {
        true => (name, value.into()),
        false => (format!("{name}.{resource}"), value.into()),
    };
    fields.into_iter().map(named).collect()
}

/// A string, or an array of bytes if they are not UTF-8.
fn text(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from)
}

fn reservation(record: store::Reservation) -> Value {
    let nodes = record.nodes.iter().map(|node| json!({"name": node.name, "cores": node.cores}));
    let access = (record.grants.iter())
        .map(|grant| json!({"credential": grant.kind, "name": grant.name, "denies": grant.denies}));
    json!({
        "kind": "reservation", "name": record.name, "start": record.start, "end": record.end,
        "nodes": nodes.collect_vec(), "access": access.collect_vec(), "standing": record.standing,
    })
}
