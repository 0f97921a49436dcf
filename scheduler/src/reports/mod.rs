//! Answers for the commands to format. Asking changes nothing, and every answer can be serialised.
//!
//! | Command | Asks |
//! |---|---|
//! | `qsub`, `qalter`, `setqos` | [`Scheduler::admit`](crate::Scheduler::admit) |
//! | `qrun`, `runjob` | `place_now` |
//! | `qstat -f` | `why_waiting` |
//! | `showq`, `diagnose -q` | `waiting_jobs`, or `first_waiting` for the head of the queue |
//! | `checkjob`, `diagnose -p` | `waiting_job`, `priority`, `node_verdicts`, and the outlook's `start_of` |
//! | `showstart` | `outlook`, then [`Outlook::start_of`] |
//! | `showres`, `diagnose -r` | `reservations`, `running_jobs` and [`Outlook::bookings`] |
//! | `showbf` | [`Outlook::backfill_windows`] |
//! | `checknode`, `diagnose -n` | `node_report`, `floating_resources` |
//! | `showstats`, `diagnose -f -u -g -a -c -Q` | `usage` |
//! | `showconfig` | `policy().settings()` |

mod admission;
mod jobs;
mod nodes;
mod outlook;
mod priority;
mod reasons;
mod running;
mod usage;

pub use jobs::WaitingJob;
pub use nodes::{BackfillWindow, NodeReport, NodeVerdict, ResourceCount};
pub use outlook::{BookedJob, Estimate, Outlook};
pub use priority::{ComponentReport, FactorReport, PriorityReport};
pub(crate) use reasons::Explained;
pub use running::{RunningJob, Suspension};
pub use usage::{CredentialReport, LimitReport, UsageReport};
