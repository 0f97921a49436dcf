//! showq, and the queue as the other commands list it.

use std::io;

use clap::Parser;
use itertools::Either;
use serde::Serialize;
use torsion_proto::{
    Indices, JobId, Timestamp,
    wire::batch::{
        Inquiry,
        inquiry::{Applicant, Subject},
    },
};
use torsion_server::answers::{Job, JobState, Occupancy, Queue};

use super::{
    server::{Format, Out, inquire},
    style::{date, percent, plural, ratio, span, walltime},
};
use crate::commands::shared::{
    console::{Console, Outcome},
    text::head,
};

/// Show running jobs, eligible ones in the order of the queue, and blocked ones.
#[derive(Parser)]
pub struct Options {
    /// Only running jobs, in more detail
    #[arg(short, group = "section")]
    running: bool,
    /// Only eligible jobs, with their priorities; * marks one with a reservation
    #[arg(short, group = "section")]
    idle: bool,
    /// Only blocked jobs, with what blocks them
    #[arg(short, group = "section")]
    blocked: bool,
    /// Only this user's jobs
    #[arg(short)]
    user: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// A plain job, or one member of an array.
#[derive(Serialize)]
pub struct Row<'a> {
    pub id: String,
    #[serde(flatten)]
    pub job: &'a Job,
}

#[derive(Serialize)]
pub struct Sections<'a> {
    pub now: Timestamp,
    pub cluster: &'a Occupancy,
    pub active: Vec<Row<'a>>,
    pub idle: Vec<Row<'a>>,
    pub blocked: Vec<Row<'a>>,
}

impl<'a> Sections<'a> {
    /// Each row names its own member, so the lists of members are taken out of the jobs.
    pub fn of(queue: &'a mut Queue, is_chosen: impl Fn(&Row) -> bool) -> Self {
        let (active, idle, blocked) = Default::default();
        let mut all = Self { now: queue.now, cluster: &queue.cluster, active, idle, blocked };
        for job in &mut queue.jobs {
            let members = job.members.take().and_then(|text| text.parse::<Indices>().ok());
            let job = &*job;
            let indices = match &members {
                Some(members) => Either::Left(members.iter().map(Some)),
                None => Either::Right([None].into_iter()),
            };
            let ids = indices.map(|index| JobId { number: job.number, index }.to_string());
            let section = match (job.state, &job.blocked) {
                (JobState::Running | JobState::Suspended, _) => &mut all.active,
                (_, None) => &mut all.idle,
                (_, Some(_)) => &mut all.blocked,
            };
            section.extend(ids.map(|id| Row { id, job }).filter(&is_chosen));
        }
        all
    }

    /// In processor-hours.
    fn backlog(&self) -> f64 {
        let each = |row: &Row| row.job.procs as f64 * walltime(row.job.walltime) as f64;
        self.idle.iter().map(each).fold(0.0, |sum, more| sum + more) / 3600.0
    }
}

impl Row<'_> {
    pub fn state(&self) -> String {
        format!("{:?}", self.job.state)
    }

    pub fn short_qos(&self, length: usize) -> &str {
        head(self.job.qos.as_deref().unwrap_or("DEFAULT"), length)
    }

    pub fn why_blocked(&self) -> &str {
        self.job.blocked.as_ref().map_or("", |why| &why.text)
    }

    fn started(&self) -> Timestamp {
        self.job.run.as_ref().map_or(self.job.submitted, |run| run.started)
    }

    fn remaining(&self) -> String {
        span(
            walltime(self.job.walltime) - self.job.run.as_ref().map_or(0, |run| run.seconds as i64),
        )
    }

    fn expansion(&self, until: Timestamp) -> f64 {
        let waited = until - self.job.eligible.unwrap_or(self.job.submitted);
        1.0 + ratio(waited.max(0) as f64, walltime(self.job.walltime) as f64)
    }
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let (subject, as_text): (_, fn(Out, &Sections) -> _) = match options {
        Options { running: true, .. } => (Subject::Running, running_in_detail),
        Options { idle: true, .. } => (Subject::Eligible, idle_in_detail),
        Options { blocked: true, .. } => (Subject::Blocked, blocked_in_detail),
        _ => (Subject::Queue, overview),
    };
    let applicant = Some(Applicant { user: options.user, ..Applicant::default() });
    let mut queue = inquire(Inquiry { subject: subject.into(), name: String::new(), applicant })?;
    options.format.print(console, &Sections::of(&mut queue, |_| true), as_text)
}

