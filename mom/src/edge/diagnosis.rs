//! The MOM's facts and jobs, as `momctl` shows them.

use std::collections::HashMap;

use itertools::Itertools;
use torsion_proto::wire::{
    node::RunState,
    tunnel::{Diagnosis, diagnosis},
};

use super::{Inputs, Mom, health, tasks};
use crate::{agent::Contact, moment::Moment};

pub(super) async fn diagnose(inputs: &Inputs) -> Option<Diagnosis> {
    let (mut diagnosis, contacts) = inputs.ask(Mom::diagnosis).await?;
    for (job, contact) in diagnosis.jobs.iter_mut().zip(contacts) {
        let state = match tasks::inspect(&contact, inputs).await {
            None => "UNKNOWN",
            Some(found) if found.is_ending => "EXITING",
            Some(found) if found.is_suspended => "SUSPEND",
            Some(_) => "RUNNING",
        };
        job.state = state.into();
    }
    Some(diagnosis)
}

impl Mom {
    fn diagnosis(&mut self) -> (Diagnosis, Vec<Contact>) {
        let describe = |run: &RunState| {
            let contact = self.agent.contact(run.id?.into()).filter(|_| run.end.is_none())?;
            let (team, usage) = (&contact.team, run.usage.unwrap_or_default());
            let job = diagnosis::Job {
                id: team.job_id.clone(),
                state: String::new(),
                slots: team.hosts.get(team.own_node as usize)?.slots,
                session: usage.session,
                cpu_seconds: usage.cpu_millis / 1000,
                memory_kb: usage.memory_bytes >> 10,
                virtual_kb: usage.virtual_bytes >> 10,
            };
            Some((job, contact))
        };
        let (jobs, contacts): (Vec<_>, _) = self.agent.runs().filter_map(describe).unzip();
        let (node, facts) = (self.site.current().node.clone(), self.facts(&jobs));
        (Diagnosis { node, facts, jobs, examination: None }, contacts)
    }

    fn facts(&mut self, jobs: &[diagnosis::Job]) -> HashMap<String, String> {
        let (site, mut health) = (self.site.current(), self.measure());
        let (config, fitness) = (&site.config, health.fitness.take().unwrap_or_default());
        let kb = |bytes: u64| format!("{}kb", bytes >> 10);
        let state = if fitness.is_down {
            "down"
        } else if fitness.is_busy {
            "busy"
        } else {
            "free"
        };

        let script = config.health.script.as_ref().map(|script| script.display().to_string());
        let room = health::room(site.home.spool());
        let facts = [
            ("host", site.host.clone()),
            ("version", health.version),
            ("pid", std::process::id().to_string()),
            ("active", Moment::now().since(self.started).as_secs().to_string()),
            ("servers", self.site.servers().unwrap_or_default().join(",")),
            ("connected", self.has_server().to_string()),
            ("heartbeat", self.agent.timeout().interval().as_secs_f32().to_string()),
            ("home", site.home.private().display().to_string()),
            ("spool", site.home.spool().display().to_string()),
            ("spoolfree", kb(room.map_or(0, |room| room.free_bytes))),
            ("rcpcmd", config.copy_command.join(" ")),
            ("prologalarm", config.hook_limit.as_secs().to_string()),
            ("node_check_script", script.unwrap_or_default()),
            (
                "status_update_time",
                crate::health::update_time(&config.health).as_secs().to_string(),
            ),
            ("ignored", config.ignored.join("; ")),
            ("state", state.into()),
            ("message", fitness.fault),
            ("opsys", "linux".into()),
            ("arch", std::env::consts::ARCH.into()),
            ("uname", health.uname),
            ("ncpus", health.cpus.to_string()),
            ("layout", health.hardware.unwrap_or_default().domain_cores.iter().join(",")),
            ("loadave", format!("{:.2}", health.load)),
            ("physmem", kb(health.memory_bytes)),
            ("totmem", kb(health.memory_bytes + health.swap_bytes)),
            ("availmem", kb(health.available_memory_bytes)),
            ("jobs", jobs.iter().map(|job| &job.id).join(" ")),
            (
                "sessions",
                jobs.iter().map(|job| job.session).filter(|&session| session != 0).join(" "),
            ),
        ];
        let hooks = ["prologue", "epilogue"]
            .map(|hook| (hook, site.home.private().join(hook).exists().to_string()));
        let facts = facts.into_iter().chain(hooks).map(|(name, value)| (name.into(), value));
        facts.chain(config.static_resources.clone()).collect()
    }
}
