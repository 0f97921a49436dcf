//! The many ways to ask for cores, each brought to one of three shapes.

use itertools::Itertools;

use super::{
    Part, ProcRange, Resource, ResourceList, Shape, Size,
    chunks::{self, Arrangement, Chunks, Place},
    nodes::{check_repeats, is_label},
    request::nonsense,
};
use crate::{Refusal, attributes::Value};

/// A job gives one of these at most.
const WAYS: [Resource; 4] = [Resource::Nodes, Resource::Procs, Resource::Select, Resource::Tasks];

pub(super) fn shape(list: &ResourceList) -> Result<Shape, Refusal> {
    let mut ways = WAYS.into_iter().filter(|&way| list.get(way).is_some());
    if let Some((one, other)) = ways.next_tuple() {
        return Err(nonsense(other, format!("give either {one} or {other}, not both")));
    }
    if list.count(Resource::Mics).is_some_and(|mics| mics > 0) {
        return Err(nonsense(Resource::Mics, "Xeon Phi cards are not scheduled"));
    }
    let labels: Vec<String> = [Resource::Feature, Resource::NeedNodes, Resource::Host]
        .into_iter()
        .filter_map(|resource| list.text(resource))
        .flat_map(|labels| labels.split(':').map(String::from))
        .collect();
    let gpus = list.count(Resource::Gpus).or(list.count(Resource::Ngpus)).unwrap_or(0);
    let (tpn, hosts) = (list.count(Resource::Tpn), list.text(Resource::HostList));
    let asked = place(list)?.arrangement;
    let (mut parts, usual) = match (list.get(Resource::Nodes), list.get(Resource::Procs)) {
        (_, Some(&Value::Procs(range))) => {
            let is_anywhere = asked.is_none_or(|asked| asked == Arrangement::Free);
            if is_anywhere && gpus == 0 && tpn.is_none() && hosts.is_none() {
                return Ok(Shape::Procs { range, labels });
            }
            procs(range, gpus, tpn)?
        }
        _ if tpn.is_some() => {
            return Err(nonsense(Resource::Tpn, "it goes with procs=; with nodes=, write :ppn="));
        }
        (Some(Value::Nodes(spec)), _) => (spec.parts().to_vec(), Arrangement::Scatter),
        _ => match chunks(list)? {
            Some(chunks) => (chunks.parts, chunks.place.arrangement.unwrap_or(Arrangement::Free)),
            None => {
                let nodes = hosts.map_or(1, |hosts| hosts.split(['+', ':']).count() as u32);
                (vec![Part { nodes, ..Part::one_node(1) }], Arrangement::Scatter)
            }
        },
    };
    // `nodes=1,ncpus=4` is an old way to write `nodes=1:ppn=4`.
    let ncpus = list.count(Resource::Ncpus);
    let cores: u32 = parts.iter().map(|part| part.nodes * part.cores).sum();
    if let ([only @ Part { nodes: 1, cores: 1, .. }], Some(ncpus)) = (parts.as_mut_slice(), ncpus) {
        only.cores = ncpus;
    } else if list.get(Resource::Select).is_some() && ncpus.is_some_and(|ncpus| ncpus != cores) {
        return Err(nonsense(Resource::Ncpus, "it belongs inside select, after a colon"));
    }
    let gpus_each = if list.get(Resource::Procs).is_some() { 0 } else { gpus };
    for part in &mut parts {
        part.labels.extend_from_slice(&labels);
        if part.gpus == 0 {
            part.gpus = gpus_each;
        }
    }
    if let Some(hosts) = hosts {
        return on_hosts(&parts, hosts).map(Shape::Parts);
    }
    Ok(match asked.unwrap_or(usual) {
        _ if matches!(parts[..], [Part { nodes: 1, .. }]) => Shape::Parts(parts),
        Arrangement::Scatter => Shape::Parts(parts),
        Arrangement::Free => Shape::Chunks(parts),
        Arrangement::Pack => Shape::Parts(vec![Part::together(&parts)]),
    })
}

