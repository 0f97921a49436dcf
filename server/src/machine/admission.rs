//! Which queue takes a job, and with which defaults.

use std::{cmp::Ordering, sync::Arc};

use torsion_proto::{
    Code, Refusal,
    attributes::{JobAttribute, QueueAttribute as Q, ServerAttribute as S, Settings, Value},
    host,
    resources::{Request, Resource, ResourceList, Shape, Span, add_up_chunks},
};

use super::access::admits;
use crate::{
    model::{Job, JobTypes},
    state::{Entry, QueueEntry, State},
};

/// A job that gives one of these takes none of them from the defaults.
pub(super) const SHAPES: [Resource; 5] =
    [Resource::Nodes, Resource::Procs, Resource::Ncpus, Resource::Select, Resource::Tasks];

pub(super) struct Applicant<'a> {
    pub state: &'a State,
    pub user: &'a str,
    pub host: &'a str,
    pub group: &'a str,
    /// All of the user's, for `acl_group_sloppy`.
    pub groups: &'a [String],
    pub settings: &'a Settings<JobAttribute>,
    pub members: u64,
    pub is_held: bool,
    pub is_deferred: bool,
    /// The queue that counts the job already.
    pub present: Option<&'a str>,
}

pub(super) struct Admitted {
    pub queue: Arc<str>,
    /// With the queue's defaults filled in.
    pub list: ResourceList,
    pub is_en_route: bool,
}

impl<'a> Applicant<'a> {
    pub fn of(state: &'a State, entry: &'a Entry, job: &'a Job) -> Self {
        Self {
            state,
            user: &job.who().user,
            host: &job.origin.host,
            group: &job.who().group,
            groups: &job.particulars().groups,
            settings: &job.settings,
            members: entry.pending.len(),
            is_held: entry.is_blocked() || (&entry.pending - &entry.job.held()).is_empty(),
            is_deferred: job.deferred,
            present: Some(&job.who().queue),
        }
    }

    /// A job stays in a routing queue only if some destination may take it later.
    pub fn admit(&self, queue: &str, asked: ResourceList) -> Result<Admitted, Refusal> {
        let (name, unknown) = match queue {
            "" => {
                (self.state.server.text(S::DefaultQueue).unwrap_or_default(), Code::NoDefaultQueue)
            }
            named => (named, Code::UnknownQueue),
        };
        let not_found = || format!("requested queue not found{}", self.state.advice_on_queue(name));
        let first = self.state.queues.get(name).ok_or_else(|| unknown.because(not_found()))?;
        self.check_server_count()?;
        let list = self.qualify_directly(first, asked)?;
        self.check_room(first, true)?;
        let passed = if first.queue.is_route() { self.pass_on(first, list.clone())? } else { None };
        let queue = first.queue.name.clone();
        let staying = Admitted { queue, list, is_en_route: first.queue.is_route() };
        Ok(passed.filter(|_| self.may_leave(first)).unwrap_or(staying))
    }

    /// Into just this queue, with its defaults but without its checks.
    pub fn readmit(&self, queue: &str, asked: ResourceList) -> Result<Admitted, Refusal> {
        let entry = self.state.queue(queue)?;
        let list = self.resources_in(entry, asked, false)?;
        Ok(Admitted { queue: entry.queue.name.clone(), list, is_en_route: entry.queue.is_route() })
    }

    /// As `qualify`, for a job that no routing queue has sent.
    pub fn qualify_directly(
        &self,
        entry: &QueueEntry,
        list: ResourceList,
    ) -> Result<ResourceList, Refusal> {
        if entry.queue.settings.is_on(Q::FromRouteOnly) {
            let why = "queue takes jobs only from a routing queue";
            return Err(self.refuse(Code::QueueAccess, why, entry));
        }
        if !entry.queue.settings.is_on(Q::Enabled) {
            return Err(self.refuse(Code::QueueDisabled, "queue is disabled", entry));
        }
        self.qualify(entry, list)
    }

    /// The checks whose outcome waiting would not change.
    pub fn qualify(&self, entry: &QueueEntry, list: ResourceList) -> Result<ResourceList, Refusal> {
        self.check_lists(entry)?;
        self.check_types(entry)?;
        self.check_room(entry, false)?;
        self.resources_in(entry, list, true)
    }

    /// Whether a routing queue would let the job go now.
    pub fn may_leave(&self, route: &QueueEntry) -> bool {
        let settings = &route.queue.settings;
        settings.is_on(Q::Started)
            && (!self.is_held || settings.is_on(Q::RouteHeld))
            && (!self.is_deferred || settings.is_on(Q::RouteWaiting))
    }

