//! A whole cluster in one thread, on a simulated clock, network and disk. The server's machine, its
//! scheduler, the store's format and every MOM's agent are the real ones. A seed decides all else.
//!
//! | Module | Its subject |
//! |---|---|
//! | `world` | Time, and the course of one simulation |
//! | `head` | The server's edge and its disk |
//! | `node` | A MOM's edge, its shepherds, and the jobs' processes |
//! | `network` | When a message arrives |
//! | `users` | What is submitted, and what is then done to it |
//! | `faults` | What goes wrong |
//! | `witness` | What was promised, and whether it holds |

mod dice;
mod faults;
mod head;
mod network;
mod node;
mod users;
mod witness;
mod world;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
};

pub use witness::{Reached, Situation};
use world::World;

#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub reached: Reached,
    pub events: u64,
    /// Of every byte that was stored, and when.
    pub digest: u64,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub why: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, why } = self;
        write!(f, "seed {seed}: {why}\n  cargo run -p torsion-simulation -- --from {seed} --trace")
    }
}

/// With `is_traced`, it prints what happens.
pub fn simulate(seed: u64, is_traced: bool) -> Result<Summary, Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(|| World::new(seed, is_traced).run()));
    outcome.unwrap_or_else(|_| Err("it panicked".into())).map_err(|why| Failure { seed, why })
}
