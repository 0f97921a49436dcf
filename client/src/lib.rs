//! How commands and the C library talk to Torsion's daemons.

mod batch;
pub mod script;
pub mod task;

pub use batch::{Client, Error, HOME_VARIABLE, command_directory, default_servers, sibling};
