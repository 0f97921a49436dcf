//! How long each party bears with silence. All follow from `node_timeout`, in an order that keeps
//! two runs of a job from ever working at once: what is cut off stops before it is replaced.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeTimeout(pub u32);

impl Default for NodeTimeout {
    fn default() -> Self {
        Self(120)
    }
}

impl NodeTimeout {
    /// A sister is lost when polls that began this far apart have both failed, and all between.
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.max(1).into())
    }

    /// Between polls, and between heartbeats.
    pub fn interval(self) -> Duration {
        self.duration() / 8
    }

    /// For an answer or a connection, before another is tried.
    pub fn patience(self) -> Duration {
        self.duration() / 4
    }

    /// From the last contact until a shepherd acts alone. It covers an outage of `duration`, with
    /// an `interval` before it and a wasted `patience` after.
    pub fn lease(self) -> Duration {
        self.duration() * 3 / 2
    }

    /// From the last heartbeat until the server gives a node up, when every lease has run out.
    pub fn server_seconds(self) -> i64 {
        (self.duration() * 7 / 4).as_secs() as i64 + 2
    }
}
