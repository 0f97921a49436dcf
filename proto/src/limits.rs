//! The bounds on requests, connections and memory. `docs/reference.md` states those that users meet.

use std::time::Duration;

use crate::{Code, Refusal};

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
/// In one change; commands send more in several.
pub const NODES_AT_ONCE: usize = 1000;
/// Parts of one `nodes=` request that are joined by `+`.
pub const REQUEST_PARTS: usize = 1024;
/// One message on any connection.
pub const MESSAGE_BYTES: usize = 16 << 20;
/// A request less its script. It is as much as Linux lets a command line hold.
pub const REQUEST_BYTES: usize = 2 << 20;
/// A user's open connections to the server.
pub const CONNECTIONS_PER_USER: usize = 1024;
/// The memory that a user's requests may take while they are answered; more wait their turn.
pub const REQUEST_MEMORY_PER_USER: usize = 128 << 20;
/// Replies that a user's commands have not read yet; past this, a command has to ask again.
pub const REPLY_MEMORY_PER_USER: usize = 64 << 20;
/// Between two hosts; past this, the oldest is closed.
pub const CONNECTIONS_PER_HOST: usize = 1024;
/// Connections to a daemon's port that have not shown a certificate yet.
pub const STRANGERS: usize = 1024;
/// All that a host without a certificate may send, once TLS is set up.
pub const APPLICATION_BYTES: usize = 1024;
/// Failed tries to join from one address, in ten seconds.
pub const FAILED_JOINS: u32 = 10;
/// Hosts in one token, or in one revocation.
pub const HOSTS_AT_ONCE: usize = 65_536;
/// A MOM's greeting, which lists its runs.
pub const GREETING_BYTES: usize = 4 << 20;
/// What a MOM says of its node, or of one run.
pub const REPORT_BYTES: usize = 256 << 10;

/// The server and a MOM ping a quiet connection this often, and wait as long for the answer.
pub const KEEPALIVE: Duration = Duration::from_secs(30);

/// For how long a command may send a change again.
pub const RESEND_WINDOW: Duration = Duration::from_secs(300);
/// For how long the server remembers a change; well past `RESEND_WINDOW`.
pub const RECEIPT_SECONDS: i64 = 900;

/// A command that is told this waits, and asks again.
pub fn too_many_connections() -> Refusal {
    Code::Busy.because(format!("a user may have {CONNECTIONS_PER_USER} connections"))
}

/// Keeps only the ends of a refusal or a comment, which may quote a megabyte of a user's text.
pub fn abridge(text: &mut String) {
    const END_BYTES: usize = 2048;
    if text.len() > 2 * END_BYTES {
        let middle = text.floor_char_boundary(END_BYTES - 3)
            ..text.ceil_char_boundary(text.len() - END_BYTES);
        text.replace_range(middle, "...");
    }
}