    /// The execution queue that a routing queue leads to; `None` if one may take the job later.
    pub fn pass_on(
        &self,
        route: &QueueEntry,
        list: ResourceList,
    ) -> Result<Option<Admitted>, Refusal> {
        self.route(route, list, &mut vec![route.queue.name.clone()])
    }

    fn route(
        &self,
        route: &QueueEntry,
        list: ResourceList,
        tried: &mut Vec<Arc<str>>,
    ) -> Result<Option<Admitted>, Refusal> {
        let (mut answers, mut has_hope) = (Vec::new(), false);
        for name in route.queue.settings.list(Q::RouteDestinations) {
            let name = name.split('@').next().unwrap_or_default();
            if tried.iter().any(|queue| **queue == *name) {
                continue;
            }
            match self.state.queue(name).and_then(|next| self.enter(next, list.clone(), tried)) {
                Ok(Some(admitted)) => return Ok(Some(admitted)),
                Ok(None) => has_hope = true,
                Err(refusal) => answers.push(format!("{name}: {}", refusal.detail)),
            }
        }
        has_hope.then_some(None).ok_or_else(|| Code::RouteRejected.because(answers.join("; ")))
    }

    fn enter(
        &self,
        entry: &QueueEntry,
        list: ResourceList,
        tried: &mut Vec<Arc<str>>,
    ) -> Result<Option<Admitted>, Refusal> {
        tried.push(entry.queue.name.clone());
        let list = self.qualify(entry, list)?;
        let is_open =
            entry.queue.settings.is_on(Q::Enabled) && self.check_room(entry, true).is_ok();
        if entry.queue.is_route() {
            return Ok(self
                .route(entry, list, tried)?
                .filter(|_| is_open && self.may_leave(entry)));
        }
        Ok(is_open.then(|| Admitted { queue: entry.queue.name.clone(), list, is_en_route: false }))
    }

    /// Fills in the queue's defaults and, if the job `is_bound` by them, checks its limits.
    pub fn resources_in(
        &self,
        entry: &QueueEntry,
        mut list: ResourceList,
        is_bound: bool,
    ) -> Result<ResourceList, Refusal> {
        let (settings, server, is_route) =
            (&entry.queue.settings, &self.state.server, entry.queue.is_route());
        add_defaults(&mut list, settings.resources(Q::ResourcesDefault));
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
        add_up_chunks(&mut list);
        let request = Request::from_resources(&list)?;
        if is_bound {
            let inherited =
                (server_max.filter(|_| !is_route).into_iter().flat_map(ResourceList::iter))
                    .filter(|(resource, _)| own_max.is_none_or(|own| own.get(*resource).is_none()));
            let maxima = own_max.into_iter().flat_map(ResourceList::iter).chain(inherited);
            check_bounds(&list, &request, maxima, Ordering::Greater)?;
            let minima =
                settings.resources(Q::ResourcesMin).into_iter().flat_map(ResourceList::iter);
            check_bounds(&list, &request, minima, Ordering::Less)?;
            check_features(&list, settings.list(Q::FeaturesRequired))?;
        }
        if let Some(Value::Nodes(spec)) = list.get(Resource::Nodes) {
            list.set(Resource::NodeCount, Value::Number(spec.node_count() as i64));
        }
        Ok(list)
    }

    pub fn check_lists(&self, entry: &QueueEntry) -> Result<(), Refusal> {
        let settings = &entry.queue.settings;
        let is_on = |own, server| settings.flag(own).unwrap_or(self.state.server.is_on(server));
        let is_host = |pattern: &str| host::matches(pattern, self.host);
        if settings.is_on(Q::HostAclEnabled) && !admits(settings.list(Q::Hosts), is_host) {
            return Err(self.refuse(Code::BadHost, "host is not in acl_hosts", entry));
        }
        let is_user = |listed: &str| {
            let (user, host) = listed.split_once('@').unwrap_or((listed, "*"));
            (user == "*" || user == self.user) && is_host(host)
        };
        let is_group = |name: &str| {
            name == self.group
                || (is_on(Q::AnyGroup, S::AnyGroup) && self.groups.iter().any(|own| own == name))
        };
        let user =
            settings.is_on(Q::UserAclEnabled).then(|| admits(settings.list(Q::Users), is_user));
        let group =
            settings.is_on(Q::GroupAclEnabled).then(|| admits(settings.list(Q::Groups), is_group));
        match (user, group) {
            (Some(true), _) | (_, Some(true)) if is_on(Q::UserOrGroup, S::UserOrGroup) => Ok(()),
            (Some(false), _) => {
                Err(self.refuse(Code::Unauthorized, "user is not in acl_users", entry))
            }
            (_, Some(false)) => {
                Err(self.refuse(Code::Unauthorized, "group is not in acl_groups", entry))
            }
            _ => Ok(()),
        }
    }

