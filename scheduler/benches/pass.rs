//! What the scheduler costs at two sizes and under many workloads:
//! `cargo bench -p torsion-scheduler [-- WORKLOAD...] [1x] [10x]`.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use torsion_proto::{JobId, Timestamp, resources::Request};
use torsion_scheduler::{
    Amount, Candidate, Claim, Credentials, Decision, Method, Node, NodeId, Policy, Queue,
    Scheduler, Wishes, config,
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const EVENTS: usize = 1000;
/// A workload is cut short once its events have taken this long.
const PATIENCE: Duration = Duration::from_secs(3);
const FAIRSHARE: &str = "FSPOLICY DEDICATEDPS\nFSUSERWEIGHT 10\nUSERCFG[DEFAULT] FSTARGET=1";

struct Workload {
    name: &'static str,
    /// Added to fairshare; the default policy if it is not set.
    policy: Option<&'static str>,
    /// At 1x.
    users: u32,
    request: fn(&mut Rng) -> String,
}

const WORKLOADS: &[Workload] = &[
    Workload { name: "default", policy: None, users: 50, request: usual },
    Workload { name: "fairshare", policy: LIMITS, users: 50, request: usual },
    Workload { name: "users", policy: LIMITS, users: 500, request: usual },
    Workload { name: "users-default", policy: None, users: 500, request: usual },
    Workload { name: "walltimes", policy: LIMITS, users: 50, request: any_walltime },
    Workload { name: "shapes", policy: LIMITS, users: 50, request: any_shape },
    Workload { name: "shapes-default", policy: None, users: 50, request: any_shape },
    Workload { name: "one-user", policy: None, users: 0, request: any_walltime },
    Workload { name: "wide", policy: Some("NODEWEIGHT 100"), users: 50, request: some_wide },
    Workload { name: "properties", policy: LIMITS, users: 50, request: with_property },
    Workload { name: "at-limits", policy: AT_LIMITS, users: 500, request: usual },
    Workload { name: "idle-limits", policy: IDLE_LIMITS, users: 500, request: usual },
    Workload { name: "private-nodes", policy: PRIVATE, users: 50, request: usual },
    Workload { name: "standing", policy: STANDING, users: 50, request: usual },
    Workload { name: "preemption", policy: PREEMPTION, users: 50, request: usual },
];

const LIMITS: Option<&str> = Some("USERCFG[DEFAULT] MAXJOB=2000 MAXPROC=8000");
const AT_LIMITS: Option<&str> = Some("USERCFG[DEFAULT] MAXJOB=2");
const IDLE_LIMITS: Option<&str> = Some("USERCFG[DEFAULT] MAXIJOB=10");
const PRIVATE: Option<&str> = Some("NODEACCESSPOLICY SINGLEUSER");
const STANDING: Option<&str> = Some(
    "SRCFG[day] TASKCOUNT=100 STARTTIME=8:00:00 ENDTIME=17:00:00 USERLIST=u1\n\
     SRCFG[debug] HOSTLIST=^n1.$ PERIOD=INFINITY TIMELIMIT=10:00",
);
const PREEMPTION: Option<&str> = Some(
    "CLASSWEIGHT 1\nCLASSCFG[urgent] JOBFLAGS=PREEMPTOR PRIORITY=1000000\n\
     CLASSCFG[batch] JOBFLAGS=PREEMPTEE",
);

/// One of twenty.
fn usual(random: &mut Rng) -> String {
    let n = random.u32(..20);
    let width = if n % 5 == 4 { 4 } else { 1 };
    format!("nodes={width}:ppn={},walltime={}", 1 << (n % 6), 1800 * (n + 1))
}

fn any_walltime(random: &mut Rng) -> String {
    format!("nodes=1:ppn={},walltime={}", 1 << random.u32(..6), random.u32(600..200_000))
}

fn any_shape(random: &mut Rng) -> String {
    let nodes = if random.u8(..4) == 0 { random.u32(2..64) } else { 1 };
    let (cores, memory) = (random.u32(1..=32), random.u32(100..4000));
    format!("nodes={nodes}:ppn={cores},pmem={memory}mb,walltime={}", random.u32(600..200_000))
}

fn some_wide(random: &mut Rng) -> String {
    match random.u16(..2000) {
        0 => format!("nodes={}:ppn=32,walltime=20000", random.u32(200..900)),
        _ => usual(random),
    }
}

/// No job asks for the last tenth of the nodes, which stay idle.
fn with_property(random: &mut Rng) -> String {
    usual(random).replace(",wall", &format!(":rack{},wall", random.u8(..9)))
}

fn main() -> Outcome {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let (sizes, names): (Vec<_>, Vec<_>) = words.iter().partition(|word| word.ends_with('x'));
    let is_among = |chosen: &[&String], name: &str| {
        chosen.is_empty() || chosen.iter().any(|&word| word == name)
    };
    println!("1x is 1,000 nodes of 32 cores and 100,000 jobs. Times are in milliseconds.\n");
    println!(
        "| Workload | Size | Load | Fill | Submit p50 / p99 | End p50 / p99 | Snapshot | Full pass |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for workload in WORKLOADS.iter().filter(|workload| is_among(&names, workload.name)) {
        for size in [1, 10].into_iter().filter(|size| is_among(&sizes, &format!("{size}x"))) {
            measure(workload, size)?;
        }
    }
    Ok(())
}

struct Site<'a> {
    workload: &'a Workload,
    users: u32,
    scheduler: Scheduler,
    random: Rng,
    /// By number.
    jobs: Vec<Candidate>,
    ends: BinaryHeap<Reverse<(Timestamp, JobId)>>,
    /// By number: the end that still holds.
    due: Vec<Option<Timestamp>>,
    now: Timestamp,
    /// Jobs that are alike share these, as they do in the server.
    owners: HashMap<(u32, &'static str), Credentials>,
    requests: HashMap<String, Arc<Request>>,
}

fn measure(workload: &Workload, size: u32) -> Outcome {
    let mut site = Site::new(workload, size)?;
    (0..100_000 * size).try_for_each(|_| site.invent("batch").map(drop))?;
    let load = timed(|| (0..site.jobs.len()).for_each(|number| site.submit(number)));
    let fill = timed(|| site.plan());
    let (mut submits, mut ends, began) = (Vec::new(), Vec::new(), Instant::now());
    for event in (0..EVENTS).take_while(|_| began.elapsed() < PATIENCE) {
        let number = site.invent(if event % 10 == 0 { "urgent" } else { "batch" })?;
        submits.push(timed(|| {
            site.submit(number);
            site.plan();
        }));
        ends.push(timed(|| {
            site.end_one();
            site.plan();
        }));
    }
    let mut outlook = site.scheduler.outlook(site.now);
    let snapshot = timed(|| outlook = site.scheduler.outlook(site.now));
    let full = timed(|| drop(outlook.bookings()));
    let (name, submit, end) = (workload.name, spread(submits), spread(ends));
    println!(
        "| {name} | {size}x | {load:.0} | {fill:.0} | {submit} | {end} | {snapshot:.2} | {full:.1} |"
    );
    Ok(())
}

impl<'a> Site<'a> {
    fn new(workload: &'a Workload, size: u32) -> Outcome<Self> {
        let mut scheduler = Scheduler::default();
        scheduler.set_policy(match workload.policy {
            Some(text) => (config::read("", &format!("{FAIRSHARE}\n{text}")).policy)
                .ok_or("the policy does not load")?,
            None => Policy::default(),
        });
        for queue in ["batch", "urgent"] {
            scheduler.set_queue(queue.into(), Queue { started: true, ..Queue::default() });
        }
        for id in 0..1000 * size {
            let node = Node {
                name: format!("n{id}").into(),
                properties: vec![format!("rack{}", id % 10)],
                capacity: Amount { cores: 32, gpus: 0, memory: 128 << 30 },
                available: true,
                checkpoints: Default::default(),
            };
            scheduler.set_node(NodeId(id), node);
        }
        let (users, random) = ((workload.users * size).max(1), Rng::with_seed(1));
        let (jobs, ends, due, owners, requests) = Default::default();
        Ok(Self {
            workload,
            users,
            scheduler,
            random,
            jobs,
            ends,
            due,
            now: 86_400,
            owners,
            requests,
        })
    }

    fn invent(&mut self, queue: &'static str) -> Outcome<usize> {
        let (user, number) = (self.random.u32(..self.users), self.jobs.len());
        let who = self.owners.entry((user, queue)).or_insert_with(|| Credentials {
            user: format!("u{user}").into(),
            group: format!("g{}", user / 20).into(),
            queue: queue.into(),
            account: None,
        });
        let text = (self.workload.request)(&mut self.random);
        let request = Arc::new(text.parse()?);
        let (who, request) = (who.clone(), self.requests.entry(text).or_insert(request).clone());
        let since = if self.ends.is_empty() { number as Timestamp / 20 } else { self.now };
        let (place, wishes) = (number as u64, Wishes { rerunnable: true, ..Wishes::default() });
        self.jobs.push(Candidate { who, request, members: None, since, place, wishes });
        self.due.push(None);
        Ok(number)
    }

    fn submit(&mut self, number: usize) {
        self.scheduler.set_candidates(number as u64, Some(self.jobs[number].clone()));
    }

    fn end_one(&mut self) {
        while let Some(Reverse((end, id))) = self.ends.pop() {
            if self.due[id.number as usize].take_if(|due| *due == end).is_some() {
                self.now = self.now.max(end);
                return self.scheduler.ended(id, self.now);
            }
        }
    }

    fn plan(&mut self) {
        for decision in self.scheduler.plan(self.now) {
            let (id, now) = (decision.job(), self.now);
            let Candidate { who, request, since, wishes, .. } = &self.jobs[id.number as usize];
            let walltime = request.walltime.unwrap_or(1) as Timestamp;
            let end = now + self.random.i64(1..=walltime);
            self.due[id.number as usize] = Some(end);
            self.ends.push(Reverse((end, id)));
            let Decision::Preempt(preemption) = decision else { continue };
            let claim = Claim {
                who: who.clone(),
                request: request.clone(),
                shares: preemption.placement.shares().to_vec(),
                queued: *since,
                since: now,
                until: Some(now + walltime),
                wishes: wishes.clone(),
            };
            for (victim, method) in preemption.victims {
                debug_assert_eq!(method, Method::Requeue);
                self.due[victim.number as usize] = None;
                self.scheduler.ended(victim, now);
                self.submit(victim.number as usize);
            }
            self.scheduler.started(id, claim);
        }
    }
}

/// In milliseconds.
fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

fn spread(mut times: Vec<f64>) -> String {
    times.sort_by(f64::total_cmp);
    let at = |percent: usize| times[times.len() * percent / 100];
    format!("{:.3} / {:.3}", at(50), at(99))
}
