//! Members of an array that qalter has set apart from the rest.

use torsion_proto::{Indices, attributes::JobAttribute, wire::store::Particulars};

use super::Job;

#[derive(Debug, Clone, PartialEq)]
pub struct Variant {
    pub members: Indices,
    /// Its holds, slot limits, place and events do not count: only the array has those.
    pub job: Job,
}

impl Variant {
    pub fn new(members: Indices, mut job: Job) -> Self {
        job.holds = Default::default();
        job.particulars = job.particulars.map(|old| {
            let Particulars { queued, extra_resources, variables, groups, .. } = *old;
            Box::new(Particulars {
                queued,
                extra_resources,
                variables,
                groups,
                ..Default::default()
            })
        });
        Self { members, job }
    }
}

impl Job {
    /// Whether a member would be the same under either.
    pub fn is_like(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| {
            one.settings.iter().all(|(attribute, value)| {
                matches!(attribute, JobAttribute::Array | JobAttribute::IdleSlotLimit)
                    || other.settings.get(attribute) == Some(value)
            })
        };
        let (own, others) = (self.particulars(), other.particulars());
        (&self.origin, &self.needs) == (&other.origin, &other.needs)
            && (&own.extra_resources, &own.variables)
                == (&others.extra_resources, &others.variables)
            && covers(self, other)
            && covers(other, self)
    }
}
