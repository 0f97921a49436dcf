//! The display that the job is given, which passes each of its clients on to qsub.

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    ops::Range,
    time::Duration,
};

use tempfile::{NamedTempFile, TempPath};
use tokio::{
    net::TcpListener,
    task::{JoinSet, spawn_local},
    time::sleep,
};
use torsion_proto::wire::terminal::{Display, event::Kind};

use super::{FIRST_PORT, SCHEME};
use crate::terminal::{ERROR_STREAM, line::Line};

/// sshd counts from 10.
const DISPLAYS: Range<u16> = 50..1000;
const CLIENTS_AT_ONCE: usize = 128;
const ANY_HOST: u16 = 0xffff;

pub struct Proxy {
    /// By address: as `localhost`, another user could answer for it on `::1`.
    pub name: String,
    pub authority: TempPath,
}

impl Proxy {
    pub async fn open(display: &Display, line: Line) -> io::Result<Self> {
        for number in DISPLAYS {
            let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, FIRST_PORT + number)).await
            {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
                listener => listener?,
            };
            let mut authority = NamedTempFile::with_prefix("Xauthority.")?;
            authority.write_all(&ANY_HOST.to_be_bytes())?;
            for field in [b"", number.to_string().as_bytes(), SCHEME, &display.cookie] {
                authority.write_all(&[&(field.len() as u16).to_be_bytes(), field].concat())?;
            }
            spawn_local(accept(listener, line));
            let name = format!("{}:{number}.{}", Ipv4Addr::LOCALHOST, display.screen);
            return Ok(Self { name, authority: authority.into_temp_path() });
        }
        Err(io::Error::other("no display number is free"))
    }
}

async fn accept(listener: TcpListener, line: Line) {
    let mut clients = JoinSet::new();
    for stream in ERROR_STREAM + 1..u32::MAX {
        while clients.try_join_next().is_some() {}
        if clients.len() >= CLIENTS_AT_ONCE {
            clients.join_next().await;
        }
        let Ok((client, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (line, _) = (line.clone(), client.set_nodelay(true));
        line.tell(Kind::XClient(stream));
        clients.spawn_local(async move { line.join(stream, client).await });
    }
}