    pub fn check_types(&self, entry: &QueueEntry) -> Result<(), Refusal> {
        let disallowed = entry.queue.settings.list(Q::DisallowedTypes);
        let mut types = JobTypes::of(self.settings).iter();
        match types.find(|(name, _)| disallowed.iter().any(|listed| listed == name)) {
            Some((name, code)) => Err(self.refuse(code, &format!("{name} is disallowed"), entry)),
            None => Ok(()),
        }
    }

    /// Whether the queue has room now, or else would have if it were empty.
    fn check_room(&self, entry: &QueueEntry, is_now: bool) -> Result<(), Refusal> {
        let settings = &entry.queue.settings;
        let is_counted = is_now && self.present != Some(&entry.queue.name);
        let (all, own) =
            if is_counted { (entry.counts.unfinished(), self.own_jobs_in(entry)) } else { (0, 0) };
        if self.would_pass(settings.count(Q::MaxQueuable), all) {
            let why = "total number of jobs in queue exceeds the queue limit";
            return Err(self.refuse(Code::QueueFull, why, entry));
        }
        if self.would_pass(settings.count(Q::MaxUserQueuable), own) {
            let why = "total number of current user's jobs exceeds the queue limit";
            return Err(self.refuse(Code::UserQueueFull, why, entry));
        }
        Ok(())
    }

    fn check_server_count(&self) -> Result<(), Refusal> {
        let limit = self.state.server.count(S::MaxUserQueuable).filter(|_| self.present.is_none());
        let own = self.state.queues.values().map(|entry| self.own_jobs_in(entry)).sum();
        match self.would_pass(limit, own) {
            true => Err(Code::UserQueueFull.because("the server's max_user_queuable is reached")),
            false => Ok(()),
        }
    }

    fn own_jobs_in(&self, entry: &QueueEntry) -> u64 {
        entry.unfinished_by_user.get(self.user).copied().unwrap_or(0)
    }

    fn would_pass(&self, limit: Option<u32>, present: u64) -> bool {
        limit.is_some_and(|limit| present + self.members > limit.into())
    }

    fn refuse(&self, code: Code, why: &str, entry: &QueueEntry) -> Refusal {
        code.because(format!("{why}: user {}@{}, queue {}", self.user, self.host, entry.queue.name))
    }
}

/// Fills in what the job's `-c` leaves to its queue and the server.
pub(super) fn settle_checkpoints(
    state: &State,
    queue: &str,
    settings: &mut Settings<JobAttribute>,
) {
    let Some(queue) = state.queues.get(queue).map(|entry| &entry.queue.settings) else { return };
    let mut request = settings.checkpoint(JobAttribute::Checkpoint).cloned().unwrap_or_default();
    if let Some(defaults) = queue.checkpoint(Q::CheckpointDefaults) {
        request = request.or(defaults);
    }
    if !request.is_wanted() {
        return;
    }
    let directory =
        queue.text(Q::CheckpointDirectory).or(state.server.text(S::CheckpointDirectory));
    request.directory = request.directory.or(directory.map(Into::into));
    if request.periodic || request.interval.is_some() {
        request.interval = request.interval.max(queue.count(Q::CheckpointMin).filter(|&m| m > 0));
    }
    settings.set(JobAttribute::Checkpoint, Value::Checkpoint(Box::new(request)));
}

fn check_features(list: &ResourceList, required: &[String]) -> Result<(), Refusal> {
    let asked = list.text(Resource::Feature).unwrap_or_default().split(':');
    match required.iter().find(|feature| !asked.clone().any(|own| own == *feature)) {
        Some(feature) => {
            Err(Code::ExceedsLimits.because(format!("the queue requires -l feature={feature}")))
        }
        None => Ok(()),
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
            (Resource::Nodes | Resource::NodeCount, Shape::Parts(parts) | Shape::Chunks(parts)) => {
                Some(parts.iter().map(|part| i128::from(part.nodes)).sum())
            }
            (Resource::ProcCount, _) | (Resource::Procs, Shape::Procs { .. }) => Some(cores.into()),
            (Resource::Ncpus, _) if list.get(Resource::Select).is_some() => Some(cores.into()),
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
