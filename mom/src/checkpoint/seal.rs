//! Authenticated encryption of a stream, for parts that are kept where a user could change them.
//!
//! A random salt comes first. Each piece that follows is numbered by its nonce, and only the last
//! is short, so none can be moved or left out.

use std::io::{Read, Write};

use anyhow::{Result, anyhow, ensure};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce},
    hkdf::{HKDF_SHA256, Salt},
};
use torsion_proto::host;

const PIECE_BYTES: usize = 1 << 20;
const SALT_BYTES: usize = 32;

/// It can be opened only with the same `secret` and `name`.
pub fn seal(secret: &[u8], name: &str, mut plain: impl Read, mut sealed: impl Write) -> Result<()> {
    let salt = host::random_bytes::<SALT_BYTES>()?;
    let (key, mut piece) = (key(secret, &salt, name)?, Vec::new());
    sealed.write_all(&salt)?;
    for number in 0.. {
        let is_last = !fill(&mut piece, PIECE_BYTES, &mut plain)?;
        key.seal_in_place_append_tag(nonce(number), Aad::empty(), &mut piece)
            .map_err(|_| anyhow!("cannot encrypt"))?;
        sealed.write_all(&piece)?;
        if is_last {
            break;
        }
    }
    Ok(())
}

/// Nothing reaches `plain` before it is known to be genuine.
pub fn open(secret: &[u8], name: &str, mut sealed: impl Read, mut plain: impl Write) -> Result<()> {
    let mut piece = Vec::new();
    fill(&mut piece, SALT_BYTES, &mut sealed)?;
    let key = key(secret, &piece, name)?;
    for number in 0.. {
        let is_last = !fill(&mut piece, PIECE_BYTES + MAX_TAG_LEN, &mut sealed)?;
        let opened = key.open_in_place(nonce(number), Aad::empty(), &mut piece);
        plain
            .write_all(opened.map_err(|_| anyhow!("it has been changed, or is another image"))?)?;
        if is_last {
            break;
        }
    }
    Ok(())
}

/// Returns whether there was that much.
fn fill(piece: &mut Vec<u8>, length: usize, source: impl Read) -> Result<bool> {
    piece.clear();
    Ok(source.take(length as u64).read_to_end(piece)? == length)
}

fn key(secret: &[u8], salt: &[u8], name: &str) -> Result<LessSafeKey> {
    ensure!(!secret.is_empty(), "the server sent no key for it");
    let (secret, name) = (Salt::new(HKDF_SHA256, salt).extract(secret), [name.as_bytes()]);
    let key = secret.expand(&name, &AES_256_GCM).map_err(|_| anyhow!("cannot derive a key"))?;
    Ok(LessSafeKey::new(key.into()))
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_untouched_stream_opens_and_only_under_its_own_key_and_name() {
        const WHOLE: usize = PIECE_BYTES + MAX_TAG_LEN;
        let opened = |secret: &[u8], name, sealed: &[u8]| {
            let mut plain = Vec::new();
            open(secret, name, sealed, &mut plain).ok().map(|()| plain)
        };
        for length in [0, 5, PIECE_BYTES, 2 * PIECE_BYTES + 1] {
            let (plain, mut sealed) = (vec![7; length], Vec::new());
            seal(b"key", "name", &*plain, &mut sealed).unwrap();
            assert!(opened(b"key", "name", &sealed) == Some(plain));
            assert!(opened(b"yek", "name", &sealed).or(opened(b"key", "eman", &sealed)).is_none());

            let mut flipped = sealed.clone();
            flipped[sealed.len() / 2] ^= 1;
            let mut spoiled = vec![flipped, [&sealed[..], &[0]].concat(), Vec::new()];
            if let Some(first_piece) = sealed.get(..SALT_BYTES + WHOLE) {
                spoiled.push(first_piece.into());
                spoiled.push([first_piece, &sealed[SALT_BYTES..]].concat());
            }
            assert!(spoiled.iter().all(|spoiled| opened(b"key", "name", spoiled).is_none()));
        }
    }
}
