//! `torsion migrate`: jobs and past usage from Torque and Maui. A job is stored in one commit with
//! the record that it has come, so any request can be repeated.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use itertools::Itertools;
use torsion_proto::{
    Code, Indices, JobId, JobName, JobNumber, Refusal,
    attributes::{Attribute, JobAttribute as J, Kind, ServerAttribute, Settings},
    host::accounts::Account,
    wire::{
        batch::{
            Import, Imported, Setting, Submit,
            control::Alter,
            import::{self, Stage},
            imported::{Arrival, Fate},
        },
        store::{self, event},
    },
};
use torsion_scheduler::AccountHistory;

use super::{Caller, Lookups, Machine, request};
use crate::{
    model::Hold,
    state::{State, Write},
};

/// The owners that have accounts here, by name.
pub type Owners = HashMap<String, Arc<Account>>;

/// Why members must not start before someone has looked at them.
type Doubts = Vec<(Indices, String)>;

/// The jobs of one request.
struct Lot<'a> {
    owners: &'a Owners,
    lookups: &'a Lookups,
    /// Those brought so far, with their numbers here.
    brought: HashMap<(JobNumber, i64), JobNumber>,
}

impl Lookups {
    /// The jobs here that an import may clash with, or wait for.
    pub fn jobs_for_import(state: &State, import: &Import) -> Vec<JobNumber> {
        let awaited = import.jobs.iter().flat_map(|job| &job.awaited);
        let awaited = awaited.filter_map(|(&old, &time)| state.imports.number_of((old, time)));
        import.jobs.iter().map(|job| job.number).chain(awaited).unique().collect()
    }
}

impl Caller {
    /// Whoever may import can run anything as anyone.
    pub fn require_to_import(&self) -> Result<(), Refusal> {
        match self.runs_server {
            true => Ok(()),
            false => Err(Code::Unauthorized
                .because("only whoever runs the server may migrate, on the server's host")),
        }
    }
}

impl Machine {
    pub fn import(
        &mut self,
        caller: &Caller,
        mut import: Import,
        owners: &Owners,
        lookups: &Lookups,
    ) -> Result<Imported, Refusal> {
        caller.require_to_import()?;
        let jobs = std::mem::take(&mut import.jobs);
        let lengths = jobs.iter().map(|job| u64::from(job.script_length));
        if lengths.sum::<u64>() > import.scripts.len() as u64 {
            return Err(Code::Protocol.because("the jobs' scripts are cut short"));
        }
        let mut lot = Lot { owners, lookups, brought: HashMap::new() };
        let arrivals = match import.is_trial {
            true => jobs.iter().map(|job| self.foresee(job, &lot)).collect(),
            false => {
                let mut record = self.import_site(&import, &jobs)?;
                let bring = |job: import::Job| {
                    let script = import.scripts.split_to(job.script_length as usize);
                    self.bring(caller, job, script, &mut lot)
                };
                let arrivals = jobs.into_iter().map(bring).collect();
                let entry = |((number, created), number_here)| store::import::Job {
                    number,
                    created,
                    number_here,
                };
                record.jobs = lot.brought.into_iter().sorted().map(entry).collect();
                if record != store::Import::default() {
                    let serial = self.state.imports.next_serial();
                    self.write(Write::Import(store::Import { serial, ..record }));
                }
                arrivals
            }
        };
        Ok(Imported { arrivals, stages: self.state.imports.stages().iter().copied().collect() })
    }

    /// All that is not a job. Returns what is new in it.
    fn import_site(
        &mut self,
        import: &Import,
        jobs: &[import::Job],
    ) -> Result<store::Import, Refusal> {
        // Above all of Torque's, so that a job that is left behind can still have its own later.
        let numbers = jobs.iter().map(|job| job.number.saturating_add(1));
        let next = numbers.fold(import.next_job_number, u64::max);
        let attribute = ServerAttribute::NextJobNumber;
        let checked = attribute.definition().kind.parse(&next.to_string());
        checked.map_err(|why| why.about(attribute.name()))?;

        let stage = import.stage.filter(|stage| !self.state.imports.stages().contains(stage));
        if stage == Some(Stage::Policy.into()) {
            self.offer_policy(Ok(Some(import.policy.clone())));
            if let Some(error) = self.state.scheduling.rejection.first() {
                return Err(Code::BadValue.because(error.as_str()).about("maui.cfg"));
            }
        } else if stage == Some(Stage::Usage.into()) {
            self.add_usage(import)?;
        }
        if next > self.state.next_job_number {
            self.write(Write::NextJobNumber(next));
        }
        let names = import.former_names.iter().filter(|name| !name.is_empty());
        let former_names = names.filter(|name| !self.state.imports.is_former_name(name));
        Ok(store::Import {
            former_names: former_names.cloned().collect(),
            stage,
            ..store::Import::default()
        })
    }

