//! Seeded random clusters, policies and jobs. The test keeps its own books and checks them after
//! every pass.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use torsion_proto::{Indices, JobId, Timestamp};
use torsion_scheduler::{
    Amount, Candidate, Node, NodeId, Offer, Reason, Share, place, reports::Estimate,
};

use crate::scenario::{Scenario, candidate};

const SEEDS: u64 = 1500;
const JOBS: u64 = 40;
const LICENCES: u32 = 3;
const USERS: [&str; 3] = ["ann", "bob", "cy"];

/// The settings that the checks need to know of, and the file that has them all.
#[derive(Default)]
struct Rules {
    text: String,
    is_balanced: bool,
    is_firm: bool,
    user_jobs: Option<usize>,
    queue_cores: Option<u32>,
    user_nodes: Option<usize>,
    node_jobs: Option<usize>,
    single_user: bool,
    /// Cy's jobs have their nodes to themselves.
    dedicated: bool,
    /// Nothing but room and bookings may stop a job.
    is_plain: bool,
    /// `n1` is ann's alone from second 200 to 400 of each day.
    has_reservation: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Priorities shift, limits bind, nodes fail, jobs overrun and are deleted.
    Anything,
    /// Nothing but backfill could make a booking slip.
    Orderly,
}

fn random_rules(random: &mut Rng, mode: Mode) -> Rules {
    let mut rules = Rules { is_balanced: random.u8(..3) == 0, ..Rules::default() };
    rules.is_firm = !rules.is_balanced && random.u8(..3) == 0;
    let mut lines = vec![
        format!("SCHEDULINGPOLICY {}", if rules.is_balanced { "BALANCED" } else { "MAUI" }),
        format!("RESERVATIONPOLICY {}", if rules.is_firm { "HIGHEST" } else { "CURRENTHIGHEST" }),
        format!("RESERVATIONDEPTH {}", random.choice([1, 1, 2, 5]).unwrap()),
        format!(
            "BACKFILLPOLICY {}",
            random.choice(["FIRSTFIT", "FIRSTFIT", "BESTFIT", "GREEDY"]).unwrap()
        ),
        format!(
            "NODEALLOCATIONPOLICY {}",
            random.choice(["MINRESOURCE", "CPULOAD", "LASTAVAILABLE"]).unwrap()
        ),
        format!("NODECFG[GLOBAL] GRES=licence:{LICENCES}"),
    ];
    let always = lines.len();
    let mut maybe = |applies: bool, line: &str| {
        let is_chosen = applies && random.u8(..6) == 0;
        lines.extend(is_chosen.then(|| line.to_string()));
        is_chosen
    };
    let anything = mode == Mode::Anything;
    rules.user_jobs = maybe(anything, "USERCFG[DEFAULT] MAXJOB=2,3").then_some(3);
    rules.queue_cores = maybe(anything, "CLASSCFG[batch] MAXPROC=6,12").then_some(12);
    rules.user_nodes = maybe(anything, "USERCFG[DEFAULT] MAXNODE=3").then_some(3);
    rules.node_jobs = maybe(true, "NODECFG[DEFAULT] MAXJOB=2").then_some(2);
    rules.single_user = maybe(true, "NODEACCESSPOLICY SINGLEUSER");
    rules.has_reservation =
        maybe(true, "SRCFG[s] HOSTLIST=n1 USERLIST=ann STARTTIME=200 ENDTIME=400");
    maybe(anything, "USERCFG[DEFAULT] MAXIJOB=1,2");
    rules.dedicated = maybe(true, "USERCFG[cy] QDEF=own\nQOSCFG[own] QFLAGS=DEDICATED");
    maybe(true, "NODECFG[n1] PARTITION=a\nNODECFG[n2] PARTITION=a");
    maybe(true, "BFCHUNKSIZE 4\nBFCHUNKDURATION 30");
    maybe(true, "BACKFILLDEPTH 2");
    maybe(true, "BACKFILLPOLICY NONE");
    rules.is_plain = lines.len() == always;
    if anything && random.bool() {
        lines.push(
            "FSPOLICY DEDICATEDPS\nFSINTERVAL 200\nFSUSERWEIGHT 5\nUSERCFG[DEFAULT] FSTARGET=30"
                .into(),
        );
        lines.push("XFACTORWEIGHT 3\nCLASSWEIGHT 1\nCLASSCFG[high] PRIORITY=20".into());
    }
    Rules { text: lines.join("\n"), ..rules }
}

