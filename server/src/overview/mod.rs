//! The cluster at a glance, for the dashboard and the metrics. Nothing here goes through the jobs
//! that wait, so a deep queue costs nothing more.

mod census;
mod timeline;

pub use census::{Census, Condition, JobCounts, NodeCell, QueueCensus, Stock};
pub use timeline::{Bar, Layer, Timeline};