fn overview(out: Out, all: &Sections) -> io::Result<()> {
    let section = |out: Out, title: &str, rows: &[Row], [length, time]: [&str; 2]| {
        writeln!(
            out,
            "{title}\nJOBNAME            USERNAME      STATE  PROC {length:>11} {time:>20}\n"
        )?;
        for row @ Row { id, job } in rows {
            let length = match job.run {
                Some(_) => row.remaining(),
                None => span(walltime(job.walltime)),
            };
            let (user, state, procs, time) =
                (&job.user, row.state(), job.procs, date(row.started()));
            writeln!(out, "{id:<18} {user:>8} {state:>10} {procs:>5} {length:>11}  {time}")?;
        }
        writeln!(out)
    };
    let [active, idle, blocked] = [&all.active, &all.idle, &all.blocked].map(Vec::len);
    let &Occupancy { nodes, active_nodes, procs, active_procs } = all.cluster;
    section(out, "ACTIVE JOBS--------------------", &all.active, ["REMAINING", "STARTTIME"])?;
    let (s, used) = (plural(active), percent(active_procs, procs));
    writeln!(
        out,
        "{active:>6} Active Job{s:1}   {active_procs:>5} of {procs:>4} Processors Active ({used:.2}%)"
    )?;
    let used = percent(active_nodes, nodes);
    writeln!(out, "{active_nodes:>26} of {nodes:>4} Nodes Active      ({used:.2}%)\n")?;
    section(out, "IDLE JOBS----------------------", &all.idle, ["WCLIMIT", "QUEUETIME"])?;
    writeln!(out, "{idle} Idle Job{:1}\n", plural(idle))?;
    section(out, "BLOCKED JOBS----------------", &all.blocked, ["WCLIMIT", "QUEUETIME"])?;
    let total = active + idle + blocked;
    writeln!(
        out,
        "Total Jobs: {total}   Active Jobs: {active}   Idle Jobs: {idle}   Blocked Jobs: {blocked}"
    )
}

fn running_in_detail(out: Out, all: &Sections) -> io::Result<()> {
    writeln!(
        out,
        "           JobName  S Par  Effic  XFactor  Q      User    Group    MHost Procs   Remaining            StartTime\n"
    )?;
    for row @ Row { id, job: Job { user, group, procs, run, .. } } in &all.active {
        let Some(run) = run else { continue };
        let efficiency = 100.0 * ratio(run.cpu_seconds, run.seconds as f64 * *procs as f64);
        let (expansion, qos) = (row.expansion(run.started), row.short_qos(2));
        let host = run.nodes.first().map_or("", |share| &share.node);
        let partition = head(run.partition.as_deref().unwrap_or("DEFAULT"), 3);
        let (left, start) = (row.remaining(), date(run.started));
        writeln!(
            out,
            "{id:>18}  R {partition:>3} {efficiency:>6.2} {expansion:>8.1} {qos:>2} {user:>9} {group:>8} {host:>8} {procs:>5} {left:>11}  {start}"
        )?;
    }
    let (jobs, &Occupancy { procs, active_procs, .. }) = (all.active.len(), all.cluster);
    let used = percent(active_procs, procs);
    writeln!(
        out,
        "\n{jobs:>3} Jobs   {active_procs:>5} of {procs:>5} Processors Active ({used:.2}%)"
    )
}

fn idle_in_detail(out: Out, all: &Sections) -> io::Result<()> {
    writeln!(
        out,
        "           JobName    Priority  XFactor  Q      User    Group  Procs     WCLimit     Class      SystemQueueTime\n"
    )?;
    for row @ Row { id, job: job @ Job { user, group, procs, class, .. } } in &all.idle {
        let (mark, priority) =
            (if job.has_reservation { '*' } else { ' ' }, job.priority.unwrap_or(0.0));
        let (expansion, qos) = (row.expansion(all.now), head(job.qos.as_deref().unwrap_or("-"), 2));
        let (limit, since) =
            (span(walltime(job.walltime)), date(job.eligible.unwrap_or(job.submitted)));
        writeln!(
            out,
            "{id:>18}{mark} {priority:>10.0} {expansion:>8.1} {qos:>2} {user:>9} {group:>8} {procs:>6} {limit:>11} {class:>9}  {since}"
        )?;
    }
    let (jobs, backlog) = (all.idle.len(), all.backlog());
    let hours = ratio(backlog, all.cluster.procs as f64);
    writeln!(out, "\nJobs: {jobs}  Total Backlog:  {backlog:.2} ProcHours  ({hours:.2} Hours)")
}

fn blocked_in_detail(out: Out, all: &Sections) -> io::Result<()> {
    writeln!(out, "           JobName      User               Reason\n")?;
    let mut rows = all.blocked.iter();
    rows.try_for_each(|row| {
        writeln!(out, "{:>18} {:>9} {}", row.id, row.job.user, row.why_blocked())
    })
}
