//! The jobs that are free to start: which of them are eligible, and in what order.

mod eligibility;
mod idle;
mod priority;
mod waiting;

pub(crate) use idle::IdleGate;
pub(crate) use priority::{SHORT_WALLTIME, Turn};
pub(crate) use waiting::{Arrival, LineId, Ticket, Waiting};
