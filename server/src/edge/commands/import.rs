//! What `torsion migrate` brings, after the look-ups that the state machine cannot make for it.

use itertools::Itertools;
use torsion_proto::{
    Code,
    host::accounts::Who,
    wire::batch::{Import, reply},
};

use super::{Answer, Connection};
use crate::machine::{Caller, Lookups, Machine, Owners};

pub async fn answer(connection: &mut Connection, caller: Caller, mut import: Import) -> Answer {
    caller.require_to_import()?;
    let (service, mut lookups, mut owners) =
        (&connection.service, Lookups::default(), Owners::new());
    if let Some(why) = service.hub.want_of_room() {
        return Err(Code::System.because(why).into());
    }
    for user in import.jobs.iter().map(|job| job.user.clone()).unique().collect_vec() {
        let account = service.accounts.find(Who::Name(user.clone())).await;
        let account =
            account.map_err(|why| Code::Busy.because(format!("cannot look up {user}: {why}")))?;
        owners.extend(account.map(|account| (user, account)));
    }
    // More jobs may move to history while it is being read.
    loop {
        let attempt = |machine: &mut Machine| {
            let mut missing = Lookups::jobs_for_import(machine.state(), &import);
            missing.retain(|number| {
                !machine.state().jobs.contains_key(number) && !lookups.archived.contains_key(number)
            });
            match missing.is_empty() {
                true => Ok(machine.import(&caller, std::mem::take(&mut import), &owners, &lookups)),
                false => Err(missing),
            }
        };
        match service.hub.decide(attempt).await? {
            Ok(imported) => return Ok(reply::Kind::Imported(imported?)),
            Err(missing) => {
                let found = service.with_store(|store| store.histories(missing)).await?;
                lookups.archived.extend(found);
            }
        }
    }
}
