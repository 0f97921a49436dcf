//! The names of the server, its queues and its nodes, as users type them.

use torsion_proto::{Code, host, wire::batch::Object};

use torsion_client::{Client, Error};

pub fn name(client: &mut Client) -> Result<String, Error> {
    Ok(client.describe(Object::Server, "")?.pop().unwrap_or_default().name)
}

/// Refuses any server but the one at hand, so that nothing lands on the wrong cluster.
fn confirm(client: &mut Client, wanted: &str) -> Result<(), Error> {
    let wanted = wanted.split_once(':').map_or(wanted, |(host, _port)| host);
    if matches!(wanted, "" | "localhost") || host::is_same(wanted, &host::name()) {
        return Ok(());
    }
    let actual = name(client)?;
    if host::is_same(wanted, &actual) {
        return Ok(());
    }
    Err(Error::Refused(Code::BadHost.because(format!("the server is {actual}, not {wanted}"))))
}

/// The name to send for `NAME[@SERVER]`, or for the server's own name, once that is confirmed.
pub fn resolve<'a>(client: &mut Client, object: Object, typed: &'a str) -> Result<&'a str, Error> {
    let (name, server) = match object {
        Object::Server => ("", typed.trim_start_matches('@')),
        _ => typed.split_once('@').unwrap_or((typed, "")),
    };
    confirm(client, server).map(|()| name)
}

/// The names given, or else the empty one, which asks the server for every object.
pub fn or_all(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).chain(names.is_empty().then_some(""))
}

/// The names of the objects that `pattern` describes.
pub fn names(client: &mut Client, object: Object, pattern: &str) -> Result<Vec<String>, Error> {
    Ok(client.describe(object, pattern)?.into_iter().map(|status| status.name).collect())
}
