//! The Standard Workload Format of the Parallel Workloads Archive.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use torsion_proto::{
    JobId,
    resources::{ProcRange, Request, Shape},
};

use super::{RecordedJob, TraceError, Workload};
use crate::{Amount, Credentials, Node, Wishes};

const FIELDS: usize = 18;
/// A record may stop after the requested time.
const NEEDED_FIELDS: usize = 9;
/// Keeps every sum of times far from overflow.
const LARGEST: i64 = u32::MAX as i64;

pub(super) fn parse(text: &str) -> Result<Workload, TraceError> {
    let comments =
        || text.lines().map(str::trim).filter(|l| !l.is_empty()).map_while(|l| l.strip_prefix(';'));
    let header = |name: &str| {
        let mut pairs = comments().filter_map(|comment| comment.split_once(':'));
        pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?.1.split_whitespace().next()
    };
    let count = |name| header(name)?.parse::<u32>().ok().filter(|&count| count > 0);
    let cores = count("MaxProcs").or(count("MaxNodes"));

    let (mut jobs, mut left_out) = (Vec::new(), 0);
    let (mut owners, mut requests) = (FxHashMap::default(), FxHashMap::default());
    for (line, record) in (1..).zip(text.lines().map(str::trim)) {
        if record.is_empty() || record.starts_with(';') {
            continue;
        }
        let [number, submit, _, ran, given, _, _, asked, limit, _, _, user, group, _, queue, ..] =
            fields(record).map_err(|problem| TraceError::BadLine { line, problem })?;
        let procs = if asked > 0 { asked } else { given };
        if ran <= 0 || procs <= 0 || procs > cores.ok_or(TraceError::NoSize)?.into() {
            left_out += 1;
            continue;
        }
        let limit = if limit > 0 { limit } else { ran };
        let who = owners.entry((user, group, queue)).or_insert_with(|| {
            let [user, group, queue] = [user, group, queue].map(|id| id.to_string().into());
            Arc::new((Credentials { user, group, queue, account: None }, Wishes::default()))
        });
        let request = requests.entry((procs, limit)).or_insert_with(|| {
            let range = ProcRange { least: procs as u32, most: procs as u32 };
            let shape = Shape::Procs { range, labels: Vec::new() };
            Arc::new(Request { shape, job_memory: 0, core_memory: 0, walltime: Some(limit as u64) })
        });
        jobs.push(RecordedJob {
            id: JobId { number: number.unsigned_abs(), index: None },
            submit: submit.max(0),
            run_time: ran.min(limit) as u64,
            who: who.clone(),
            request: request.clone(),
        });
    }
    let capacity = Amount::of_cores(cores.unwrap_or(0));
    Ok(Workload {
        jobs,
        nodes: vec![Node {
            name: "all".into(),
            properties: Vec::new(),
            capacity,
            available: true,
            checkpoints: Default::default(),
        }],
        left_out,
        pooled: true,
        epoch: count("UnixStartTime").unwrap_or(0).into(),
        zone: header("TimeZoneString").map(String::from),
    })
}

/// A field that is missing reads as -1, like one that is unknown.
fn fields(record: &str) -> Result<[i64; FIELDS], String> {
    let (mut fields, mut found) = ([-1; FIELDS], 0);
    for (field, text) in fields.iter_mut().zip(record.split_ascii_whitespace()) {
        let rounded =
            || text.parse::<f64>().ok().filter(|n| n.is_finite()).map(|n| n.round() as i64);
        let number = text.parse().ok().or_else(rounded);
        *field =
            number.ok_or_else(|| format!("{text:?} is not a number, so this is no SWF record"))?;
        *field = (*field).clamp(-LARGEST, LARGEST);
        found += 1;
    }
    match found < NEEDED_FIELDS {
        true => Err(format!("an SWF record has {FIELDS} fields, and this has {found}")),
        false => Ok(fields),
    }
}
