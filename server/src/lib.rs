//! `pbs_server`. Decisions are made in `machine`, which is synchronous and does no I/O; it changes
//! `state` only through writes, and `view` and `survey` read it. Sockets, clocks and disks are in
//! `edge`, `disk`, `store` and `accounting::log`; `replication` keeps several servers' disks alike.

mod accounting;
pub mod answers;
mod disk;
mod edge;
pub mod http;
mod machine;
mod mail;
mod model;
mod nodes_file;
pub mod overview;
mod replication;
mod state;
mod store;
mod survey;
mod view;

pub use edge::run;
pub use replication::{join, prepare_to_join, stand_alone};
pub use store::tools;

/// The state machine and the store's format without their edge, for the simulation to drive.
pub mod pure {
    pub use crate::{
        accounting::{Kind, Record},
        machine::*,
        model::{Node, Phase, Run},
        nodes_file::{line_of as line_of_node, parse as parse_nodes},
        state::{Entry, JobState, SessionId, State},
        store::{Batch, Key, LOAD_ORDER, Loader, Shelf, decode},
    };
}
