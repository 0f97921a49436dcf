//! What a job's priority is made of.

use serde::{Deserialize, Serialize};
use torsion_proto::{JobNumber, Timestamp};

use crate::{Component, Factor, Scheduler, SystemPriority, policy::Style};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PriorityReport {
    /// The sum of the components, unless a floor or a system priority changes it.
    pub priority: f64,
    pub system_priority: Option<SystemPriority>,
    /// Only those with any weight.
    pub components: Vec<ComponentReport>,
    /// The balanced policy: how long it expects the job to run, in seconds, and the ratio of wait
    /// to size that orders jobs of equal priority.
    pub expected_run_time: Option<f64>,
    pub urgency: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ComponentReport {
    pub component: Component,
    pub weight: f64,
    /// The weighted sum of its factors, after its cap and before its own weight.
    pub value: f64,
    pub factors: Vec<FactorReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FactorReport {
    pub factor: Factor,
    pub weight: f64,
    /// After its cap.
    pub value: f64,
}

impl Scheduler {
    pub fn priority(&self, number: JobNumber, now: Timestamp) -> Option<PriorityReport> {
        let (line, ticket) = self.waiting.find_first(number)?;
        let (job, rank) = (self.waiting.job(line), self.turn(line, ticket, now).rank);
        let components = job.terms.formula.iter().map(|(component, weight, factors)| {
            let factors = factors.iter().map(|&(factor, weight)| FactorReport {
                factor,
                weight: weight.weight,
                value: weight.capped(self.factor(factor, job, self.waited(job, ticket, now), now)),
            });
            let factors: Vec<_> = factors.collect();
            let value = weight.capped(factors.iter().map(|f| f.weight * f.value).sum());
            ComponentReport { component: *component, weight: weight.weight, value, factors }
        });
        let is_balanced = self.site.policy.style == Style::Balanced;
        Some(PriorityReport {
            priority: rank.priority.0,
            system_priority: job.terms.wishes.system_priority,
            components: components.collect(),
            expected_run_time: is_balanced.then(|| self.expected_run_time(job)),
            urgency: is_balanced.then_some(rank.urgency.0),
        })
    }
}
