//! Bookings, and who may pass them.

use torsion_scheduler::{Candidate, Policy};

use crate::scenario::{Scenario, candidate};

/// One node with 6 cores idle for 1000 seconds, after which job 2 has all of it.
fn gap(config: &str) -> Scenario {
    let mut cluster = Scenario::new(1, config);
    cluster.qsub("procs=2,walltime=1000");
    cluster.qsub("procs=8,walltime=1000");
    assert_eq!(cluster.schedule(), "1 on n1:2");
    cluster
}

#[test]
fn each_backfill_policy_fills_a_gap_in_its_own_way() {
    for (config, starts) in [
        ("BACKFILLPOLICY FIRSTFIT", "3 on n1:1, 4 on n1:3"),
        ("BACKFILLPOLICY BESTFIT", "5 on n1:4, 3 on n1:1"),
        ("BACKFILLPOLICY BESTFIT\nBACKFILLMETRIC SECONDS", "3 on n1:1, 6 on n1:3"),
        ("BACKFILLPOLICY BESTFIT\nBACKFILLMETRIC PROCSECONDS", "6 on n1:3, 3 on n1:1"),
        ("BACKFILLPOLICY GREEDY", "4 on n1:3, 6 on n1:3"),
        ("BACKFILLPOLICY NONE", ""),
        ("QOSCFG[DEFAULT] QFLAGS=NOBF", ""),
    ] {
        let mut cluster = gap(config);
        for (cores, seconds) in [(1, 900), (3, 100), (4, 100), (3, 800)] {
            cluster.qsub(&format!("procs={cores},walltime={seconds}"));
        }
        assert_eq!(cluster.schedule(), starts, "{config}");
    }
}

#[test]
fn backfill_depth_says_how_many_jobs_are_tried() {
    for (depth, starts) in [(1, ""), (2, "4 on n1:1")] {
        let mut cluster = gap(&format!("BACKFILLDEPTH {depth}"));
        cluster.qsub("procs=1,walltime=2000");
        cluster.qsub("procs=1,walltime=100");
        assert_eq!(cluster.schedule(), starts);
    }
}

#[test]
fn a_job_that_no_node_would_ever_take_uses_up_no_backfill_depth() {
    let mut cluster = gap("BACKFILLDEPTH 1\nCLASSCFG[high] HOSTLIST=n2");
    cluster.set_node(2, false);
    cluster.qsub_as("ann@high", "procs=1,walltime=100");
    cluster.qsub("procs=1,walltime=100");
    assert_eq!(cluster.schedule(), "4 on n1:1");
}

#[test]
fn chunking_saves_freed_cores_for_a_large_job_for_a_while() {
    let mut cluster = gap("BFCHUNKSIZE 4\nBFCHUNKDURATION 05:00");
    let first = cluster.qsub("procs=1,walltime=10");
    assert_eq!(cluster.schedule(), "3 on n1:1");
    cluster.now = 10;
    cluster.finish(first);
    let small = cluster.qsub("procs=1,walltime=10");
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.why(small), "BFCHUNKSIZE keeps it behind the jobs ahead");
    cluster.now = cluster.scheduler.next_pass().unwrap();
    assert_eq!((cluster.now, cluster.schedule().as_str()), (310, "4 on n1:1"));
}

#[test]
fn depth_says_how_many_jobs_are_booked_in_each_bucket() {
    let buckets = "CLASSCFG[high] QDEF=fast\nRESERVATIONQOSLIST[0] fast\nRESERVATIONDEPTH[0] 2";
    for (config, booked) in [
        ("", "2 at 1000"),
        ("RESERVATIONDEPTH 3", "2 at 1000, 3 at 2000, 4 at 2100"),
        ("RESERVATIONPOLICY NEVER", ""),
        (buckets, "2 at 1000, 4 at 2000, 5 at 2100"),
        ("CLASSCFG[batch] FLAGS=NORESERVATION", "4 at 1000"),
    ] {
        let mut cluster = gap(config);
        for who in ["ann", "ann@high", "ann@high", "ann@high"] {
            cluster.qsub_as(who, "procs=8,walltime=100");
        }
        assert_eq!(cluster.schedule(), "");
        assert_eq!(cluster.showres(), booked, "{config}");
    }
}

