//! Which queue takes a new job, and with which defaults.

use std::{cmp::Ordering, sync::Arc};

use torsion_proto::{
    Code, Refusal,
    attributes::{QueueAttribute as Q, ServerAttribute as S, Value},
    host,
    resources::{Request, Resource, ResourceList, Shape, Span},
};

use super::{Caller, access::admits};
use crate::state::{QueueEntry, State};

/// A job that gives one of these takes none of them from the defaults.
const SHAPES: [Resource; 3] = [Resource::Nodes, Resource::Procs, Resource::Ncpus];

pub(super) struct Applicant<'a> {
    pub state: &'a State,
    pub caller: &'a Caller,
    pub group: &'a str,
    pub members: u64,
}

impl Applicant<'_> {
    /// The execution queue that takes the job, and its resources with every default filled in.
    pub fn admit(
        &self,
        queue: &str,
        asked: ResourceList,
    ) -> Result<(Arc<str>, ResourceList), Refusal> {
        let (name, unknown) = match queue {
            "" => {
                (self.state.server.text(S::DefaultQueue).unwrap_or_default(), Code::NoDefaultQueue)
            }
            named => (named, Code::UnknownQueue),
        };
        let first = self.state.queues.get(name);
        let first = first.ok_or_else(|| unknown.because("requested queue not found"))?;
        if first.queue.settings.is_on(Q::FromRouteOnly) {
            return Err(self.refuse(
                Code::QueueAccess,
                "queue takes jobs only from a routing queue",
                first,
            ));
        }
        self.check_server_count()?;
        self.enter(first, asked, &mut Vec::new())
    }

    fn enter(
        &self,
        entry: &QueueEntry,
        mut list: ResourceList,
        tried: &mut Vec<Arc<str>>,
    ) -> Result<(Arc<str>, ResourceList), Refusal> {
        let (settings, server) = (&entry.queue.settings, &self.state.server);
        tried.push(entry.queue.name.clone());
        self.check_access(entry)?;
        self.check_counts(entry)?;
        add_defaults(&mut list, settings.resources(Q::ResourcesDefault));
        let is_route = settings.text(Q::Type) == Some("Route");
        let (own_max, server_max) =
            (settings.resources(Q::ResourcesMax), server.resources(S::ResourcesMax));
        if !is_route {
            add_defaults(&mut list, server.resources(S::ResourcesDefault));
            let of_class = self.state.scheduler.policy().default_walltime(&entry.queue.name);
            // Otherwise a job could escape the limit by naming no walltime.
            let limit = [own_max, server_max]
                .into_iter()
                .flatten()
                .find_map(|max| max.span(Resource::Walltime));
            if let (None, Some(limit)) =
                (list.get(Resource::Walltime), of_class.map(Span).or(limit))
            {
                list.set(Resource::Walltime, Value::Span(limit));
            }
        }
        let request = Request::from_resources(&list)?;
        let inherited = (server_max.filter(|_| !is_route).into_iter().flat_map(ResourceList::iter))
            .filter(|(resource, _)| own_max.is_none_or(|own| own.get(*resource).is_none()));
        let maxima = own_max.into_iter().flat_map(ResourceList::iter).chain(inherited);
        check_bounds(&list, &request, maxima, Ordering::Greater)?;
        let minima = settings.resources(Q::ResourcesMin).into_iter().flat_map(ResourceList::iter);
        check_bounds(&list, &request, minima, Ordering::Less)?;
        if is_route {
            return self.route(entry, list, tried);
        }
        if let Some(Value::Nodes(spec)) = list.get(Resource::Nodes) {
            list.set(Resource::NodeCount, Value::Number(spec.node_count() as i64));
        }
        Ok((entry.queue.name.clone(), list))
    }

    fn route(
        &self,
        entry: &QueueEntry,
        list: ResourceList,
        tried: &mut Vec<Arc<str>>,
    ) -> Result<(Arc<str>, ResourceList), Refusal> {
        if !entry.queue.settings.is_on(Q::Started) {
            return Err(self.refuse(Code::QueueDisabled, "routing queue is stopped", entry));
        }
        let mut answers = Vec::new();
        for name in entry.queue.settings.list(Q::RouteDestinations) {
            let name = name.split('@').next().unwrap_or_default();
            if tried.iter().any(|queue| **queue == *name) {
                continue;
            }
            match self.state.queue(name).and_then(|next| self.enter(next, list.clone(), tried)) {
                Ok(admitted) => return Ok(admitted),
                Err(refusal) => answers.push(format!("{name}: {}", refusal.detail)),
            }
        }
        Err(Code::RouteRejected.because(answers.join("; ")))
    }

    fn check_access(&self, entry: &QueueEntry) -> Result<(), Refusal> {
        let (settings, caller) = (&entry.queue.settings, self.caller);
        if !settings.is_on(Q::Enabled) {
            return Err(self.refuse(Code::QueueDisabled, "queue is disabled", entry));
        }
        let is_host = |pattern: &str| host::matches(pattern, &caller.host);
        if settings.is_on(Q::HostAclEnabled) && !admits(settings.list(Q::Hosts), is_host) {
            return Err(self.refuse(Code::BadHost, "host is not in acl_hosts", entry));
        }
        let is_group = |name: &str| {
            let is_member = || caller.account.groups.iter().any(|group| group.name == name);
            name == self.group || (settings.is_on(Q::AnyGroup) && is_member())
        };
        let user = settings.is_on(Q::UserAclEnabled).then(|| caller.is_in(settings.list(Q::Users)));
        let group =
            settings.is_on(Q::GroupAclEnabled).then(|| admits(settings.list(Q::Groups), is_group));
        match (user, group) {
            (Some(true), _) | (_, Some(true)) if settings.is_on(Q::UserOrGroup) => Ok(()),
            (Some(false), _) => {
                Err(self.refuse(Code::Unauthorized, "user is not in acl_users", entry))
            }
            (_, Some(false)) => {
                Err(self.refuse(Code::Unauthorized, "group is not in acl_groups", entry))
            }
            _ => Ok(()),
        }
    }

    fn check_counts(&self, entry: &QueueEntry) -> Result<(), Refusal> {
        let settings = &entry.queue.settings;
        if self.would_pass(settings.count(Q::MaxQueuable), entry.counts.unfinished()) {
            return Err(self.refuse(
                Code::QueueFull,
                "total number of jobs in queue exceeds the queue limit",
                entry,
            ));
        }
        if self.would_pass(settings.count(Q::MaxUserQueuable), self.own_jobs_in(entry)) {
            let why = "total number of current user's jobs exceeds the queue limit";
            return Err(self.refuse(Code::UserQueueFull, why, entry));
        }
        Ok(())
    }

    fn check_server_count(&self) -> Result<(), Refusal> {
        let own = self.state.queues.values().map(|entry| self.own_jobs_in(entry)).sum();
        match self.would_pass(self.state.server.count(S::MaxUserQueuable), own) {
            true => Err(Code::UserQueueFull.because("the server's max_user_queuable is reached")),
            false => Ok(()),
        }
    }

    fn own_jobs_in(&self, entry: &QueueEntry) -> u64 {
        entry.unfinished_by_user.get(self.caller.account.name.as_str()).copied().unwrap_or(0)
    }

    fn would_pass(&self, limit: Option<u32>, present: u64) -> bool {
        limit.is_some_and(|limit| present + self.members > limit.into())
    }

    fn refuse(&self, code: Code, why: &str, entry: &QueueEntry) -> Refusal {
        code.because(format!("{why}: user {}, queue {}", self.caller.requestor(), entry.queue.name))
    }
}

