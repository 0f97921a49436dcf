//! qstat's command line, and the listing of jobs that it asks for.

use clap::{ArgGroup, Parser};
use torsion_proto::wire::batch::ListJobs;

use super::job_table::Layout;

const EXAMPLES: &str = "States: Q queued, H held, W waiting for its time, R running, C complete.

Examples:
  qstat -u $USER -n1    your jobs and their nodes
  qstat -f 17           all about one job; its comment says why it waits or ended
  qstat -t '20[]'       the members of an array
  qstat -q              the queues and their limits";

/// Show jobs, queues or the server.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("object").conflicts_with_all(["wide", "job_only"]))]
#[command(group = ArgGroup::new("wide").multiple(true).conflicts_with_all(["full", "xml"]))]
#[command(group = ArgGroup::new("job_only").multiple(true))]
pub struct Options {
    /// Show every attribute
    #[arg(short = 'f')]
    pub full: bool,
    /// Show every attribute of jobs as XML
    #[arg(short = 'x', group = "job_only")]
    pub xml: bool,
    /// Do not fold the lines of -f; keep the nodes of -n on the job's line
    #[arg(short = '1')]
    pub one_line: bool,
    /// Show the wide table, with requests and elapsed time
    #[arg(short = 'a', group = "wide")]
    all: bool,
    /// As -a, for jobs that have not started
    #[arg(short = 'i', group = "wide", conflicts_with = "running")]
    idle: bool,
    /// As -a, for running jobs
    #[arg(short = 'r', group = "wide")]
    running: bool,
    /// As -a, with each job's nodes
    #[arg(short = 'n', group = "wide")]
    nodes: bool,
    /// As -a, with each job's comment, which says why it waits
    #[arg(short = 's', group = "wide")]
    comments: bool,
    /// Only these users' jobs; without -f or -x, as -a
    #[arg(short = 'u', value_name = "USER,...", value_delimiter = ',', group = "job_only")]
    users: Vec<String>,
    /// List the members of arrays; -e does the same
    #[arg(short = 't', short_alias = 'e', group = "job_only")]
    members: bool,
    /// Leave out completed jobs
    #[arg(short = 'c', group = "job_only")]
    unfinished: bool,
    /// Show queues and how many jobs they have
    #[arg(short = 'Q', group = "object")]
    pub queues: bool,
    /// Show queues and their limits
    #[arg(short = 'q', group = "object", conflicts_with = "full")]
    pub queue_limits: bool,
    /// Show the server
    #[arg(short = 'B', group = "object")]
    pub server: bool,
    /// Job ids or queue names; by default all
    #[arg(value_name = "JOB|QUEUE")]
    pub operands: Vec<String>,
}

impl Options {
    /// None where every attribute is shown.
    pub fn layout(&self) -> Option<Layout> {
        let Self { nodes, comments, one_line, .. } = *self;
        if self.full || self.xml {
            None
        } else if self.all
            || self.idle
            || self.running
            || nodes
            || comments
            || !self.users.is_empty()
        {
            Some(Layout::Wide { nodes, comments, one_line })
        } else {
            Some(Layout::Plain)
        }
    }

    pub fn listing(&self, selectors: Vec<String>) -> ListJobs {
        let states = match (self.idle, self.running, self.unfinished) {
            (true, ..) => "QHWT",
            (_, true, _) => "RSE",
            (.., true) => "QHWTRSE",
            _ => "",
        };
        let columns = self.layout().map(Layout::columns).unwrap_or_default();
        let without_host = |user: &String| user.split('@').next().unwrap_or_default().into();
        ListJobs {
            selectors,
            columns: columns.into_iter().map(String::from).collect(),
            members: self.members,
            users: self.users.iter().map(without_host).collect(),
            states: states.into(),
            ..ListJobs::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::arguments::parse;

    fn options(line: &str) -> Option<Options> {
        parse(line.split(' ')).ok()
    }

    #[test]
    fn flags_choose_jobs_and_columns() {
        let listing = options("qstat -u ann,bob@h -r -e").unwrap().listing(Vec::new());
        assert_eq!(listing.users, ["ann", "bob"]);
        assert_eq!((&*listing.states, listing.members, listing.columns.len()), ("RSE", true, 10));
        assert!(options("qstat -f -uann").unwrap().listing(Vec::new()).columns.is_empty());
    }

    #[test]
    fn forms_that_exclude_each_other_are_refused() {
        for line in ["qstat -a -f", "qstat -Q -B", "qstat -q -f", "qstat -Q -x", "qstat -i -r"] {
            assert!(options(line).is_none(), "{line}");
        }
        for line in ["qstat -f -1", "qstat -an1", "qstat -Qf", "qstat -f -x -t 1", "qstat -B -f"] {
            assert!(options(line).is_some(), "{line}");
        }
    }
}
