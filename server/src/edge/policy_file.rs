//! Reads maui.cfg again whenever it changes, and on SIGHUP.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags as Event, InitFlags, Inotify},
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep_until},
};
use torsion_proto::host::{ServerHome, files};

/// An editor takes a file away just before it writes the new one, and no limit may lapse between.
const GRACE: Duration = Duration::from_secs(2);
const WRITTEN: Event = Event::IN_CLOSE_WRITE.union(Event::IN_MOVED_TO);

pub struct PolicyFile {
    path: PathBuf,
    /// When the file may be read after its latest change.
    changes: watch::Receiver<Instant>,
    hang_up: Signal,
    due: Option<Instant>,
}

impl PolicyFile {
    /// Call it before the first reading, so that no change is missed.
    pub fn watch(home: &ServerHome) -> Result<Self> {
        let (path, (sender, changes)) = (home.maui_cfg(), watch::channel(Instant::now()));
        let events =
            WRITTEN | Event::IN_CREATE | Event::IN_MODIFY | Event::IN_DELETE | Event::IN_MOVED_FROM;
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC)
            .and_then(|inotify| inotify.add_watch(home.root(), events).map(|_| inotify));
        let watched = path.clone();
        thread::Builder::new().spawn(move || {
            let Err(error) = inotify.and_then(|inotify| relay(&inotify, &watched, &sender));
            tracing::warn!("cannot watch maui.cfg ({error}); send SIGHUP after changing it");
        })?;
        Ok(Self { path, changes, hang_up: signal(SignalKind::hangup())?, due: None })
    }

    /// Hands `take` each new content. It can be dropped and called again, and misses none.
    pub async fn follow(&mut self, take: impl Fn(Result<Option<String>>)) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.changes.changed() => {
                    self.due = Some(*self.changes.borrow_and_update());
                    continue;
                }
                () = sleep_until(self.due.unwrap_or_else(Instant::now)), if self.due.is_some() => {}
                _ = self.hang_up.recv() => self.due = Some(Instant::now()),
            }
            let path = self.path.clone();
            let content = spawn_blocking(move || files::read_optional(&path)).await?;
            self.due = None;
            // If it has changed again, what was read may be half of it.
            if !self.changes.has_changed().unwrap_or(false) {
                take(content);
            }
        }
    }
}

fn relay(inotify: &Inotify, path: &Path, to: &watch::Sender<Instant>) -> nix::Result<Infallible> {
    loop {
        let events = match inotify.read_events() {
            Err(Errno::EINTR) => continue,
            events => events?,
        };
        // An event with no name says that others were lost.
        let last = (events.iter())
            .rfind(|event| event.name.is_none() || event.name.as_deref() == path.file_name());
        if let Some(event) = last {
            let delay = if event.mask.intersects(WRITTEN) { Duration::ZERO } else { GRACE };
            to.send_replace(Instant::now() + delay);
        }
    }
}