    fn add_usage(&mut self, import: &Import) -> Result<(), Refusal> {
        let (length, depth) = self.state.scheduler.policy().fairshare_intervals();
        let [then, now] = [import.usage_time, self.now].map(|time| time.max(0) as u64 / length);
        let passed = now.saturating_sub(then) as usize;
        let mut history = self.state.scheduler.history(self.now);
        let credentials = history.accounts.iter().map(|account| account.credential.clone());
        let mut places: HashMap<_, usize> = credentials.zip(0..).collect();
        for usage in &import.usage {
            let kind = (!usage.kind.is_empty()).then(|| usage.kind.parse()).transpose();
            let kind = kind.map_err(|_| Code::Protocol.because("no such kind of credential"))?;
            let credential = kind.map(|kind| (kind, usage.name.as_str().into()));
            let place = *places.entry(credential.clone()).or_insert_with(|| {
                let (intervals, totals, run_times) = Default::default();
                history.accounts.push(AccountHistory { credential, intervals, totals, run_times });
                history.accounts.len() - 1
            });
            let intervals = &mut history.accounts[place].intervals;
            intervals.resize(depth, 0.0);
            for (sum, used) in intervals.iter_mut().skip(passed).zip(&usage.intervals) {
                *sum += used.max(0.0);
            }
        }
        self.write(Write::Ledger(history));
        Ok(())
    }

    fn number_here(&self, source: (JobNumber, i64), lot: &Lot) -> Option<JobNumber> {
        self.state.imports.number_of(source).or(lot.brought.get(&source).copied())
    }

    fn is_known(&self, number: JobNumber, lot: &Lot) -> bool {
        self.state.jobs.contains_key(&number)
            || lot.lookups.archived.get(&number).is_some_and(Option::is_some)
    }

    /// What becomes of a job unless it is refused.
    fn foresee(&self, job: &import::Job, lot: &Lot) -> Arrival {
        let fate = match self.number_here((job.number, job.created), lot) {
            Some(_) => Fate::Earlier,
            None if self.is_known(job.number, lot) => Fate::Renumbered,
            None => Fate::Brought,
        };
        Arrival { fate: fate.into(), ..Arrival::default() }
    }

    fn bring(
        &mut self,
        caller: &Caller,
        job: import::Job,
        script: Bytes,
        lot: &mut Lot,
    ) -> Arrival {
        let (foreseen, source) = (self.foresee(&job, lot), (job.number, job.created));
        let number = match foreseen.fate() {
            Fate::Brought => job.number,
            Fate::Renumbered => self.state.next_job_number,
            Fate::Earlier | Fate::Refused => return foreseen,
        };
        match self.create_imported(caller, job, script, number, lot) {
            Ok(arrival) => {
                lot.brought.insert(source, number);
                Arrival { fate: foreseen.fate, ..arrival }
            }
            Err(refusal) => {
                Arrival { fate: Fate::Refused.into(), why: in_words(&refusal), ..foreseen }
            }
        }
    }

