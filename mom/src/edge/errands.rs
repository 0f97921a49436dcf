//! What `momctl` asks of the MOM.

use std::{path::Path, time::Duration};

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
        tunnel::{Errand, errand::Kind},
    },
};

use super::{Inputs, Mom, diagnosis::diagnose, examination, tunnels};
use crate::agent::Event;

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
}
