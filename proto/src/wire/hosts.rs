//! A wide job's list of hosts, packed once and shared by the orders to all of its sisters.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::{Compression, read::ZlibDecoder, read::ZlibEncoder};
use prost::Message;

use super::node::{Start, start::Host};
use crate::limits;

impl Start {
    pub fn pack_hosts(hosts: Vec<Host>) -> io::Result<Bytes> {
        let (plain, mut packed) = (Self { hosts, ..Self::default() }.encode_to_vec(), Vec::new());
        ZlibEncoder::new(&plain[..], Compression::default()).read_to_end(&mut packed)?;
        Ok(packed.into())
    }

    pub fn unpack_hosts(&mut self) -> io::Result<()> {
        let (packed, mut plain) = (std::mem::take(&mut self.packed_hosts), Vec::new());
        if !packed.is_empty() {
            let most = limits::MESSAGE_BYTES as u64;
            ZlibDecoder::new(&packed[..]).take(most).read_to_end(&mut plain)?;
            self.hosts = Self::decode(&plain[..])?.hosts;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_hosts_come_back_whole_from_a_few_bytes_each() {
        let host = |n: u32| Host {
            name: format!("node{n:05}"),
            slots: 32,
            gpus: vec![0, 1],
            address: format!("10.1.{}.{}:15002", n / 256, n % 256),
        };
        let hosts: Vec<_> = (0..10_000).map(host).collect();
        let packed_hosts = Start::pack_hosts(hosts.clone()).unwrap();
        assert!(packed_hosts.len() < 8 * hosts.len(), "{}", packed_hosts.len());
        let mut cut = Start { packed_hosts: packed_hosts.slice(..1000), ..Start::default() };
        assert!(cut.unpack_hosts().is_err());
        let mut start = Start { packed_hosts, ..Start::default() };
        start.unpack_hosts().unwrap();
        assert_eq!(start, Start { hosts, ..Start::default() });
    }
}
