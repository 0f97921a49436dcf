//! Torque's accounting log. It does not describe the cluster, so each node is taken to have the
//! slots that jobs were seen on, and a request is replayed by its size and not by its properties.

use std::{collections::BTreeMap, sync::Arc};

use torsion_proto::{
    Indices, JobName,
    resources::{Request, ResourceList, Shape},
    wire::batch::Setting,
};

use super::{RecordedJob, Workload};
use crate::{Amount, Credentials, Node, Wishes};

const SHAPING: [&str; 5] = ["nodes", "procs", "ncpus", "walltime", "qos"];

pub(super) fn parse(text: &str) -> Workload {
    let (mut jobs, mut left_out, mut slots) = (Vec::new(), 0, BTreeMap::<&str, u32>::new());
    for line in text.lines() {
        let mut parts = line.trim().splitn(4, ';').skip(1);
        let (Some("E"), Some(id), Some(message)) = (parts.next(), parts.next(), parts.next())
        else {
            continue;
        };
        let record: BTreeMap<_, _> = message.split(' ').filter_map(|i| i.split_once('=')).collect();
        // `n1/0-3,6+n2/0`, or from older servers `n1/1+n1/0`.
        let places = record.get("exec_host").into_iter().flat_map(|hosts| hosts.split('+'));
        for (host, used) in places.filter_map(|place| place.split_once('/')) {
            let seen = used.parse::<Indices>().ok().and_then(|used| used.ranges().last());
            let known = slots.entry(host).or_default();
            *known = seen.map_or(1, |range| range.end).max(*known);
        }
        match job(id, &record) {
            Some(job) => jobs.push(job),
            None => left_out += 1,
        }
    }
    let nodes = slots.into_iter().map(|(name, cores)| Node {
        name: name.into(),
        properties: Vec::new(),
        capacity: Amount::of_cores(cores),
        available: true,
        checkpoints: Default::default(),
    });
    Workload { jobs, nodes: nodes.collect(), left_out, pooled: false, epoch: 0, zone: None }
}

fn job(id: &str, record: &BTreeMap<&str, &str>) -> Option<RecordedJob> {
    let (JobName::One(id), _) = JobName::parse(id)? else { return None };
    let time = |name| record.get(name)?.parse::<u32>().ok().filter(|&time| time > 0);
    let ran = u64::from(time("end")?.checked_sub(time("start")?).filter(|&ran| ran > 0)?);
    let mut list = ResourceList::default();
    for name in SHAPING {
        if let Some(value) = record.get(format!("Resource_List.{name}").as_str()) {
            // Torque logs a queue's default `nodes` beside the job's own `procs`.
            if name != "nodes" || !record.contains_key("Resource_List.procs") {
                list.change(&Setting::new(name, *value)).ok()?;
            }
        }
    }
    let mut request = Request::from_resources(&list).ok()?;
    if let Shape::Parts(parts) = &mut request.shape {
        parts.iter_mut().for_each(|part| (part.gpus, part.labels) = (0, Vec::new()));
    }
    let limit = *request.walltime.get_or_insert(ran);
    let name = |key| record.get(key).map(|&name| name.into());
    let who = Credentials {
        user: name("user")?,
        group: name("group").unwrap_or_default(),
        queue: name("queue").unwrap_or_default(),
        account: name("account"),
    };
    Some(RecordedJob {
        id,
        submit: time("etime").or(time("qtime")).or(time("ctime"))?.into(),
        run_time: ran.min(limit),
        who: Arc::new((who, Wishes::from_resources(&list, "").ok()?)),
        request: Arc::new(request),
    })
}
