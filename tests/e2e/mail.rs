//! Mail about jobs.
