//! Decides which jobs start, and where. There is no I/O, clock or thread in here: the caller
//! reports each change to a [`Scheduler`] and asks it for a plan at a time that the caller names.

mod backfill;
mod limits;
mod node;
mod pass;
mod placement;
mod reason;
mod state;
mod waiting;

pub use limits::RunLimits;
pub use node::{Amount, Node, NodeId};
pub use pass::Start;
pub use placement::{Offer, Placement, Share, Shortfall, place};
pub use reason::Reason;
pub use state::{Claim, Queue, Scheduler};
pub use waiting::{Candidate, Credentials};
