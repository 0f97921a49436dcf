//! The jobs that are free to start: which of them are eligible, and in what order.
//!
//! Jobs that are alike form a line, and one owner's lines share shelves. A pass looks at the bounds
//! of each shelf, at the lines of few shelves, and at no job but the front of a line.

mod candidates;
mod demand;
mod eligibility;
mod feasibility;
mod fronts;
mod idle;
mod priority;
mod rank;
mod shelf;
mod waiting;

pub(crate) use demand::{Demand, UnitKind, digest, digest_of_needs};
pub(crate) use feasibility::Feasibility;
pub(crate) use fronts::{Fronts, Order};
pub(crate) use idle::{IdleGate, LINES_IN_ROTATION};
pub(crate) use priority::Extreme;
pub(crate) use rank::{SHORT_WALLTIME, Turn};
pub(crate) use shelf::{LineId, Shelf, Slots};
pub(crate) use waiting::{Arrival, Ticket, Waiting};
