//! A `.JB` file, of a job or of a member of an array; or a `.TA` file, an array's template.

use anyhow::{Context, Result, anyhow, ensure};
use torsion_proto::{
    JobId, JobName, Timestamp,
    attributes::{Attribute, JobAttribute as J, Kind, Value},
    wire::batch::{Setting, Variable},
};

use super::{binary, lists, xml};

/// Of an attribute's flags: a queue or the server has filled it in.
const DEFAULTED: i32 = 0x4;
/// Of a job's flags.
const HAS_CHECKPOINT: i32 = 0x10 | 0x100;

mod state {
    pub const QUEUED: i32 = 1;
    pub const HELD: i32 = 2;
    pub const WAITING: i32 = 3;
    pub const EXITING: i32 = 5;
    pub const COMPLETE: i32 = 6;
}

/// In the binary form: the fixed part, then each attribute, then one whose size is `END`.
mod layout {
    pub const VERSION: i32 = 0x2_0302;
    pub const STATE: usize = 4;
    pub const SUBSTATE: usize = 8;
    pub const FLAGS: usize = 12;
    pub const ID: usize = 40;
    pub const QUEUE: usize = 1149;
    pub const ATTRIBUTES: usize = 2240;

    pub const SIZE: usize = 64;
    pub const NAME_LENGTH: usize = 68;
    pub const RESOURCE_LENGTH: usize = 72;
    pub const ATTRIBUTE_FLAGS: usize = 80;
    pub const NAME: usize = 88;
    pub const END: i32 = -711;
}

#[derive(Debug)]
pub struct JobFile {
    pub name: JobName,
    /// What follows the number in its id.
    pub suffix: String,
    pub queue: String,
    state: i32,
    substate: i32,
    flags: i32,
    pub settings: Vec<Setting>,
    /// Names of resources.
    pub defaulted: Vec<String>,
    pub variables: Vec<Variable>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    Waiting,
    /// Or on its way to or from another server: either way it may have run since.
    Running,
    /// With no exit status if it never started.
    Finished(Option<i32>),
}