    /// A refusal leaves nothing behind.
    fn create_imported(
        &mut self,
        caller: &Caller,
        mut job: import::Job,
        script: Bytes,
        number: JobNumber,
        lot: &Lot,
    ) -> Result<Arrival, Refusal> {
        let owner = owner_of(&job, caller, lot.owners)?;
        let mut doubts: Doubts = Vec::new();
        for doubt in &job.doubts {
            doubts.push((members_in(&doubt.members)?, doubt.why.clone()));
        }
        let holds: Vec<Indices> = job.holds.iter().map(|text| members_in(text)).try_collect()?;
        let (everyone, mut variations) = (Indices::from(0..u32::MAX), Vec::new());
        let mut submit = Submit { script, ..job.submit.take().unwrap_or_default() };
        submit.settings = self.translate(submit.settings, &job, number, lot, |why| {
            doubts.push((everyone.clone(), why));
        })?;
        for import::Variation { members, settings, variables } in job.variations.clone() {
            let members = members_in(&members)?;
            let doubt = |why| doubts.push((members.clone(), why));
            let settings = self.translate(settings, &job, number, lot, doubt)?;
            variations.push((members, Alter { settings, variables }));
        }

        let job_id = self.submit_as(&owner, submit, lot.lookups, Some(number))?.job_id;
        for (members, alter) in variations {
            if let Err(refusal) = self.alter(&owner, number, &members, &alter, lot.lookups) {
                let why =
                    format!("what set it apart from its array is lost: {}", in_words(&refusal));
                doubts.push((members, why));
            }
        }
        let mut arrival = Arrival { job_id, ..Arrival::default() };
        let Some(mut made) = self.state.jobs.get(&number).map(|entry| entry.job.clone()) else {
            return Ok(arrival);
        };
        let members = made.members();
        for (own, held) in made.holds.iter_mut().zip(&holds) {
            own.add(&(held & &members));
        }
        for (doubted, why) in doubts {
            made.holds[Hold::User as usize].add(&(&doubted & &members));
            let why = why.replace(char::is_control, " ");
            let requestor = format!("torsion migrate, since {why:.1000}");
            made.note(self.now, event::Kind::Held, &requestor, Hold::User.letter().into());
            arrival.doubts.push(why);
        }
        (made.created, made.eligible) = (job.created, job.eligible.or(Some(job.created)));
        if !made.particulars().is_en_route
            && let Err(refusal) = self.check_policy(made.who(), &made.needs)
        {
            arrival.why = in_words(&refusal);
        }
        self.write(Write::Job(made.touched(self.now)));
        Ok(arrival)
    }

    /// Leaves out the settings that cannot be had here, and renumbers dependencies.
    fn translate(
        &self,
        settings: Vec<Setting>,
        job: &import::Job,
        own_number: JobNumber,
        lot: &Lot,
        mut doubt: impl FnMut(String),
    ) -> Result<Vec<Setting>, Refusal> {
        request::check_count(&settings)?;
        let (settings, mut kept) = request::sort_extra(&self.state, settings)?;
        for mut setting in settings {
            if Settings::<J>::default().change(&setting).is_err() {
                let name = request::name_of(&setting);
                doubt(format!("{name} = {:.200} cannot be honoured", setting.value));
                continue;
            }
            if J::named(&setting.name) == Some(J::Depend) {
                let mut list = request::dependencies_in(&setting)?;
                for mut one in std::mem::take(&mut list.jobs) {
                    let old = one.job;
                    let number = match job.awaited.get(&old.number()) {
                        _ if old.number() == job.number => Some(own_number),
                        Some(&created) => self.number_here((old.number(), created), lot),
                        None => None,
                    };
                    let absent = || format!("it waits for job {old}, which is left behind");
                    let number = number.ok_or_else(|| Code::BadDependency.because(absent()))?;
                    if number != own_number && !self.is_known(number, lot) {
                        doubt(format!("nothing is known any more of job {old}, which it awaits"));
                        continue;
                    }
                    one.job = match old {
                        JobName::One(id) => JobName::One(JobId { number, ..id }),
                        JobName::Array(_) => JobName::Array(number),
                    };
                    one.server.clear();
                    list.jobs.push(one);
                }
                setting.value = list.to_string();
            }
            kept.push(setting);
        }
        Ok(kept)
    }
}

/// With a manager's rights, since Torque has allowed all that the job has.
fn owner_of(job: &import::Job, caller: &Caller, owners: &Owners) -> Result<Caller, Refusal> {
    let refuse = |why: &str| Code::BadUser.because(format!("its owner, {:.64}, {why}", job.user));
    let account = owners.get(&job.user).ok_or_else(|| refuse("has no account here"))?;
    if ![0, account.uid].contains(&caller.account.uid) {
        return Err(refuse("is not served by a cluster that was started without root"));
    }
    let host = Kind::Word.parse(&job.host).map_err(|why| why.about(J::SubmitHost.name()))?;
    Ok(Caller::local(account.clone(), host.to_string().into(), true))
}

fn members_in(text: &str) -> Result<Indices, Refusal> {
    match text {
        "" => Ok(Indices::default()),
        text => text.parse().map_err(|why: String| Code::BadArray.because(why)),
    }
}

/// Without Torque's phrase for the code, where there are plainer words.
fn in_words(refusal: &Refusal) -> String {
    match (refusal.subject.as_str(), refusal.detail.as_str()) {
        (_, "") => refusal.to_string(),
        ("", detail) => detail.into(),
        (subject, detail) => format!("{subject}: {detail}"),
    }
}
