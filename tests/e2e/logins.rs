//! Logins to the nodes of a job.