impl JobFile {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(!bytes.is_empty(), "it is empty");
        let file = match xml::is_xml(bytes) {
            true => Self::from_xml(bytes)?,
            false => {
                Self::from_binary(bytes).map_err(|why| anyhow!("{why}; {}", binary::REMEDY))?
            }
        };
        ensure!(file.time(J::Created).is_some(), "it has no ctime");
        ensure!(file.get(J::JobOwner).is_some(), "it has no Job_Owner");
        Ok(file)
    }

    fn new(id: &str, queue: String, [state, substate, flags]: [i32; 3]) -> Result<Self> {
        let (name, suffix) =
            JobName::parse(id).with_context(|| format!("{id:.64} is no job's id"))?;
        let (suffix, (settings, defaulted, variables)) = (suffix.into(), Default::default());
        Ok(Self { name, suffix, queue, state, substate, flags, settings, defaulted, variables })
    }

    fn from_xml(bytes: &[u8]) -> Result<Self> {
        let leaves = xml::leaves(bytes, "job")?;
        let field =
            |name| xml::text(&leaves, "job", name).with_context(|| format!("it has no {name}"));
        let number =
            |name| field(name)?.parse().with_context(|| format!("its {name} is no number"));
        let numbers = [number("state")?, number("substate")?, number("server_flags")?];
        let mut file = Self::new(field("jobid")?, field("queue")?.into(), numbers)?;
        for leaf in leaves.iter().filter(|leaf| leaf.parent != "job") {
            let (name, resource) = match leaf.parent.as_str() {
                "attributes" => (leaf.name.as_str(), ""),
                parent => (parent, leaf.name.as_str()),
            };
            file.add(name, resource, leaf.text.as_bytes(), leaf.number("flags").unwrap_or(0));
        }
        Ok(file)
    }

    fn from_binary(bytes: &[u8]) -> Result<Self> {
        use binary::{int, length, string, text};
        use layout::*;
        ensure!(int(bytes, 0)? == VERSION, "it is not a job file of Torque 2.5 or later");
        let numbers = [int(bytes, STATE)?, int(bytes, SUBSTATE)?, int(bytes, FLAGS)?];
        let mut file = Self::new(&text(bytes, ID)?, text(bytes, QUEUE)?, numbers)?;
        let mut rest = bytes.get(ATTRIBUTES..).unwrap_or_default();
        while int(rest, SIZE)? != END {
            let one;
            (one, rest) = rest.split_at_checked(length(rest, SIZE)?).context("it is cut short")?;
            let resource_at = NAME + length(one, NAME_LENGTH)?;
            let value_at = resource_at + length(one, RESOURCE_LENGTH)?;
            let resource = if value_at > resource_at { text(one, resource_at)? } else { "".into() };
            let value = if value_at < one.len() { string(one, value_at)? } else { &[] };
            file.add(&text(one, NAME)?, &resource, value, int(one, ATTRIBUTE_FLAGS)?);
        }
        Ok(file)
    }

    fn add(&mut self, name: &str, resource: &str, value: &[u8], flags: i32) {
        let (attribute, text) = (J::named(name), String::from_utf8_lossy(value));
        let value = match attribute.map(|known| known.definition().kind) {
            _ if attribute == Some(J::Variables) => {
                return self.variables = lists::variables(value);
            }
            _ if value.is_empty() => return,
            Some(Kind::List | Kind::Staging) => lists::words(&text),
            _ => text.into(),
        };
        if attribute == Some(J::ResourceList) && flags & DEFAULTED != 0 {
            self.defaulted.push(resource.into());
        }
        let (name, resource) = (name.into(), resource.into());
        self.settings.push(Setting { name, resource, value, ..Setting::default() });
    }

    pub fn get(&self, attribute: J) -> Option<&str> {
        Some(&self.settings.iter().find(|setting| setting.name == attribute.name())?.value)
    }

    pub fn time(&self, attribute: J) -> Option<Timestamp> {
        let Ok(Value::Number(time)) = Kind::Time.parse(self.get(attribute)?) else { return None };
        Some(time)
    }

    /// Torque keeps `interactive` as the number of a port.
    fn flag(&self, attribute: J) -> Option<bool> {
        Some(Kind::Flag.parse(self.get(attribute)?) != Ok(Value::Flag(false)))
    }

    /// The user that it runs as, and the host that it came from.
    pub fn owner(&self) -> (&str, &str) {
        let owner = self.get(J::JobOwner).unwrap_or_default();
        let (user, host) = owner.split_once('@').unwrap_or((owner, "localhost"));
        (self.get(J::User).unwrap_or(user), host)
    }

    pub fn progress(&self) -> Progress {
        const RERUN: std::ops::RangeInclusive<i32> = 60..=63;
        let status = self.get(J::ExitStatus).and_then(|status| status.parse().ok());
        match self.state {
            state::QUEUED | state::HELD | state::WAITING => Progress::Waiting,
            state::EXITING if status.is_some() && !RERUN.contains(&self.substate) => {
                Progress::Finished(status)
            }
            state::COMPLETE => Progress::Finished(status),
            _ => Progress::Running,
        }
    }

    /// Why it can be neither queued nor held here, if it has not finished.
    pub fn objection(&self) -> Option<&'static str> {
        match self.progress() {
            Progress::Finished(_) => None,
            _ if self.flag(J::Interactive) == Some(true) => Some("it is interactive"),
            Progress::Running if self.flag(J::Rerunnable) == Some(false) => {
                Some("it was running, and may not be run again")
            }
            _ => None,
        }
    }

    pub fn has_checkpoint(&self) -> bool {
        self.flags & HAS_CHECKPOINT != 0
    }

    /// User, other and system. The last is also how Torque makes a job wait for its dependencies,
    /// and is lifted with them; that one is left out. The substate tells it from an admin's, but
    /// an array's members copy the hold from their template without the substate.
    pub fn holds(&self) -> [bool; 3] {
        const AWAITS_JOBS: [i32; 2] = [21, 22];
        let holds = self.get(J::HoldTypes).unwrap_or_default();
        let has =
            |letter, bit| holds.parse::<u32>().map_or(holds.contains(letter), |n| n & bit != 0);
        let is_of_array = !matches!(self.name, JobName::One(JobId { index: None, .. }));
        let awaits = AWAITS_JOBS.contains(&self.substate)
            || is_of_array && self.dependencies().any(|item| !item.starts_with("before"));
        [has('u', 1), has('o', 2), has('s', 4) && !awaits]
    }

    /// Whether Torque had found nothing to hold it for. A template's state tells nothing.
    pub fn is_released(&self) -> bool {
        matches!(self.name, JobName::One(_))
            && [state::QUEUED, state::WAITING].contains(&self.state)
    }

    /// Such as `afterok:1:2`. Torque keeps the name of a type whose jobs are all done.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        let items = self.get(J::Depend).unwrap_or_default().split(',');
        items.filter(|item| item.contains(':') && *item != "on:0")
    }
}
