//! Seeded random preemptions, with a server that takes its time over each and sometimes gives one
//! up. The test keeps the facts that a server would store, and checks them after every pass.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use itertools::Itertools;
use torsion_proto::{JobNumber, Timestamp, resources::Request};
use torsion_scheduler::{
    Amount, Candidate, Claim, Decision, Method, Node, NodeId, Offer, Preemption, Restart,
    RestartSite, Scheduler, Share, place,
};

use crate::scenario::{Scenario, candidate, describe, job};

const SEEDS: u64 = 400;
const JOBS: u64 = 40;
const NODES: u32 = 3;
const NODE: Amount = Amount { cores: 8, gpus: 0, memory: 16 << 30 };

struct Run {
    job: Candidate,
    claim: Claim,
    ends: Timestamp,
    stopped: Option<Timestamp>,
}

struct Pending {
    job: Candidate,
    claim: Claim,
    victims: Vec<(JobNumber, Method)>,
}

#[derive(Default)]
struct World {
    text: String,
    /// Nothing is booked or remembered from pass to pass but what the server stores.
    is_plain: bool,
    is_dedicated: bool,
    /// As it was before any job.
    blank: Scheduler,
    scheduler: Scheduler,
    now: Timestamp,
    waiting: BTreeMap<JobNumber, Candidate>,
    runs: BTreeMap<JobNumber, Run>,
    pending: BTreeMap<JobNumber, Pending>,
    preemptions: usize,
    comebacks: usize,
}

fn claim(job: &Candidate, shares: &[Share], now: Timestamp) -> Claim {
    let Candidate { who, request, wishes, since, .. } = job.clone();
    let until = request.walltime.map(|walltime| now + walltime as i64);
    Claim { who, request, shares: shares.into(), queued: since, since: now, until, wishes }
}

fn random_job(random: &mut Rng, now: Timestamp) -> Candidate {
    let shape = match random.u8(..6) {
        0 => format!("procs={}", random.u8(1..14)),
        1 => format!("select={}:ncpus=2+1:ncpus=3", random.u8(1..4)),
        2 => format!("nodes=2:ppn={}", random.u8(1..9)),
        3 => format!("ncpus={}", random.u8(1..9)),
        _ => format!("ncpus={}", random.u8(1..3)),
    };
    let memory = random.choice(["", "", ",pmem=1gb", ",pmem=2gb"]).unwrap();
    let walltime = random.choice([",walltime=20", ",walltime=90", ",walltime=900", ""]).unwrap();
    let who = random.choice(["ann", "ann", "ann", "bob@high", "cy@high", "dee"]).unwrap();
    let mut job = candidate(who, &format!("{shape}{memory}{walltime}"), now);
    (job.wishes.rerunnable, job.wishes.checkpointable) = (random.u8(..4) > 0, random.u8(..4) > 0);
    job
}

impl World {
    fn new(random: &mut Rng) -> Self {
        let method = random.choice(["SUSPEND", "SUSPEND", "REQUEUE", "CHECKPOINT", "CANCEL"]);
        let variations = [
            "",
            "RESERVATIONPOLICY NEVER",
            "RESERVATIONPOLICY NEVER",
            "RESERVATIONPOLICY HIGHEST\nRESERVATIONDEPTH 3",
            "SCHEDULINGPOLICY BALANCED",
            "NODEACCESSPOLICY SINGLEJOB",
            "BACKFILLPOLICY BESTFIT\nUSERCFG[DEFAULT] MAXJOB=2,4",
        ];
        let variation = random.choice(variations).unwrap();
        let text = format!(
            "PREEMPTPOLICY {}\n{variation}\nCLASSWEIGHT 1\nUSERWEIGHT 1\n\
             CLASSCFG[high] JOBFLAGS=PREEMPTOR PRIORITY=1000\n\
             USERCFG[ann] JOBFLAGS=PREEMPTEE\nUSERCFG[cy] JOBFLAGS=PREEMPTEE PRIORITY=-500",
            method.unwrap()
        );
        let (is_plain, is_dedicated) = (variation.ends_with("NEVER"), variation.ends_with("JOB"));
        let scheduler = Scenario::new(NODES, &text).scheduler;
        Self {
            text,
            is_plain,
            is_dedicated,
            blank: scheduler.clone(),
            scheduler,
            ..Self::default()
        }
    }

