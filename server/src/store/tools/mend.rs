//! Makes a store that has missed changes safe to go on with. The accounting log tells what
//! happened, as far as it reaches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io::{BufRead, BufReader},
    sync::Arc,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::{civil::DateTime, tz::TimeZone};
use prost::Message;
use torsion_proto::{
    Indices, JobName, JobNumber, Timestamp,
    attributes::{ServerAttribute, Settings},
    host::ServerHome,
    wire::{
        batch::Setting,
        node::{End, Usage},
        store::{self, event},
    },
};

use crate::{
    model::{Hold, Phase, Queue, Run},
    state::{Entry, Membership, State, Write},
    store::{Batch, Key, Reader, Shelf, Store, tag},
};

/// Numbers may have been handed out that neither the store nor the log knows.
const NUMBERS_SKIPPED: JobNumber = 1_000_000;
const DAY: Timestamp = 86400;

pub enum Loss {
    /// Every change from this time on.
    Since(Timestamp),
    /// Any record may be missing, or older than it was.
    Any,
}

struct Mending<'a> {
    reader: &'a Reader,
    batch: Batch,
    jobs: BTreeMap<JobNumber, Entry>,
    /// Of every job that anything has heard of.
    next_number: JobNumber,
    report: Vec<String>,
}

/// Returns what the admin must know, in lines.
pub fn mend(
    store: &mut Store,
    home: &ServerHome,
    loss: Loss,
    next_number: Option<JobNumber>,
    now: Timestamp,
) -> Result<Vec<String>> {
    let reader = &store.reader().clone();
    let stored = reader.records.get(&Key::NextJobNumber.bytes())?.unwrap_or_default();
    let (batch, jobs, report) = Default::default();
    let mut mending = Mending { reader, batch, jobs, next_number: u64::decode(stored)?, report };
    let since = match loss {
        Loss::Since(time) => time,
        Loss::Any => mending.index_history()?.unwrap_or(now - DAY),
    };
    mending.keep_whole_jobs()?;
    mending.replace_missing_records()?;
    mending.follow_accounting(home, since, now)?;
    if matches!(loss, Loss::Any) {
        mending.hold_jobs_that_lack_their_waits(now)?;
    }
    mending.doubt_runs();

    let Mending { mut batch, jobs, next_number: known, mut report, .. } = mending;
    let skipping = known.saturating_add(NUMBERS_SKIPPED).checked_next_multiple_of(NUMBERS_SKIPPED);
    let next = next_number.or(skipping).context("the job numbers are used up")?.max(known);
    batch.put(Key::NextJobNumber, &next);
    let stored = reader.records.get(&Key::Server.bytes())?.unwrap_or_default();
    let mut server = store::Server::decode(stored)?;
    server.settings.push(Setting::new("scheduling", "False"));
    server.settings = Settings::<ServerAttribute>::from_wire(&server.settings)?.to_wire();
    batch.put(Key::Server, &server);
    store.commit(batch)?;
    store.load()?;
    report.push(format!("{} jobs are kept, and the next job gets number {next}.", jobs.len()));
    report.push(
        "Scheduling is off: a waiting job may have run, been held, altered or deleted, or been given \
         a dependency, without a trace in the accounting log. Start the server, look at qstat, and \
         then run: qmgr -c 'set server scheduling = true'"
            .into(),
    );
    Ok(report)
}

