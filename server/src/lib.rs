//! `pbs_server`. Decisions are made in `machine`, which is synchronous and does no I/O; it changes
//! `state` only through writes, and `view` and `survey` read it. Sockets, clocks and disks are in
//! `edge`, `store` and `accounting::log`.

mod accounting;
pub mod answers;
mod edge;
mod machine;
mod mail;
mod model;
mod nodes_file;
mod state;
mod store;
mod survey;
mod view;

pub use edge::run;
