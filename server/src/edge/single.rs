//! The phases of a server that has no others beside it: at work, or waiting for room on its disk.

use std::{future::pending, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use torsion_proto::host::{ServerHome, files};

use super::{Next, Station, full_disk, hub::Footing, tenure};
use crate::{
    disk::{self, Disk, SharedDisk},
    nodes_file,
};

pub fn serve(station: &mut Station) -> Result<Next> {
    let (home, mut open) = (station.home.clone(), None);
    let mut has_served = false;
    loop {
        let worked =
            disk_of(&home, &mut open).and_then(|disk| work(station, &disk, &mut has_served));
        let cause = match worked {
            Err(error) if disk::is_full(&error) => error,
            ended => return ended,
        };
        let why = full_disk::announce(&cause);
        let next = match disk_of(&home, &mut open) {
            Ok(disk) => {
                let room = full_disk::await_room(&home, || disk.lock().complete_log());
                let loaded = (tenure::load(station, &disk)?, &disk);
                tenure::serve(station, loaded, Footing::Full(why), None, room)?
            }
            Err(error) if disk::is_full(&error) => {
                let room = full_disk::await_room(&home, || Ok(()));
                full_disk::stand_by(station, None, why, room)?
            }
            Err(error) => return Err(error),
        };
        if let Next::Stop = next {
            return Ok(next);
        }
    }
}

/// The store stays open for as long as it can be trusted, since opening it takes room.
fn disk_of(home: &ServerHome, open: &mut Option<SharedDisk>) -> Result<SharedDisk> {
    let disk = match open.take().filter(|disk| disk.lock().store_mut().is_sound()) {
        Some(disk) => disk,
        None => Arc::new(Mutex::new(Disk::open(home)?)),
    };
    Ok(open.insert(disk).clone())
}

fn work(station: &mut Station, disk: &SharedDisk, has_served: &mut bool) -> Result<Next> {
    let home = &station.home.clone();
    ensure!(
        disk.lock().reader().position()?.is_none(),
        "this store is of one among several servers, but {} is missing. If the others are gone for \
         good, run: torsion servers alone -d {}",
        home.replica().display(),
        home.root().display()
    );
    disk::claim_room(home)?;
    disk.lock().complete_log()?;
    let mut machine = tenure::load(station, disk)?;
    tenure::offer_policy(&mut machine, home)?;
    // After a commit has failed, the file may tell of a change that was refused.
    match files::read_optional(&home.nodes())?.filter(|_| !*has_served) {
        None => machine.rewrite_nodes_file(),
        Some(text) => {
            let lines = nodes_file::parse(&text)
                .map_err(|why| anyhow!("{}, {why}", home.nodes().display()))?;
            machine.import_nodes(lines);
        }
    }
    tracing::info!("started with {} jobs", machine.state().jobs.len());
    *has_served = true;
    tenure::serve(station, (machine, disk), Footing::Single, None, pending())
}