    fn run(&mut self, random: &mut Rng) {
        let mut submitted = 0;
        while submitted < JOBS || !self.runs.is_empty() || !self.pending.is_empty() {
            let next_end = self.runs.values().filter(|run| run.stopped.is_none()).map(|r| r.ends);
            let is_busy = submitted < JOBS || !self.pending.is_empty();
            let soon = is_busy.then(|| self.now + random.i64(0..15));
            self.now = next_end.chain(soon).min().expect("a victim was forgotten").max(self.now);
            let now = self.now;
            self.runs.retain(|&number, run| {
                let is_over = run.stopped.is_none() && run.ends <= now;
                is_over.then(|| self.scheduler.ended(job(number), now)).is_none()
            });
            for number in self.pending.keys().copied().collect_vec() {
                self.advance(number, random);
            }
            if submitted < JOBS {
                submitted += 1;
                self.queue(submitted, random_job(random, now));
            }
            self.pass(random);
        }
        if let Some((&number, job)) = self.waiting.first_key_value() {
            panic!(
                "{number} never starts: {:?}\n{job:?}",
                self.scheduler.why_waiting(number, self.now)
            );
        }
    }

    fn queue(&mut self, number: JobNumber, job: Candidate) {
        self.scheduler.set_candidates(number, [job.clone()]);
        self.waiting.insert(number, job);
    }

    /// One step of a preemption: a victim makes way, or the beneficiary starts or is held.
    fn advance(&mut self, number: JobNumber, random: &mut Rng) {
        let is_working =
            |victim: &JobNumber| self.runs.get(victim).is_some_and(|r| r.stopped.is_none());
        let next = self.pending[&number].victims.iter().copied().find(|(v, _)| is_working(v));
        if random.u8(..12) == 0 {
            self.pending.remove(&number);
            self.scheduler.preemption_over(job(number));
        } else if let Some((victim, method)) = next {
            self.make_way(victim, method);
        } else {
            let Pending { job: candidate, claim, .. } = self.pending.remove(&number).unwrap();
            assert!(self.scheduler.placement_on(&claim.request, &claim.shares).is_some());
            self.start(number, candidate, &claim.shares, random);
        }
    }

    fn make_way(&mut self, victim: JobNumber, method: Method) {
        if method == Method::Suspend {
            self.runs.get_mut(&victim).unwrap().stopped = Some(self.now);
            return self.scheduler.suspended(job(victim), self.now, false);
        }
        let Run { job: mut again, claim, .. } = self.runs.remove(&victim).unwrap();
        self.scheduler.ended(job(victim), self.now);
        if method == Method::Checkpoint {
            let restart = Restart { site: RestartSite::Pinned(claim.shares), was_preempted: true };
            let walltime = claim.until.map(|until| (until - self.now) as u64);
            again.wishes.restart = Some(Arc::new(restart));
            again.request = Arc::new(Request { walltime, ..(*again.request).clone() });
        }
        if method != Method::Cancel {
            self.queue(victim, again);
        }
    }

    fn start(
        &mut self,
        number: JobNumber,
        candidate: Candidate,
        shares: &[Share],
        random: &mut Rng,
    ) {
        let claim = claim(&candidate, shares, self.now);
        self.scheduler.started(job(number), claim.clone());
        let ends =
            self.now + random.i64(1..=candidate.request.walltime.unwrap_or(300).max(1) as i64);
        self.runs.insert(number, Run { job: candidate, claim, ends, stopped: None });
    }

    fn rebuilt(&self) -> Scheduler {
        let mut scheduler = self.blank.clone();
        for (&number, Pending { job: candidate, claim, victims }) in &self.pending {
            let victims = victims.iter().map(|&(victim, method)| (job(victim), method)).collect();
            scheduler.preempting(job(number), claim.clone(), victims);
            scheduler.set_candidates(number, [candidate.clone()]);
        }
        for (&number, run) in &self.runs {
            scheduler.started(job(number), run.claim.clone());
            run.stopped.into_iter().for_each(|at| scheduler.suspended(job(number), at, false));
        }
        for (&number, candidate) in &self.waiting {
            scheduler.set_candidates(number, [candidate.clone()]);
        }
        scheduler
    }