fn random_job(random: &mut Rng, now: Timestamp) -> Candidate {
    let shape = match random.u8(..6) {
        0 => format!("procs={}", random.u8(1..14)),
        1 => format!("procs={}-9", random.u8(1..6)),
        2 => format!("nodes=1:ppn={}+1:ppn={}", random.u8(1..9), random.u8(1..4)),
        3 => format!("nodes={}:ppn={}", random.u8(1..4), random.u8(1..7)),
        _ => format!("nodes=1:ppn={}", random.u8(1..3)),
    };
    let extra =
        random.choice(["", "", "", ",pmem=3gb", ",gres=licence:2", ",gres=licence"]).unwrap();
    let walltime = random.choice([10, 50, 50, 200, 5000]).unwrap();
    let who =
        format!("{}@{}", random.choice(USERS).unwrap(), random.choice(["batch", "high"]).unwrap());
    let members = (random.u8(..8) == 0).then(|| Indices::from(1..4));
    Candidate { members, ..candidate(&who, &format!("{shape},walltime={walltime}{extra}"), now) }
}

struct Active {
    job: Candidate,
    shares: Vec<Share>,
    ends: Timestamp,
}

struct World {
    cluster: Scenario,
    rules: Rules,
    nodes: Vec<Node>,
    waiting: BTreeMap<JobId, Candidate>,
    running: BTreeMap<JobId, Active>,
    /// The latest time at which each of these jobs may start.
    promised: BTreeMap<JobId, Timestamp>,
    promises_kept: usize,
}

fn licences(job: &Candidate) -> u32 {
    job.wishes.resources.iter().map(|(_, count)| count).sum()
}

impl World {
    fn new(random: &mut Rng, mode: Mode) -> Self {
        let rules = random_rules(random, mode);
        let node = |id| {
            let capacity =
                Amount { cores: random.choice([4, 8, 8]).unwrap(), gpus: 0, memory: 16 << 30 };
            Node {
                name: format!("n{id}").into(),
                properties: vec![],
                capacity,
                available: true,
                checkpoints: Default::default(),
            }
        };
        let nodes = (0..4).map(node).collect_vec();
        let mut cluster = Scenario::new(0, &rules.text);
        (0..)
            .zip(&nodes)
            .for_each(|(id, node)| cluster.scheduler.set_node(NodeId(id), node.clone()));
        let (waiting, running, promised) = Default::default();
        Self { cluster, rules, nodes, waiting, running, promised, promises_kept: 0 }
    }

    fn run(seed: u64, mode: Mode) -> usize {
        let mut random = Rng::with_seed(seed);
        let mut world = Self::new(&mut random, mode);
        let _context = Context(format!("seed {seed}:\n{}", world.rules.text));
        let (mut submitted, mut next_submit) = (0, 0);
        loop {
            let ends = world.running.values().map(|active| active.ends);
            let alarm = world.cluster.scheduler.next_pass().filter(|&alarm| alarm < 2 * 86_400);
            let Some(next) =
                ends.chain((submitted < JOBS).then_some(next_submit)).chain(alarm).min()
            else {
                break;
            };
            let now = world.cluster.now.max(next);
            world.cluster.now = now;
            for id in world
                .running
                .iter()
                .filter(|(_, active)| active.ends <= now)
                .map(|(&id, _)| id)
                .collect_vec()
            {
                world.running.remove(&id);
                world.cluster.scheduler.ended(id, now);
            }
            while submitted < JOBS && next_submit <= now {
                world.submit(random_job(&mut random, now));
                (submitted, next_submit) = (submitted + 1, now + random.i64(0..25));
                if mode == Mode::Anything {
                    world.disturb(&mut random, submitted == JOBS);
                }
            }
            world.pass(&mut random, mode);
        }
        for (id, job) in &world.waiting {
            let reason = world.cluster.scheduler.why_waiting(id.number, world.cluster.now);
            let is_refused =
                world.cluster.scheduler.admit(&job.who, &job.wishes, &job.request).is_err();
            let is_hemmed_in = matches!(reason, Some(Reason::Limit { .. } | Reason::Reserved(_)));
            assert!(
                is_refused || (is_hemmed_in && !world.rules.is_plain),
                "{id} starved: {reason:?}"
            );
        }
        world.promises_kept
    }