impl Mending<'_> {
    fn write(&mut self, write: Write) {
        self.batch.record(&write, &State::default());
    }

    fn remove(&mut self, shelf: Shelf, number: JobNumber) -> Result<()> {
        for record in self.reader.records.scan(&shelf.prefix_of(number)) {
            self.batch.delete(Key::Raw(record?.0));
        }
        Ok(())
    }

    /// Returns when the oldest job in history ended.
    fn index_history(&mut self) -> Result<Option<Timestamp>> {
        let mut oldest = None;
        for number in self.reader.numbers(Shelf::History, 0) {
            let number = number?;
            self.next_number = self.next_number.max(number.saturating_add(1));
            let Some(Entry { last_end, .. }) = self.reader.history(number)? else {
                self.remove(Shelf::History, number)?;
                continue;
            };
            self.batch.put(Key::HistoryByAge(last_end, number), &number);
            oldest = oldest.into_iter().chain((last_end > 0).then_some(last_end)).min();
        }
        Ok(oldest)
    }

    fn keep_whole_jobs(&mut self) -> Result<()> {
        let (reader, mut blobs) = (self.reader, BTreeSet::new());
        for number in reader.numbers(Shelf::Live, 0) {
            let number = number?;
            self.next_number = self.next_number.max(number.saturating_add(1));
            let is_archived = reader.history(number)?.is_some();
            let Some(entry) = reader.entry(Shelf::Live, number)?.filter(|_| !is_archived) else {
                self.remove(Shelf::Live, number)?;
                continue;
            };
            let own: Vec<_> = entry.job.blobs().map(|id| reader.blob(id)).try_collect()?;
            if own.contains(&None) {
                let (name, owner) = (entry.job.whole(), entry.job.origin.owner());
                self.report.push(format!("Lost: job {name} of {owner}, whose script is damaged"));
                self.remove(Shelf::Live, number)?;
                continue;
            }
            blobs.extend(entry.job.blobs().map(|id| Key::Blob(id).bytes()));
            self.jobs.insert(number, entry);
        }
        for blob in reader.records.scan(&[tag::BLOB]).filter_ok(|(key, _)| !blobs.contains(key)) {
            self.batch.delete(Key::Raw(blob?.0));
        }
        Ok(())
    }

    fn replace_missing_records(&mut self) -> Result<()> {
        let reader = self.reader;
        let lacks = |key: Key| reader.records.get(&key.bytes()).map(|value| value.is_none());
        if lacks(Key::Server)? {
            self.report.push("Lost: the server's settings".into());
        }
        if lacks(Key::Membership(Membership::AUTHORITY_PLACE.into()))? {
            self.report.push("Lost: the certificate authority; every host must join again".into());
        }
        let queues = self.jobs.values().map(|entry| entry.job.who().queue.clone());
        for name in queues.collect::<BTreeSet<_>>() {
            if lacks(Key::Queue(name.clone()))? {
                self.report.push(format!("Lost: the settings of queue {name}, now stopped"));
                self.write(Write::Queue(Queue { name, rank: 0, settings: Settings::default() }));
            }
        }
        for write in reader.writes(&[tag::PREEMPTION]) {
            if let Write::Preemption(preemption) = write?
                && !self.jobs.contains_key(&preemption.beneficiary.number)
            {
                self.write(Write::RemovePreemption(preemption.beneficiary));
            }
        }
        Ok(())
    }

    /// Ends the runs that have ended behind the store's back, holds what has begun or been deleted
    /// so, and names the jobs that it lacks.
    fn follow_accounting(
        &mut self,
        home: &ServerHome,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<()> {
        let mut overtaken: BTreeMap<JobNumber, Indices> = BTreeMap::new();
        let mut missing = BTreeMap::new();
        let days = fs::read_dir(home.accounting()).into_iter().flatten().flatten();
        let days = days.map(|day| day.path()).filter(|path| path.is_file()).sorted().collect_vec();
        if days.is_empty() {
            self.report.push("There is no accounting log to tell which jobs have run.".into());
        }
        let zone = TimeZone::system();
        for day in days {
            let file =
                File::open(&day).with_context(|| format!("cannot read {}", day.display()))?;
            for line in BufReader::new(file).split(b'\n') {
                let line = String::from_utf8_lossy(&line?).into_owned();
                let Some(line) = Line::parse(&line, &zone) else { continue };
                let number = line.name.number();
                self.next_number = self.next_number.max(number.saturating_add(1));
                if let Some(entry) = self.jobs.get_mut(&number) {
                    if let Some(run) = line.ended_run(entry) {
                        let (id, owner) = (run.id.job, entry.job.origin.owner());
                        let status = line.field("Exit_status").unwrap_or_default();
                        self.report
                            .push(format!("Ended: job {id} of {owner}, with status {status}"));
                        overtaken.entry(number).or_default().remove(&Indices::one(run.member()));
                        entry.set_run(run.clone());
                        self.write(Write::Run(run));
                        continue;
                    }
                    overtaken.entry(number).or_default().add(&line.overtakes(entry));
                } else if line.kind == "Q" {
                    let owner = line.field("owner").unwrap_or("an unknown user");
                    missing.insert(number, (line.time, format!("{} of {owner}", line.name), None));
                } else if let Some((submitted, _, fate)) = missing.get_mut(&number) {
                    *fate = line.fate().or(*fate);
                    // It has aged out.
                    if *submitted < since && matches!(line.kind, "E" | "D" | "A") {
                        missing.remove(&number);
                    }
                }
            }
        }
        for (number, (_, job, fate)) in missing {
            let is_named = self.reader.entry(Shelf::Live, number)?.is_some();
            if !is_named && self.reader.history(number)?.is_none() {
                self.report.push(format!("Lost: job {job}, which {}", fate.unwrap_or("waited")));
            }
        }
        for (number, members) in overtaken.into_iter().filter(|(_, some)| !some.is_empty()) {
            self.hold(number, &members, "has since run or been deleted", now);
        }
        Ok(())
    }

    fn hold_jobs_that_lack_their_waits(&mut self, now: Timestamp) -> Result<()> {
        let waiters = self.jobs.values().filter(|entry| entry.job.particulars().awaits_jobs);
        let waiters = waiters.map(|entry| (entry.job.number, entry.pending.clone())).collect_vec();
        for (number, members) in waiters.into_iter().filter(|(_, some)| !some.is_empty()) {
            let mut own = self.reader.writes(&Shelf::Live.prefix_of(number));
            if !own.fold_ok(false, |any, write| any || matches!(write, Write::Wait(_)))? {
                self.hold(number, &members, "has lost its dependencies", now);
            }
        }
        Ok(())
    }

    fn hold(&mut self, number: JobNumber, members: &Indices, why: &str, now: Timestamp) {
        let Some(entry) = self.jobs.get_mut(&number) else { return };
        let mut job = entry.job.clone();
        let which = job.array().map_or(String::new(), |_| format!("[{members}]"));
        self.report
            .push(format!("Held: job {number}{which} of {}, which {why}", job.origin.owner()));
        job.holds[Hold::System as usize].add(members);
        job.note(now, event::Kind::Held, "", Hold::System.letter().into());
        let job = job.touched(now);
        entry.set_job(job.clone());
        self.write(Write::Job(job));
    }

    /// A node that does not know a run may have finished it since, so it must not be sent it again.
    fn doubt_runs(&mut self) {
        let runs = self.jobs.values().flat_map(|entry| entry.runs.values());
        let active = runs.filter(|run| run.is_active()).sorted_by_key(|run| -run.started);
        let mut taken: HashMap<Arc<str>, Indices> = HashMap::new();
        for mut run in active.map(|run| (**run).clone()).collect_vec() {
            if let Phase::Active(active) = &mut run.phase {
                active.contacts.iter_mut().for_each(|contact| contact.incarnation.clear());
            }
            // A run whose end was lost has made way for a later one.
            let holds_slots = !run.is_suspended();
            for share in run.shares.iter_mut().filter(|_| holds_slots) {
                let taken = taken.entry(share.node.clone()).or_default();
                share.slots.remove(taken);
                taken.add(&share.slots);
            }
            self.write(Write::Run(run));
        }
    }
}

