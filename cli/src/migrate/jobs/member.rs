//! What one job file asks for, in the terms of a submission.

use std::collections::BTreeMap;

use itertools::Itertools;
use torsion_proto::{
    JobId, JobName,
    attributes::{Access, Attribute, JobAttribute as J},
    resources::Resource,
    wire::batch::{Setting, Variable},
};

use crate::migrate::formats::JobFile;

/// A job gives its shape by any of these. Torque adds a queue's default for one to a job that
/// gives another.
const SHAPES: [Resource; 4] = [Resource::Nodes, Resource::Procs, Resource::Ncpus, Resource::Tasks];

/// Members of an array that are alike in this are brought as one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wishes {
    pub settings: Vec<Setting>,
    pub variables: Vec<Variable>,
}

impl Wishes {
    pub fn of(file: &JobFile) -> Self {
        let mut settings: Vec<_> = file.settings.iter().filter(|it| is_wish(it)).cloned().collect();
        settings.extend(tasks(file).map(|tasks| Setting::new("Resource_List.tasks", tasks)));
        let is_shape =
            |it: &Setting| Resource::named(&it.resource).is_some_and(|r| SHAPES.contains(&r));
        let is_defaulted = |it: &Setting| file.defaulted.contains(&it.resource);
        if settings.iter().any(|it| is_shape(it) && !is_defaulted(it)) {
            settings.retain(|it| !(is_shape(it) && is_defaulted(it)));
        }
        if let JobName::One(JobId { index: Some(index), .. }) = file.name {
            let (ending, indexed) = (format!("-{index}"), [J::Name, J::OutputPath, J::ErrorPath]);
            for setting in
                settings.iter_mut().filter(|it| indexed.iter().any(|a| a.name() == it.name))
            {
                setting.value =
                    setting.value.strip_suffix(&ending).unwrap_or(&setting.value).into();
            }
        }
        let variables = file.variables.iter().filter(|variable| variable.name != "PBS_ARRAYID");
        Self { settings, variables: variables.cloned().collect() }
    }
}

/// Torque also keeps its own notes among a job's attributes.
fn is_wish(setting: &Setting) -> bool {
    let is_derived = |resource: Resource| resource.definition().access != Access::Owner;
    match J::named(&setting.name) {
        // These are brought in other ways; the last two have had their effect on `euser`.
        Some(J::Array | J::Depend | J::HoldTypes | J::UserList | J::ProxyUser) | None => false,
        Some(J::ResourceList) => !Resource::named(&setting.resource).is_some_and(is_derived),
        Some(J::Interactive | J::ForwardX11) => false,
        Some(J::IdleSlotLimit) => !setting.value.starts_with(['-', '0']),
        Some(attribute) => attribute.definition().access == Access::Owner,
    }
}

/// The request of `qsub -L`, which Torque keeps in pieces such as `lprocs.0`.
fn tasks(file: &JobFile) -> Option<String> {
    file.get(J::RequestVersion).filter(|&version| version == "2")?;
    let mut parts: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    for Setting { resource, value, .. } in
        file.settings.iter().filter(|it| it.name == "req_information")
    {
        let Some((key, Ok(part))) = resource.split_once('.').map(|(key, n)| (key, n.parse()))
        else {
            continue;
        };
        let items = parts.entry(part).or_default();
        match key {
            "task_count" => items.insert(0, format!("tasks={value}")),
            "features" => items.push(format!("feature={value}")),
            "node" | "single_job_access" => items.push("place=node".into()),
            "socket" | "numanode" | "core" | "thread" => items.push(format!("place={key}={value}")),
            "thread_usage_policy" | "cpt" | "gpu_mode" => {}
            // Torque works these out from the others.
            "total_memory" | "total_swap" | "hostlist" => {}
            _ => items.push(format!("{key}={value}")),
        }
    }
    Some(parts.values().map(|items| items.iter().unique().join(":")).join("+"))
}
