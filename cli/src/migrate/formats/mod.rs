//! The files that only Torque's server writes: XML since 4.5, and before that its C structures as
//! they lay in memory.

mod array_file;
mod binary;
mod job_file;
mod lists;
pub mod xml;

pub use array_file::ArrayFile;
pub use job_file::{JobFile, Progress};
