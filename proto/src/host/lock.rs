//! One daemon for each home.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
    unistd::Pid,
};

/// A daemon that was just killed may take a moment to let go.
const PATIENCE: Duration = Duration::from_secs(3);

/// A file that holds its daemon's pid, and that the kernel keeps locked while that daemon lives.
pub struct PidLock {
    _file: File,
}

impl PidLock {
    pub fn acquire(path: &Path) -> Result<Self> {
        let mut file = (File::options().write(true).create(true).truncate(false).mode(0o644))
            .open(path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let began = Instant::now();
        while let Err(error) = fcntl(&file, FcntlArg::F_SETLK(&whole_file())) {
            if began.elapsed() > PATIENCE {
                match holder_of(&file) {
                    Some(pid) => bail!("process {pid} already holds {}", path.display()),
                    None => bail!("cannot lock {}: {error}", path.display()),
                }
            }
            thread::sleep(Duration::from_millis(5));
        }
        file.set_len(0)?;
        file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
        Ok(Self { _file: file })
    }

    /// The living daemon, as the kernel knows it: the pid in the file may be stale.
    pub fn holder(path: &Path) -> Option<Pid> {
        holder_of(&File::open(path).ok()?)
    }
}

fn holder_of(file: &File) -> Option<Pid> {
    let mut lock = whole_file();
    fcntl(file, FcntlArg::F_GETLK(&mut lock)).ok()?;
    // A holder in another PID namespace shows as 0, which `kill` would take for our own group.
    (lock.l_type != libc::F_UNLCK as _ && lock.l_pid > 0).then(|| Pid::from_raw(lock.l_pid))
}

fn whole_file() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}
