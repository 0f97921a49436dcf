//! Where a site is brought: to the server, or for a plan to a copy of its state machine in this
//! process. Both get the same requests, so a plan is refused just what the server would refuse.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use torsion_client::Client;
use torsion_proto::{
    Refusal,
    attributes::{Access, Attribute, ServerAttribute},
    host::{
        self, ServerHome,
        accounts::{self, Who},
        files,
    },
    wire::batch::{
        Change, Import, Imported, Manage, Object, Setting, Status, change,
        import::{self, Stage},
        imported::{Arrival, Fate},
        manage::Verb,
        reply, request,
        setting::Operation,
    },
};
use torsion_server::pure::{Caller, Lookups, Machine, Now, Owners, State};

use crate::commands::shared::{attributes::definition, server};

/// What the cluster had before this run.
#[derive(Default)]
pub struct Present {
    pub server: Status,
    pub queues: Vec<Status>,
    pub nodes: Vec<Status>,
    stages: Vec<Stage>,
}

impl Present {
    pub fn of(client: &mut Client) -> Result<Self> {
        Ok(Self {
            stages: ask(client, Import { is_trial: true, ..Import::default() })?.stages().collect(),
            server: client.describe(Object::Server, "")?.pop().unwrap_or_default(),
            queues: client.describe(Object::Queue, "")?,
            nodes: client.describe(Object::Node, "")?,
        })
    }

    /// Whether jobs will start after this run, without the admin's word.
    pub fn goes_on_scheduling(&self) -> bool {
        self.has(Stage::Settings)
            && self.server.get(ServerAttribute::Scheduling.name()) == Some("True")
    }

    pub fn has(&self, stage: Stage) -> bool {
        self.stages.contains(&stage)
    }
}

pub enum Target {
    Server(Client),
    Rehearsal(Box<Rehearsal>),
}

pub struct Rehearsal {
    machine: Machine,
    caller: Caller,
    changes: u128,
    owners: Owners,
    looked_up: HashSet<String>,
    /// Only it knows which jobs have come already, and which numbers are taken.
    server: Option<Client>,
}

impl Target {
    pub fn rehearsal(server: Option<Client>, present: &Present) -> Result<Self> {
        // A server that is still to be set up will be root's.
        let uid = if server.is_some() { geteuid().as_raw() } else { 0 };
        let account = accounts::look_up(&Who::Uid(uid))?.context("you have no account")?;
        let now = Now { wall: host::now(), steady: 0 };
        let mut machine = Machine::new(State::default(), &host::name(), now);
        if let Some(server) = &server {
            machine.offer_policy(files::read_optional(&server.home().maui_cfg()));
        }
        let caller = Caller::local(account, host::name().into(), true);
        let (owners, looked_up) = Default::default();
        let mut rehearsal = Rehearsal { machine, caller, changes: 0, owners, looked_up, server };
        rehearsal.copy(Verb::Set, Object::Server, &present.server);
        present.queues.iter().for_each(|queue| rehearsal.copy(Verb::Create, Object::Queue, queue));
        present.nodes.iter().for_each(|node| rehearsal.copy(Verb::Create, Object::Node, node));
        Ok(Self::Rehearsal(Box::new(rehearsal)))
    }

    /// The server's own name is the empty one.
    pub fn manage(
        &mut self,
        verb: Verb,
        object: Object,
        names: &[String],
        settings: &[Setting],
    ) -> Result<Vec<Refusal>> {
        Ok(match self {
            Self::Server(client) => server::manage(client, verb, object, names, settings)?.refusals,
            Self::Rehearsal(rehearsal) => {
                let one = |name: &String| rehearsal.manage(verb, object, name, settings.into());
                names.iter().filter_map(one).collect()
            }
        })
    }

    pub fn import(&mut self, import: Import) -> Result<Imported> {
        match self {
            Self::Server(client) => ask(client, import),
            Self::Rehearsal(rehearsal) => rehearsal.import(import),
        }
    }

    /// A policy that was there is kept beside it.
    pub fn install_policy(&mut self, text: &str) -> Result<()> {
        if let Self::Server(client) = self {
            replace_policy_file(client.home(), text)?;
        }
        let stage = Some(Stage::Policy.into());
        self.import(Import { stage, policy: text.into(), ..Import::default() }).map(drop)
    }
}

impl Rehearsal {
    fn manage(
        &mut self,
        verb: Verb,
        object: Object,
        name: &str,
        settings: Vec<Setting>,
    ) -> Option<Refusal> {
        self.changes += 1;
        let manage =
            Manage { verb: verb.into(), object: object.into(), name: name.into(), settings };
        let id = self.changes.to_be_bytes().to_vec().into();
        let change = Change { id, kind: Some(change::Kind::Manage(manage)) };
        Some(self.machine.change(&self.caller, change, &Lookups::default()).err()?.on(name))
    }

    fn copy(&mut self, verb: Verb, object: Object, status: &Status) {
        let is_settable =
            |name| definition(object, name).is_ok_and(|it| it.access != Access::ReadOnly);
        let settings =
            status.fields.iter().filter(|field| is_settable(&field.name)).map(|field| Setting {
                name: field.name.clone(),
                resource: field.resource.clone(),
                value: field.value.clone(),
                operation: Operation::Set.into(),
            });
        self.manage(verb, object, &status.name, settings.collect());
    }

    fn import(&mut self, import: Import) -> Result<Imported> {
        for job in import.jobs.iter().filter(|job| self.looked_up.insert(job.user.clone())) {
            let account = accounts::look_up(&Who::Name(job.user.clone()));
            let account = account.with_context(|| format!("cannot look up {:?}", job.user))?;
            self.owners.extend(account.map(|account| (job.user.clone(), account)));
        }
        let bare = |job: &import::Job| import::Job {
            number: job.number,
            created: job.created,
            ..import::Job::default()
        };
        let jobs = import.jobs.iter().map(bare).collect();
        let trial = Import { is_trial: true, jobs, ..Import::default() };
        let foreseen = self.server.as_mut().map(|server| ask(server, trial)).transpose()?;
        let mut imported =
            self.machine.import(&self.caller, import, &self.owners, &Lookups::default())?;
        // It holds the scripts.
        drop(self.machine.conclude());
        for (own, real) in imported.arrivals.iter_mut().zip(foreseen.unwrap_or_default().arrivals) {
            match (own.fate(), real.fate()) {
                (_, Fate::Earlier) => *own = real,
                (Fate::Brought, Fate::Renumbered) => {
                    *own = Arrival { fate: real.fate, job_id: String::new(), ..own.clone() };
                }
                _ => {}
            }
        }
        Ok(imported)
    }
}

fn ask(client: &mut Client, import: Import) -> Result<Imported> {
    match client.ask(request::Kind::Import(import))? {
        reply::Kind::Imported(imported) => Ok(imported),
        reply::Kind::Refusal(refusal) => Err(refusal.into()),
        _ => bail!("the server's answer makes no sense"),
    }
}

fn replace_policy_file(home: &ServerHome, text: &str) -> Result<()> {
    let path = &home.maui_cfg();
    if let Some(old) = files::read_optional(path)?.filter(|old| old != text) {
        files::replace(&path.with_extension("cfg.old"), old, 0o644)?;
    }
    files::replace(path, text, 0o644)
}
