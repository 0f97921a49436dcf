//! The metrics themselves: those that add up as things happen, and those that a scrape reads off.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, Result,
    TextEncoder,
};
use strum::IntoEnumIterator;
use torsion_proto::VERSION;
use torsion_scheduler::Method;

use crate::{
    edge::hub::Hub,
    machine::{Happening, Outcome},
    overview::{Census, Stock},
};

const WAIT_BUCKETS: [f64; 11] =
    [1., 10., 60., 300., 900., 3600., 10_800., 21_600., 43_200., 86_400., 604_800.];
const WORK_BUCKETS: [f64; 12] =
    [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1., 3., 10., 30.];

static METERS: OnceLock<Result<Meters>> = OnceLock::new();

struct Meters {
    waits: HistogramVec,
    ends: IntCounterVec,
    preemptions: IntCounterVec,
    passes: Histogram,
    commits: Histogram,
}

pub fn start_counting() {
    METERS.get_or_init(Meters::new);
}

pub fn observe_pass(took: Duration) {
    meters().inspect(|meters| meters.passes.observe(took.as_secs_f64()));
}

pub fn observe_commit(took: Duration, happenings: &[Happening]) {
    let Some(Meters { waits, ends, preemptions, commits, .. }) = meters() else { return };
    commits.observe(took.as_secs_f64());
    for happening in happenings {
        match *happening {
            Happening::Started { ref queue, waited } => {
                waits.with_label_values(&[&**queue]).observe(waited as f64);
            }
            Happening::Ended { ref queue, outcome } => {
                ends.with_label_values(&[&**queue, outcome.into()]).inc();
            }
            Happening::Preempted(method) => preemptions.with_label_values(&[word(method)]).inc(),
        }
    }
}

/// Only the leader tells of the cluster, so that a sum over servers counts nothing twice.
pub fn read(leading: Option<Arc<Hub>>) -> Result<String> {
    let reading = Reading(Registry::new());
    let about = "Always 1; the label is the server's version";
    reading.gauges("torsion_build_info", about, ["version"], [([VERSION], 1)])?;
    reading.flag("torsion_leader", "Whether this server leads", leading.is_some())?;
    if let Some(hub) = leading {
        let (census, is_full) = (hub.peek(Census::of), hub.want_of_room().is_some());
        drop(hub);
        reading.flag(
            "torsion_disk_full",
            "Whether it takes no changes for want of room",
            is_full,
        )?;
        reading.add_cluster(&census)?;
        meters().inspect(|meters| meters.start_from_zero(&census));
    }
    meters().map_or(Ok(()), |meters| meters.add_to(&reading.0))?;
    TextEncoder.encode_to_string(&reading.0.gather())
}

fn meters() -> Option<&'static Meters> {
    METERS.get()?.as_ref().ok()
}

fn word(method: Method) -> String {
    method.to_string().to_lowercase()
}

impl Meters {
    fn new() -> Result<Self> {
        let spread =
            |name, help, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.into());
        let counter = |name, help, labels| IntCounterVec::new(Opts::new(name, help), labels);
        let waits = "From becoming eligible to the first start";
        let passes = "Time taken to decide what is due and what can start";
        let commits =
            "Time taken to make a step durable, on a majority if there are several servers";
        Ok(Self {
            waits: HistogramVec::new(
                spread("torsion_job_wait_seconds", waits, &WAIT_BUCKETS),
                &["queue"],
            )?,
            ends: counter("torsion_runs_ended_total", "Runs of jobs", &["queue", "outcome"])?,
            preemptions: counter("torsion_preemptions_total", "Jobs preempted", &["method"])?,
            passes: Histogram::with_opts(spread("torsion_pass_seconds", passes, &WORK_BUCKETS))?,
            commits: Histogram::with_opts(spread(
                "torsion_commit_seconds",
                commits,
                &WORK_BUCKETS,
            ))?,
        })
    }

    /// Prometheus sees no increase in a series that first appears with a count.
    fn start_from_zero(&self, census: &Census) {
        for method in [Method::Suspend, Method::Requeue, Method::Checkpoint, Method::Cancel] {
            self.preemptions.with_label_values(&[word(method)]);
        }
        for queue in &census.queues {
            self.waits.with_label_values(&[&*queue.name]);
            for outcome in Outcome::iter() {
                self.ends.with_label_values(&[&*queue.name, outcome.into()]);
            }
        }
    }

    fn add_to(&self, registry: &Registry) -> Result<()> {
        registry.register(Box::new(self.waits.clone()))?;
        registry.register(Box::new(self.ends.clone()))?;
        registry.register(Box::new(self.preemptions.clone()))?;
        registry.register(Box::new(self.passes.clone()))?;
        registry.register(Box::new(self.commits.clone()))
    }
}

/// Made afresh for each scrape, so that a deleted queue leaves no gauge behind.
struct Reading(Registry);

impl Reading {
    fn add_cluster(&self, census: &Census) -> Result<()> {
        let jobs = census.queues.iter().flat_map(|queue| {
            let counts = [
                ("running", queue.jobs.running),
                ("suspended", queue.jobs.suspended),
                ("queued", queue.jobs.queued),
                ("held", queue.jobs.held),
                ("waiting", queue.jobs.waiting),
                ("complete", queue.jobs.complete),
            ];
            counts.map(|(state, count)| ([&*queue.name, state], count))
        });
        let about = "Jobs that qstat lists, counting each member of an array";
        self.gauges("torsion_jobs", about, ["queue", "state"], jobs)?;
        let nodes = census.nodes.iter().map(|(condition, &count)| ([condition.word()], count));
        self.gauges("torsion_nodes", "Nodes", ["state"], nodes)?;
        let by_state = |Stock { used, free, unavailable }| {
            [(["used"], used), (["free"], free), (["unavailable"], unavailable)]
        };
        self.gauges("torsion_cores", "Cores to hand out", ["state"], by_state(census.cores))?;
        self.gauges("torsion_gpus", "GPUs to hand out", ["state"], by_state(census.gpus))?;
        self.flag("torsion_scheduling", "Whether scheduling is on", census.is_scheduling)
    }

    fn flag(&self, name: &str, help: &str, holds: bool) -> Result<()> {
        self.gauges(name, help, [], [([], holds.into())])
    }

    fn gauges<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) -> Result<()> {
        let gauges = IntGaugeVec::new(Opts::new(name, help), &labels)?;
        for (labels, value) in values {
            gauges.get_metric_with_label_values(&labels)?.set(value as i64);
        }
        self.0.register(Box::new(gauges))
    }
}
