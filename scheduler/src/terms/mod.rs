//! What the policy comes to for the jobs of one owner, queue and set of wishes. It is worked out
//! once, so that a pass looks up no name.

mod access;
mod job;
mod rules;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use access::Zone;
use itertools::Itertools;
pub use job::nominal_walltime;
pub(crate) use job::{Job, Size};
pub(crate) use rules::Rule;
use strum::VariantArray;

use crate::{
    Component, Credentials, Factor, Flag, Kind, Name, Policy, Queue, Reason, RestartSite,
    RunLimits, Share, Sharing, Stage, Target, Wishes,
    ledger::{AccountId, Ledger},
    policy::{CredentialPolicy, DEFAULT, HostPattern, Service, Weight, Yielding},
    queue::digest,
};

/// Everything that terms are worked out from.
#[derive(Debug, Clone, Default)]
pub(crate) struct Site {
    pub policy: Policy,
    pub queues: BTreeMap<Name, Queue>,
    pub limits: RunLimits,
    /// Whether it makes a difference to the jobs behind that a job without a booking is blocked.
    pub order_matters: bool,
    /// For a QOS with no weights of its own. A pass reads it for every owner, so they share it.
    formula: Formula,
    /// Every limit on idle jobs counts within one credential of this kind.
    idle_kind: Option<Kind>,
}

impl Site {
    pub fn set_policy(&mut self, policy: Policy) {
        self.formula = formula(&policy, Service::default());
        let binds_within = |kind| {
            let mut idle = policy.limits().filter(|(_, limit)| limit.stage == Stage::Idle);
            idle.all(|(owner, limit)| owner == Some(kind) || limit.subject().2 == Some(kind))
        };
        self.idle_kind = Kind::VARIANTS.iter().copied().find(|&kind| binds_within(kind));
        self.order_matters = !policy.backfills_in_order() || policy.gives(Flag::NoBf);
        self.policy = policy;
    }
}

type Formula = Arc<[(Component, Weight, Vec<(Factor, Weight)>)]>;

#[derive(Debug)]
pub(crate) struct Terms {
    pub who: Credentials,
    pub wishes: Wishes,
    /// Why these jobs may not run at all.
    pub barred: Option<Reason>,
    pub queue_started: bool,
    credentials: [Option<Credential>; Kind::VARIANTS.len()],
    pub user: AccountId,
    /// Every account that these jobs are charged to.
    pub accounts: Vec<AccountId>,
    pub rules: Vec<Rule>,
    pub has_idle_limit: bool,
    /// Jobs of different circles share no idle limit.
    pub idle_circle: AccountId,
    /// The parts of the priority that have any weight.
    pub formula: Formula,
    pub service: Service,
    pub flags: BTreeSet<Flag>,
    /// One of the flags, which every pass asks of every line.
    pub is_preemptor: bool,
    pub preemption: Yielding,
    /// Its place among the reservation buckets, if its QOS is in one.
    pub bucket: Option<usize>,
    /// A job runs within one of these, the first if it can.
    pub zones: Vec<Zone>,
    pub sharing: Sharing,
    pub hosts: Option<HostPattern>,
    pub features: Vec<String>,
    pub cores_per_node: Option<u32>,
    /// Generic resources: for the whole job, and on each of its nodes.
    pub floating: Vec<(Name, u32)>,
    pub local: Vec<(Name, u32)>,
    /// A digest of all that decides what a node offers these jobs, but for whose they are.
    pub node_rules: u64,
}

#[derive(Debug)]
pub(crate) struct Credential {
    pub name: Name,
    pub account: AccountId,
    pub priority: f64,
    pub target: Option<Target>,
}

/// A job's credentials, with the policy's entries for them.
struct Holder<'a> {
    policy: &'a Policy,
    names: Vec<(Kind, Name)>,
}

impl<'a> Holder<'a> {
    fn name(&self, kind: Kind) -> Option<&Name> {
        self.names.iter().find(|(known, _)| *known == kind).map(|(_, name)| name)
    }

    fn entries(&self, kind: Kind) -> impl Iterator<Item = &'a CredentialPolicy> + Clone {
        self.name(kind).into_iter().flat_map(move |name| self.policy.entries(kind, name))
    }

    fn all_entries(&self) -> impl Iterator<Item = &'a CredentialPolicy> {
        Kind::VARIANTS.iter().flat_map(|&kind| self.entries(kind)).chain([&self.policy.system])
    }
}

