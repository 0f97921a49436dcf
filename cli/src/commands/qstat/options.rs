//! qstat's command line, and the listing of jobs that it asks for.

use std::{env, ffi::OsString};

use clap::{ArgGroup, Parser};
use torsion_proto::{
    attributes::{Attribute, JobAttribute as Job},
    wire::batch::ListJobs,
};

use super::{
    job_table::{Layout, Wide},
    sizes::Unit,
};
use crate::commands::shared::{arguments::parse, console::Outcome, json::Json};

const CONDENSED: &[Job] = &[Job::Name, Job::JobOwner, Job::ResourcesUsed, Job::State, Job::Queue];

const EXAMPLES: &str = "States: Q queued, H held, W waiting for its time, R running, S suspended, E exiting, C complete.
PBS_QSTAT_EXECONLY in the environment stands for -e, and PBS_QSTAT_NO_COMPLETE for -c.

Examples:
  qstat -u $USER -n1    your jobs and their nodes
  qstat -is             the jobs that wait, and why
  qstat -f 17           all about one job, also days after it has ended
  qstat -t '20[]'       the members of an array
  qstat -H -u $USER     your jobs, with those that ended a while ago
  qstat -q              the queues and their limits
  qstat --json -r | jq -r '.Jobs[].exec_host'";

/// Show jobs, queues or the server.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("object").conflicts_with_all(["wide", "xml"]))]
#[command(group = ArgGroup::new("wide").multiple(true))]
pub struct Options {
    /// Show every attribute
    #[arg(short = 'f')]
    pub full: bool,
    /// Show every attribute of jobs as XML
    #[arg(short = 'x', conflicts_with = "as_json")]
    pub xml: bool,
    #[command(flatten)]
    pub json: Json,
    /// With -f, -x or --json, only the name, owner, usage, state and queue
    #[arg(short = 'C')]
    condensed: bool,
    /// Do not fold the lines of -f; keep the nodes of -n on the job's line
    #[arg(short = '1')]
    pub one_line: bool,
    /// Show the wide table, with requests and elapsed time
    #[arg(short = 'a', group = "wide", conflicts_with = "full")]
    all: bool,
    /// Only jobs that are not running; in a table, as -a
    #[arg(short = 'i', group = "wide", conflicts_with = "running")]
    idle: bool,
    /// Only jobs that are running or suspended; in a table, as -a
    #[arg(short = 'r', group = "wide")]
    running: bool,
    /// Only these users' jobs; in a table, as -a
    #[arg(short = 'u', value_name = "USER,...", value_delimiter = ',')]
    users: Vec<String>,
    /// As -a, with each job's nodes
    #[arg(short = 'n', group = "wide")]
    nodes: bool,
    /// As -a, with each job's comment, which says why it waits or what ended it
    #[arg(short = 's', group = "wide")]
    comments: bool,
    /// As -a, without names and sessions
    #[arg(short = 'R', group = "wide")]
    reservations: bool,
    /// As -a, or in -q, with memory in gigabytes
    #[arg(short = 'G', conflicts_with = "megawords")]
    gigabytes: bool,
    /// As -a, or in -q, with memory in megawords of 8 bytes
    #[arg(short = 'M')]
    megawords: bool,
    /// Keep the server's domain in ids that are too wide for their column
    #[arg(short = 'l')]
    long_ids: bool,
    /// List the members of arrays; -e does the same
    #[arg(short = 't', short_alias = 'e')]
    members: bool,
    /// Leave out completed jobs
    #[arg(short = 'c')]
    unfinished: bool,
    /// Also list the finished jobs in history
    #[arg(short = 'H', long, conflicts_with = "unfinished")]
    history: bool,
    /// Show queues and how many jobs they have
    #[arg(short = 'Q', group = "object")]
    pub queues: bool,
    /// Show queues and their limits
    #[arg(short = 'q', group = "object", conflicts_with = "full")]
    pub queue_limits: bool,
    /// Show the server
    #[arg(short = 'B', group = "object")]
    pub server: bool,
    /// More flags, without their dash: -W 'an u ann' is -an -u ann
    #[arg(short = 'W', value_name = "LETTERS")]
    more: Vec<String>,
    // Torque hands this to its server, in place of the word that makes it sum up arrays.
    #[arg(short = 'E', hide = true)]
    extension: Option<String>,
    /// Job ids or queue names, each perhaps with @SERVER; by default all
    #[arg(value_name = "JOB|QUEUE")]
    pub operands: Vec<String>,
}

