//! The sockets of a frozen job, reached through copies of its descriptors.

use std::{
    net::{Shutdown, SocketAddr, TcpStream},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
};

use anyhow::{Result, bail};
use itertools::Itertools;
use nix::{
    errno::Errno,
    libc,
    sys::socket::{MsgFlags, SockType, getsockopt, recv, setsockopt, sockopt},
    unistd::Pid,
};
use procfs::process::{FDTarget, Process};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use torsion_proto::wire::checkpoint::{Network, network::Connection};

use super::{enclosure::handle_on, owner::first_not_roots, wait_until};

/// No connection may lead out of an image. Every call to the MOM can be made again, so this waits
/// until the MOM is done with each and throws the answer away.
pub fn end_calls(members: &[Pid], mom: &Path) -> Result<()> {
    // The MOM binds its socket under another extension.
    let is_call = |socket: &UnixStream| {
        let peer = socket.peer_addr().ok();
        peer.is_some_and(|peer| peer.as_pathname().and_then(Path::file_stem) == mom.file_stem())
    };
    let mut answer = vec![0; 1 << 20];
    for call in sockets_of(members).map(UnixStream::from).filter(is_call) {
        // Its request may have been frozen halfway.
        let _ = call.shutdown(Shutdown::Write);
        wait_until("one of its calls to the MOM does not end", || {
            let read = recv(call.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT);
            !matches!(read, Ok(1..) | Err(Errno::EAGAIN | Errno::ECONNRESET))
        })?;
    }
    Ok(())
}

/// CRIU removes, binds and gives away a socket's name as root, and cannot be handed the socket.
pub fn check_names(members: &[Pid]) -> Result<()> {
    for socket in sockets_of(members).map(UnixStream::from) {
        if let Some(path) = socket.local_addr().ok().as_ref().and_then(|own| own.as_pathname()) {
            let directory = path.parent().filter(|_| path.is_absolute());
            if directory.is_none_or(|directory| first_not_roots(directory).is_some()) {
                bail!("it has a socket at {}, where root cannot safely make one", path.display());
            }
        }
    }
    Ok(())
}

pub fn survey_network(members: &[Pid]) -> Network {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let mut network = Network::default();
    for (socket, here) in tcp_sockets_of(members) {
        network.ports.push(here.port().into());
        network.connections.extend(socket.peer_addr().map(|there| Connection {
            here: plain(here).to_string(),
            there: plain(there).to_string(),
        }));
    }
    network
}

/// Has them vanish when the job is killed. A lingering one would stand in its own restore's way.
pub fn abort_connections(members: &[Pid]) {
    for (socket, _) in tcp_sockets_of(members) {
        let _ = setsockopt(&socket, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
    }
}

fn tcp_sockets_of(members: &[Pid]) -> impl Iterator<Item = (TcpStream, SocketAddr)> {
    let is_stream =
        |socket: &OwnedFd| getsockopt(socket, sockopt::SockType) == Ok(SockType::Stream);
    let streams = sockets_of(members).filter(is_stream).map(TcpStream::from);
    streams.filter_map(|socket| socket.local_addr().ok().map(|here| (socket, here)))
}

fn sockets_of(members: &[Pid]) -> impl Iterator<Item = OwnedFd> {
    let held = members.iter().flat_map(|&pid| {
        let descriptors = Process::new(pid.as_raw()).and_then(|process| process.fd());
        descriptors.into_iter().flatten().flatten().filter_map(move |held| match held.target {
            FDTarget::Socket(inode) => Some((pid, held.fd, inode)),
            _ => None,
        })
    });
    held.unique_by(|&(_, _, inode)| inode).filter_map(|(pid, descriptor, _)| {
        pidfd_getfd(handle_on(pid).ok()?, descriptor, PidfdGetfdFlags::empty()).ok()
    })
}
