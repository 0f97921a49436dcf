//! Whether a server that the user names is the one at hand.

use torsion_proto::{
    Code,
    host::{self, MomHome, files},
    wire::batch::Object,
};

use super::{Client, Error};

impl Client {
    /// Refuses any server but the one at hand, so that nothing lands on the wrong cluster.
    /// `wanted` is one or more `HOST[:PORT]`, joined by commas, and overrides the environment.
    pub fn confirm(&mut self, wanted: &str) -> Result<(), Error> {
        if wanted.trim().is_empty() {
            return Ok(());
        }
        let expected = self.expected.take();
        self.check_name(wanted).inspect_err(|_| self.expected = expected)
    }

    fn check_name(&mut self, wanted: &str) -> Result<(), Error> {
        let is_wanted = |name: &str| hosts_in(wanted).any(|host| host::is_same(host, name));
        if is_wanted("localhost") || is_wanted(&host::name()) {
            return Ok(());
        }
        let aliases = files::read_optional(&MomHome::new(self.home.root()).server_name());
        if hosts_in(&aliases.ok().flatten().unwrap_or_default()).any(is_wanted) {
            return Ok(());
        }
        match self.server_name()? {
            actual if is_wanted(&actual) => Ok(()),
            actual => {
                let why = format!("the server is {actual}, not {wanted}");
                Err(Error::Refused(Code::BadHost.because(why)))
            }
        }
    }

    /// The name to send for `NAME[@SERVER]`, or for the server's own name, once that is confirmed.
    pub fn resolve<'a>(&mut self, object: Object, typed: &'a str) -> Result<&'a str, Error> {
        let (name, server) = match object {
            Object::Server => ("", typed.trim_start_matches('@')),
            _ => typed.split_once('@').unwrap_or((typed, "")),
        };
        self.confirm(server).map(|()| name)
    }
}

fn hosts_in(list: &str) -> impl Iterator<Item = &str> {
    let servers = list.split([',', '\n']).map(str::trim).filter(|server| !server.is_empty());
    servers.map(|server| server.split_once(':').map_or(server, |(host, _port)| host))
}
