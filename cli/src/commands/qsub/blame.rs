//! Traces the server's refusal back to the line that caused it.

use itertools::Itertools;
use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, JobAttribute as Job, Settings},
    resources::Resource,
    wire::batch::Setting,
};

use super::{options::Given, settings::Sourced};
use crate::commands::shared::console::Stop;

pub fn explain(refusal: &Refusal, settings: &[Sourced], queue: Option<&Given>) -> Stop {
    let sources = match culprit(refusal, settings) {
        Some(sourced) => sourced.sources.clone(),
        None => Vec::from_iter(queue.filter(|_| is_about_queue(refusal))),
    };
    let note = sources.iter().find_map(|given| given.typography()).unwrap_or_default();
    let stop = Stop::failure(refusal.exit_status(), format!("submit error ({refusal}){note}"));
    match sources.iter().filter_map(|given| given.place.as_ref()).dedup().take(3).join(", ") {
        places if places.is_empty() => stop,
        places => stop.at(places),
    }
}

fn is_about_queue(refusal: &Refusal) -> bool {
    use Code::*;
    [UnknownQueue, QueueDisabled, QueueAccess, RouteRejected, BadHost]
        .into_iter()
        .any(|code| refusal.is(code))
}

fn culprit<'a, 'b>(refusal: &Refusal, settings: &'a [Sourced<'b>]) -> Option<&'a Sourced<'b>> {
    let named = |name: &str| {
        let wanted = Setting::new(name, "");
        settings.iter().find(|Sourced { setting, .. }| {
            setting.name.eq_ignore_ascii_case(&wanted.name)
                && setting.resource.eq_ignore_ascii_case(&wanted.resource)
        })
    };
    let resource = |name: &str| named(&format!("{}.{name}", Job::ResourceList));
    let is_refused_alike = |sourced: &&Sourced| {
        Settings::<Job>::default().change(&sourced.setting).is_err_and(|own| own == *refusal)
    };
    // Torque's words, which scripts match on, do not always name an attribute.
    let by_meaning = || match Code::from_number(refusal.code)? {
        Code::BadArray => named(Job::Array.name()),
        Code::BadGroup => named(Job::GroupList.name()),
        Code::BadUser => named(Job::ProxyUser.name()).or_else(|| named(Job::UserList.name())),
        Code::BadDependency => named(Job::Depend.name()),
        Code::ExceedsLimits | Code::Syntax | Code::BadValue | Code::Unavailable => {
            let words = refusal.detail.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            words.filter_map(Resource::named).find_map(|known| match known {
                Resource::Nodes | Resource::NodeCount | Resource::ProcCount => {
                    ["nodes", "select", "procs", "ncpus", "tasks"].into_iter().find_map(resource)
                }
                _ => resource(known.name()),
            })
        }
        _ => None,
    };
    (settings.iter().find(is_refused_alike))
        .or_else(|| named(&refusal.subject))
        .or_else(|| resource(&refusal.subject))
        .or_else(by_meaning)
}
