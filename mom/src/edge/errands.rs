//! What `momctl` asks of the MOM.

use std::{collections::HashMap, path::Path, time::Duration};

use anyhow::{Result, ensure};
use itertools::Itertools;
use nix::sys::signal::{Signal, raise};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use torsion_proto::{
    frame,
    wire::{
        node::{Stop, order},
        task::{Answer, answer, failure::Cause},
        tunnel::{Diagnosis, Errand, diagnosis, errand::Kind},
    },
};

use super::{Inputs, Mom, examination, health, tasks, tunnels};
use crate::{
    agent::{Contact, Event},
    moment::Moment,
};

/// For momctl to take its answer, before the MOM stops.
const FAREWELL_LIMIT: Duration = Duration::from_secs(5);

/// Answers with the diagnosis as it is once the errand is done.
pub(super) async fn run(
    errand: Errand,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    inputs: &Inputs,
) -> io::Result<()> {
    let (kind, gone) = (errand.kind(), || io::Error::from(io::ErrorKind::NotConnected));
    let questions = errand.questions;
    let done =
        inputs.ask(move |mom| mom.do_errand(kind, &errand.subject)).await.ok_or_else(gone)?;
    let answer = match done {
        Ok(()) => {
            let mut diagnosis = diagnose(inputs).await.ok_or_else(gone)?;
            if let Some(questions) = questions {
                diagnosis.examination = examination::answer(*questions, inputs).await.map(Box::new);
            }
            answer::Kind::Diagnosis(diagnosis)
        }
        Err(error) => Cause::System.saying(format!("{error:#}")),
    };
    stream.write_all(&frame::encode(&Answer::from(answer))).await?;
    if kind == Kind::ShutDown {
        let _ = timeout(FAREWELL_LIMIT, stream.read_u8()).await;
        tracing::info!("stopping, as momctl asks; jobs go on running");
        raise(Signal::SIGTERM)?;
    }
    Ok(())
}

async fn diagnose(inputs: &Inputs) -> Option<Diagnosis> {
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
    fn do_errand(&mut self, kind: Kind, subject: &str) -> Result<()> {
        match kind {
            Kind::Diagnose | Kind::ShutDown => return Ok(()),
            Kind::Clear => return self.clear(subject),
            Kind::Cycle => {}
            Kind::Reconfigure => {
                // Another file could name any program for root to run, and a manager is not root.
                let own = self.site.last_read().home.config();
                ensure!(
                    subject.is_empty() || own.ends_with(Path::new(subject)),
                    "only {} can be read; put the settings there",
                    own.display()
                );
                self.site.read_again()?;
            }
        }
        let site = self.site.current();
        self.run_check(&site, None);
        self.look_at_health();
        self.heartbeat();
        Ok(())
    }

    fn clear(&mut self, subject: &str) -> Result<()> {
        let named = (!subject.eq_ignore_ascii_case("all")).then(|| tunnels::job_named(subject));
        let named = named.transpose()?;
        let runs = self.agent.runs().filter_map(|run| run.id);
        let runs =
            runs.filter(|&id| named.is_none_or(|job| torsion_proto::RunId::from(id).job == job));
        let runs = runs.collect_vec();
        ensure!(named.is_none() || !runs.is_empty(), "job {subject} is not on this node");
        for id in runs {
            let reason =
                format!("Job cleared from node {} with momctl", self.site.last_read().node);
            let stop = Stop { id: Some(id), reason, is_abandoned: true, ..Stop::default() };
            self.handle(Event::Order(order::Kind::Stop(stop)));
        }
        Ok(())
    }

    fn diagnosis(&mut self) -> (Diagnosis, Vec<Contact>) {
        let describe = |run: &torsion_proto::wire::node::RunState| {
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
        let is_connected = self.uplink.as_ref().is_some_and(|uplink| !uplink.is_closed());
        let script = config.health.script.as_ref().map(|script| script.display().to_string());
        let room = health::room(site.home.spool());
        let facts = [
            ("host", site.host.clone()),
            ("version", health.version),
            ("pid", std::process::id().to_string()),
            ("active", Moment::now().since(self.started).as_secs().to_string()),
            ("servers", self.site.servers().unwrap_or_default().join(",")),
            ("connected", is_connected.to_string()),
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
