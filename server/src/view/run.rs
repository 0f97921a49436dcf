//! What a listing says of a run that is suspended, checkpointed or on its way out.

use torsion_proto::{Timestamp, wire::checkpoint::step};

use crate::{
    model::{Run, stopping_reason},
    state::State,
};

/// The state of an active run.
pub fn letter(state: &State, run: &Run) -> &'static str {
    let first = state.parts.get(&run.id.job).and_then(|parts| parts.first());
    match (first.is_some_and(|first| first.state.is_exiting), run.is_suspended()) {
        (true, _) => "E",
        (false, true) => "S",
        (false, false) => "R",
    }
}

/// Over all of the job's runs, less the time for which it was suspended.
pub fn walltime_used(run: &Run, now: Timestamp) -> u64 {
    let earlier = run.total_usage().wall_millis - run.usage.wall_millis;
    earlier / 1000 + worked(run, now)
}

pub fn walltime_left(run: &Run, limit: u64, now: Timestamp) -> u64 {
    run.part_of(limit).saturating_sub(worked(run, now))
}

fn worked(run: &Run, now: Timestamp) -> u64 {
    match run.is_active() {
        true => now.saturating_sub(run.origin_of_time(now)).max(0) as u64,
        false => run.usage.wall_millis / 1000,
    }
}

/// For the comment of an active run.
pub fn remarks(run: &Run) -> impl Iterator<Item = String> {
    let suspension = run.suspension().map(|held| match (held.by_hand, held.is_settled) {
        (_, false) => format!("Being suspended {}", held.cause),
        (true, true) => format!("Suspended {}, until qsig -s resume", held.cause),
        (false, true) => format!("Suspended {}, until its cores are free", held.cause),
    });
    let step = run.conduct().and_then(|conduct| conduct.step).map(|step| step.kind());
    let step = step.filter(|_| run.stopping().is_none()).map(|step| match step {
        _ if run.is_restoring() => "Being restored from its checkpoint".into(),
        step::Kind::Unlock | step::Kind::Thaw => String::new(),
        _ => "Being checkpointed".into(),
    });
    let failure = run.conduct().map(|conduct| conduct.failure.clone());
    [run.stopping().map(stopping_reason), suspension, step, failure].into_iter().flatten()
}

/// How the job's last dump or restore went.
pub fn checkpoint_status(run: &Run) -> Option<&str> {
    let failure = run.conduct().map(|conduct| conduct.failure.as_str());
    if let Some(failure) = failure.filter(|failure| !failure.is_empty()) {
        return Some(failure);
    }
    match run.last_image()?.attempt == run.id.attempt {
        true => Some("Successfully checkpointed"),
        false if run.is_restoring() => None,
        false if run.is_active() => Some("Successfully restarted job"),
        false => Some(&run.end()?.comment),
    }
}
