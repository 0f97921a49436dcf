//! The host that a program runs on: its homes, files, sockets and accounts, and how a daemon on it
//! serves callers and finds the leading server.

pub mod accounts;
pub mod fairness;
pub mod files;
mod home;
pub mod leader;
mod lock;
pub mod relay;
pub mod serving;
pub mod socket;

use std::time::{SystemTime, UNIX_EPOCH};

pub use home::{MomHome, ServerHome};
pub use lock::PidLock;

use crate::Timestamp;

pub fn name() -> String {
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    name.unwrap_or_else(|| "localhost".into())
}

/// The five fields of `uname`.
pub fn uname() -> String {
    let Ok(name) = nix::sys::utsname::uname() else { return String::new() };
    let parts = [name.sysname(), name.nodename(), name.release(), name.version(), name.machine()];
    parts.map(|part| part.to_string_lossy()).join(" ")
}

/// Whether two names are the same host, where either may lack its domain.
pub fn is_same(a: &str, b: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split_at_checked(short.len()).is_some_and(|(head, domain)| {
            head.eq_ignore_ascii_case(short) && (domain.is_empty() || domain.starts_with('.'))
        })
    };
    is_short_for(a, b) || is_short_for(b, a)
}

/// Whether `host` fits `pattern`: a name, `*`, or `*.domain`.
pub fn matches(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => host.to_ascii_lowercase().ends_with(&suffix.to_ascii_lowercase()),
        None => is_same(pattern, host),
    }
}

/// From a list of `VALUE[@HOST]`, the value for `host`, or else the first that names no host.
pub fn choose_for<'a>(list: &'a [String], host: &str) -> Option<&'a str> {
    let mut for_hosts = list.iter().filter_map(|item| item.split_once('@'));
    let own = for_hosts.find(|(_, named)| is_same(named, host)).map(|(value, _)| value);
    own.or_else(|| list.iter().map(String::as_str).find(|item| !item.contains('@')))
}

/// Each as `HOST:PORT`, from a list that may leave the ports out.
pub fn server_list(text: &str) -> impl Iterator<Item = String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    names.map(|name| match name.contains(':') {
        true => name.to_owned(),
        false => format!("{name}:{}", crate::DEFAULT_PORT),
    })
}

/// Daemons hold a descriptor for each node, command or job, and the usual soft limit is 1024.
pub fn raise_open_file_limit() -> nix::Result<()> {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (_, hard) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, hard, hard)
}

pub fn now() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as Timestamp)
}

pub fn random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes)
}
