//! What is left of a job's dependencies, given that only unfinished jobs are brought.

use std::collections::HashMap;

use torsion_proto::{
    Indices, JobId, JobName, JobNumber,
    attributes::{Dependencies, Dependency, Milestone, Side},
    host,
};

use super::catalogue::{Catalogue, Listing};
use crate::migrate::formats::{JobFile, Progress};

const FORGOTTEN: &str = "is on a job whose end Torque no longer knows";

/// Of a job or an array, with regard to one milestone.
#[derive(Clone, Copy)]
struct Standing {
    total: u64,
    reached: u64,
    /// Are brought, and may reach it here.
    coming: u64,
}

pub struct Resolver<'a> {
    catalogue: &'a Catalogue,
    /// Each awaited job's members that are brought: thousands may wait for one large array.
    coming: HashMap<JobNumber, Indices>,
}

impl<'a> Resolver<'a> {
    pub fn new(catalogue: &'a Catalogue) -> Self {
        Self { catalogue, coming: HashMap::new() }
    }

    /// Those that are still open. One that cannot be kept and is not met gives a doubt.
    pub fn open_in(&mut self, file: &JobFile, mut doubt: impl FnMut(String)) -> Dependencies {
        let mut open = Dependencies::default();
        for item in file.dependencies() {
            let Ok(list) = item.parse::<Dependencies>() else {
                doubt(format!("depend = {item:.200} cannot be honoured"));
                continue;
            };
            open.on = open.on.saturating_add(list.on);
            // Each `before` is the mirror of an `after` in the other job's file.
            for one in list.jobs.into_iter().filter(|one| one.side != Side::Before) {
                let shown = Dependencies { jobs: vec![one.clone()], on: 0 };
                match self.resolve(one, &file.suffix) {
                    Ok(left) => open.jobs.extend(left),
                    // Torque goes on listing some that it has found to be met.
                    Err(FORGOTTEN) if file.is_released() => {}
                    Err(why) => doubt(format!("{shown} {why}")),
                }
            }
        }
        open
    }

    fn resolve(
        &mut self,
        one: Dependency,
        suffix: &str,
    ) -> Result<Option<Dependency>, &'static str> {
        if !one.server.is_empty() && !suffix.is_empty() && !host::is_same(&one.server, suffix) {
            return Err("is on a job of another server");
        }
        let number = one.job.number();
        let listing = self.catalogue.jobs.get(&number);
        if listing.is_some_and(|listing| listing.fault.is_some()) {
            return Err("is on a job that is left behind");
        }
        let Some(listing) = listing.filter(|it| it.array.is_some() || !it.members.is_empty())
        else {
            return match (one.side, one.milestone) {
                (Side::After, Milestone::Any) => Ok(None),
                _ => Err(FORGOTTEN),
            };
        };
        let coming = self.coming.entry(number).or_insert_with(|| listing.coming());
        let (job, standing) = match (one.job, &listing.array) {
            (JobName::One(JobId { index, .. }), _) if index.is_some() || !listing.is_array => {
                (one.job, of_member(listing, coming, index.unwrap_or(0), one.milestone))
            }
            (_, Some(array)) => {
                let (total, counted) = (array.total, array.reached(one.milestone));
                // Members that come will count here. Torque has counted those that were running
                // as started, and it counts one that qdel removes as done twice over.
                let reached = match one.milestone {
                    Milestone::Start if counted >= one.count.map_or(total, u64::from) => counted,
                    _ => counted.min(total.saturating_sub(coming.len())),
                };
                (JobName::Array(number), Standing { total, reached, coming: coming.len() })
            }
            (_, None) => return Err(FORGOTTEN),
        };
        let needed = one.count.map_or(standing.total, u64::from).saturating_sub(standing.reached);
        match (one.side == Side::Until, needed) {
            (false, 0) => Ok(None),
            (true, 0) => Err("has been overtaken"),
            (false, _) if needed > standing.coming => Err("can no longer be met"),
            (true, _) if needed > standing.coming => Ok(None),
            _ => {
                // Without a count, `afternotok` on an array would ask for only one failure.
                let is_all = needed == coming.len() && one.milestone != Milestone::NotOk;
                let is_counted = matches!(job, JobName::Array(_)) && !is_all;
                Ok(Some(Dependency { job, count: is_counted.then_some(needed as u32), ..one }))
            }
        }
    }
}

fn of_member(listing: &Listing, coming: &Indices, index: u32, milestone: Milestone) -> Standing {
    let comes = coming.contains(index);
    let has_reached = match (listing.members.get(&index).map(|member| member.progress), milestone) {
        (Some(Progress::Finished(_)), Milestone::Any) => true,
        (Some(Progress::Finished(status)), Milestone::Start) => status.is_some(),
        (Some(Progress::Finished(status)), _) => {
            (status == Some(0)) == (milestone == Milestone::Ok)
        }
        (Some(Progress::Running), Milestone::Start) => true,
        // It has ended, and Torque has forgotten how.
        (None, Milestone::Any) => !comes,
        _ => false,
    };
    Standing { total: 1, reached: has_reached.into(), coming: comes.into() }
}
