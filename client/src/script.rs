//! Reading a script, and undoing what Windows editors do to one.

use std::io::{self, Read};

use itertools::Itertools;
use torsion_proto::{host::files, limits::SCRIPT_BYTES};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    // With room to spare, a usual script takes one read.
    let mut script = Vec::with_capacity(8 << 10);
    source.take(SCRIPT_BYTES as u64 + 1).read_to_end(&mut script)?;
    if script.len() > SCRIPT_BYTES {
        return Err(io::Error::other(format!("a script has at most {SCRIPT_BYTES} bytes")));
    }
    Ok(script)
}

pub fn lines(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    script.split_inclusive(|&byte| byte == b'\n')
}

/// Neither blank nor a comment.
pub fn is_command(line: &[u8]) -> bool {
    line.trim_ascii_start().first().is_some_and(|&byte| byte != b'#')
}

fn is_binary(line: &[u8]) -> bool {
    // No UTF-8 character starts with one of these, but PNG files do.
    matches!(line.first(), Some(0x80..0xa0))
        || line.iter().any(|byte| matches!(byte, 0..=6 | 0x0e..=0x19 | 0x1c..=0x1f | 0x7f))
}

pub fn clean(mut script: Vec<u8>) -> Result<Vec<u8>, String> {
    if script.starts_with(BYTE_ORDER_MARK) {
        script.drain(..BYTE_ORDER_MARK.len());
    }
    if matches!(script[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err("the script is saved as UTF-16 (\"Unicode\"); save it as UTF-8".into());
    }
    if lines(&script).next().is_some_and(is_binary) {
        return Err(" file must be an ascii script".into());
    }
    if files::has_bare_return(&script) {
        return Err(format!("the script cannot be used: {}", files::BARE_RETURN));
    }
    // Where the top of the script has none, a carriage return further down is meant.
    let mut top = lines(&script).take_while_inclusive(|line| !is_command(line));
    if !top.any(|line| line.ends_with(b"\r\n")) {
        drop(top);
        return Ok(script);
    }
    let mut cleaned = Vec::with_capacity(script.len());
    let mut is_payload = false;
    for line in lines(&script) {
        is_payload |= is_binary(line);
        match line.strip_suffix(b"\r\n").filter(|_| !is_payload) {
            Some(text) => cleaned.extend(text.iter().chain(b"\n")),
            None => cleaned.extend(line),
        }
    }
    Ok(cleaned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_text_is_cleaned_up_to_a_payload() {
        let script = b"\xef\xbb\xbf#!/bin/sh\r\necho \xe9\r\nexit\r\n\x1f\x8b\r\nab\r\n";
        let cleaned = b"#!/bin/sh\necho \xe9\nexit\n\x1f\x8b\r\nab\r\n";
        assert_eq!(clean(script.into()).unwrap(), cleaned);
    }

    #[test]
    fn a_unix_script_is_untouched() {
        let script = b"#!/bin/sh\ncat <<E\nGET /\r\nE\n\0";
        assert_eq!(clean(script.into()).unwrap(), script);
    }

    #[test]
    fn programs_and_endless_input_are_refused() {
        assert_eq!(clean(b"\x7fELF\x02".into()), Err(" file must be an ascii script".into()));
        assert!(read_bounded(io::repeat(b'x')).is_err());
    }
}
