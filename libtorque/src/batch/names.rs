//! Strings that the library owns. A caller may keep one for ever, so none is freed.

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString, c_int},
    path::Path,
    time::Duration,
};

use nix::errno::Errno;
use parking_lot::Mutex;
use torsion_client::{Client, default_servers};
use torsion_proto::{Code, host};

pub fn kept(text: &str) -> &'static CStr {
    static KEPT: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let text = CString::new(text).unwrap_or_default();
    let mut all = KEPT.lock();
    all.get(text.as_c_str()).copied().unwrap_or_else(|| {
        let text = Box::leak(text.into_boxed_c_str());
        all.insert(text);
        text
    })
}

/// Joined by commas. If the server does not answer, this host's name will do to reach it later.
pub fn servers(installed: Option<&Path>) -> String {
    let asked = || Client::beside(installed).with_patience(Duration::ZERO).server_name().ok();
    default_servers().or_else(asked).unwrap_or_else(host::name)
}

pub fn of_error(number: c_int) -> &'static CStr {
    kept(match number.try_into().ok().and_then(Code::from_number) {
        Some(code) => code.text(),
        None if number == 0 => "no error",
        None => Errno::from_raw(number).desc(),
    })
}
