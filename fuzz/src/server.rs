//! The server's state machine, for the text that only it reads: hosts, signals, access lists and
//! the formats of mail.

use std::sync::Arc;

use torsion_proto::{
    host::accounts::{Account, Membership},
    wire::batch::{
        Change, Control, Done, Manage, Object, Setting, Submit, Variable, change::Kind, control,
        manage::Verb,
    },
};
use torsion_server::pure::{Caller, Key, Lookups, Machine, Now, State, decode};

use crate::promises::{is_one_line, or_one_line};

pub struct Server {
    machine: Machine,
    changes: u128,
}

impl Server {
    /// With the queue `batch`, the node `n1`, and the array 0[] of `ann`.
    pub fn new() -> Self {
        let machine =
            Machine::new(State::default(), "head", Now { wall: 1_800_000_000, steady: 0 });
        let mut server = Self { machine, changes: 0 };
        let manage = |verb: Verb, object: Object, name: &str, settings: &[(&str, &str)]| {
            let settings = settings.iter().map(|&(name, value)| Setting::new(name, value));
            let (verb, object, name) = (verb.into(), object.into(), name.into());
            Kind::Manage(Manage { verb, object, name, settings: settings.collect() })
        };
        for change in [
            manage(Verb::Create, Object::Queue, "batch", &[("enabled", "y"), ("started", "y")]),
            manage(Verb::Create, Object::Node, "n1", &[("np", "8"), ("gpus", "2")]),
            manage(Verb::Set, Object::Server, "", &[("default_queue", "batch")]),
        ] {
            server.change("root", change).unwrap();
        }
        server.submit_one().unwrap();
        server
    }

    pub fn change(&mut self, user: &str, kind: Kind) -> Option<Done> {
        self.changes += 1;
        let change = Change { id: self.changes.to_be_bytes().to_vec().into(), kind: Some(kind) };
        Lookups::jobs_for(&change);
        Lookups::user_for(&change);
        let done = or_one_line(self.machine.change(&caller(user), change, &Lookups::default()))?;
        done.refusals.iter().for_each(is_one_line);
        Some(done)
    }

    pub fn submit_one(&mut self) -> Option<Done> {
        let variables = vec![Variable::new("PBS_O_WORKDIR", "/work")];
        let settings = vec![Setting::new("job_array_request", "1-2")];
        self.change("ann", Kind::Submit(Submit { variables, settings, ..Submit::default() }))
    }

    /// By a manager, so that its owner gets mail.
    pub fn delete(&mut self, job: String) {
        let action = Some(control::Action::Delete(control::Delete::default()));
        let control = Control { jobs: vec![job], action, ..Control::default() };
        self.change("root", Kind::Control(control));
    }

    /// All that the changes wrote must be readable, with nobody's text outside its place.
    pub fn commit(&mut self) {
        let step = self.machine.conclude();
        for (key, record) in step.batch.records {
            // The other records are bytes, or are not read when the server starts.
            use Key::*;
            if let (Server | Queue(_) | Node(_) | Job(..) | Variant(..), Some(record)) =
                (&key, record)
                && let Err(error) = decode(&key.bytes(), record)
            {
                panic!("{key:?} cannot be loaded: {error:#}");
            }
        }
        for letter in step.letters {
            let (headers, _) = letter.text.split_once("\n\n").unwrap();
            let names = headers.split(['\n', '\r']).map(|line| line.split(':').next());
            assert!(names.eq(["To", "Subject", "Precedence"].map(Some)), "{headers:?}");
            assert!(!letter.text.lines().any(|line| line == "."), "{:?}", letter.text);
        }
        if let Some(text) = step.nodes_file {
            let lines = torsion_server::pure::parse_nodes(&text);
            assert_eq!(lines.map(|lines| lines.len()), Ok(text.lines().count()), "{text:?}");
        }
    }
}

fn caller(user: &str) -> Caller {
    let (group, is_root) = (Membership { name: "staff".into(), gid: 1 }, user == "root");
    let account = Account {
        name: user.into(),
        uid: if is_root { 0 } else { 1000 },
        home: "/home".into(),
        shell: "/bin/sh".into(),
        primary_group: group.clone(),
        groups: vec![group],
    };
    Caller::local(Arc::new(account), "head".into(), is_root)
}
