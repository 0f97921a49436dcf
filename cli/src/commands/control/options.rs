//! The command lines of the commands that act on jobs.

use clap::{Args, Parser};
use torsion_proto::attributes::JobAttribute;

use crate::commands::shared::arguments::valid;

const JOBS: &str =
    "Such as 17, 17.server, '20[]' or '20[3]'; `all` is every job that you may act on";

/// Delete jobs. A running job gets SIGTERM, and SIGKILL a few seconds later.
#[derive(Parser)]
#[command(after_help = "Examples:
  qdel 17 18
  qdel -t 3-9 '20[]'                 some members of an array
  qdel -W 60 17                      a minute in which to clean up
  qdel $(qselect -u $USER -s Q)      your queued jobs")]
pub struct Qdel {
    /// Forget the job at once, without waiting for its node (operators and managers only)
    #[arg(short = 'p', conflicts_with = "delay")]
    pub purge: bool,
    /// Seconds between SIGTERM and SIGKILL, in place of kill_delay
    #[arg(short = 'W', value_name = "SECONDS")]
    pub delay: Option<u32>,
    /// Say why, in the job's comment and its mail
    #[arg(short = 'm', value_name = "MESSAGE")]
    pub message: Option<String>,
    /// For how long to wait for a server that is restarting; -1 is for ever
    #[arg(short = 'b', value_name = "SECONDS", allow_negative_numbers = true)]
    pub patience: Option<i64>,
    /// Do not wait for the node, which qdel never does
    #[arg(short = 'a')]
    _asynchronous: bool,
    /// Move every completed job from the listing to history (operators and managers only)
    #[arg(short = 'c', conflicts_with = "jobs")]
    pub clean: bool,
    #[command(flatten)]
    pub members: Members,
    #[arg(required_unless_present = "clean", value_name = "JOB", help = JOBS)]
    pub jobs: Vec<String>,
}

/// Keep jobs from starting until qrls releases them.
#[derive(Parser)]
#[command(
    after_help = "A running job goes on, unless it can be checkpointed (qsub -c enabled): then it is
saved and stopped.

Examples:
  qhold 17
  qhold -t 5-9 '20[]'     some members of an array"
)]
pub struct Qhold {
    #[command(flatten)]
    pub holds: HoldOptions,
}

/// Release jobs that qhold or qsub -h holds.
#[derive(Parser)]
#[command(after_help = "Examples:
  qrls 17
  qrls -h uos 17     every kind of hold (managers only)")]
pub struct Qrls {
    #[command(flatten)]
    pub holds: HoldOptions,
}

/// Start jobs now, ahead of their turn (operators and managers only).
#[derive(Parser)]
#[command(after_help = "Examples:\n  qrun 17\n  qrun -H n1+n2 17")]
pub struct Qrun {
    /// The nodes to run on, joined by +; by default the scheduler chooses
    #[arg(short = 'H', value_name = "HOSTS")]
    pub hosts: Option<String>,
    /// Do not wait for the node, which qrun never does
    #[arg(short = 'a')]
    _asynchronous: bool,
    #[command(flatten)]
    pub targets: Targets,
}

/// Send a signal to running jobs, or suspend or resume them.
#[derive(Parser)]
#[command(after_help = "Examples:
  qsig -s USR1 17
  qsig -s suspend 17     stop its processes and its clock (operators and managers only)
  qsig -s resume 17")]
pub struct Qsig {
    /// A name such as USR1 or SIGUSR1, a number, `suspend` or `resume`
    #[arg(short = 's', default_value = "SIGTERM")]
    pub signal: String,
    /// Do not wait for the node, which otherwise a suspension does
    #[arg(short = 'a')]
    pub asynchronous: bool,
    #[command(flatten)]
    pub targets: Targets,
}

/// End running jobs and queue them again, to start from the beginning (operators and managers only).
#[derive(Parser)]
#[command(after_help = "Examples:
  qrerun 17
  qrerun -f 17     although its node does not answer")]
pub struct Qrerun {
    /// Even if the job is not rerunnable, or its node cannot be reached
    #[arg(short = 'f')]
    pub force: bool,
    // Torque takes a message, and does nothing with it.
    #[arg(short = 'm', hide = true)]
    _message: Option<String>,
    #[command(flatten)]
    pub targets: Targets,
}

/// Save a checkpoint of running jobs, which go on running.
#[derive(Parser)]
#[command(after_help = "The job must have been submitted with -c enabled.

Examples:
  qchkpt 17
  qhold 17      save it and stop it; qrls lets it go on from there")]
pub struct Qchkpt {
    #[command(flatten)]
    pub targets: Targets,
}

/// Write a line into the output of running jobs.
#[derive(Parser)]
#[command(after_help = "Examples:
  qmsg 'the file server was slow at noon' 17
  qmsg -O -E 'maintenance at six' $(qselect -s R)")]
pub struct Qmsg {
    /// Write it to standard error, which is the default
    #[arg(short = 'E')]
    pub to_error: bool,
    /// Write it to standard output
    #[arg(short = 'O')]
    pub to_output: bool,
    /// The line, in quotes if it has spaces
    #[arg(value_name = "MESSAGE")]
    pub text: String,
    #[command(flatten)]
    pub targets: Targets,
}

/// Move jobs that have not started to another queue.
#[derive(Parser)]
#[command(after_help = "Examples:
  qmove long 17 18
  qmove short $(qselect -s Q -l walltime.le.10:00)")]
pub struct Qmove {
    /// The queue, which must admit the jobs as it would new ones
    #[arg(value_name = "QUEUE[@SERVER]")]
    pub destination: String,
    #[arg(required = true, value_name = "JOB", help = JOBS)]
    pub jobs: Vec<String>,
}

/// Let two jobs that have not started change places in the queue.
#[derive(Parser)]
#[command(after_help = "Examples:\n  qorder 17 25     25 gets the place of 17, and 17 that of 25")]
pub struct Qorder {
    /// Such as 17 or 17.server
    #[arg(value_name = "JOB")]
    pub first: String,
    /// The job that it changes places with
    #[arg(value_name = "OTHER")]
    pub second: String,
}

#[derive(Args)]
pub struct HoldOptions {
    /// Which holds: u user, o operator, s system
    #[arg(short = 'h', value_name = "LETTERS", default_value = "u")]
    #[arg(value_parser = valid(JobAttribute::HoldTypes))]
    pub types: String,
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Args)]
pub struct Targets {
    #[command(flatten)]
    pub members: Members,
    #[arg(required = true, value_name = "JOB", help = JOBS)]
    pub jobs: Vec<String>,
}

#[derive(Args)]
pub struct Members {
    /// Only these members of an array, such as 1-5,9
    // An empty list, as from a variable that is not set, must not mean all of them.
    #[arg(short = 't', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub indices: Option<String>,
}