#[test]
fn only_under_highest_does_a_job_that_is_overtaken_keep_its_booking() {
    for (tenure, booked) in [("CURRENTHIGHEST", "3 at 1000"), ("HIGHEST", "2 at 1000")] {
        let mut cluster =
            gap(&format!("RESERVATIONPOLICY {tenure}\nUSERWEIGHT 1\nUSERCFG[bob] PRIORITY=99"));
        cluster.qsub_as("bob", "procs=8,walltime=100");
        assert_eq!(cluster.schedule(), "");
        assert_eq!(cluster.showres(), booked);
    }
}

#[test]
fn a_wide_job_starts_by_its_first_estimate_while_small_ones_keep_coming() {
    for mut cluster in [Scenario::new(2, ""), Scenario::under(2, Policy::default())] {
        let mut running = vec![(cluster.qsub("procs=1,walltime=95"), 95)];
        cluster.schedule();
        let wide = cluster.qsub("nodes=2:ppn=8,walltime=600");
        assert_eq!(cluster.showstart(wide), Some(95));
        for now in 0..95 {
            cluster.now = now;
            running
                .extract_if(.., |(_, end)| *end == now)
                .for_each(|(number, _)| cluster.finish(number));
            cluster.qsub_as("bob", "procs=1,walltime=10");
            for start in cluster.scheduler.plan(now) {
                assert!(now + 10 <= 95);
                running.push((start.job().number, now + 10));
            }
        }
        cluster.now = 95;
        running.iter().for_each(|&(number, _)| cluster.finish(number));
        assert_eq!(cluster.schedule(), "2 on n1:8+n2:8");
    }
}

#[test]
fn backfill_leaves_a_booked_job_its_share_of_a_limit() {
    let mut cluster = Scenario::new(2, "USERCFG[bob] MAXJOB=1");
    cluster.qsub("nodes=2:ppn=4,walltime=100");
    cluster.qsub_as("bob", "nodes=1:ppn=8,walltime=100");
    let long = cluster.qsub_as("bob", "procs=1,walltime=1000");
    assert_eq!(cluster.schedule(), "1 on n1:4+n2:4");
    assert_eq!(cluster.why(long), "starting now would delay job 2, which is ahead");
}

#[test]
fn a_job_past_its_walltime_still_holds_its_cores_and_the_next_keeps_its_place() {
    let mut cluster = gap("JOBMAXOVERRUN 1:00:00");
    assert_eq!(cluster.scheduler.policy().overrun("batch"), 3600);
    cluster.now = 1500;
    cluster.qsub("procs=1,walltime=100");
    assert_eq!((cluster.schedule().as_str(), cluster.scheduler.next_pass()), ("", None));
    cluster.finish(1);
    assert_eq!(cluster.schedule(), "2 on n1:8");
}

#[test]
fn a_job_with_no_booking_is_estimated_from_those_ahead() {
    let mut cluster = gap("");
    cluster.qsub("procs=8,walltime=500");
    let last = cluster.qsub("procs=7,walltime=500");
    assert_eq!(cluster.showstart(last), Some(2500));
}

#[test]
fn showbf_gives_the_windows_that_jobs_then_get() {
    let mut cluster = Scenario::new(2, "");
    cluster.qsub("nodes=1:ppn=6,walltime=1000");
    cluster.qsub("nodes=2:ppn=5,walltime=1000");
    cluster.schedule();
    let Candidate { who, wishes, .. } = candidate("zoe", "", 0);
    let windows = cluster.scheduler.outlook(0).backfill_windows(&who, &wishes);
    let windows: Vec<_> = windows.iter().map(|window| (window.cores, window.seconds)).collect();
    assert_eq!(windows, [(10, Some(1000)), (5, None)]);
    cluster.qsub("procs=6,walltime=1001");
    cluster.qsub("procs=10,walltime=1000");
    assert_eq!(cluster.schedule(), "4 on n1:2+n2:8");
}
