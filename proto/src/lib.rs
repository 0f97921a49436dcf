//! What Torsion's programs share: ids, resource requests and their one parser, the attribute
//! tables, the wire formats, TLS, and how a program uses its host.

pub mod attributes;
pub mod exit_status;
pub mod frame;
pub mod host;
mod id;
mod indices;
pub mod limits;
pub mod node_names;
mod refusal;
pub mod resources;
pub mod sheet;
pub mod silence;
pub mod spelling;
pub mod task;
pub mod tls;
pub mod tunnel;
pub mod version;
pub mod wire;

pub use id::{JobId, JobName, JobNumber, RunId};
pub use indices::{ArrayRequest, Indices};
pub use refusal::{Code, Refusal};

/// Seconds since the epoch.
pub type Timestamp = i64;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// In a job's environment: a directory of commands to keep on PATH, whatever the login profile does.
pub const BIN_VARIABLE: &str = "TORSION_BIN";

/// Where the server listens for MOMs unless told otherwise.
pub const DEFAULT_PORT: u16 = 15001;
/// Where a MOM listens for other MOMs unless told otherwise.
pub const DEFAULT_MOM_PORT: u16 = 15002;

/// Raised, once in a release, when an older server would misread a request or ignore a part of it.
pub const PROTOCOL: u32 = 3;
