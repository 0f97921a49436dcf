//! Both ends of an interactive job: `attach` in qsub, and `serve` as the job's first process.

mod attach;
mod escapes;
mod ledger;
mod line;
mod modes;
mod progress;
mod serve;
pub mod x11;

use std::io;

pub use attach::{Attach, attach};

pub use serve::main as serve;
use tokio::{runtime, task::LocalSet};

/// The name under which a node starts the binary as an interactive job's first process.
pub const SERVER: &str = "pbs_terminal";

/// The terminal; without one, standard input in one direction and standard output in the other.
const MAIN_STREAM: u32 = 0;
const ERROR_STREAM: u32 = 1;

fn block_on<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, work);
    // A read of the keyboard cannot be called off.
    runtime.shutdown_background();
    outcome
}
