//! The names of jobs, queues and nodes, as users type them.

use torsion_client::{Client, Error};
use torsion_proto::{
    Code, JobName, limits, node_names,
    wire::batch::{Done, Manage, Object, Setting, Status, change, manage::Verb},
};

/// A name that no table has, for when only the objects' own names matter.
const NO_ATTRIBUTES: &[&str] = &["none"];

/// The names given, or else the empty one, which asks the server for every object.
pub fn or_all(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).chain(names.is_empty().then_some(""))
}

/// The id in `ID[@SERVER]`, once that server is confirmed; None if it is not a job's id.
/// Some clients leave qsub's line break on it.
pub fn job_id<'a>(client: &mut Client, typed: &'a str) -> Result<Option<&'a str>, Error> {
    let (id, server) = typed.trim().split_once('@').unwrap_or((typed.trim(), ""));
    // In Torque the server's name may have a port. Several ids in one word name no job.
    let id = id
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(id, |(id, _)| id);
    match JobName::parse(id).filter(|_| !id.contains(char::is_whitespace)) {
        Some(_) => client.confirm(server).map(|()| Some(id)),
        None => Ok(None),
    }
}

/// The complaint about a word in which `job_id` finds no id.
pub fn malformed(typed: &str) -> String {
    format!("illegally formed job identifier: {typed}")
}

/// The queues or nodes that `typed` stands for: a name, a range of nodes, `:PROPERTY`, or all.
pub fn names(client: &mut Client, object: Object, typed: &str) -> Result<Vec<String>, Error> {
    match selector(client, object, typed)? {
        _ if object == Object::Server => Ok(vec![String::new()]),
        name if name.is_empty() || name.starts_with(':') => {
            let found = client.describe_only(object, name, NO_ATTRIBUTES)?;
            if found.is_empty() && !name.is_empty() {
                let why = format!("no node has the property {}", &name[1..]);
                return Err(Error::Refused(Code::UnknownNode.because(why)));
            }
            Ok(found.into_iter().map(|status| status.name).collect())
        }
        name => expand(object, name),
    }
}

/// Does the same to each, and to many nodes in one commit. A refusal's target says whose it is.
pub fn manage(
    client: &mut Client,
    verb: Verb,
    object: Object,
    names: &[String],
    settings: &[Setting],
) -> Result<Done, Error> {
    let mut all = Done::default();
    for names in names.chunks(if object == Object::Node { limits::NODES_AT_ONCE } else { 1 }) {
        let (verb, object, settings) = (verb.into(), object.into(), settings.into());
        let request = Manage { verb, object, name: names.join(" "), settings };
        match client.change(change::Kind::Manage(request)) {
            Ok(done) => {
                all.refusals.extend(done.refusals);
                all.notices.extend(done.notices);
            }
            Err(Error::Refused(refusal)) => {
                all.refusals.extend(names.iter().map(|name| refusal.clone().on(name)))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(all)
}

/// As `names`, with their attributes.
pub fn describe(client: &mut Client, object: Object, typed: &str) -> Result<Vec<Status>, Error> {
    describe_only(client, object, typed, &[])
}

pub fn describe_only(
    client: &mut Client,
    object: Object,
    typed: &str,
    attributes: &[&str],
) -> Result<Vec<Status>, Error> {
    let mut found = Vec::new();
    for name in expand(object, selector(client, object, typed)?)? {
        found.extend(client.describe_only(object, &name, attributes)?);
    }
    Ok(found)
}

fn selector<'a>(client: &mut Client, object: Object, typed: &'a str) -> Result<&'a str, Error> {
    // Torque's words for whichever server is at hand.
    let own = ["@default", "@active"].iter().find_map(|server| typed.strip_suffix(server));
    Ok(match (object, client.resolve(object, own.unwrap_or(typed))?) {
        (Object::Node, "all" | "ALL" | ":ALL") => "",
        (_, name) => name,
    })
}

fn expand(object: Object, name: &str) -> Result<Vec<String>, Error> {
    match object {
        Object::Node => node_names::expand(name)
            .map_err(|why| Error::Refused(Code::InvalidRequest.because(why))),
        _ => Ok(vec![name.into()]),
    }
}
