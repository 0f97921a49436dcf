//! Finished jobs, tracejob and the accounting log.
