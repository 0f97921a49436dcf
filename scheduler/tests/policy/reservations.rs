//! Nodes that an admin sets aside.

use jiff::tz::TimeZone;
use torsion_scheduler::{
    Kind,
    reservations::{Access, Reservation, ReservationError, ReservationRequest, Selection},
};

use crate::scenario::{Scenario, policy};

fn draft(
    cluster: &Scenario,
    users: &str,
    start: i64,
    end: i64,
    selection: Selection,
) -> Result<Reservation, ReservationError> {
    let mut access = Access::default();
    access.grant(Kind::User, users).unwrap();
    let request = ReservationRequest {
        name: None,
        start,
        end: Some(end),
        selection,
        cores_per_task: None,
        features: Vec::new(),
        partition: None,
        access,
    };
    cluster.scheduler.draft_reservation(request, cluster.now)
}

fn setres(cluster: &mut Scenario, users: &str, start: i64, end: i64, hosts: &str) {
    let reservation = draft(cluster, users, start, end, Selection::Hosts(hosts.into())).unwrap();
    cluster.scheduler.add_reservation(reservation);
}

#[test]
fn a_reservation_keeps_others_out_and_a_refused_change_leaves_it_as_it_was() {
    let mut cluster = Scenario::new(2, "");
    setres(&mut cluster, "ann", 0, 1000, "n2");
    let bobs = cluster.qsub_array("bob", "procs=8,walltime=2000", "1-2");
    assert_eq!(cluster.schedule(), "1[1] on n1:8");
    assert_eq!(cluster.why(bobs), "the nodes it needs are in reservation ann.0");

    let before: Vec<_> = cluster.scheduler.reservations().cloned().collect();
    assert_eq!(
        draft(&cluster, "bob", 0, 9, Selection::Hosts("nosuch.*".into())),
        Err(ReservationError::NoNodes)
    );
    assert_eq!(
        draft(&cluster, "bob", 0, 9, Selection::Hosts("n1,nosuch".into())),
        Err(ReservationError::UnknownNode("nosuch".into()))
    );
    let too_few = ReservationError::TooFewTasks { wanted: 1, found: 0 };
    assert_eq!(draft(&cluster, "bob", 0, 9, Selection::Tasks(1)), Err(too_few));
    assert!(cluster.scheduler.reservations().eq(&before));

    let anns = cluster.qsub("procs=8,walltime=100");
    assert_eq!(cluster.schedule(), "2 on n2:8");
    cluster.finish(anns);
    assert_eq!(cluster.schedule(), "");
    cluster.now = cluster.scheduler.next_pass().unwrap();
    assert_eq!((cluster.now, cluster.schedule().as_str()), (1000, "1[2] on n2:8"));
    assert_eq!(cluster.scheduler.reservations().count(), 0);
}

#[test]
fn only_jobs_that_end_in_time_start_before_maintenance() {
    let mut cluster = Scenario::new(1, "");
    setres(&mut cluster, "", 100, 200, "ALL");
    let long = cluster.qsub("walltime=101");
    cluster.qsub("walltime=100");
    assert_eq!((cluster.schedule().as_str(), cluster.showstart(long)), ("2 on n1:1", Some(200)));
    assert!(cluster.scheduler.remove_reservation("SYSTEM.0").is_some());
    assert_eq!(cluster.schedule(), "1 on n1:1");
}

#[test]
fn a_job_that_names_a_reservation_waits_for_it() {
    let mut cluster = Scenario::new(2, "");
    setres(&mut cluster, "ann", 100, 200, "n2");
    let number = cluster.qsub("advres=ann,walltime=50");
    assert_eq!((cluster.schedule().as_str(), cluster.showstart(number)), ("", Some(100)));
    assert_eq!(
        cluster.why(number),
        "it runs only in reservation ann, which has no room for it now"
    );
    cluster.now = cluster.scheduler.next_pass().unwrap();
    assert_eq!(cluster.schedule(), "1 on n2:1");
}

#[test]
fn a_standing_reservation_of_some_cores_is_used_first_by_those_it_is_for() {
    let config =
        "SRCFG[dev] PERIOD=INFINITY HOSTLIST=n2 RESOURCES=PROCS:4 CLASSLIST=high TIMELIMIT=60";
    let mut cluster = Scenario::new(2, config);
    cluster.qsub_as("ann@high", "procs=2");
    cluster.qsub("procs=1,walltime=60");
    cluster.qsub("procs=4-99");
    assert_eq!(cluster.schedule(), "1 on n2:2, 2 on n2:1, 3 on n1:8+n2:4");
}

