//! Heartbeats need no disk, so a server whose disk hangs could lead for ever and do nothing. It
//! gives the lead away, and stands for election again only when the disk answers or no
//! other wins.

use std::{
    fs::File,
    sync::atomic::Ordering,
    time::{Duration, Instant, SystemTime},
};

use openraft::async_runtime::WatchReceiver;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};
use torsion_proto::host::ServerHome;

use super::{Leadership, Replica};

/// For one commit, or one touch of the directories.
const PATIENCE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Each that a leader writes in, since they may be on disks of their own.
fn touch_directories(home: &ServerHome) -> (JoinHandle<()>, Instant) {
    let directories = [home.replica(), home.accounting(), home.log().with_file_name("")];
    let touch = |path| File::open(path).and_then(|it| it.set_modified(SystemTime::now()));
    // Only how long it takes counts.
    (spawn_blocking(move || directories.into_iter().for_each(|it| drop(touch(it)))), Instant::now())
}

pub async fn keep(replica: Replica) {
    let (mut touching, mut began) = touch_directories(&replica.applier.home);
    loop {
        sleep(LOOK_AGAIN).await;
        if touching.is_finished() {
            (touching, began) = touch_directories(&replica.applier.home);
        }
        let since = replica.applier.busy_since.lock().map_or(began, |busy| busy.min(began));
        let is_hung = since.elapsed() > PATIENCE;
        // If its log is the longest, no other can win until it has led and passed that on.
        let is_needed = replica.last_led.lock().elapsed() > PATIENCE;
        replica.raft.runtime_config().elect(!is_hung || is_needed);
        if replica.is_hung.swap(is_hung, Ordering::Relaxed) != is_hung {
            // The log may be on that disk.
            spawn_blocking(move || match is_hung {
                true => tracing::error!("its disk has hung for {PATIENCE:?}, so it will not lead"),
                false => tracing::warn!("its disk answers again"),
            });
        }
        if is_hung {
            let term = replica.raft.metrics().borrow_watched().current_term;
            Leadership { replica: replica.clone(), term }.hand_over().await;
        }
    }
}
