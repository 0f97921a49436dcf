//! Through the real binary: real processes, TLS, sled and cgroups.

mod administration;
mod arrays;
mod control;
mod crashes;
mod jobs;
mod listings;
mod local_cluster;
mod mpi;
mod node_failure;
mod output;
mod requests;
mod sisters;
mod stories;
mod submission;
mod tasks;
mod tm;
mod trust;
