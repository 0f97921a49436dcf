//! The default policy.

use torsion_proto::JobId;
use torsion_scheduler::{Policy, Queue};

use crate::scenario::Scenario;

const HOUR: i64 = 3600;

fn cluster() -> Scenario {
    Scenario::under(1, Policy::default())
}

#[test]
fn of_two_equal_requests_the_one_that_is_known_to_end_sooner_goes_first() {
    let mut cluster = cluster();
    let request = "procs=4,walltime=10:00:00";
    let (slow, quick) = (cluster.qsub_as("ann", request), cluster.qsub_as("bob", request));
    cluster.schedule();
    cluster.now = 60;
    cluster.finish(quick);
    cluster.now = 9 * HOUR;
    cluster.finish(slow);

    let mut restarted = self::cluster();
    restarted.scheduler.load_history(cluster.scheduler.history(cluster.now));
    restarted.qsub_as("ann", request);
    restarted.qsub_as("bob", request);
    assert_eq!(restarted.schedule(), "2 on n1:4, 1 on n1:4");
}

#[test]
fn a_long_wide_job_is_passed_until_its_promised_time_and_no_longer() {
    let mut cluster = cluster();
    let mut small = cluster.qsub_as("bob", "procs=1,walltime=2:00:00");
    cluster.schedule();
    let wide = cluster.qsub("procs=8,walltime=2:00:00");
    assert_eq!(cluster.showstart(wide), Some(16 * HOUR));
    for hour in 1..=14 {
        cluster.now = hour * HOUR;
        let next = cluster.qsub_as("bob", "procs=1,walltime=2:00:00");
        assert_eq!(cluster.schedule(), format!("{next} on n1:1"));
        cluster.finish(std::mem::replace(&mut small, next));
    }
    cluster.now = 15 * HOUR;
    cluster.qsub_as("bob", "procs=1,walltime=2:00:00");
    assert_eq!(cluster.schedule(), "");
    cluster.now = 16 * HOUR;
    cluster.finish(small);
    assert_eq!(cluster.schedule(), "2 on n1:8");
}

#[test]
fn a_flood_locks_nobody_out_however_long_it_has_waited() {
    for flood in ["walltime=10", "walltime=5:00:00", ""] {
        for request in
            ["procs=1,walltime=1:00:00", "procs=8,walltime=1:00:00", "procs=1,walltime=50:00:00"]
        {
            let mut cluster = cluster();
            cluster.qsub_array("ann", flood, "1-50000");
            let mut running: Vec<JobId> =
                cluster.scheduler.plan(0).iter().map(|s| s.job()).collect();
            cluster.now = 100 * HOUR;
            let bobs = cluster.qsub_as("bob", request);
            let mut ends = 0;
            while !running.iter().any(|id| id.number == bobs) {
                cluster.now += 1;
                cluster.scheduler.ended(running.remove(0), cluster.now);
                running.extend(cluster.scheduler.plan(cluster.now).iter().map(|start| start.job()));
                ends += 1;
                assert!(ends <= 16, "{request} behind {flood}");
            }
        }
    }
}

#[test]
fn a_queue_of_higher_priority_goes_first_and_shows_no_patience() {
    let mut cluster = cluster();
    cluster
        .scheduler
        .set_queue("high".into(), Queue { started: true, priority: 9, ..Queue::default() });
    cluster.qsub("procs=1,walltime=2:00:00");
    cluster.schedule();
    cluster.qsub("procs=1,walltime=3:00:00");
    let urgent = cluster.qsub_as("bob@high", "procs=8,walltime=50:00:00");
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.showstart(urgent), Some(2 * HOUR));
}

#[test]
fn limits_on_backfill_hold_behind_a_long_job_that_has_no_booking_yet() {
    for (config, starts) in [
        ("", "5 on n1:4"),
        ("QOSCFG[DEFAULT] QFLAGS=NOBF", ""),
        ("BFCHUNKSIZE 6\nBFCHUNKDURATION 05:00", ""),
        ("BACKFILLDEPTH 1", ""),
    ] {
        let mut cluster = Scenario::new(1, &format!("SCHEDULINGPOLICY BALANCED\n{config}"));
        cluster.qsub("procs=2,walltime=2:00:00");
        let brief = cluster.qsub_as("bob", "procs=1,walltime=10");
        cluster.schedule();
        cluster.finish(brief);
        cluster.qsub("procs=8,walltime=2:00:00");
        // It has room, but would still be running at the time that is promised.
        let too_long = cluster.qsub("procs=1,walltime=17:00:00");
        if !config.starts_with("BACKFILLDEPTH") {
            cluster.scheduler.set_candidates(too_long, None);
        }
        cluster.qsub("procs=4,walltime=10:00:00");
        assert_eq!(cluster.schedule(), starts, "{config}");
    }
}
