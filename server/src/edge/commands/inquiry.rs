//! What Maui's commands ask.

use std::io;

use bytes::Bytes;
use tokio::task::{spawn_blocking, yield_now};
use torsion_proto::wire::batch::{Done, Inquiry, inquiry::Subject, reply};

use super::{Answer, Connection, Failure};
use crate::{machine::Caller, survey::Survey};

const REPORT_PIECE_BYTES: usize = 1 << 20;

pub async fn answer(connection: &mut Connection, caller: Caller, inquiry: Inquiry) -> Answer {
    let share = connection.share.clone();
    let _room = share.reports.acquire().await;
    let mut report = report(connection, caller, inquiry).await?;
    while !report.is_empty() {
        let piece = report.split_to(report.len().min(REPORT_PIECE_BYTES));
        connection.send(reply::Kind::Report(piece), None).await?;
    }
    Ok(reply::Kind::Done(Done::default()))
}

/// Only the copying holds up the state machine; another thread works the answer out.
async fn report(
    connection: &Connection,
    caller: Caller,
    inquiry: Inquiry,
) -> Result<Bytes, Failure> {
    let service = &connection.service;
    let _turns = match inquiry.subject() {
        // These copy no queue, and a dashboard tells by them whether the server is there.
        Subject::Census | Subject::NodeMap => None,
        // The user's own first, so that they never take more than one of the server's.
        _ => Some((connection.share.surveys.acquire().await, service.surveys.acquire().await)),
    };
    let mut survey = service.hub.decide(|machine| machine.survey(&caller, inquiry)).await??;
    loop {
        yield_now().await;
        survey = match survey {
            Survey::Copying(more) => service.hub.read(|state, _| more(state)).await?,
            Survey::Copied(work) => {
                return Ok(spawn_blocking(work).await.map_err(io::Error::other)??.into());
            }
        };
    }
}