impl Options {
    pub fn read(mut words: Vec<OsString>) -> Outcome<Self> {
        let mut options: Self = parse(&words)?;
        if !options.more.is_empty() {
            let flags = options.more.iter().map(|letters| format!("-{}", letters.replace(' ', "")));
            words.splice(1..1, flags.map(OsString::from));
            options = parse(&words)?;
        }
        let is_set = |variable| env::var_os(variable).is_some();
        options.members |= is_set("PBS_QSTAT_EXECONLY")
            || options.extension.as_ref().is_some_and(|word| word != "summarize_arrays");
        options.unfinished |= !options.history && is_set("PBS_QSTAT_NO_COMPLETE");
        Ok(options)
    }

    pub fn unit(&self) -> Option<Unit> {
        self.gigabytes.then_some(Unit::Gigabytes).or(self.megawords.then_some(Unit::Megawords))
    }

    /// None where every attribute is shown.
    pub fn layout(&self) -> Option<Layout> {
        let Self { nodes, comments, one_line, reservations, long_ids, .. } = *self;
        let unit = self.unit();
        let is_wide = self.all || nodes || comments || reservations || unit.is_some();
        if self.xml || self.json.is_wanted() || (self.full && !is_wide) {
            return None;
        }
        let is_wide = is_wide || self.idle || self.running || !self.users.is_empty();
        let wide = is_wide.then_some(Wide { nodes, comments, one_line, reservations, unit });
        Some(Layout { long_ids, wide })
    }

    pub fn listing(&self, selectors: Vec<String>) -> ListJobs {
        let states = match (self.idle, self.running, self.unfinished) {
            (true, ..) => "QHWTE",
            (_, true, _) => "RS",
            (.., true) => "QHWTRSE",
            _ => "",
        };
        let columns = self.layout().map(Layout::columns).unwrap_or_default();
        let without_host = |user: &String| user.split('@').next().unwrap_or_default().into();
        let condensed = if self.condensed { CONDENSED } else { &[] };
        ListJobs {
            selectors,
            columns: columns.into_iter().map(String::from).collect(),
            members: self.members,
            users: self.users.iter().map(without_host).collect(),
            states: states.into(),
            history: self.history,
            as_sheets: true,
            attributes: condensed.iter().map(|attribute| attribute.name().into()).collect(),
            ..ListJobs::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(line: &str) -> Option<Options> {
        Options::read(line.split(' ').map(OsString::from).collect()).ok()
    }

    #[test]
    fn flags_choose_jobs_and_columns() {
        for line in ["qstat -u ann,bob@h -r -e", "qstat -t -W ruann,bob"] {
            let listing = options(line).unwrap().listing(Vec::new());
            assert_eq!(listing.users, ["ann", "bob"]);
            assert_eq!((&*listing.states, listing.members), ("RS", true));
        }
        for line in ["qstat -f -uann", "qstat -fr", "qstat -an --json"] {
            assert!(options(line).unwrap().listing(Vec::new()).columns.is_empty(), "{line}");
        }
    }

    #[test]
    fn forms_that_exclude_each_other_are_refused() {
        for flags in ["-a -f", "-Q -B", "-q -f", "-Q -x", "-i -r", "-G -M", "-x -F json", "-W z"] {
            assert!(options(&format!("qstat {flags}")).is_none(), "{flags}");
        }
        for flags in ["-f -1", "-an1", "-Qf", "-f -x -t 1", "-B -f", "-qG", "-tQ", "-q -F json"] {
            assert!(options(&format!("qstat {flags}")).is_some(), "{flags}");
        }
    }
}
