//! Jobs without end, on the state machine and the real store, with a simulated clock.

use std::{fs, sync::Arc};

use torsion_proto::{
    PROTOCOL, Timestamp,
    host::accounts::{Account, Membership},
    wire::{
        batch::{Change, Manage, Object, Setting, Submit, Variable, change, manage::Verb},
        node::{End, Hello, RunState},
    },
};

use super::{Store, tag, tests::new_home};
use crate::{
    machine::{Caller, Lookups, Machine, Now, Parcel},
    state::{SessionId, State},
};

const DAY: Timestamp = 86400;
const AT_ONCE: u64 = 50;

struct Site {
    machine: Machine,
    store: Store,
    seconds: Timestamp,
    changes: u128,
}

impl Site {
    /// It keeps one day of history.
    fn new(store: Store) -> Self {
        let machine = Machine::new(State::default(), "head", Now { wall: 1000 * DAY, steady: 0 });
        let mut site = Self { machine, store, seconds: 0, changes: 0 };
        let slots = AT_ONCE.to_string();
        for (verb, object, name, settings) in [
            (
                Verb::Set,
                Object::Server,
                "",
                &[("scheduling", "true"), ("job_history_days", "1")][..],
            ),
            (Verb::Create, Object::Queue, "batch", &[("enabled", "true"), ("started", "true")]),
            (Verb::Create, Object::Node, "n1", &[("np", &slots)]),
        ] {
            let settings =
                settings.iter().map(|(name, value)| Setting::new(name, *value)).collect();
            let (verb, object, name) = (verb.into(), object.into(), name.into());
            site.change(change::Kind::Manage(Manage { verb, object, name, settings }));
        }
        site
    }

    fn change(&mut self, kind: change::Kind) {
        let group = Membership { name: "staff".into(), gid: 1 };
        let (name, home, shell) = ("ann".into(), "/".into(), "/bin/sh".into());
        let (primary_group, groups) = (group.clone(), vec![group]);
        let account = Arc::new(Account { name, uid: 1, home, shell, primary_group, groups });
        self.changes += 1;
        let change = Change { id: self.changes.to_le_bytes().to_vec().into(), kind: Some(kind) };
        let caller = Caller::local(account, "head".into(), true);
        self.machine.change(&caller, change, &Lookups::default()).unwrap();
    }

    /// Jobs that share nothing, and that all end `seconds` later.
    fn run_some(&mut self, seconds: Timestamp) {
        let (name, incarnation) = ("n1".into(), "boot".into());
        let hello = Hello { protocol: PROTOCOL, name, incarnation, ..Hello::default() };
        let node = self.machine.mom_joined(SessionId(1), hello, String::new()).unwrap();
        for _ in 0..AT_ONCE {
            let own = self.changes;
            self.change(change::Kind::Submit(Submit {
                queue: "batch".into(),
                settings: vec![
                    Setting::new("Resource_List.walltime", (DAY as u128 + own).to_string()),
                    Setting::new("Account_Name", format!("project{own}")),
                ],
                variables: vec![
                    Variable::new("PBS_O_WORKDIR", format!("/work/{own}")),
                    Variable::new("OWN", own.to_string()),
                ],
                script: format!("echo {own}").into(),
            }));
        }
        let step = self.machine.conclude();
        self.store.commit(step.batch).unwrap();
        let starts = step.dispatches.into_iter().filter_map(|dispatch| match dispatch.parcel {
            Parcel::Start { start, .. } => Some(start.id),
            _ => None,
        });
        let ends =
            starts.map(|id| RunState { id, end: Some(End::default()), ..RunState::default() });
        let ended = ends.map(|end| self.machine.mom_run(node, SessionId(1), end)).count();
        assert_eq!(ended as u64, AT_ONCE);
        self.wait(seconds);
    }

    fn wait(&mut self, seconds: Timestamp) {
        self.seconds += seconds;
        let now = Now { wall: 1000 * DAY + self.seconds, steady: self.seconds };
        self.store.commit(self.machine.at(now).conclude().batch).unwrap();
        self.store.await_filing().unwrap();
    }
}

#[test]
fn on_an_idle_server_finished_jobs_age_out_until_nothing_is_left_of_them() {
    let (_directory, home) = new_home();
    let mut site = Site::new(Store::open(&home).unwrap());
    site.run_some(60);
    site.wait(DAY - 3600);
    assert_eq!(site.store.reader().histories_from(0, 100).unwrap().len() as u64, AT_ONCE);
    let idle_until = site.seconds + 7200;
    while site.seconds < idle_until {
        site.wait(site.machine.next_deadline().unwrap() - 1000 * DAY - site.seconds);
    }
    let kinds: Vec<_> =
        site.store.reader().everything().map(|record| record.unwrap().0[0]).collect();
    assert_eq!(kinds, [tag::NEXT_JOB_NUMBER, tag::LEDGER, tag::NODE, tag::QUEUE, tag::SERVER]);
}

#[test]
#[ignore = "a measurement"]
fn disk_and_memory_over_a_million_jobs() {
    let jobs: u64 = std::env::var("JOBS").map_or(1_000_000, |jobs| jobs.parse().unwrap());
    let (_directory, home) = new_home();
    let mut site = Site::new(Store::open(&home).unwrap());
    let (days, rounds) = (20, jobs / 20 / AT_ONCE);
    println!("day      jobs  store (MB)  memory (MB)");
    let mut sizes = Vec::new();
    for day in 1..=days {
        (0..rounds).for_each(|_| site.run_some(DAY / rounds as Timestamp));
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
        let disk = fs::metadata(home.store().join("db")).unwrap().len() as f64 / 1e6;
        let memory = resident.parse::<f64>().unwrap() / 1e3;
        println!("{day:3} {:9} {disk:11.1} {memory:12.1}", day * rounds * AT_ONCE);
        sizes.push([disk, memory]);
    }
    let most = |days: &[[f64; 2]], what: usize| days.iter().map(|it| it[what]).fold(0.0, f64::max);
    let (early, late) = sizes.split_at(sizes.len() / 2);
    assert!((0..2).all(|what| most(late, what) < 1.2 * most(early, what)), "they are not flat");
}
