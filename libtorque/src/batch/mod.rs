//! The batch API, as safe code on the commands' client: connections, and how a call fails.

pub mod changes;
pub mod listings;
pub mod names;

use std::{collections::BTreeMap, ffi::c_int, path::Path, sync::Arc};

use parking_lot::Mutex;
use torsion_client::{Client, Error};
use torsion_proto::{Code, Refusal, limits, wire::batch::Setting};

/// One element of an `attrl` or `attropl` list. NULL and empty strings are alike.
pub struct Entry {
    pub name: String,
    pub resource: String,
    pub value: Vec<u8>,
    /// Callers often leave it unset where it has no meaning.
    pub operator: c_int,
}

/// The values of `enum batch_op`.
mod operator {
    use std::ffi::c_int;

    pub const SET: c_int = 0;
    pub const UNSET: c_int = 1;
    pub const INCR: c_int = 2;
    pub const DECR: c_int = 3;
    pub const EQ: c_int = 4;
    pub const NE: c_int = 5;
    pub const GE: c_int = 6;
    pub const GT: c_int = 7;
    pub const LE: c_int = 8;
    pub const LT: c_int = 9;
}

impl Entry {
    fn setting(&self) -> Result<Setting, Failure> {
        let value = str::from_utf8(&self.value)
            .map_err(|_| Code::BadValue.because("it is not UTF-8 text").about(&self.name))?;
        let setting = Setting::new(&self.name, value);
        Ok(match self.resource.is_empty() {
            true => setting,
            false => Setting { resource: self.resource.clone(), ..setting },
        })
    }
}

pub enum Failure {
    Refused(Refusal),
    /// Torque returns the number of these, but leaves it out of `pbs_errno`.
    Missing(&'static str),
}

impl Failure {
    pub fn refusal(&self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal.clone(),
            Self::Missing(what) => Code::InvalidRequest.because(format!("{what} is missing")),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(match error {
            Error::Refused(refusal) => refusal,
            // Callers answer this one by connecting anew and asking again...
            Error::Unreachable { .. } => Code::Protocol.because(error.to_string()),
            // ...which here could submit a job twice.
            Error::OutcomeUnknown(_) => Code::Timeout.because(error.to_string()),
        })
    }
}

struct Connection {
    client: Client,
    complaint: Option<String>,
}

/// Calls on one connection take turns; those on different ones do not wait for each other.
static CONNECTIONS: Mutex<BTreeMap<c_int, Arc<Mutex<Connection>>>> = Mutex::new(BTreeMap::new());

pub const MOST_CONNECTIONS: c_int = limits::CONNECTIONS_PER_USER as c_int;

/// The handle, and the server's name. `installed` is the directory that the library is in.
pub fn connect(wanted: &str, installed: Option<&Path>) -> Result<(c_int, String), Code> {
    let mut client = Client::beside(installed);
    let name = client.confirm(wanted).and_then(|()| client.server_name());
    let name = name.map_err(|error| match error {
        Error::Refused(refusal) => Code::from_number(refusal.code).unwrap_or(Code::Protocol),
        _ => Code::ServerNotFound,
    })?;
    let mut open = CONNECTIONS.lock();
    // Some callers take 0 for a failure.
    let handle = (1..=MOST_CONNECTIONS).find(|handle| !open.contains_key(handle));
    let handle = handle.ok_or(Code::NoConnections)?;
    open.insert(handle, Arc::new(Mutex::new(Connection { client, complaint: None })));
    Ok((handle, name))
}

pub fn disconnect(handle: c_int) {
    CONNECTIONS.lock().remove(&handle);
}

fn connection(handle: c_int) -> Option<Arc<Mutex<Connection>>> {
    CONNECTIONS.lock().get(&handle).cloned()
}

pub fn on<T>(
    handle: c_int,
    call: impl FnOnce(&mut Client) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let connection = connection(handle).ok_or(Refusal::from(Code::InvalidRequest))?;
    let mut connection = connection.lock();
    let outcome = call(&mut connection.client);
    connection.complaint = outcome.as_ref().err().map(|failure| failure.refusal().to_string());
    outcome
}

/// Why the connection's last call failed.
pub fn complaint(handle: c_int) -> Option<String> {
    connection(handle)?.lock().complaint.clone()
}
