//! Queues so long and varied that a pass looks at little of them. It must decide as if it had
//! looked at all.

use fastrand::Rng;
use itertools::Itertools;
use torsion_scheduler::Decision;

use crate::{
    properties::Context,
    scenario::{Scenario, job},
};

const POLICIES: [&str; 8] = [
    "SCHEDULINGPOLICY BALANCED",
    "RESERVATIONDEPTH 3",
    "XFACTORWEIGHT 50\nXFMINWCLIMIT 300\nPROCWEIGHT -3\nRESWEIGHT 1\nENABLENEGJOBPRIORITY TRUE",
    "SERVICEWEIGHT -1\nXFACTORWEIGHT 9\nRESWEIGHT 1\nWALLTIMEWEIGHT 1\nMEMWEIGHT 1\nMEMCAP 900",
    "FSPOLICY DEDICATEDPS\nFSUSERWEIGHT 5\nUSERCFG[DEFAULT] FSTARGET=30 MAXPROC=20,30",
    "BACKFILLPOLICY BESTFIT\nNODEACCESSPOLICY SINGLEUSER",
    "SRCFG[s] HOSTLIST=n1,n2 USERLIST=u0 STARTTIME=2000 ENDTIME=9000 TIMELIMIT=500",
    "USERCFG[DEFAULT] MAXIJOB=40",
];

fn submit_any(cluster: &mut Scenario, random: &mut Rng) {
    let (count, cores) = (random.u8(1..4), random.u8(1..9));
    let shape = match random.u8(..4) {
        0 => format!("procs={}", count * cores),
        1 => format!("select={count}:ncpus={cores}"),
        _ => format!("nodes={count}:ppn={cores},pmem={}mb", random.u16(1..2000)),
    };
    let user = format!("u{}", random.u8(..3));
    cluster.qsub_as(&user, &format!("{shape},walltime={}", random.u16(10..9000)));
}

#[test]
fn the_order_is_that_of_ranking_every_job_and_none_waits_in_vain() {
    for (seed, policy) in (0..).zip(POLICIES) {
        let _context = Context(policy.into());
        let (mut cluster, mut random) = (Scenario::new(12, policy), Rng::with_seed(seed));
        for _ in 0..900 {
            cluster.now += random.i64(0..2);
            submit_any(&mut cluster, &mut random);
        }
        let mut running = Vec::new();
        for _ in 0..40 {
            running.extend(cluster.scheduler.plan(cluster.now).iter().map(Decision::job));
            let (scheduler, now) = (&cluster.scheduler, cluster.now);
            let all = scheduler.waiting_jobs(now);
            assert_eq!(scheduler.first_waiting(now, 200), all[..200]);
            let unstopped = all.iter().find(|job| scheduler.why_waiting(job.number, now).is_none());
            assert_eq!(unstopped, None);
            cluster.now += random.i64(0..3);
            cluster.finish(running.swap_remove(random.usize(..running.len())).number);
            submit_any(&mut cluster, &mut random);
        }
    }
}

#[test]
fn a_copy_of_the_scheduler_stays_as_it_was() {
    let (mut cluster, mut random) = (Scenario::new(4, ""), Rng::with_seed(1));
    (0..300).for_each(|_| submit_any(&mut cluster, &mut random));
    cluster.schedule();
    let copy = cluster.scheduler.clone();
    let before = (copy.waiting_jobs(0), copy.running_jobs().collect_vec(), copy.usage(0));
    before.1.iter().for_each(|running| cluster.finish(running.job.number));
    assert_ne!(cluster.schedule(), "");
    cluster.scheduler.set_candidates(300, None);
    assert_eq!((copy.waiting_jobs(0), copy.running_jobs().collect_vec(), copy.usage(0)), before);
}

#[test]
fn under_an_idle_limit_a_long_queue_is_reviewed_to_its_end_and_then_left_alone() {
    let policy = "USERCFG[DEFAULT] MAXIJOB=1\nCLASSCFG[batch] MAXPROC=8\nRESERVATIONPOLICY NEVER";
    let mut cluster = Scenario::new(2, policy);
    let first = cluster.qsub("nodes=1:ppn=8");
    for user in 0..3000 {
        cluster.qsub_as(&format!("u{user}"), "nodes=2:ppn=8");
    }
    let last = cluster.qsub_as("zoe", "nodes=1:ppn=8");
    assert_eq!(cluster.schedule(), "1 on n1:8");
    let run_until_quiet = |cluster: &mut Scenario| {
        let mut starts = cluster.scheduler.plan(cluster.now);
        while let Some(next) = cluster.scheduler.next_pass() {
            assert!(next < 100, "it is still at work");
            cluster.now = next;
            starts.extend(cluster.scheduler.plan(next));
        }
        starts.iter().map(Decision::job).collect_vec()
    };
    assert_eq!(run_until_quiet(&mut cluster), []);
    cluster.finish(first);
    assert_eq!(run_until_quiet(&mut cluster), [job(last)]);
}
