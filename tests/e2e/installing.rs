//! From a package or from cargo to a cluster that runs jobs, and what tells an admin that it does not.

mod doctor;
mod logs;
mod packages;
mod setup;
