//! The site's submit filter: a program that gets qsub's arguments and the script, and prints the
//! script to submit.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use nix::unistd::{AccessFlags, access};
use torsion_client::{command_directory, sibling};

use super::{script::read_bounded, site::Site};
use crate::commands::shared::{
    console::{Outcome, Stop},
    text::strerror,
};

const USUAL_PLACES: [&str; 3] = [
    "/usr/local/libexec/qsub_filter",
    "/usr/libexec/qsub_filter",
    "/usr/local/sbin/torque_submitfilter",
];

pub fn find(site: &Site) -> Option<PathBuf> {
    site.filter.clone().or_else(|| {
        let own = command_directory().and_then(|bin| sibling(bin, "libexec"));
        let mut places = (own.map(|own| own.join("qsub_filter")).into_iter())
            .chain(USUAL_PLACES.map(PathBuf::from));
        places.find(|place| access(place, AccessFlags::F_OK).is_ok())
    })
}

pub fn run(filter: &Path, arguments: &[OsString], script: &[u8]) -> Outcome<Vec<u8>> {
    let invalid = |error: io::Error| {
        let cause = match error.kind() {
            io::ErrorKind::NotFound => String::new(),
            _ => format!(" - {}", strerror(&error)),
        };
        Stop::local(format_args!("invalid submit filter: \"{}\"{cause}", filter.display()))
    };
    // Through the shell, as in Torque, so that a filter needs no #! line.
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"exec "$0" "$@""#]).arg(filter).args(arguments);
    filter.metadata().map_err(invalid)?;
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(invalid)?;
    let (input, output) = (child.stdin.take(), child.stdout.take());
    // The filter may write before it has read everything, and need not read at all.
    let filtered = thread::scope(|scope| {
        let feed = || input.map(|mut input| input.write_all(script));
        thread::Builder::new().spawn_scoped(scope, feed)?;
        output.map_or(Ok(Vec::new()), read_bounded)
    });
    let status = child.wait().map_err(invalid)?;
    let filtered = filtered.map_err(invalid)?;
    match status.code() {
        Some(0) => Ok(filtered),
        Some(255) => Err(Stop::local(
            "Your job has been administratively rejected by the queueing system.\n\
             There may be a more detailed explanation prior to this notice.",
        )),
        _ => Err(Stop::local("submit filter returned an error code, aborting job submission.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(commands: &str, script: &[u8]) -> Outcome<Vec<u8>> {
        run(Path::new("/bin/sh"), &["-c".into(), commands.into()], script)
    }

    #[test]
    fn a_big_script_does_not_block() {
        let script = vec![b'x'; 1 << 20];
        assert_eq!(through("cat", &script).unwrap(), script);
        assert_eq!(through("echo new", &script).unwrap(), b"new\n");
    }

    #[test]
    fn a_failing_or_missing_filter_stops_the_job() {
        let message = "submit filter returned an error code, aborting job submission.";
        assert_eq!(through("exit 1", b""), Err(Stop::local(message)));
        let message = "invalid submit filter: \"/no/such\"";
        assert_eq!(run(Path::new("/no/such"), &[], b""), Err(Stop::local(message)));
    }
}
