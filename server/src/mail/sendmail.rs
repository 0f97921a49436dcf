//! Hands letters to sendmail, one at a time and never holding anything else up. None is stored, so
//! a crash can lose a letter but never repeat one.

use std::{env, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::timeout,
};

use super::Letter;

/// Of letters that wait for sendmail.
const BACKLOG_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Postman {
    bag: mpsc::UnboundedSender<(Letter, tokio::sync::OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Postman {
    pub fn on(runtime: &Handle) -> Self {
        let (bag, mut letters) = mpsc::unbounded_channel();
        runtime.spawn(async move {
            let mut last_failure = String::new();
            while let Some((letter, _room)) = letters.recv().await {
                let outcome = timeout(PATIENCE, deliver(letter)).await.context("it hangs");
                let failure = outcome.flatten().err().map(|e| format!("{e:#}")).unwrap_or_default();
                if !failure.is_empty() && failure != last_failure {
                    tracing::warn!("mail cannot be sent: {failure}");
                }
                last_failure = failure;
            }
        });
        Self { bag, room: Arc::new(Semaphore::new(BACKLOG_BYTES)) }
    }

    pub fn post(&self, letters: Vec<Letter>) {
        let is_taken = |letter: Letter| {
            let room = self.room.clone().try_acquire_many_owned(letter.text.len() as u32);
            room.is_ok_and(|room| self.bag.send((letter, room)).is_ok())
        };
        let dropped = letters.into_iter().map(is_taken).filter(|is_taken| !is_taken).count();
        if dropped > 0 {
            tracing::warn!("{dropped} letters are dropped, since sendmail does not keep up");
        }
    }
}

async fn deliver(letter: Letter) -> Result<()> {
    let program = letter.program.as_deref().unwrap_or("sendmail");
    let path = env::var("PATH").unwrap_or_else(|_| "/usr/bin".into()) + ":/usr/sbin:/usr/lib";
    // Given a bare name and a PATH, `spawn` would fork the whole server, even to find nothing.
    let mut places =
        env::split_paths(&path).map(|directory| Path::new(".").join(directory).join(program));
    let found = places.find(|place| place.is_file() && access(place, AccessFlags::X_OK).is_ok());
    let found = found.with_context(|| format!("cannot run {program}: no such program"))?;
    let mut child = (Command::new(found).args(["-f", &letter.from]).args(&letter.to))
        .env("PATH", path)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    child.stdin.take().context("it has no input")?.write_all(letter.text.as_bytes()).await?;
    let status = child.wait().await?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_is_spawned_for_a_program_that_is_not_there() {
        let program = Some("no-such-sendmail".into());
        let letter = Letter { program, from: "adm".into(), to: Vec::new(), text: String::new() };
        let error = deliver(letter).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "cannot run no-such-sendmail: no such program");
    }
}
