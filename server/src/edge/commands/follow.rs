//! Following one job: what has happened to it, and waiting for what will.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use torsion_proto::{
    Code, JobName, Refusal,
    attributes::{Attribute, JobAttribute},
    wire::batch::{Await, Statuses, Trace, reply},
};

use super::{Answer, Connection, listing::look_at};
use crate::{
    machine::Caller,
    view::{self, Archived},
};

/// Then the command asks again, so one that has gone holds its connection no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn await_state(connection: &mut Connection, caller: Caller, request: Await) -> Answer {
    let (service, mut archived) = (&connection.service, Archived::default());
    let (name, _) = JobName::parse(&request.job).ok_or(Refusal::from(Code::UnknownJob))?;
    let (mut watch, deadline) = (service.hub.watch(name.number()), Instant::now() + PATIENCE);
    loop {
        let status = look_at(service, &request.job, &mut archived, |state, archived, now| {
            let (entry, name, _) = view::find(state, &caller, &request.job, archived)?;
            Ok(view::outcome(state, entry, name, now))
        })
        .await?;
        let state = status.get(JobAttribute::State.name()).unwrap_or_default();
        if state == "C" || request.states.contains(state) || Instant::now() >= deadline {
            return Ok(reply::Kind::Statuses(Statuses { statuses: vec![status] }));
        }
        let _ = timeout_at(deadline, watch.changes.changed()).await;
    }
}

pub async fn trace(connection: &mut Connection, caller: Caller, Trace { job }: Trace) -> Answer {
    look_at(&connection.service, &job, &mut Archived::default(), |state, archived, _| {
        let (entry, name, members) = view::find(state, &caller, &job, archived)?;
        Ok(reply::Kind::Events(view::trace(state, entry, name, &members)))
    })
    .await
}
