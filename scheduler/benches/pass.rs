//! What one event costs the scheduler, at several sizes: `cargo bench -p torsion-scheduler`.

use std::{
    collections::VecDeque,
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use torsion_proto::resources::Request;
use torsion_scheduler::{
    Amount, Candidate, Credentials, Decision, Node, NodeId, Policy, Queue, Scheduler, Wishes,
    config,
};

const EVENTS: usize = 1000;
const SITE: &str =
    "FSPOLICY DEDICATEDPS\nFSUSERWEIGHT 10\nUSERCFG[DEFAULT] FSTARGET=5 MAXJOB=100000";

struct Case {
    nodes: u32,
    cores: u32,
    jobs: u64,
    users: u32,
    shapes: u32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let site = config::read("", SITE).policy.ok_or("the policy does not load")?;
    println!(
        "nodes x cores, jobs, users x shapes, policy: microseconds as median / 99th percentile"
    );
    for case in [
        Case { nodes: 1, cores: 512, jobs: 50_000, users: 1, shapes: 1 },
        Case { nodes: 1, cores: 512, jobs: 50_000, users: 10, shapes: 10 },
        Case { nodes: 1000, cores: 32, jobs: 100_000, users: 50, shapes: 20 },
        Case { nodes: 10_000, cores: 32, jobs: 1_000_000, users: 500, shapes: 20 },
    ] {
        measure(&case, "default", Policy::default())?;
        measure(&case, "fairshare", site.clone())?;
    }
    Ok(())
}

fn measure(case: &Case, name: &str, policy: Policy) -> Result<(), Box<dyn Error>> {
    let &Case { nodes, cores, jobs, users, shapes } = case;
    let mut scheduler = Scheduler::default();
    scheduler.set_policy(policy);
    scheduler.set_queue("batch".into(), Queue { started: true, ..Queue::default() });
    for id in 0..nodes {
        let (name, capacity) = (format!("n{id}").into(), Amount::of_cores(cores));
        scheduler.set_node(
            NodeId(id),
            Node {
                name,
                properties: vec![],
                capacity,
                available: true,
                checkpoints: Default::default(),
            },
        );
    }
    let shape = |n: u32| {
        let width = if n % 5 == 4 { 4.min(nodes) } else { 1 };
        format!("nodes={width}:ppn={},walltime={}", 1 << (n % 6), 1800 * (n + 1)).parse()
    };
    let requests =
        (0..shapes).map(|n| shape(n).map(Arc::new)).collect::<Result<Vec<Arc<Request>>, _>>()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut candidate = |since| {
        let user = format!("u{}", random.u32(..users)).into();
        let who = Credentials { user, group: "staff".into(), queue: "batch".into(), account: None };
        let request = requests[random.usize(..requests.len())].clone();
        Some(Candidate { who, request, members: None, since, place: 0, wishes: Wishes::default() })
    };
    (0..jobs).for_each(|number| scheduler.set_candidates(number, candidate(0)));
    let began = Instant::now();
    let mut running: VecDeque<_> = scheduler.plan(0).iter().map(Decision::job).collect();
    let (first_pass, filled) = (began.elapsed(), running.len());

    let (mut submits, mut ends) = (Vec::new(), Vec::new());
    for (now, number) in (1..).zip(jobs..).take(EVENTS) {
        let (job, began) = (candidate(now), Instant::now());
        scheduler.set_candidates(number, job);
        running.extend(scheduler.plan(now).iter().map(Decision::job));
        submits.push(began.elapsed());

        let began = Instant::now();
        scheduler.ended(running.pop_front().ok_or("nothing runs")?, now);
        running.extend(scheduler.plan(now).iter().map(Decision::job));
        ends.push(began.elapsed());
    }
    let (submit, end) = (spread(submits), spread(ends));
    println!(
        "{nodes} x {cores}, {jobs}, {users} x {shapes}, {name}: submit {submit}, end {end}; \
         {filled} starts on the idle cluster took {first_pass:.1?}"
    );
    Ok(())
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e6;
    format!("{:.1} / {:.1}", at(50), at(99))
}
