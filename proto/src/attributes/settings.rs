//! The attributes that are set on one object.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Attribute, CheckpointRequest, Kind, Value};
use crate::{
    Code, Refusal,
    resources::{ResourceList, Size, Span},
    wire::batch::{Setting, setting::Operation},
};

/// In the order in which they were last set, which is how Torque lists resources.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Settings<A>(Vec<(A, Value)>);

impl<A> Default for Settings<A> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<A: Attribute> Settings<A> {
    pub fn from_wire(settings: &[Setting]) -> Result<Self, Refusal> {
        let mut parsed = Self::default();
        settings.iter().try_for_each(|setting| parsed.change(setting))?;
        Ok(parsed)
    }

    /// The inverse of `from_wire`.
    pub fn to_wire(&self) -> Vec<Setting> {
        let mut settings = Vec::with_capacity(self.0.len());
        for (attribute, value) in self.iter() {
            let setting = |value: &Value| Setting::new(attribute.name(), value.to_string());
            match value {
                Value::Resources(list) => settings.extend(list.iter().map(|(resource, value)| {
                    Setting { resource: resource.to_string(), ..setting(value) }
                })),
                value => settings.push(setting(value)),
            }
        }
        settings
    }

    /// Carries out what a user typed. Whether that user may is for the caller to check.
    pub fn change(&mut self, setting: &Setting) -> Result<(), Refusal> {
        let attribute = A::find(&setting.name)?;
        self.change_known(attribute, setting).map_err(|refusal| {
            match (refusal.subject.as_str(), Code::from_number(refusal.code)) {
                (_, Some(Code::Syntax | Code::BadArray | Code::BadDependency)) => refusal,
                ("", _) => refusal.about(attribute.name()),
                (resource, _) => {
                    let subject = format!("{attribute}.{resource}");
                    refusal.about(subject)
                }
            }
        })
    }

    fn change_known(&mut self, attribute: A, setting: &Setting) -> Result<(), Refusal> {
        let kind = attribute.definition().kind;
        if !setting.resource.is_empty() {
            if kind != Kind::Resources {
                return Err(Code::BadValue.because("this attribute takes nothing after a dot"));
            }
            let mut list = self.resources(attribute).cloned().unwrap_or_default();
            let (name, resource) = (setting.resource.clone(), String::new());
            list.change(&Setting { name, resource, ..setting.clone() })?;
            self.set(attribute, Value::Resources(Box::new(list)));
            return Ok(());
        }
        let operation = setting.operation();
        if operation == Operation::Unset {
            self.unset(attribute);
            return Ok(());
        }
        let old = self.list(attribute).iter();
        let value = match (operation, kind.parse(&setting.value)?) {
            (Operation::Set, value) => value,
            (Operation::Add, Value::List(new)) => kind.parse(&old.chain(&new).join(","))?,
            (Operation::Remove, Value::List(gone)) => {
                let gone: HashSet<_> = gone.iter().collect();
                Value::List(old.filter(|item| !gone.contains(item)).cloned().collect())
            }
            (_, Value::Number(step)) => {
                let step = if operation == Operation::Add { step } else { -step };
                let old = self.number(attribute).unwrap_or(0);
                kind.parse(&old.saturating_add(step).to_string())?
            }
            _ => return Err(Code::BadValue.because("only lists and numbers take += and -=")),
        };
        self.set(attribute, value);
        Ok(())
    }

    /// Setting an empty text or list unsets.
    pub fn set(&mut self, attribute: A, value: Value) {
        self.unset(attribute);
        let is_empty = match &value {
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Resources(list) => list.0.is_empty(),
            _ => false,
        };
        if !is_empty {
            // There is one of these for every queued job, so none keeps spare room.
            self.0.reserve_exact(1);
            self.0.push((attribute, value));
        }
    }

    pub fn unset(&mut self, attribute: A) -> Option<Value> {
        let position = self.0.iter().position(|(known, _)| *known == attribute)?;
        Some(self.0.remove(position).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (A, &Value)> {
        self.0.iter().map(|(attribute, value)| (*attribute, value))
    }

    pub fn get(&self, attribute: A) -> Option<&Value> {
        self.iter().find(|(known, _)| *known == attribute).map(|(_, value)| value)
    }

    pub fn flag(&self, attribute: A) -> Option<bool> {
        let Value::Flag(flag) = self.get(attribute)? else { return None };
        Some(*flag)
    }

    /// Whether a flag is set, and true.
    pub fn is_on(&self, attribute: A) -> bool {
        self.flag(attribute) == Some(true)
    }

    pub fn number(&self, attribute: A) -> Option<i64> {
        let Value::Number(number) = self.get(attribute)? else { return None };
        Some(*number)
    }

    pub fn count(&self, attribute: A) -> Option<u32> {
        self.number(attribute)?.try_into().ok()
    }

    pub fn span(&self, attribute: A) -> Option<Span> {
        let Value::Span(span) = self.get(attribute)? else { return None };
        Some(*span)
    }

    pub fn size(&self, attribute: A) -> Option<Size> {
        let Value::Size(size) = self.get(attribute)? else { return None };
        Some(*size)
    }

    pub fn text(&self, attribute: A) -> Option<&str> {
        let Value::Text(text) = self.get(attribute)? else { return None };
        Some(text)
    }

    pub fn list(&self, attribute: A) -> &[String] {
        let Some(Value::List(items)) = self.get(attribute) else { return &[] };
        items
    }

    pub fn checkpoint(&self, attribute: A) -> Option<&CheckpointRequest> {
        let Value::Checkpoint(request) = self.get(attribute)? else { return None };
        Some(request)
    }

    pub fn resources(&self, attribute: A) -> Option<&ResourceList> {
        let Value::Resources(list) = self.get(attribute)? else { return None };
        Some(list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attributes::QueueAttribute;

    #[test]
    fn changes_add_up_and_survive_the_wire() {
        let queue = Settings::<QueueAttribute>::from_wire(&[
            Setting::new("queue_type", "e"),
            Setting::new("acl_users", "ann, bob"),
            Setting::new("acl_users", "cy,ann").with(Operation::Add),
            Setting::new("acl_users", "bob").with(Operation::Remove),
            Setting::new("priority", "10"),
            Setting::new("Priority", "3").with(Operation::Remove),
            Setting::new("resources_max.mem", "4GB"),
            Setting::new("resources_max.walltime", "60"),
            Setting::new("resources_max.mem", "").with(Operation::Unset),
        ])
        .unwrap();
        let expected = [
            Setting::new("queue_type", "Execution"),
            Setting::new("acl_users", "ann,cy"),
            Setting::new("Priority", "7"),
            Setting::new("resources_max.walltime", "00:01:00"),
        ];
        assert_eq!(queue.to_wire(), expected);
        assert_eq!(Settings::from_wire(&expected), Ok(queue));
    }

    #[test]
    fn a_refusal_names_the_attribute_and_its_resource() {
        let refuse = |name, value| {
            Settings::<QueueAttribute>::from_wire(&[Setting::new(name, value)]).unwrap_err()
        };
        let unknown = refuse("resources_max.bogus", "1");
        assert_eq!(unknown.to_string(), "Unknown resource type  resources_max.bogus");
        assert_eq!(refuse("resources_max.mem", "lots").subject, "resources_max.mem");
        assert_eq!(refuse("enabled", "maybe").subject, "enabled");
    }
}
