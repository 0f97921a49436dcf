//! Dependencies in numbers that would show a square or a recursion.

use super::*;

const MANY: u64 = 2500;

fn depend(cluster: &mut Scenario, list: String) {
    cluster.qsub(&[("depend", &list), ("Mail_Points", "n")]);
}

fn counts(cluster: &Scenario) -> [u64; 3] {
    let counts = cluster.machine.state.queues["batch"].counts;
    [JobState::Held, JobState::Queued, JobState::Complete].map(|state| counts.of(state))
}

#[test]
fn a_long_chain_and_a_wide_fan_are_settled_in_short_steps_and_across_restarts() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Hold_Types", "u")]);
    (0..MANY).for_each(|last| depend(&mut cluster, format!("afterok:{last}")));
    (0..MANY).for_each(|_| depend(&mut cluster, format!("afterany:{MANY}")));
    assert_eq!(counts(&cluster), [2 * MANY + 1, 0, 0]);
    cluster.qdel("0");
    let mut held = counts(&cluster)[0];
    for step in 0.. {
        let batch = cluster.machine.conclude().batch;
        cluster.store.commit(batch).unwrap();
        let before = std::mem::replace(&mut held, counts(&cluster)[0]);
        assert!((1..=200).contains(&(before - held)), "{before} held, then {held}");
        if held == 0 {
            break;
        }
        assert_eq!(cluster.machine.next_deadline(), Some(cluster.machine.now));
        if step % 5 == 1 {
            cluster.restart();
        }
    }
    assert_eq!(counts(&cluster)[2], MANY + 1);
}

#[test]
fn a_target_leaves_memory_only_when_all_its_dependents_have_heard() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Hold_Types", "u")]);
    (0..1200).for_each(|_| depend(&mut cluster, "afterany:0".into()));
    cluster.qdel("0");
    cluster.wait(DAY);
    while cluster.machine.state.jobs.contains_key(&0) {
        cluster.machine.conclude();
    }
    assert_eq!(counts(&cluster)[0], 0);
}

#[test]
fn each_end_in_an_array_frees_just_those_whose_count_it_completes() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Hold_Types", "u"), ("job_array_request", "1-20")]);
    for count in 1..=20 {
        let list = format!("afteranyarray:0[][{count}],afternotok:0[{count}]");
        cluster.qsub(&[("depend", &list), ("Execution_Time", "99999999999")]);
        depend(&mut cluster, format!("afterokarray:0[][{}]", 21 - count));
    }
    for ended in 1..=20 {
        cluster.qdel(&format!("0[{ended}]"));
        cluster.commit();
        cluster.restart();
        assert_eq!(counts(&cluster), [3 * (20 - ended), 0, 2 * ended]);
    }
}

#[test]
fn a_job_whose_dependencies_are_lost_to_damage_is_held_by_the_recovery() {
    use crate::tools::{Loss, mend};

    let mut cluster = Scenario::new();
    cluster.qsub(&[("Hold_Types", "u")]);
    (0..2).for_each(|_| cluster.qsub(&[("depend", "afterok:0")]));
    // This one has no wait left, and has lost none.
    cluster.qsub(&[("depend", "on:2")]);
    cluster.qsub(&[("depend", "beforeok:3")]);
    cluster.commit();
    cluster.report(1, run(4, 1, Some(0)));
    assert_eq!(cluster.exit_status(4), Some(0));
    let settings = vec![Setting::new("depend", "afterany:0")];
    cluster.control("1", control::Action::Alter(control::Alter { settings, ..Default::default() }));
    cluster.commit();
    let [first, second] = [1, 2].map(|number| JobId { number, index: None });
    let mut damage = crate::store::Batch::default();
    let waits = cluster.machine.state.waits.of_any(first..second);
    waits.for_each(|wait| damage.delete(crate::store::Key::Wait(wait)));
    cluster.store.commit(damage).unwrap();

    let home = ServerHome::new(cluster.home.path());
    let report = mend(&mut cluster.store, &home, Loss::Any, None, cluster.machine.now).unwrap();
    let held = Vec::from_iter(report.iter().filter(|line| line.starts_with("Held")));
    assert_eq!(held, ["Held: job 1 of ann@head, which has lost its dependencies"]);
    cluster.restart();
    assert_eq!(cluster.machine.state.jobs[&1].state(), JobState::Held);
}
