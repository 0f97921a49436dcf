//! Changes, after the look-ups that the state machine cannot make for them.

use itertools::Itertools;
use torsion_proto::{
    Code,
    host::accounts::Who,
    wire::batch::{Change, reply},
};

use super::{Answer, Connection};
use crate::{
    machine::{Caller, Lookups, Machine, Undertaking},
    model::ChangeId,
};

pub async fn answer(connection: &mut Connection, caller: Caller, change: Change) -> Answer {
    let (service, mut lookups) = (&connection.service, Lookups::default());
    // All that is stored is in memory, so a change without a receipt has surely not been made.
    if let Some(why) = service.hub.want_of_room() {
        let random = change.id.as_ref().try_into().unwrap_or_default();
        let id = ChangeId { uid: caller.account.uid, random };
        if service.hub.peek(|state| Undertaking::has_begun(state, id)) {
            let why = format!("some of the jobs, or all, have been acted on; but now {why}");
            return Err(Code::System.because(why).into());
        } else if !service.hub.peek(|state| state.receipts.contains_key(&id)) {
            return Err(Code::System.because(why).into());
        }
    }
    if let Some(user) = Lookups::user_for(&change) {
        let account = service.accounts.find(Who::Name(user.into())).await;
        lookups.proxy =
            account.map_err(|why| Code::Busy.because(format!("cannot look up {user}: {why}")))?;
    }
    let named = Lookups::jobs_for(&change);
    let mut undertaking = Undertaking::from(change);
    // More of them may move to history while it is being read.
    loop {
        let attempt = |machine: &mut Machine| {
            let is_missing = |number: &&u64| {
                !machine.state().jobs.contains_key(number) && !lookups.archived.contains_key(number)
            };
            let missing = named.iter().filter(is_missing).copied().unique().collect_vec();
            match missing.is_empty() {
                true => Ok(machine.advance(&caller, &mut undertaking, &lookups)),
                false => Err(missing),
            }
        };
        match service.hub.decide(attempt).await? {
            Ok(outcome) => {
                if let Some(done) = outcome? {
                    return Ok(reply::Kind::Done(done));
                }
            }
            Err(missing) => {
                lookups
                    .archived
                    .extend(service.with_store(|store| store.histories(missing)).await?);
            }
        }
    }
}