    fn submit(&mut self, job: Candidate) {
        let number = self.cluster.submit(job.clone());
        let indices =
            job.members.as_ref().map_or(vec![None], |members| members.iter().map(Some).collect());
        self.waiting
            .extend(indices.into_iter().map(|index| (JobId { number, index }, job.clone())));
    }

    fn disturb(&mut self, random: &mut Rng, is_last: bool) {
        for (id, node) in (0..).zip(&mut self.nodes) {
            node.available = is_last || random.u8(..12) > 0;
            self.cluster.scheduler.set_node(NodeId(id), node.clone());
        }
        if let Some(&JobId { number, .. }) =
            random.choice(self.waiting.keys()).filter(|_| random.u8(..10) == 0)
        {
            self.cluster.scheduler.set_candidates(number, None);
            self.waiting.retain(|id, _| id.number != number);
        }
    }

    fn pass(&mut self, random: &mut Rng, mode: Mode) {
        let now = self.cluster.now;
        for start in self.cluster.scheduler.plan(now) {
            let job = self.waiting.remove(&start.job()).expect("only a waiting job starts");
            let walltime = job.request.walltime.unwrap() as i64;
            let shares = start.placement().unwrap().shares().to_vec();
            assert!(shares.iter().all(|share| self.nodes[share.node.0 as usize].available));
            let intrudes = &*job.who.user != "ann" && now < 400 && now + walltime > 200;
            assert!(
                !(self.rules.has_reservation && intrudes && shares.iter().any(|s| s.node.0 == 1))
            );
            let is_alike = |other: &Candidate| {
                (&other.who, &other.request, &other.wishes) == (&job.who, &job.request, &job.wishes)
            };
            let passed = self.waiting.range(..start.job()).find(|(_, other)| is_alike(other));
            assert!(passed.is_none() || self.rules.is_firm, "{} passed its like", start.job());
            if let Some(promised) = self.promised.remove(&start.job()) {
                assert!(
                    now <= promised,
                    "{} was booked for {promised} and starts at {now}",
                    start.job()
                );
                self.promises_kept += 1;
            }
            let longest = if mode == Mode::Anything { walltime + 5 } else { walltime };
            let ran = if random.bool() { longest } else { random.i64(1..=longest) };
            self.running.insert(start.job(), Active { job, shares, ends: now + ran });
        }
        self.check_commitments();
        self.check_that_no_job_waits_in_vain();
        if mode == Mode::Orderly {
            self.note_promises();
        }
    }

    fn on(&self, node: usize) -> impl Iterator<Item = (&Active, Amount)> {
        let shares =
            self.running.values().flat_map(|active| active.shares.iter().map(move |s| (active, s)));
        shares
            .filter(move |(_, share)| share.node.0 as usize == node)
            .map(|(active, s)| (active, s.amount))
    }

    fn used(&self, node: usize) -> Amount {
        self.on(node).fold(Amount::default(), |sum, (_, amount)| sum.plus(amount))
    }

