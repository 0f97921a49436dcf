//! The nodes, from `server_priv/nodes`, `node_status` and `node_note`.

use std::{collections::HashSet, path::Path};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use torsion_proto::{
    attributes::{Attribute, NodeAttribute},
    host::files::read_optional,
    wire::batch::{Object, Setting, manage::Verb},
};
use torsion_server::pure::parse_nodes;

use super::{
    report::{Report, Topic},
    target::{Present, Target},
};
use crate::commands::shared::text::counted;

/// Of a node's state in `node_status`.
const OFFLINE: u32 = 0x1;

pub struct Nodes {
    listed: Vec<(String, Vec<Setting>)>,
    offline: Vec<String>,
    notes: Vec<(String, String)>,
}

impl Nodes {
    pub fn read(server_priv: &Path) -> Result<Self> {
        let text = |name| read_optional(&server_priv.join(name)).map(Option::unwrap_or_default);
        let lines = parse_nodes(&text("nodes")?)
            .map_err(|why| anyhow!("{}, {why}", server_priv.join("nodes").display()))?;
        let is_offline = |state: &str| state.parse::<u32>().is_ok_and(|state| state & OFFLINE != 0);
        let states = by_node(&text("node_status")?).into_iter();
        Ok(Self {
            listed: lines.into_iter().map(|line| (line.name, line.settings.to_wire())).collect(),
            offline: states.filter(|(_, state)| is_offline(state)).map(|(name, _)| name).collect(),
            notes: by_node(&text("node_note")?),
        })
    }

    pub fn bring(&self, present: &Present, target: &mut Target, report: &mut Report) -> Result<()> {
        let existing: HashSet<_> = present.nodes.iter().map(|it| it.name.to_lowercase()).collect();
        let mut refusals = Vec::new();
        let alike = self.listed.iter().chunk_by(|(name, settings)| {
            (
                if existing.contains(&name.to_lowercase()) { Verb::Set } else { Verb::Create },
                settings,
            )
        });
        for ((verb, settings), nodes) in &alike {
            let names = nodes.map(|(name, _)| name.clone()).collect_vec();
            refusals.extend(target.manage(verb, Object::Node, &names, settings)?);
        }
        let offline = [Setting::new(NodeAttribute::State.name(), "offline")];
        refusals.extend(target.manage(Verb::Set, Object::Node, &self.offline, &offline)?);
        for (note, nodes) in &self.notes.iter().chunk_by(|(_, note)| note) {
            let names = nodes.map(|(name, _)| name.clone()).collect_vec();
            let note = [Setting::new(NodeAttribute::Note.name(), note)];
            refusals.extend(target.manage(Verb::Set, Object::Node, &names, &note)?);
        }
        for refusal in refusals {
            report.say(Topic::NotHonoured, format_args!("node {}: {refusal}", refusal.target));
        }
        let (offline, notes) = (self.offline.len(), self.notes.len());
        let all = counted(self.listed.len(), "node");
        report.sum_up("Nodes", format!("{all}: {offline} offline, {notes} with a note"));
        Ok(())
    }
}

/// Lines of a node's name and a value. A note may hold a `#`.
fn by_node(text: &str) -> Vec<(String, String)> {
    let lines = text.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    lines.map(|(name, value)| (name.into(), value.trim().into())).collect()
}
