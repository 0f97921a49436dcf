//! Unix sockets at paths of any length.

use std::{
    fs, io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open},
    sys::{
        socket::{MsgFlags, send},
        stat::Mode,
    },
};

const LONGEST_ADDRESS: usize = 107;

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_address(path, |address| UnixStream::connect(address))
}

/// Listens at `path`, in place of any socket left there.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    with_address(path, |address| UnixListener::bind(address))
}

/// As `listen`, for every user if this is root and else for this user alone. The new socket takes
/// the old one's place in one step: callers give up if they find none.
pub fn listen_for_users(path: &Path) -> io::Result<tokio::net::UnixListener> {
    let new = path.with_extension("new");
    let listener = listen(&new)?;
    let mode = if nix::unistd::geteuid().is_root() { 0o666 } else { 0o600 };
    fs::set_permissions(&new, fs::Permissions::from_mode(mode))?;
    fs::rename(new, path)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

/// Like `write_all`, but a peer that has gone is an error even where SIGPIPE is not ignored.
pub fn send_all(stream: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn with_address<T>(path: &Path, act: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(directory), Some(name)) if path.as_os_str().len() > LONGEST_ADDRESS => {
            let directory = open(directory, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
            act(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}
