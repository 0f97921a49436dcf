//! Messages outside gRPC: a four-byte big-endian length, then that much protobuf.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
};

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{host::socket, limits::MESSAGE_BYTES};

/// A length is only a claim: memory beyond this is taken as the bytes arrive.
const TRUSTED_LENGTH: usize = 256 << 10;

pub fn encode(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend((length as u32).to_be_bytes());
    // A Vec grows as needed, so this cannot fail.
    let _ = message.encode(&mut frame);
    frame
}

pub fn write(stream: &UnixStream, message: &impl Message) -> io::Result<()> {
    socket::send_all(stream, &encode(message))
}

pub fn read<M: Message + Default>(reader: &mut impl Read) -> io::Result<M> {
    let mut header = [0; 4];
    reader.read_exact(&mut header)?;
    let length = length_in(header, MESSAGE_BYTES)?;
    let mut body = Vec::with_capacity(length.min(TRUSTED_LENGTH));
    reader.take(length as u64).read_to_end(&mut body)?;
    Ok(M::decode(whole(length, body)?)?)
}

pub async fn read_async<M: Message + Default>(
    reader: &mut (impl AsyncRead + Unpin),
) -> io::Result<M> {
    read_within(reader, MESSAGE_BYTES).await
}

pub async fn read_within<M: Message + Default>(
    reader: &mut (impl AsyncRead + Unpin),
    most: usize,
) -> io::Result<M> {
    let length = read_length(reader, most).await?;
    Ok(M::decode(read_body(reader, length).await?)?)
}

pub async fn read_length(reader: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<usize> {
    let mut header = [0; 4];
    reader.read_exact(&mut header).await?;
    length_in(header, most)
}

pub async fn read_body(reader: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Bytes> {
    let mut body = Vec::with_capacity(length.min(TRUSTED_LENGTH));
    reader.take(length as u64).read_to_end(&mut body).await?;
    whole(length, body)
}

fn length_in(header: [u8; 4], most: usize) -> io::Result<usize> {
    let length = u32::from_be_bytes(header) as usize;
    if length > most {
        let complaint = format!("a message of {length} bytes is over the limit of {most}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, complaint));
    }
    Ok(length)
}

fn whole(length: usize, body: Vec<u8>) -> io::Result<Bytes> {
    if body.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(body.into())
}
