//! The wall clock is set.

use super::*;

impl Scenario {
    fn set_clock_by(&mut self, seconds: Timestamp) {
        let (wall, steady) = (self.machine.now + seconds, self.machine.steady);
        self.machine.at(Now { wall, steady });
    }
}

#[test]
fn a_node_is_lost_after_its_silence_whatever_the_wall_clock_does() {
    for jump in [DAY, -DAY] {
        let mut cluster = Scenario::new();
        cluster.qsub(&[("on_node_failure", "requeue")]);
        cluster.commit();
        cluster.set_clock_by(jump);
        cluster.wait(211);
        cluster.join(2, "first boot", &[]);
        assert_eq!(cluster.commit(), NO_ORDERS);
        assert!(cluster.machine.next_deadline() <= Some(cluster.machine.now + 1));
        cluster.wait(1);
        assert_eq!(cluster.commit(), ["n2: start 0/2"]);
    }
}

#[test]
fn a_jump_does_not_use_up_the_walltime_of_a_job_on_a_lost_node() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Resource_List.walltime", "1000")]);
    cluster.commit();
    cluster.set_clock_by(DAY);
    cluster.wait(1000);
    assert_eq!((cluster.commit(), cluster.exit_status(0)), (vec![], None));
    cluster.wait(2);
    assert_eq!((cluster.commit(), cluster.exit_status(0)), (vec![], Some(exit_status::LOST)));
}

#[test]
fn a_change_that_is_sent_again_after_a_jump_and_a_restart_is_not_done_again() {
    let mut cluster = Scenario::new();
    for _ in 0..2 {
        cluster.changes = 100;
        cluster.qsub(&[]);
        cluster.set_clock_by(DAY);
        cluster.commit();
        cluster.restart();
        cluster.commit();
    }
    assert_eq!(cluster.machine.state.jobs.len(), 1);
}