    fn pass(&mut self, random: &mut Rng) {
        let (now, decisions) = (self.now, self.scheduler.plan(self.now));
        if self.is_plain {
            let told = |decisions: &[Decision]| decisions.iter().map(describe).collect_vec();
            assert_eq!(
                told(&decisions),
                told(&self.rebuilt().plan(now)),
                "after a restart at {now}"
            );
        }
        for decision in &decisions {
            let number = decision.job().number;
            let is_victim = |p: &Pending| p.victims.iter().any(|&(victim, _)| victim == number);
            assert!(!self.pending.values().any(is_victim), "{number} comes back too soon");
            match decision {
                Decision::Resume(id) => {
                    let run = self.runs.get_mut(&number).unwrap();
                    let pause = now - run.stopped.take().unwrap();
                    (run.ends, run.claim.until) =
                        (run.ends + pause, run.claim.until.map(|u| u + pause));
                    assert_eq!(self.scheduler.running_job(*id).unwrap().end, run.claim.until);
                    self.scheduler.resumed(*id, now, run.claim.until);
                    self.comebacks += 1;
                }
                Decision::Start(start) => {
                    let (candidate, shares) =
                        (self.waiting.remove(&number).unwrap(), start.placement.shares());
                    if let Some(restart) = &candidate.wishes.restart {
                        assert_eq!(restart.site, RestartSite::Pinned(shares.into()));
                        self.comebacks += 1;
                    }
                    self.start(number, candidate, shares, random);
                }
                Decision::Preempt(preemption) => {
                    let is_fresh = |&(victim, _): &_| decisions.iter().any(|d| d.job() == victim);
                    assert!(!preemption.victims.iter().any(is_fresh), "started only to be stopped");
                    self.note(preemption);
                }
            }
        }
        self.check_commitments();
    }

    fn note(&mut self, Preemption { beneficiary, placement, victims }: &Preemption) {
        let job = self.waiting.remove(&beneficiary.number).unwrap();
        let victims = victims.iter().map(|&(id, method)| (id.number, method)).collect_vec();
        for &(victim, method) in &victims {
            let Run { job: theirs, stopped, .. } = &self.runs[&victim];
            let pair = (&*job.who.user, &*theirs.who.user);
            assert!(matches!(pair, ("bob" | "cy", "ann") | ("bob", "cy")) && stopped.is_none());
            assert!(method != Method::Requeue || theirs.wishes.rerunnable);
            assert!(method != Method::Checkpoint || theirs.wishes.checkpointable);
            assert!(self.pending.values().flat_map(|p| &p.victims).all(|&(v, _)| v != victim));
        }
        // With no one else to keep room for, hardware alone decides who is needed.
        let owes = self.waiting.values().any(|job| job.wishes.restart.is_some())
            || self.runs.values().any(|run| run.stopped.is_some());
        if self.is_plain && !owes && self.pending.is_empty() && job.wishes.restart.is_none() {
            assert!(self.fits(&job.request, &victims));
            for fewer in victims.iter().copied().combinations(victims.len() - 1) {
                assert!(!self.fits(&job.request, &fewer), "{fewer:?} would do, not {victims:?}");
            }
        }
        let claim = claim(&job, placement.shares(), self.now);
        self.pending.insert(beneficiary.number, Pending { job, claim, victims });
        self.preemptions += 1;
    }

    /// What each job holds of a node, once these victims have made way.
    fn held(&self, node: u32, victims: &[(JobNumber, Method)]) -> Vec<Amount> {
        let each = self.runs.iter().filter_map(|(number, run)| {
            let amount = run.claim.shares.iter().find(|share| share.node.0 == node)?.amount;
            match victims.iter().find(|(victim, _)| victim == number).map(|&(_, method)| method) {
                None if run.stopped.is_none() => Some(amount),
                None | Some(Method::Suspend) => Some(Amount { cores: 0, ..amount }),
                Some(_) => None,
            }
        });
        each.collect()
    }

    fn fits(&self, request: &Request, victims: &[(JobNumber, Method)]) -> bool {
        let (name, properties) = ("n".into(), Vec::new());
        let node = Node {
            name,
            properties,
            capacity: NODE,
            available: true,
            checkpoints: torsion_scheduler::Checkpoints::All,
        };
        let free = |id| self.held(id, victims).into_iter().fold(NODE, Amount::minus);
        let offers = (1..=NODES).map(|id| Offer { id: NodeId(id), node: &node, free: free(id) });
        place(request, &offers.collect_vec()).is_ok()
    }

    fn check_commitments(&self) {
        for held in (1..=NODES).map(|node| self.held(node, &[])) {
            assert!(NODE.covers(held.iter().copied().fold(Amount::default(), Amount::plus)));
            assert!(!self.is_dedicated || held.iter().filter(|one| one.cores > 0).count() <= 1);
        }
    }
}

#[test]
fn nothing_is_overcommitted_no_victim_is_needless_and_every_one_comes_back() {
    let (mut preemptions, mut comebacks) = (0, 0);
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let mut world = World::new(&mut random);
        let _context = crate::properties::Context(format!("seed {seed}:\n{}", world.text));
        world.run(&mut random);
        (preemptions, comebacks) = (preemptions + world.preemptions, comebacks + world.comebacks);
    }
    assert!(preemptions > 1000 && comebacks > 500, "only {preemptions} and {comebacks}");
}
