//! `qselect`: comparing a job's attributes, as its viewer may see them.

use std::{cmp::Ordering, fmt::Write};

use itertools::Itertools;
use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, JobAttribute as J, Kind, Value},
    resources::Resource,
    wire::batch::{Condition, condition::Comparison},
};

use super::{is_same_resource, job::JobView};

pub struct Test {
    attribute: J,
    resource: String,
    kind: Kind,
    comparison: Comparison,
    value: Value,
    /// The value as text.
    wanted: String,
    /// The last job's value and how it compared, since the next tends to have the same.
    last: Option<(String, Option<Ordering>)>,
    /// Kept for its room.
    own: String,
}

impl Test {
    pub fn new(condition: &Condition, extra_resources: &[String]) -> Result<Self, Refusal> {
        let setting = condition.setting.as_ref().ok_or(Code::Protocol)?;
        let (attribute, mut resource) = (J::find(&setting.name)?, setting.resource.clone());
        let kind = match attribute.definition().kind {
            Kind::Resources if attribute == J::Walltime => Kind::COUNT,
            Kind::Resources if extra_resources.contains(&resource) => Kind::Word,
            Kind::Resources => {
                let known = Resource::find(&resource)?.definition();
                resource = known.name.into();
                known.kind
            }
            _ if attribute == J::HoldTypes => Kind::Word,
            kind => kind,
        };
        let value = kind.parse(&setting.value).map_err(|why| why.about(attribute.name()))?;
        let (comparison, wanted) = (condition.comparison(), value.to_string());
        let (last, own) = Default::default();
        Ok(Self { attribute, resource, kind, comparison, value, wanted, last, own })
    }

    pub fn passes(&mut self, view: &JobView) -> bool {
        let (job, wanted) = (view.job, &self.wanted);
        let alike = |is_alike: bool| is_alike.then_some(Ordering::Equal);
        let order = match (self.attribute, &self.value) {
            (J::UserList, Value::List(users)) => {
                alike(users.iter().any(|user| user.split('@').next() == Some(&job.who().user)))
            }
            (J::State, _) => alike(wanted.contains(view.letter())),
            (J::Queue, _) => alike(wanted.split('@').next() == Some(&job.who().queue)),
            _ => self.order_of(view),
        };
        match self.comparison {
            Comparison::Equal => order.is_some_and(Ordering::is_eq),
            Comparison::Unequal => !order.is_some_and(Ordering::is_eq),
            Comparison::AtLeast => order.is_some_and(Ordering::is_ge),
            Comparison::More => order.is_some_and(Ordering::is_gt),
            Comparison::AtMost => order.is_some_and(Ordering::is_le),
            Comparison::Less => order.is_some_and(Ordering::is_lt),
        }
    }

    fn order_of(&mut self, view: &JobView) -> Option<Ordering> {
        let mut is_set = false;
        self.own.clear();
        view.show(self.attribute, &mut |resource, value| {
            if is_same_resource(resource, &self.resource) {
                is_set = write!(self.own, "{value}").is_ok();
            }
        });
        match &self.last {
            _ if !is_set => None,
            Some((last, order)) if *last == self.own => *order,
            _ => self.last.insert((self.own.clone(), self.compare(&self.own))).1,
        }
    }

    fn compare(&self, own: &str) -> Option<Ordering> {
        if self.attribute == J::HoldTypes {
            let is_alike = own.chars().sorted().eq(self.wanted.chars().sorted().dedup());
            return is_alike.then_some(Ordering::Equal);
        }
        let own = self.kind.parse(own).ok()?;
        // Two requests for as many nodes need not be the same request.
        let is_exact = self.kind == Kind::Nodes
            && matches!(self.comparison, Comparison::Equal | Comparison::Unequal);
        Some(match own.magnitude().zip(self.value.magnitude()).filter(|_| !is_exact) {
            Some((own, wanted)) => own.cmp(&wanted),
            None => own.to_string().cmp(&self.wanted),
        })
    }
}
