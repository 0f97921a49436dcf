//! Waiting for room on a full disk, in whichever phase it has filled.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use torsion_proto::host::ServerHome;

use super::{
    Next, Station,
    standby::{self, Fellow},
};
use crate::disk;

const LOOK_FOR_ROOM: Duration = Duration::from_secs(1);

/// Returns what commands are told.
pub fn announce(cause: &anyhow::Error) -> String {
    tracing::error!("the disk is full, so this server stores nothing until it has room: {cause:#}");
    format!(
        "the server's disk is full, so it takes no changes until space is freed; running jobs go \
         on ({cause})"
    )
}

/// `try_more` is whatever else must succeed first.
pub async fn await_room(home: &ServerHome, try_more: impl Fn() -> Result<()>) -> Result<()> {
    loop {
        sleep(LOOK_FOR_ROOM).await;
        match disk::claim_room(home).and_then(|()| try_more()) {
            Err(error) if disk::is_full(&error) => {}
            tried => return tried.inspect(|()| tracing::info!("the disk has room again")),
        }
    }
}

/// For a server that cannot even open its store.
pub fn stand_by(
    station: &mut Station,
    fellow: Option<&Fellow>,
    why: String,
    room: impl Future<Output = Result<()>>,
) -> Result<Next> {
    Ok(standby::serve(station, fellow, Some(why), room)?.map_or(Next::Stop, |()| Next::GoOn))
}
