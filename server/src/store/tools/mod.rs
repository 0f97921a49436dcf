//! What is done to a store as a whole: checking, copying and mending it.

mod backup;
mod export;
mod mend;
mod raw;
mod rebuild;
mod shadow;
mod trial;
mod vetting;

pub use backup::{verify_backup, write_backup};
pub use export::export;
pub(crate) use mend::{Loss, mend};
pub use rebuild::{recover, restore};
pub use trial::{TRIAL, try_copy};
pub(crate) use vetting::vet_and_load;
pub use vetting::{check, vet};
