//! Whether a user may log in to this node, and to which job the login then belongs.

use torsion_proto::{
    host,
    wire::{
        node::start::Host,
        task::{Empty, Login, answer, call, failure::Cause},
    },
};

use super::{Inputs, tasks};

pub(super) async fn answer(login: Login, inputs: &Inputs) -> answer::Kind {
    let mut jobs = inputs.ask(|mom| mom.agent.at_work()).await.unwrap_or_default();
    jobs.retain(|job| job.team.uid == login.uid);
    // One that also has the host that the login comes from, as when mpirun uses ssh; then the newest.
    jobs.sort_by_key(|job| (job.team.hosts.iter().any(|host| is_at(host, &login.from)), job.id));
    let mut why = "you have no job running on this node".to_owned();
    for job in jobs.iter().rev() {
        let id = &job.team.job_id;
        why = match (tasks::inspect(job, inputs).await, login.session) {
            (None, _) => format!("your job {id} does not answer"),
            (Some(found), _) if found.is_ending => format!("your job {id} is ending"),
            (Some(found), _) if found.is_suspended => format!("your job {id} is suspended"),
            (Some(_), None) => return answer::Kind::Done(Empty {}),
            (Some(_), Some(pid)) => {
                match tasks::call_own(job, call::Kind::AdoptLogin(pid), inputs).await {
                    answer::Kind::Failure(failure) => {
                        format!("the login cannot join your job {id}: {}", failure.message)
                    }
                    done => return done,
                }
            }
        };
    }
    Cause::Forbidden.saying(why)
}

fn is_at(node: &Host, from: &str) -> bool {
    let address =
        node.address.rsplit_once(':').map(|(address, _)| address.trim_matches(['[', ']']));
    !from.is_empty() && (address == Some(from) || host::is_same(&node.name, from))
}
