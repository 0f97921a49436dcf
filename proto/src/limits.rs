//! Past these, a request is refused at once. `docs/reference.md` states them for users.

use std::time::Duration;

pub const SCRIPT_BYTES: usize = 8 << 20;
/// Linux refuses to start a program with much more than this.
pub const VARIABLES_BYTES: usize = 1 << 20;
/// Linux's limit on one `NAME=value`.
pub const VARIABLE_BYTES: usize = 128 << 10;
/// One attribute's value, as text.
pub const VALUE_BYTES: usize = 64 << 10;
/// Leaves room for `.o` and a job number in a file name.
pub const NAME_BYTES: usize = 230;
pub const QUEUE_NAME_BYTES: usize = 15;
pub const ARRAY_MEMBERS: u64 = 10_000_000;
pub const NODE_SLOTS: u32 = 65_536;
/// Parts of one `nodes=` request that are joined by `+`.
pub const REQUEST_PARTS: usize = 1024;
/// One message on any connection.
pub const MESSAGE_BYTES: usize = 16 << 20;
/// A user's open connections to the server.
pub const CONNECTIONS_PER_USER: usize = 256;

/// The server and a MOM ping a quiet connection this often, and wait as long for the answer.
pub const KEEPALIVE: Duration = Duration::from_secs(30);

/// For how long a command may send a change again.
pub const RESEND_WINDOW: Duration = Duration::from_secs(300);
/// For how long the server remembers a change; well past `RESEND_WINDOW`.
pub const RECEIPT_SECONDS: i64 = 900;
