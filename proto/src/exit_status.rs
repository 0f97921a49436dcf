//! Torque's values of `exit_status` beyond a script's own 0 to 255.

/// The shell could not be run.
pub const NO_SHELL: i32 = 254;
/// Added to the number of the signal that killed the shell.
pub const SIGNAL_BASE: i32 = 256;
/// Ended by SIGTERM, as after `qdel`.
pub const TERMINATED: i32 = SIGNAL_BASE + 15;
/// The job could not be started, and would fare no better another time.
pub const START_FAILED: i32 = -1;
/// A prologue has refused the job.
pub const REFUSED: i32 = -2;
/// The node could not start the job, and nothing of it ran: it is queued again.
pub const RETRY: i32 = -3;
/// A node of the job was lost, or lost track of it.
pub const LOST: i32 = -4;
pub const OVER_MEMORY: i32 = -10;
pub const OVER_WALLTIME: i32 = -11;
pub const OVER_CPU_TIME: i32 = -12;
