//! One job for the server, from all of its files. Torque has a file for each member of an array;
//! here an array is one job, with variations for the members that differ.

use std::{collections::HashMap, fs, ops::Range};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use torsion_proto::{
    ArrayRequest, Indices, JobNumber,
    attributes::{Attribute, Dependencies, JobAttribute as J, Milestone},
    limits,
    wire::batch::{
        Setting, Submit,
        import::{self, Doubt, Variation},
        setting::Operation,
    },
};

use super::{
    catalogue::{Catalogue, Listing, read_job_file},
    depend::Resolver,
    member::Wishes,
};
use crate::migrate::formats::{JobFile, Progress};

type Ranges = Vec<Range<u32>>;

/// The members so far, sorted by what they have in common.
#[derive(Default)]
struct Sorted {
    groups: HashMap<(Wishes, Dependencies), Ranges>,
    holds: [Ranges; 3],
    doubts: HashMap<String, Ranges>,
    /// It gives what members cannot differ in.
    first: Option<JobFile>,
}

impl Sorted {
    fn add(&mut self, members: &Indices, file: JobFile, depend: Dependencies) {
        self.groups.entry((Wishes::of(&file), depend)).or_default().extend(members.ranges());
        for (held, _) in self.holds.iter_mut().zip(file.holds()).filter(|(_, is_held)| *is_held) {
            held.extend(members.ranges());
        }
        self.first.get_or_insert(file);
    }

    fn doubt(&mut self, members: &Indices, why: impl Into<String>) {
        self.doubts.entry(why.into()).or_default().extend(members.ranges());
    }
}

/// With its script.
pub fn assemble(
    number: JobNumber,
    listing: &Listing,
    catalogue: &Catalogue,
    resolver: &mut Resolver,
) -> Result<(import::Job, Vec<u8>)> {
    let Sorted { groups, holds, doubts, first } = sort_members(listing, resolver)?;
    let first = first.context("it has no job file")?;
    let awaited = groups.keys().flat_map(|(_, depend)| &depend.jobs).map(|one| one.job.number());
    let awaited = awaited.filter_map(|it| Some((it, catalogue.jobs.get(&it)?.created))).collect();
    let (Wishes { mut settings, variables }, variations) = vary(groups)?;
    if listing.is_array {
        let slot_limit = listing.array.as_ref().and_then(|array| array.slot_limit);
        let array = ArrayRequest { members: listing.coming(), slot_limit };
        settings.push(Setting::new(J::Array.name(), array.to_string()));
    }

    let path = listing.script.as_ref().context("it has no script")?;
    let script = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let most = limits::SCRIPT_BYTES;
    ensure!(script.len() <= most, "its script has more than {most} bytes");
    let (user, host) = first.owner();
    let doubts = doubts.into_iter().sorted_by(|(one, _), (other, _)| one.cmp(other));
    let job = import::Job {
        number,
        created: listing.created,
        eligible: first.time(J::Eligible),
        user: user.into(),
        host: host.into(),
        submit: Some(Submit {
            queue: first.queue.clone(),
            settings,
            variables,
            ..Submit::default()
        }),
        script_length: script.len() as u32,
        awaited,
        holds: holds.map(|held| Indices::from_iter(held).to_string()).into(),
        variations,
        doubts: doubts
            .map(|(why, members)| Doubt { members: Indices::from_iter(members).to_string(), why })
            .collect(),
    };
    Ok((job, script))
}

fn sort_members(listing: &Listing, resolver: &mut Resolver) -> Result<Sorted> {
    let (mut sorted, mut unread) = (Sorted::default(), Ranges::new());
    for (&index, member) in listing.members.iter().filter(|(_, member)| member.comes()) {
        let one = Indices::one(index);
        let Some(path) = &member.path else {
            unread.extend(one.ranges());
            continue;
        };
        let file = read_job_file(path)?;
        if file.has_checkpoint() {
            sorted.doubt(&one, "it would start afresh, without its checkpoint");
        }
        let depend = match member.progress {
            Progress::Running => {
                sorted.doubt(&one, "it was running, and may have finished");
                Dependencies::default()
            }
            _ => resolver.open_in(&file, |why| sorted.doubt(&one, why)),
        };
        sorted.add(&one, file, depend);
    }
    let unread = Indices::from_iter(unread);
    if !unread.is_empty() {
        sorted.doubt(&unread, "its job file is damaged, so it may have run");
    }
    let rest = &listing.unmade() | &unread;
    if let Some(path) = listing.template.as_ref().filter(|_| !rest.is_empty()) {
        let file = read_job_file(path)?;
        // Once a member has started, what the array waited for has come about.
        let started = listing.array.as_ref().map_or(0, |array| array.reached(Milestone::Start));
        let depend = match started {
            0 => resolver.open_in(&file, |why| sorted.doubt(&rest, why)),
            _ => Dependencies::default(),
        };
        sorted.add(&rest, file, depend);
    }
    Ok(sorted)
}

/// What most members ask for, and how the others differ from that.
fn vary(groups: HashMap<(Wishes, Dependencies), Ranges>) -> Result<(Wishes, Vec<Variation>)> {
    let is_depend_shared = groups.keys().map(|(_, depend)| depend).all_equal();
    let groups = groups.into_iter().map(|(group, members)| (group, Indices::from_iter(members)));
    let groups = groups
        .sorted_by_key(|(_, members)| (std::cmp::Reverse(members.len()), members.first()))
        .collect_vec();
    let ((base, base_depend), _) = groups.first().context("it has no members")?;
    let as_setting = |depend: &Dependencies| {
        (*depend != Dependencies::default())
            .then(|| Setting::new(J::Depend.name(), depend.to_string()))
    };
    let mut variations = Vec::new();
    for ((own, depend), members) in &groups {
        let is_kept = |old: &Setting| {
            own.settings.iter().any(|new| (&new.name, &new.resource) == (&old.name, &old.resource))
        };
        let unset = base.settings.iter().filter(|old| !is_kept(old));
        let settings = (unset.map(|old| old.clone().with(Operation::Unset)))
            .chain(own.settings.iter().filter(|new| !base.settings.contains(new)).cloned())
            .chain(as_setting(depend).filter(|_| !is_depend_shared))
            .collect_vec();
        let variables = match own.variables == base.variables {
            true => Vec::new(),
            false => {
                own.variables.iter().filter(|new| !base.variables.contains(new)).cloned().collect()
            }
        };
        if !settings.is_empty() || !variables.is_empty() {
            variations.push(Variation { members: members.to_string(), settings, variables });
        }
    }
    let mut whole = base.clone();
    whole.settings.extend(as_setting(base_depend).filter(|_| is_depend_shared));
    Ok((whole, variations))
}
