//! Fields of the C structures that Torque 2.5 to 4.2 wrote on a 64-bit, little-endian host.

use anyhow::{Context, Result};

/// What an admin can do about one that is laid out in another way.
pub const REMEDY: &str = "if another build of Torque wrote it, start the same build of Torque 5 or \
                          later on a copy of the home, which saves its jobs as XML";

pub fn int(bytes: &[u8], at: usize) -> Result<i32> {
    let field = bytes.get(at..).and_then(<[u8]>::first_chunk).context("it is cut short")?;
    Ok(i32::from_le_bytes(*field))
}

pub fn length(bytes: &[u8], at: usize) -> Result<usize> {
    int(bytes, at)?.try_into().context("a length is below 0")
}

/// Up to its NUL.
pub fn string(bytes: &[u8], at: usize) -> Result<&[u8]> {
    let field = bytes.get(at..).and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
    Ok(field.context("it is cut short")?.to_bytes())
}

pub fn text(bytes: &[u8], at: usize) -> Result<String> {
    Ok(String::from_utf8_lossy(string(bytes, at)?).into())
}