impl Terms {
    pub fn new(site: &Site, who: Credentials, wishes: Wishes, ledger: &mut Ledger) -> Self {
        let policy = &site.policy;
        let queue = site.queues.get(&who.queue).copied().unwrap_or_default();
        let names = [(Kind::User, &who.user), (Kind::Group, &who.group), (Kind::Class, &who.queue)];
        let mut holder = Holder { policy, names: names.map(|(k, name)| (k, name.clone())).into() };

        // A job that is barred still gets terms: it may be running since before the rule came.
        let mut barred = None;
        let mut bar = |reason| barred = barred.take().or(Some(reason));
        let account = holder.account(who.account.as_ref()).map_err(&mut bar).unwrap_or_default();
        holder.names.extend(account.map(|name| (Kind::Account, name)));
        let qos = holder.qos(wishes.qos.as_ref()).map_err(&mut bar).unwrap_or_default();
        holder.names.push((Kind::Qos, qos.unwrap_or_else(|| DEFAULT.into())));
        let zones = holder.zones(&wishes).map_err(&mut bar).unwrap_or_default();
        let resources = access::resources(policy, &wishes).map_err(&mut bar).unwrap_or_default();
        let (floating, local) =
            resources.into_iter().partition(|(name, _)| policy.nodes.floating.contains_key(name));

        let credentials: [Option<Credential>; Kind::VARIANTS.len()] =
            std::array::from_fn(|index| {
                let kind = Kind::VARIANTS[index];
                let name = holder.name(kind)?.clone();
                let own = policy.credentials.get(&kind).and_then(|all| all.get(&name)?.priority);
                let from_qmgr =
                    (kind == Kind::Class && queue.priority != 0).then_some(queue.priority);
                let priority = own.or(from_qmgr.map(|priority| priority as f64));
                let priority = priority.or_else(|| holder.entries(kind).find_map(|e| e.priority));
                Some(Credential {
                    account: ledger.open(vec![(kind, name.clone())]),
                    name,
                    priority: priority.unwrap_or(0.0),
                    target: holder.entries(kind).find_map(|entry| entry.target),
                })
            });
        let given = holder.all_entries().flat_map(|entry| &entry.flags).copied();
        let flags: BTreeSet<_> =
            given.chain(wishes.volunteers.then_some(Flag::Preemptee)).collect();
        let rules = rules::collect(&holder, &flags, queue.limits, site.limits, ledger);
        let own = credentials.iter().flatten().map(|credential| credential.account);
        let accounts = own.chain(rules.iter().map(|rule| rule.account)).chain([AccountId::SYSTEM]);
        let service = holder.entries(Kind::Qos).next().map(|qos| qos.service).unwrap_or_default();
        let in_bucket = |qos: &Name| holder.name(Kind::Qos) == Some(qos);

        let class = || holder.entries(Kind::Class).filter(|_| !policy.nodes.pooled);
        let yielding = policy.preemption;
        let dedicated = flags.contains(&Flag::Dedicated).then_some(Sharing::SingleJob);
        let sharing = [Some(wishes.sharing), dedicated, class().find_map(|entry| entry.sharing)];
        let sharing = sharing.into_iter().flatten().filter(|_| !policy.nodes.pooled).max();
        let circle = site.idle_kind.and_then(|kind| credentials[kind as usize].as_ref());
        let has_own_weights = service.queue_time_weight != 0.0 || service.expansion_weight != 0.0;
        let confinement = (&wishes.reservation, flags.contains(&Flag::UseReserved));
        let images = (wishes.needs_checkpoints, &wishes.restart);
        Self {
            node_rules: digest((
                &who.queue,
                &zones,
                sharing,
                &floating,
                &local,
                confinement,
                images,
            )),
            idle_circle: circle.map_or(AccountId::SYSTEM, |credential| credential.account),
            barred,
            is_preemptor: flags.contains(&Flag::Preemptor),
            preemption: Yielding {
                method: holder
                    .entries(Kind::Qos)
                    .find_map(|qos| qos.method)
                    .unwrap_or(yielding.method),
                least_run: (holder.entries(Kind::Qos).find_map(|qos| qos.least_run))
                    .unwrap_or(yielding.least_run),
            },
            queue_started: queue.started,
            user: ledger.open(vec![(Kind::User, who.user.clone())]),
            accounts: accounts.unique().collect(),
            has_idle_limit: rules.iter().any(|rule| rule.limit.stage == Stage::Idle),
            formula: if has_own_weights { formula(policy, service) } else { site.formula.clone() },
            bucket: policy.bookings.buckets.values().position(|b| b.qos.iter().any(in_bucket)),
            sharing: sharing.unwrap_or_default(),
            hosts: class().find_map(|entry| entry.hosts.clone()),
            features: class().find_map(|entry| entry.features.clone()).unwrap_or_default(),
            cores_per_node: class().find_map(|entry| entry.cores_per_node),
            who,
            wishes,
            credentials,
            rules,
            service,
            flags,
            zones,
            floating,
            local,
        }
    }

    pub fn credential(&self, kind: Kind) -> Option<&Credential> {
        self.credentials[kind as usize].as_ref()
    }

    pub fn name(&self, kind: Kind) -> Option<&Name> {
        self.credential(kind).map(|credential| &credential.name)
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// Whether it was checkpointed for another job, and so is owed its place.
    pub fn is_owed(&self) -> bool {
        self.wishes.restart.as_ref().is_some_and(|restart| restart.was_preempted)
    }

    pub fn pinned(&self) -> Option<&[Share]> {
        match &self.wishes.restart.as_ref()?.site {
            RestartSite::Pinned(shares) => Some(shares),
            RestartSite::Among(_) => None,
        }
    }

    pub fn needs_reservation(&self) -> bool {
        self.wishes.reservation.is_some() || self.has(Flag::UseReserved)
    }
}

fn formula(policy: &Policy, service: Service) -> Formula {
    let mut factors = policy.weights.factors.clone();
    factors.entry(Factor::QueueTime).or_default().weight += service.queue_time_weight;
    factors.entry(Factor::XFactor).or_default().weight += service.expansion_weight;
    let components = policy.weights.components.iter().filter_map(|(&component, &weight)| {
        let within = factors.iter().filter(|(f, w)| f.component() == component && w.weight != 0.0);
        let within = within.map(|(&factor, &weight)| (factor, weight)).collect_vec();
        (weight.weight != 0.0 && !within.is_empty()).then_some((component, weight, within))
    });
    components.collect()
}
