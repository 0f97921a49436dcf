//! PBS Pro's `select=` and `place=`, and Torque's `-L tasks=`. Each asks for chunks: some cores,
//! GPUs and memory that must be on one node, which other chunks may share.

use itertools::Itertools;

use super::{
    Part, Resource, Size,
    nodes::{GPU_MODES, check_total, is_label, number, split_parts},
};
use crate::attributes::Attribute;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrangement {
    Free,
    /// All on one node.
    Pack,
    /// Each on a node of its own.
    Scatter,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub arrangement: Option<Arrangement>,
    pub is_exclusive: bool,
}

#[derive(Debug, Default)]
pub(super) struct Chunks {
    pub parts: Vec<Part>,
    /// `OMP_NUM_THREADS`, which the first chunk decides, if it says anything of it.
    pub threads: Option<u32>,
    pub place: Place,
}

pub(super) fn place(text: &str) -> Result<Place, String> {
    let (mut arrangements, mut sharings) = (Vec::new(), Vec::new());
    for word in text.to_ascii_lowercase().split(':') {
        match word {
            "free" => arrangements.push(Arrangement::Free),
            "pack" => arrangements.push(Arrangement::Pack),
            "scatter" | "vscatter" => arrangements.push(Arrangement::Scatter),
            "excl" | "exclhost" => sharings.push(true),
            "shared" => sharings.push(false),
            _ if word.starts_with("group=") => {
                return Err("group= is not supported; name a property that all nodes need".into());
            }
            _ => {
                let known = "free, pack, scatter, vscatter, excl, exclhost or shared";
                return Err(format!("{word:?} is not {known}"));
            }
        }
    }
    let contradiction = || format!("{text} contradicts itself");
    Ok(Place {
        arrangement: arrangements.into_iter().dedup().at_most_one().map_err(|_| contradiction())?,
        is_exclusive: sharings.into_iter().dedup().at_most_one().map_err(|_| contradiction())?
            == Some(true),
    })
}

/// `2:ncpus=8:mpiprocs=8:mem=4gb+1:ngpus=1`
pub(super) fn select(text: &str) -> Result<Chunks, String> {
    let mut chunks = Chunks::default();
    for text in split_parts("select=", text)? {
        let mut items = text.split(':').peekable();
        let count = items.next_if(|item| !item.contains('='));
        let nodes = count.map_or(Ok(1), |count| number("the number of chunks", count, 1))?;
        let (mut part, mut threads) = (Part { nodes, ranks: Some(1), ..Part::one_node(1) }, None);
        for (key, value) in settings(items)? {
            let Some(value) = value else {
                return Err(format!("in select=, a property is written {key}=true"));
            };
            match key.to_ascii_lowercase().as_str() {
                "ncpus" => part.cores = number("ncpus", value, 1)?,
                "ngpus" => part.gpus = number("ngpus", value, 0)?,
                "mem" => part.memory = value.parse::<Size>()?.bytes(),
                "mpiprocs" => part.ranks = Some(ranks(value)?),
                "ompthreads" => threads = Some(number("ompthreads", value, 1)?),
                "host" | "vnode" if is_label(value) => part.labels.push(value.into()),
                "arch" if is_label(value) => {}
                "ppn" | "procs" => return Err(format!("inside select=, write ncpus={value}")),
                "gpus" => return Err(format!("inside select=, write ngpus={value}")),
                _ => part.labels.push(property(key, value)?),
            }
        }
        if chunks.parts.is_empty() {
            chunks.threads = threads;
        }
        chunks.parts.push(part);
    }
    check_total(text, &chunks.parts).map(|()| chunks)
}

/// Bounded, since each is a line of the node file.
fn ranks(text: &str) -> Result<u32, String> {
    match number("mpiprocs", text, 0)? {
        ranks if ranks <= crate::limits::NODE_SLOTS => Ok(ranks),
        _ => Err(format!("mpiprocs is at most {}", crate::limits::NODE_SLOTS)),
    }
}

/// Nodes have properties where PBS Pro's have resources: `bigmem=true` asks for the property
/// `bigmem`, and `model=haswell` for `haswell`.
fn property(key: &str, value: &str) -> Result<String, String> {
    if Resource::named(key).is_some() {
        return Err(format!("{key} is a resource of its own: put a comma before {key}={value}"));
    }
    let label = if value.eq_ignore_ascii_case("true") { key } else { value };
    let is_amount = value.parse::<Size>().is_ok() || value.parse::<f64>().is_ok();
    if is_amount || value.eq_ignore_ascii_case("false") || !is_label(label) || !is_label(key) {
        return Err(format!(
            "{:?} is not known here: a chunk takes ncpus, mem, ngpus, mpiprocs, ompthreads, host, \
             and node properties as NAME=true or KIND=NAME",
            format!("{key}={value}")
        ));
    }
    Ok(label.into())
}

/// `tasks=2:lprocs=4:memory=1gb+tasks=1:gpus=1`
pub(super) fn tasks(text: &str) -> Result<Chunks, String> {
    let (mut chunks, mut apart) = (Chunks::default(), Vec::new());
    for text in split_parts("-L", text)? {
        let mut items = text.split(':');
        let count = items.next().map(|first| first.strip_prefix("tasks=").unwrap_or(first));
        let nodes = number("the number after tasks=", count.unwrap_or_default(), 1)?;
        let (mut part, mut is_apart) = (Part { nodes, ..Part::one_node(1) }, false);
        for (key, value) in settings(items)? {
            match (key.to_ascii_lowercase().as_str(), value) {
                ("lprocs", Some(value)) => part.cores = number("lprocs", value, 1)?,
                ("memory", Some(value)) => part.memory = value.parse::<Size>()?.bytes(),
                ("gpus", Some(value)) => part.gpus = number("gpus", value, 0)?,
                ("feature", Some(value)) if is_label(value) => part.labels.push(value.into()),
                ("maxtpn", Some("1")) => is_apart = true,
                ("place", Some("node")) => (is_apart, chunks.place.is_exclusive) = (true, true),
                ("usecores" | "usethreads" | "allowthreads", None) => {}
                ("cpt" | "cgroup_per_task" | "cph" | "cgroup_per_host", None) => {}
                (mode, None) if GPU_MODES.contains(&mode) => {}
                _ => {
                    let item = [key].into_iter().chain(value).join("=");
                    return Err(format!(
                        "{item:?} cannot be honoured; lprocs=N, memory=, gpus=, feature=, \
                         maxtpn=1 and place=node can"
                    ));
                }
            }
        }
        apart.push(is_apart);
        chunks.parts.push(part);
    }
    chunks.place.arrangement = apart.contains(&true).then_some(Arrangement::Scatter);
    check_total(text, &chunks.parts).map(|()| chunks)
}

fn settings<'a>(
    items: impl Iterator<Item = &'a str>,
) -> Result<Vec<(&'a str, Option<&'a str>)>, String> {
    let split = |item: &'a str| item.split_once('=').map_or((item, None), |(k, v)| (k, Some(v)));
    let settings = items.map(split).collect_vec();
    if settings.iter().any(|(key, _)| key.is_empty()) {
        return Err("nothing stands before or after a : or +".into());
    }
    let keys = settings.iter().map(|(key, _)| key.to_ascii_lowercase());
    match keys.filter(|key| key != "feature").duplicates().next() {
        Some(key) => Err(format!("{key} is given twice in one chunk")),
        None => Ok(settings),
    }
}