/// Of the accounting log.
struct Line<'a> {
    time: Timestamp,
    kind: &'a str,
    name: JobName,
    fields: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str, zone: &TimeZone) -> Option<Self> {
        let (time, kind, id, fields) = line.splitn(4, ';').collect_tuple()?;
        let time = DateTime::strptime("%m/%d/%Y %H:%M:%S", time).ok()?;
        // Of an hour that comes twice, the later: too many jobs held are better than too few.
        let time = zone.to_ambiguous_timestamp(time).later().ok()?.as_second();
        Some(Self { time, kind, name: JobName::parse(id)?.0, fields })
    }

    fn field(&self, name: &str) -> Option<&'a str> {
        self.fields.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    fn fate(&self) -> Option<&'static str> {
        match self.kind {
            "S" => Some("had started; its nodes will kill it"),
            "E" => Some("had run"),
            "D" | "A" => Some("had been deleted"),
            _ => None,
        }
    }

    /// A run that is active in the store, as it is after the end that this tells of.
    fn ended_run(&self, entry: &Entry) -> Option<Run> {
        let member = (self.kind == "E").then(|| self.overtakes(entry))?.first()?;
        let run = entry.runs.get(&member).filter(|run| run.is_active())?;
        let end = End {
            exit_status: self.field("Exit_status")?.parse().ok()?,
            time: self.field("end")?.parse().ok()?,
            comment: "Job ended as the accounting log says; the store had missed that".into(),
            ..End::default()
        };
        let seconds = end.time.saturating_sub(self.field("start")?.parse().ok()?);
        let usage = Usage { wall_millis: seconds.unsigned_abs().saturating_mul(1000), ..run.usage };
        Some(Run { usage, phase: Phase::Ended(end), past: None, ..Run::clone(run) })
    }

    /// The unfinished members of which it says what the store does not know.
    fn overtakes(&self, entry: &Entry) -> Indices {
        let listed = self.field("members").and_then(|members| members.parse().ok());
        let members = listed.or_else(|| entry.members_named(self.name)).unwrap_or_default();
        let run = members.first().and_then(|member| entry.runs.get(&member));
        let attempt = run.map_or(0, |run| run.id.attempt);
        // A job that was run again after an earlier restore has two ends.
        let start = self.field("start").and_then(|time| time.parse::<Timestamp>().ok());
        let is_of_an_earlier_run =
            start.zip(run).is_some_and(|(start, run)| run.is_active() && start < run.started);
        let is_news = match self.kind {
            "S" => self.field("start_count").and_then(|n| n.parse().ok()) > Some(attempt),
            kind => matches!(kind, "E" | "D" | "A"),
        };
        // A job of an earlier server may have had this number. The slack is for another time zone.
        if !is_news || is_of_an_earlier_run || self.time < entry.job.created - DAY {
            return Indices::default();
        }
        let mut open = &members & &entry.pending;
        entry.active_runs(&members).for_each(|run| open.add(&Indices::one(run.member())));
        open
    }
}