#[test]
fn standing_reservations_follow_the_wall_clock_across_daylight_saving() {
    let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let instant = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_second();
    for (times, now, expected) in [
        (
            "STARTTIME=8:00:00 ENDTIME=18:00:00",
            "2027-03-27T00:00Z",
            [("2027-03-27T07:00Z", 10), ("2027-03-28T06:00Z", 10)],
        ),
        (
            "STARTTIME=22:00:00 ENDTIME=6:00:00",
            "2027-10-30T12:00Z",
            [("2027-10-30T20:00Z", 9), ("2027-10-31T21:00Z", 8)],
        ),
        (
            "DAYS=Sun,Tue",
            "2027-03-25T12:00Z",
            [("2027-03-27T23:00Z", 23), ("2027-03-29T22:00Z", 24)],
        ),
        (
            "PERIOD=WEEK STARTTIME=FRI:18:00:00 ENDTIME=MON:06:00:00",
            "2027-03-28T12:00Z",
            [("2027-03-26T17:00Z", 59), ("2027-04-02T16:00Z", 60)],
        ),
    ] {
        let mut cluster = Scenario::new(1, &format!("SRCFG[s] TASKCOUNT=1 {times}"));
        cluster.scheduler.set_time_zone(berlin.clone());
        cluster.scheduler.plan(instant(now));
        let found =
            cluster.scheduler.reservations().map(|r| (r.start, (r.end.unwrap() - r.start) / 3600));
        assert_eq!(
            found.collect::<Vec<_>>(),
            expected.map(|(start, hours)| (instant(start), hours)),
            "{times}"
        );
    }
}

#[test]
fn two_hours_are_7200_seconds_even_when_the_clock_changes() {
    let mut cluster = Scenario::new(1, "");
    cluster.scheduler.set_time_zone(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    for start in ["2027-03-28T00:30Z", "2027-10-31T00:30Z"] {
        let start = start.parse::<jiff::Timestamp>().unwrap().as_second();
        cluster.now = start;
        setres(&mut cluster, "ann", start, start + 7200, "n1");
        let bobs = cluster.qsub_as("bob", "walltime=2:00:00");
        assert_eq!(
            (cluster.schedule().as_str(), cluster.showstart(bobs)),
            ("", Some(start + 7200))
        );
        cluster.scheduler.set_candidates(bobs, None);
    }
}

const MORNINGS: &str = "SRCFG[day] HOSTLIST=ALL STARTTIME=08:00:00 ENDTIME=09:00:00 USERLIST=root";

#[test]
fn a_job_too_long_for_any_gap_gets_no_booking() {
    for style in ["MAUI", "BALANCED"] {
        let mut cluster = Scenario::new(3, &format!("SCHEDULINGPOLICY {style}\n{MORNINGS}"));
        cluster.qsub("walltime=10:00");
        assert_eq!(cluster.schedule(), "1 on n1:1");
        let long = cluster.qsub("walltime=30:00:00");
        cluster.qsub("nodes=3:ppn=8,walltime=1:00:00");
        cluster.qsub("walltime=5:00:00");
        assert_eq!(cluster.schedule(), "");
        assert_eq!((cluster.showres().as_str(), cluster.showstart(long)), ("3 at 600", None));
        assert_eq!(cluster.why(long), "SRCFG[day] leaves no gap as long as its walltime");
    }
}

#[test]
fn a_long_job_is_booked_for_the_first_gap_that_holds_it() {
    let mut cluster = Scenario::new(1, &format!("{MORNINGS} DAYS=MON,TUE,WED,THU,FRI"));
    let (monday, friday) = (4 * 86_400, 8 * 86_400);
    cluster.now = monday;
    let long = cluster.qsub("walltime=30:00:00");
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.showstart(long), Some(friday + 9 * 3600));
}

#[test]
fn a_count_of_tasks_takes_an_idle_node_and_keeps_it() {
    let mut cluster = Scenario::new(3, "");
    let first = cluster.qsub("procs=8,walltime=1000");
    assert_eq!(cluster.schedule(), "1 on n1:8");
    cluster.now = 100;
    cluster.scheduler.set_policy(policy("SRCFG[s] PERIOD=INFINITY TASKCOUNT=1 USERLIST=bob"));
    let reserved = |cluster: &Scenario| {
        let reservation = cluster.scheduler.reservations().next().unwrap();
        format!("{} from {}", reservation.nodes[0].name, reservation.start)
    };
    cluster.qsub_as("bob", "procs=8");
    assert_eq!(cluster.schedule(), "2 on n2:8");
    assert_eq!(reserved(&cluster), "n2 from 100");

    cluster.now = 200;
    cluster.finish(first);
    cluster.set_node(4, true);
    cluster.schedule();
    assert_eq!(reserved(&cluster), "n2 from 100");
}

#[test]
fn a_new_node_joins_the_occurrences_that_are_not_listed() {
    let mut cluster = Scenario::new(1, &format!("{MORNINGS} DEPTH=1"));
    cluster.schedule();
    assert!(cluster.scheduler.remove_reservation("day.19700101").is_some());
    cluster.schedule();
    cluster.set_node(2, true);
    cluster.qsub("walltime=40:00:00");
    cluster.qsub("walltime=30:00:00");
    assert_eq!(cluster.schedule(), "2 on n1:1");
}
