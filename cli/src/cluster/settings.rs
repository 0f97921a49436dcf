//! What a new server is given, so that a first job runs.

use anyhow::{Context, Result};
use torsion_client::Client;
use torsion_proto::wire::batch::{Manage, Object, Setting, change, manage::Verb};

/// Gives a new server the queue `batch`, and `more` settings. Returns whether it was new.
pub fn furnish(client: &mut Client, more: &[(&str, &str)]) -> Result<bool> {
    // A cluster that has only lost its last queue keeps its settings.
    let has_default =
        client.describe(Object::Server, "")?.iter().any(|s| s.get("default_queue").is_some());
    if has_default || !client.describe(Object::Queue, "")?.is_empty() {
        return Ok(false);
    }
    let server = [("scheduling", "True"), ("default_queue", "batch"), ("query_other_jobs", "True")];
    manage(client, Verb::Set, Object::Server, "", &[&server, more].concat())?;
    let queue = [
        ("queue_type", "Execution"),
        ("resources_default.walltime", "01:00:00"),
        ("resources_default.nodes", "1"),
        ("enabled", "True"),
        ("started", "True"),
    ];
    manage(client, Verb::Create, Object::Queue, "batch", &queue).map(|()| true)
}

pub fn manage(
    client: &mut Client,
    verb: Verb,
    object: Object,
    name: &str,
    settings: &[(&str, &str)],
) -> Result<()> {
    let settings = settings.iter().map(|(name, value)| Setting::new(name, *value)).collect();
    let manage = Manage { verb: verb.into(), object: object.into(), name: name.into(), settings };
    client.change(change::Kind::Manage(manage)).with_context(|| format!("cannot set up {name}"))?;
    Ok(())
}

/// The items of an attribute that is a list.
pub fn items(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}
