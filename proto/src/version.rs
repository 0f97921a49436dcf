//! Which releases speak to each other. Servers are upgraded first, so a server also speaks the
//! protocol of the release before it, and nothing speaks to a server that is older than itself.

use std::ops::RangeInclusive;

use crate::{Code, PROTOCOL, Refusal, VERSION};

const SPOKEN: RangeInclusive<u32> = PROTOCOL - 1..=PROTOCOL;

/// Between a job's processes and their MOM. It is apart from the server's, since a job may run the
/// commands of a new binary before its MOM has been restarted.
pub const OF_TASKS: u32 = 1;

/// For a server, of the `caller` that speaks `protocol`.
pub fn check(caller: &str, protocol: u32) -> Result<(), Refusal> {
    if SPOKEN.contains(&protocol) {
        return Ok(());
    }
    let (age, remedy) = match protocol > PROTOCOL {
        true => ("newer than", "the server first"),
        false => ("too old for", caller),
    };
    Err(Code::Protocol.because(format!(
        "{caller} speaks protocol {protocol}, which is {age} this server (Torsion {VERSION}, \
         protocols {} and {PROTOCOL}); upgrade {remedy}",
        SPOKEN.start()
    )))
}