    fn check_commitments(&self) {
        let rules = &self.rules;
        for (index, node) in self.nodes.iter().enumerate() {
            assert!(node.capacity.covers(self.used(index)));
            assert!(rules.node_jobs.is_none_or(|most| self.on(index).count() <= most));
            assert!(
                !rules.single_user
                    || self.on(index).map(|(active, _)| &active.job.who.user).all_equal()
            );
            let has_dedicated =
                rules.dedicated && self.on(index).any(|(a, _)| &*a.job.who.user == "cy");
            assert!(!has_dedicated || self.on(index).count() == 1);
        }
        assert!(self.running.values().map(|active| licences(&active.job)).sum::<u32>() <= LICENCES);
        for user in USERS {
            let own =
                self.running.values().filter(|active| &*active.job.who.user == user).collect_vec();
            assert!(rules.user_jobs.is_none_or(|most| own.len() <= most));
            assert!(
                rules.user_nodes.is_none_or(|most| own
                    .iter()
                    .map(|a| a.shares.len())
                    .sum::<usize>()
                    <= most)
            );
        }
        let batch = self.running.values().filter(|active| &*active.job.who.queue == "batch");
        let cores: u32 =
            batch.flat_map(|active| &active.shares).map(|share| share.amount.cores).sum();
        assert!(rules.queue_cores.is_none_or(|most| cores <= most));
    }

    fn check_that_no_job_waits_in_vain(&self) {
        let (scheduler, now) = (&self.cluster.scheduler, self.cluster.now);
        let available = self.nodes.iter().enumerate().filter(|(_, node)| node.available);
        let offers = available.map(|(i, node)| Offer {
            id: NodeId(i as u32),
            node,
            free: node.capacity.minus(self.used(i)),
        });
        let offers = offers.collect_vec();
        let spare_licences =
            LICENCES - self.running.values().map(|a| licences(&a.job)).sum::<u32>();
        for (id, job) in self.waiting.iter().unique_by(|(id, _)| id.number) {
            let reason = scheduler.why_waiting(id.number, now);
            assert!(reason.is_some(), "nothing stops {id} at {now}: {job:?}");
            if self.rules.is_plain
                && licences(job) <= spare_licences
                && place(&job.request, &offers).is_ok()
            {
                assert!(matches!(reason, Some(Reason::KeptFor(_))), "{id} at {now}: {reason:?}");
            }
        }
    }

    /// A firm booking never slips. Any other may be pushed back only by a job of higher rank, and
    /// there is none above the oldest.
    fn note_promises(&mut self) {
        let mut outlook = self.cluster.scheduler.outlook(self.cluster.now);
        let bookings = outlook.bookings();
        let oldest = bookings.iter().min_by_key(|booked| booked.job);
        let is_flooded =
            self.waiting.values().counts_by(|job| &job.who.user).values().any(|&jobs| jobs > 16);
        let binding = match (self.rules.is_firm, self.rules.is_balanced && is_flooded) {
            (true, _) => bookings.iter().collect(),
            (_, true) => Vec::new(),
            _ => oldest
                .filter(|b| self.waiting.keys().next() == Some(&b.job))
                .into_iter()
                .collect_vec(),
        };
        for booked in binding {
            let start = booked.start.unwrap();
            assert!(
                matches!(outlook.clone().start_of(booked.job), Estimate::Booked { start: s, .. } if s == start)
            );
            let promised = self.promised.entry(booked.job).or_insert(start);
            *promised = start.min(*promised);
        }
    }
}

/// Says which case failed.
pub struct Context(pub String);

impl Drop for Context {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

#[test]
fn nothing_is_overcommitted_no_limit_is_passed_and_no_job_waits_in_vain() {
    for seed in 0..SEEDS {
        World::run(seed, Mode::Anything);
    }
}

#[test]
fn backfill_never_makes_a_booked_start_slip() {
    let kept: usize = (0..SEEDS / 3).map(|seed| World::run(seed, Mode::Orderly)).sum();
    assert!(kept > 1000, "only {kept} bookings were put to the test");
}