fn add_defaults(list: &mut ResourceList, defaults: Option<&ResourceList>) {
    let has_shape = SHAPES.iter().any(|&shape| list.get(shape).is_some());
    for (resource, value) in defaults.into_iter().flat_map(ResourceList::iter) {
        let is_derived = matches!(resource, Resource::NodeCount | Resource::ProcCount);
        let is_settled = list.get(resource).is_some() || (has_shape && SHAPES.contains(&resource));
        if !is_derived && !is_settled {
            list.set(resource, value.clone());
        }
    }
}

/// Refuses a job whose amount of a resource lies `beyond` its bound.
fn check_bounds<'a>(
    list: &ResourceList,
    request: &Request,
    bounds: impl Iterator<Item = (Resource, &'a Value)>,
    beyond: Ordering,
) -> Result<(), Refusal> {
    let (side, cores) = match beyond {
        Ordering::Greater => ("max", request.cores().most),
        _ => ("min", request.cores().least),
    };
    for (resource, bound) in bounds {
        let amount = match (resource, &request.shape) {
            (Resource::Nodes | Resource::NodeCount, Shape::Parts(parts)) => {
                Some(parts.iter().map(|part| i128::from(part.nodes)).sum())
            }
            (Resource::ProcCount, _) | (Resource::Procs, Shape::Procs { .. }) => Some(cores.into()),
            _ => list.get(resource).and_then(Value::magnitude),
        };
        if amount.zip(bound.magnitude()).is_some_and(|(amount, bound)| amount.cmp(&bound) == beyond)
        {
            let why = format!("cannot satisfy queue {side} {resource} requirement");
            return Err(Code::ExceedsLimits.because(why));
        }
    }
    Ok(())
}
