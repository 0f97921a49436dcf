//! `torsion down`.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Parser;
use nix::sys::signal::{Signal, kill};
use torsion_proto::{
    host::{PidLock, ServerHome},
    tls,
};

use super::{layout::Layout, wait_until};
use crate::daemons::{Daemon, conclude};

const STOP_LIMIT: Duration = Duration::from_secs(20);

/// Stops a cluster that `torsion up` started. Running jobs are ended; all others stay queued for
/// the next `up` there.
#[derive(Parser)]
#[command(name = "torsion down", bin_name = "torsion down")]
pub struct Options {
    /// The cluster's directory
    #[arg(long, value_name = "D")]
    dir: PathBuf,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    conclude("torsion down", || stop(&Layout::existing(&options.dir)?))
}

pub fn stop(layout: &Layout) -> Result<()> {
    // With every MOM gone first, no job can start in the place of one that is being ended. This
    // also reaches the jobs of a MOM that had died.
    stop_moms(layout)?;
    let drained = drain(layout);
    stop_server(layout).and(drained)
}

/// Leaves jobs running.
pub fn stop_daemons(layout: &Layout) -> Result<()> {
    stop_moms(layout).and(stop_server(layout))
}

fn drain(layout: &Layout) -> Result<()> {
    // One that has never joined has had no jobs.
    let joined = layout.moms().filter(|(_, home)| tls::node_name(&home.tls()).is_ok());
    let moms = joined.map(|(_, home)| Daemon::mom(&home));
    let draining = moms.map(|mom| Ok((mom.spawn(Some(&layout.bin()), "--drain")?, mom)));
    let outcomes = draining.collect::<Result<Vec<_>>>()?.into_iter().map(|(mut child, mom)| {
        child.wait()?;
        mom.check(&mut child)
    });
    outcomes.fold(Ok(()), Result::and)
}

fn stop_moms(layout: &Layout) -> Result<()> {
    end_holders(&layout.moms().map(|(_, home)| home.lock()).collect::<Vec<_>>())
}

fn stop_server(layout: &Layout) -> Result<()> {
    end_holders(&layout.servers().map(|(_, home)| home.lock()).collect::<Vec<_>>())?;
    // Commands wait for a server whose socket is there, and these are not coming back.
    let relays = layout.moms().map(|(_, home)| ServerHome::new(home.root()));
    relays
        .chain(layout.servers().map(|(_, home)| home))
        .for_each(|home| drop(fs::remove_file(home.socket())));
    Ok(())
}

fn end_holders(locks: &[impl AsRef<Path>]) -> Result<()> {
    let holders = || locks.iter().filter_map(|lock| PidLock::holder(lock.as_ref()));
    for signals in [[Signal::SIGTERM, Signal::SIGCONT], [Signal::SIGKILL; 2]] {
        for pid in holders() {
            // It may have just exited.
            let _ = signals.map(|signal| kill(pid, signal));
        }
        if wait_until(STOP_LIMIT, || Ok(holders().next().is_none()))? {
            break;
        }
    }
    ensure!(holders().next().is_none(), "a daemon does not stop, even for SIGKILL");
    Ok(())
}
