//! X11 forwarding. The job gets a display on its node's loopback and a made-up cookie; qsub checks
//! that cookie on each connection and puts the real one in its place.

mod proxy;

use std::{
    env, io,
    path::Path,
    process::{Command, Stdio},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
pub use proxy::Proxy;
use tokio::{
    io::{
        AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, copy_bidirectional,
        duplex,
    },
    net::{TcpStream, UnixStream},
    task::spawn_local,
    time::timeout,
};
use torsion_proto::{host, wire::terminal::Display};

use super::line::{Line, PIECE_BYTES};

const SCHEME: &[u8] = b"MIT-MAGIC-COOKIE-1";
const FIRST_PORT: u16 = 6000;
const GREETING_LIMIT: Duration = Duration::from_secs(30);

/// The display on the submit host.
pub struct RealDisplay {
    /// Empty for the local socket.
    host: String,
    number: u16,
    /// Empty if xauth knows none.
    cookie: Vec<u8>,
    pub offer: Display,
}

impl RealDisplay {
    pub fn find(xauth: &Path) -> io::Result<Self> {
        let name = env::var("DISPLAY").unwrap_or_default();
        let (host, number, screen) = parse(&name).ok_or_else(|| {
            io::Error::other(format!("DISPLAY={name} is not [HOST]:NUMBER[.SCREEN]"))
        })?;
        // ssh files its displays on localhost under the host's own name.
        let entry =
            format!("{}:{number}", if matches!(host, "" | "localhost") { "unix" } else { host });
        let listed = Command::new(xauth).args(["list", &entry]).stdin(Stdio::null()).output();
        let listed = listed.map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", xauth.display()))
        })?;
        let cookie = String::from_utf8_lossy(&listed.stdout).lines().find_map(|line| {
            let mut words = line.split_whitespace().skip(1);
            (words.next()?.as_bytes() == SCHEME).then(|| hex::decode(words.next()?).ok())?
        });
        let offer =
            Display { cookie: Bytes::copy_from_slice(&host::random_bytes::<16>()?), screen };
        Ok(Self { host: host.into(), number, cookie: cookie.unwrap_or_default(), offer })
    }

    pub fn admit(self: Rc<Self>, line: Line, stream: u32) {
        let (near, client) = duplex(PIECE_BYTES);
        spawn_local(async move { tokio::join!(line.join(stream, near), self.serve(client)) });
    }

    async fn serve(&self, mut client: DuplexStream) -> io::Result<()> {
        let greeting = timeout(GREETING_LIMIT, self.translate_greeting(&mut client)).await??;
        if self.host.is_empty() {
            let display = UnixStream::connect(format!("/tmp/.X11-unix/X{}", self.number)).await?;
            return converse(client, &greeting, display).await;
        }
        let display =
            TcpStream::connect((self.host.as_str(), FIRST_PORT.saturating_add(self.number)))
                .await?;
        display.set_nodelay(true)?;
        converse(client, &greeting, display).await
    }

    /// A greeting is the byte order, the version, two lengths, then a scheme and a cookie, each
    /// padded to four bytes.
    async fn translate_greeting(
        &self,
        client: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Vec<u8>> {
        let mut start = [0; 6];
        client.read_exact(&mut start).await?;
        let credentials = |cookie: &[u8]| {
            let scheme = if cookie.is_empty() { &[][..] } else { SCHEME };
            let encode = if start[0] == b'B' { u16::to_be_bytes } else { u16::to_le_bytes };
            let mut bytes =
                [scheme.len(), cookie.len(), 0].map(|length| encode(length as u16)).concat();
            for part in [scheme, cookie] {
                bytes.extend(part);
                bytes.resize(bytes.len() + part.len().wrapping_neg() % 4, 0);
            }
            bytes
        };
        let expected = credentials(&self.offer.cookie);
        let mut shown = vec![0; expected.len()];
        // The lengths first, or a client with no cookie would wait.
        client.read_exact(&mut shown[..4]).await?;
        if shown[..4] == expected[..4] {
            client.read_exact(&mut shown[4..]).await?;
        }
        // Every byte is compared, so that the time tells nothing.
        let cookie_at = expected.len() - self.offer.cookie.len();
        let pairs = shown[cookie_at..].iter().zip(&self.offer.cookie);
        match pairs.fold(0, |difference, (a, b)| difference | (a ^ b)) {
            0 => Ok([&start, credentials(&self.cookie).as_slice()].concat()),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

async fn converse(
    mut client: DuplexStream,
    greeting: &[u8],
    mut display: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    display.write_all(greeting).await?;
    copy_bidirectional(&mut client, &mut display).await.map(drop)
}

pub fn parse(name: &str) -> Option<(&str, u16, u32)> {
    let (host, rest) = name.rsplit_once(':')?;
    let (number, screen) = rest.split_once('.').unwrap_or((rest, "0"));
    let is_local = host == "unix" || host.ends_with("/unix");
    let host = if is_local { "" } else { host.trim_matches(['[', ']']) };
    Some((host, number.parse().ok()?, screen.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_displays_name_is_read_in_each_of_its_forms() {
        assert_eq!(parse(":0"), Some(("", 0, 0)));
        assert_eq!(parse("unix:3.1"), Some(("", 3, 1)));
        assert_eq!(parse("localhost:10.0"), Some(("localhost", 10, 0)));
        assert_eq!(parse("[::1]:2"), Some(("::1", 2, 0)));
        assert_eq!(parse("head"), None);
    }

    #[tokio::test]
    async fn only_the_made_up_cookie_is_exchanged_for_the_real_one() {
        let offer = Display { cookie: vec![1; 16].into(), screen: 0 };
        let display = RealDisplay { host: String::new(), number: 0, cookie: vec![2; 16], offer };
        for start in [b"l\0\x0b\0\0\0\x12\0\x10\0\0\0", b"B\0\0\x0b\0\0\0\x12\0\x10\0\0"] {
            let greeting = |byte| [start, SCHEME, &[0, 0], &[byte; 16]].concat();
            assert_eq!(
                display.translate_greeting(&mut &greeting(1)[..]).await.unwrap(),
                greeting(2)
            );
            assert!(display.translate_greeting(&mut &greeting(2)[..]).await.is_err());
        }
        assert!(display.translate_greeting(&mut &b"l\0\x0b\0\0\0\0\0\0\0\0\0"[..]).await.is_err());
    }
}
