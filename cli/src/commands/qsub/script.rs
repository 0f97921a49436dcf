//! Reading a script, with qsub's words for what can go wrong.

use std::{fs::File, io, path::Path};

use torsion_client::script;
pub use torsion_client::script::{BYTE_ORDER_MARK, is_command, lines, read_bounded};

use crate::commands::shared::{
    console::{Outcome, Stop},
    text::strerror,
};

/// From standard input if there is no path.
pub fn read(path: Option<&Path>) -> Outcome<Vec<u8>> {
    let read = match path {
        Some(path) => File::open(path).and_then(read_bounded),
        None => read_bounded(io::stdin().lock()),
    };
    clean(read.map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => Stop::local("script not a file"),
        _ => Stop::local(format_args!(
            "script file '{}' cannot be loaded - {}",
            path.unwrap_or(Path::new("-")).display(),
            strerror(&error)
        )),
    })?)
}

pub fn clean(script: Vec<u8>) -> Outcome<Vec<u8>> {
    script::clean(script).map_err(Stop::local)
}