/// `procs=` with `gpus=` in all, each beside a core, or with `tpn=` cores on each node.
fn procs(
    range: ProcRange,
    gpus: u32,
    tpn: Option<u32>,
) -> Result<(Vec<Part>, Arrangement), Refusal> {
    if range.least != range.most {
        let why = "a range of cores does not go with gpus, tpn, hostlist or place";
        return Err(nonsense(Resource::Procs, why));
    }
    let width = tpn.unwrap_or(1);
    let (whole, rest) = (range.most / width, range.most % width);
    let (nodes, last) = (whole + u32::from(rest > 0), Part::one_node(rest));
    let (each, extra) = (gpus / nodes, gpus % nodes);
    let parts = [
        Part { nodes: extra, gpus: each.saturating_add(1), ..Part::one_node(width) },
        Part { nodes: whole - extra, gpus: each, ..Part::one_node(width) },
        Part { nodes: nodes - whole, gpus: each, ..last },
    ];
    let parts = parts.into_iter().filter(|part| part.nodes > 0).collect();
    Ok((parts, if tpn.is_some() { Arrangement::Scatter } else { Arrangement::Free }))
}

/// `hostlist=`: one host for each node of the request, in order.
fn on_hosts(parts: &[Part], hosts: &str) -> Result<Vec<Part>, Refusal> {
    let hosts = hosts.split(['+', ':']).collect_vec();
    let nodes: u32 = parts.iter().map(|part| part.nodes).sum();
    if hosts.len() != nodes as usize || !hosts.iter().all(|host| is_label(host)) {
        let why =
            format!("it must name, joined by +, one host for each of the job's {nodes} nodes");
        return Err(nonsense(Resource::HostList, why));
    }
    check_repeats(parts.iter().map(|part| (&part.labels[..], part.nodes as usize)))
        .map_err(|why| nonsense(Resource::HostList, why))?;
    let each_node = parts.iter().flat_map(|part| (0..part.nodes).map(move |_| part));
    let on_host = |(part, host): (&Part, &str)| {
        let labels = [host.into()].into_iter().chain(part.labels.iter().cloned()).collect();
        Part { nodes: 1, labels, ..*part }
    };
    Ok(each_node.zip(hosts).map(on_host).collect())
}

fn place(list: &ResourceList) -> Result<Place, Refusal> {
    let place = list.text(Resource::Place).map(chunks::place).transpose();
    Ok(place.map_err(|why| nonsense(Resource::Place, why))?.unwrap_or_default())
}

fn chunks(list: &ResourceList) -> Result<Option<Chunks>, Refusal> {
    let read = |resource, parse: fn(&str) -> Result<Chunks, String>| {
        list.text(resource).map(|text| parse(text).map_err(|why| nonsense(resource, why)))
    };
    read(Resource::Select, chunks::select).or(read(Resource::Tasks, chunks::tasks)).transpose()
}

/// Whether no other job may share its nodes: `place=excl`, `nodes=2#excl` or `-L place=node`.
pub fn wants_whole_nodes(list: &ResourceList) -> bool {
    place(list).is_ok_and(|place| place.is_exclusive)
        || matches!(list.get(Resource::Nodes), Some(Value::Nodes(spec)) if spec.is_exclusive())
        || matches!(chunks(list), Ok(Some(chunks)) if chunks.place.is_exclusive)
}

/// `OMP_NUM_THREADS` for a job that asks with `select=`: its first chunk's `ompthreads`, or else
/// that chunk's cores.
pub fn threads(list: &ResourceList) -> Option<u32> {
    let Chunks { parts, threads, .. } = chunks::select(list.text(Resource::Select)?).ok()?;
    let is_bare = matches!(parts[..], [Part { nodes: 1, cores: 1, .. }]);
    threads.or(list.count(Resource::Ncpus).filter(|_| is_bare)).or(Some(parts.first()?.cores))
}

/// Sets `mem` to what the chunks' memory comes to, for queues' limits and for listings.
pub fn add_up_chunks(list: &mut ResourceList) {
    let parts = chunks(list).ok().flatten().map(|chunks| chunks.parts).unwrap_or_default();
    let memory = Part::together(&parts).memory;
    if memory > 0 {
        list.set(Resource::Mem, Value::Size(Size::exactly(memory)));
    }
}
