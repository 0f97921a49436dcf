//! What a child says to its shepherd before it becomes the job, or instead.

use std::{
    fmt::Display,
    io::{self, IoSliceMut},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    sync::Arc,
};

use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, socketpair,
};
use torsion_proto::exit_status;

use super::{MESSAGE_BYTES, raw, with_text};
use crate::exit_now;

pub enum Word {
    /// The files that it opened, in the order of the streams that go straight to theirs.
    Opened(Vec<OwnedFd>),
    /// Nothing has run; it is to be tried again with this stream spooled.
    CannotOpen(usize),
    Failed(String),
}

const OPENED: u8 = b'o';
const CANNOT_OPEN: u8 = b'c';
const FAILED: u8 = b'f';

pub struct Ear(OwnedFd);

#[derive(Clone)]
pub struct Voice(Arc<OwnedFd>);

impl Ear {
    pub fn new() -> io::Result<(Self, Voice)> {
        let (hearing, speaking) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Self(hearing), Voice(speaking.into())))
    }

    /// Does not wait.
    pub fn hear(&self) -> Option<Word> {
        let (mut buffer, mut space) = ([0; MESSAGE_BYTES], nix::cmsg_space!([RawFd; 2]));
        let mut slices = [IoSliceMut::new(&mut buffer)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message =
            recvmsg::<()>(self.0.as_raw_fd(), &mut slices, Some(&mut space), flags).ok()?;
        let received = message.cmsgs().ok()?.flat_map(|control| match control {
            ControlMessageOwned::ScmRights(descriptors) => descriptors,
            _ => Vec::new(),
        });
        // SAFETY: the kernel has just made these, and nothing else owns them.
        let files = received.map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }).collect();
        let length = message.bytes;
        Some(match &buffer[..length] {
            [OPENED] => Word::Opened(files),
            [CANNOT_OPEN, stream] => Word::CannotOpen((*stream).into()),
            text => Word::Failed(String::from_utf8_lossy(text.get(1..)?).into_owned()),
        })
    }
}

impl Voice {
    pub(super) fn opened<'a>(&self, files: impl Iterator<Item = BorrowedFd<'a>>) {
        raw::send(self.0.as_fd(), &[OPENED], files);
    }

    pub(super) fn cannot_open(&self, stream: usize) -> ! {
        raw::send(self.0.as_fd(), &[CANNOT_OPEN, stream as u8], [].into_iter());
        exit_now(1)
    }

    pub fn fail(&self, why: impl Display) -> ! {
        let send = |text: &[u8]| raw::send(self.0.as_fd(), text, [].into_iter());
        with_text(format_args!("{}{why}", FAILED as char), send);
        exit_now(exit_status::NO_SHELL)
    }
}
