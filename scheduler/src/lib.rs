//! Decides which jobs start, and where. There is no I/O, clock or thread in here: the caller
//! reports each change to a [`Scheduler`] and asks it for a plan at a time that the caller names.
//!
//! | Module | Its subject |
//! |---|---|
//! | [`config`] | Reads a maui.cfg into a [`Policy`] |
//! | `policy` | What a site has decided, as data |
//! | `terms` | What the policy comes to for one owner's jobs, worked out once |
//! | `ledger` | What each user, group, account, queue and QOS uses and has used |
//! | `queue` | The waiting jobs, which of them are eligible, and in what order |
//! | `cluster` | Each node's timeline: where and when a job fits |
//! | `placement` | Matches a request to what nodes offer |
//! | [`reservations`] | Nodes set aside by an admin, once or by a standing rule |
//! | `pass` | Starts jobs, books time for those that are blocked, and backfills |
//! | `running` | The jobs that hold something, at work or suspended |
//! | `preemption` | Chooses victims, and brings them back |
//! | [`reports`] | Answers for commands to format |
//! | [`replay`] | Runs a past workload through all of the above |
//!
//! A clone of the scheduler shares its jobs, nodes and accounts with the original until either
//! changes them, so taking one for a report costs little however long the queue is.
//!
//! A *booking* is what Maui calls a job's reservation; *reservation* alone means an admin's.

mod cluster;
pub mod config;
mod job;
mod ledger;
mod node;
mod pass;
mod placement;
mod policy;
mod preemption;
mod queue;
mod reason;
pub mod replay;
pub mod reports;
pub mod reservations;
mod running;
mod scratch;
mod state;
mod terms;
mod time;

pub use job::{Candidate, Claim, Credentials, Restart, RestartSite, SystemPriority, Wishes};
pub use ledger::{AccountHistory, History, RunTimes, Totals};
pub use node::{Amount, Checkpoints, Load, Node, NodeId};
pub use pass::{Decision, Start};
pub use placement::{Offer, Placement, Share, Shortfall, place};
pub use policy::{
    AdminLevel, Component, Factor, Flag, Kind, Measure, Policy, Sharing, Stage, Target, TargetKind,
};
pub use preemption::{Method, Preemption};
pub use reason::Reason;
pub use state::{Queue, RunLimits, Scheduler};
pub use terms::nominal_walltime;

/// The name of a user, group, account, queue, QOS, node, partition or reservation.
pub type Name = std::sync::Arc<str>;
