//! One run of `$node_check_script`.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use procfs::{process::Process, sys::kernel::random::boot_id};
use tokio::{
    io::{self, AsyncReadExt},
    process::Command,
    task::spawn_blocking,
};

use super::owners;
use crate::{launch::Site, trusted};

/// In `mom_priv`, names the last check's process.
const NOTE: &str = "check.pid";
const KEPT_BYTES: u64 = 1024;
const MESSAGE_CHARACTERS: usize = 256;

#[derive(Default)]
pub struct Check {
    group: OnceLock<Pid>,
    has_ended: AtomicBool,
}

impl Drop for Check {
    fn drop(&mut self) {
        // What a script that has ended leaves running may be a service that it has started.
        if !*self.has_ended.get_mut() {
            self.kill();
        }
    }
}

impl Check {
    /// The fault, if there is one. As in Torque only the output counts, not the exit status.
    pub async fn run(&self, script: PathBuf, site: Arc<Site>) -> Option<String> {
        match self.output(script.clone(), site).await {
            Ok(output) => fault_in(&String::from_utf8_lossy(&output)),
            Err(why) => Some(format!("ERROR: cannot run the check {}: {why}", script.display())),
        }
    }

    pub fn kill(&self) {
        // It may have ended.
        let _ = self.group.get().map(|&group| killpg(group, Signal::SIGKILL));
    }

    async fn output(&self, script: PathBuf, site: Arc<Site>) -> io::Result<Vec<u8>> {
        // The script's own file system may be what hangs.
        let mut child = spawn_blocking(move || {
            let note = site.home.private().join(NOTE);
            kill_predecessor(&note);
            trusted::check(&script).map_err(io::Error::other)?;
            // A full disk is for the check to find.
            let _ = owners::make_up(&site.home);
            let mut command = Command::new(script);
            command.envs(site.variables.iter().cloned()).process_group(0);
            // NHC looks for `jobs/*.JB` here.
            command.current_dir(site.home.private());
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
            let child = command.spawn()?;
            child.id().and_then(|pid| identity(pid as i32)).map(|it| fs::write(note, it));
            io::Result::Ok(child)
        })
        .await??;
        child.id().map(|pid| self.group.set(Pid::from_raw(pid as i32)));
        let (mut pipe, mut output) =
            (child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?, Vec::new());
        let read = async {
            let mut start = (&mut pipe).take(KEPT_BYTES);
            while start.read_buf(&mut output).await? > 0 {}
            io::copy(&mut pipe, &mut io::sink()).await?;
            std::future::pending().await
        };
        // What it leaves behind, such as NHC's watchdog, may hold the pipe open.
        tokio::select! {
            status = child.wait() => status,
            failure = read => failure,
        }?;
        self.has_ended.store(true, Ordering::Relaxed);
        let rest = std::fs::File::from(pipe.into_owned_fd()?);
        nix::fcntl::fcntl(&rest, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
        let _ = rest.take(KEPT_BYTES).read_to_end(&mut output);
        Ok(output)
    }
}

/// A MOM that was killed may have left one hanging.
fn kill_predecessor(note: &Path) -> Option<()> {
    let noted = fs::read_to_string(note).ok()?;
    let pid = noted.split(' ').next()?.parse().ok()?;
    (identity(pid)? == noted).then(|| killpg(Pid::from_raw(pid), Signal::SIGKILL))?.ok()
}

/// Tells a process from any heir to its pid.
fn identity(pid: i32) -> Option<String> {
    let began = Process::new(pid).ok()?.stat().ok()?.starttime;
    Some(format!("{pid} {began} {}\n", boot_id().ok()?))
}

fn fault_in(output: &str) -> Option<String> {
    let line = output.trim_start().lines().next()?.trim_end();
    let shown = line.chars().map(|c| if c.is_control() { ' ' } else { c });
    line.get(..5)?.eq_ignore_ascii_case("error").then(|| shown.take(MESSAGE_CHARACTERS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_output_that_starts_with_error_is_a_fault() {
        assert_eq!(fault_in("\nError:\tno /home\r\nmore\n").unwrap(), "Error: no /home");
        assert_eq!(fault_in(&format!("ERROR {}", "é".repeat(900))).unwrap().chars().count(), 256);
        for fine in ["", "ok\nerrors: 0", "EVENT: fan replaced", "erré"] {
            assert_eq!(fault_in(fine), None);
        }
    }
}
