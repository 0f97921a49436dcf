//! The users whom the nodes must know.

use std::{collections::HashSet, process::Command};

use itertools::Itertools;
use torsion_client::Client;
use torsion_proto::wire::batch::{ListJobs, reply};

/// Each is looked up on every node.
const MOST: usize = 200;
const ORDINARY_UIDS: std::ops::Range<u32> = 1000..65534;

pub const FIX: &str = "give each user an account by the same name on every host, with useradd or \
                       through LDAP";

pub fn to_look_for(named: &[String], client: &mut Client) -> Vec<String> {
    if !named.is_empty() {
        return named.iter().unique().cloned().collect();
    }
    let listed = Command::new("getent").arg("passwd").output().map(|output| output.stdout);
    let listed = String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned();
    let ordinary = listed.lines().filter_map(ordinary).map(String::from);
    owners(client).into_iter().sorted().chain(ordinary).unique().take(MOST).collect()
}

/// The name in a line of passwd, if it is a person's.
fn ordinary(line: &str) -> Option<&str> {
    let (name, _, uid, _, _, _, shell) = line.split(':').collect_tuple()?;
    let uid: u32 = uid.parse().ok()?;
    // Directory services number their users from far above `nobody`.
    let is_person = ORDINARY_UIDS.contains(&uid) || uid > u16::MAX.into();
    (is_person && !shell.ends_with("/nologin") && !shell.ends_with("/false")).then_some(name)
}

/// A directory service may not list its users, but their jobs name them.
fn owners(client: &mut Client) -> HashSet<String> {
    let mut owners = HashSet::new();
    let listing = ListJobs { columns: vec!["Job_Owner".into()], ..ListJobs::default() };
    let _ = client.list_jobs(listing, |page| {
        let reply::Kind::Table(table) = page else { return };
        owners.extend(table.cells().filter_map(|cell| Some(cell.rsplit_once('@')?.0.to_owned())));
    });
    owners
}
