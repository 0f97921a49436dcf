//! Follows the accounting log. Each start is closed by one requeue or one end, and only what may
//! start does.

use torsion_proto::{Indices, JobId, JobName, attributes::Milestone, exit_status};
use torsion_server::pure::{Kind, Record};

use super::{Job, Member, Situation, Stage, Witness};
use crate::{users::Dependency, world::Millis};

impl Witness {
    /// To be called when it has become durable. Its step `began` then.
    pub fn note_record(&mut self, record: &Record, began: Millis) {
        let name = JobName::parse(&record.job_id).map(|(name, _)| name);
        let Some((name, job)) = name.and_then(|name| Some((name, self.jobs.get(&name.number())?)))
        else {
            return self.fail(format!("no one has submitted job {}", record.job_id));
        };
        let members = match (name, field(record, "members")) {
            (JobName::One(id), _) => Indices::one(id.member()),
            (_, Some(members)) => members.parse().unwrap_or_default(),
            (_, None) => Indices::from(0..job.members.len() as u32),
        };
        let is_array = job.plan.members.is_some();
        for index in members.iter() {
            let id = JobId { number: name.number(), index: is_array.then_some(index) };
            match self.stage_after(id, record) {
                Ok(stage) => self.members_of(id).for_each(|member| {
                    member.stage = stage;
                    if record.kind == Kind::Started {
                        member.starts += 1;
                        member.starts_by_hand = member.starts_by_hand.saturating_sub(1);
                        (member.started, member.nodes) = (began, nodes_in(record));
                    }
                }),
                Err(why) => self.fail(format!("job {id} {why}")),
            }
        }
    }

    fn stage_after(&mut self, id: JobId, record: &Record) -> Result<Stage, String> {
        let (job, member) = self.find(id).ok_or("does not exist")?;
        let (stage, situation) = match (record.kind, member.stage) {
            (Kind::Queued, stage) => (stage, None),
            (Kind::Started, Stage::Waiting) => {
                (Stage::Running, self.check_start(job, member, record)?)
            }
            (Kind::Checkpointed, Stage::Running) => (Stage::Running, Some(Situation::ImageKept)),
            (Kind::Requeued, Stage::Running) => {
                self.check_requeue(id, job, member)?;
                (
                    Stage::Waiting,
                    field(record, "lost_nodes").and(Some(Situation::RequeuedAfterLoss)),
                )
            }
            (Kind::Ended, Stage::Running) => {
                let status = field(record, "Exit_status").and_then(|status| status.parse().ok());
                let status = status.ok_or("ended with no status")?;
                self.check_end(id, job, member, status)?;
                let is_lost = status == exit_status::LOST;
                let situation = if is_lost { Situation::EndedAsLost } else { Situation::JobEnded };
                (Stage::Over(Some(status)), Some(situation))
            }
            (Kind::Deleted, Stage::Running)
                if job.is_preemptee() && field(record, "requestor") == Some("PREEMPTPOLICY") =>
            {
                (Stage::Running, None)
            }
            (Kind::Deleted, _) if !member.may_be_deleted => {
                return Err("was deleted, and no one asked for that".into());
            }
            (Kind::Deleted, Stage::Running) => {
                (Stage::Running, Some(Situation::DeletedWhileRunning))
            }
            (Kind::Deleted, Stage::Waiting) => (Stage::Over(None), None),
            (Kind::Aborted, Stage::Waiting)
                if job.plan.dependencies.iter().any(|it| self.is_hopeless(it)) =>
            {
                (Stage::Over(None), Some(Situation::DependentAborted))
            }
            (Kind::Aborted, Stage::Waiting) if self.has_shrunk && job.queues.contains(&"route") => {
                (Stage::Over(None), None)
            }
            (kind, stage) => return Err(format!("has the record {kind:?} while it is {stage:?}")),
        };
        situation.into_iter().for_each(|situation| self.reach(situation));
        Ok(stage)
    }

    fn check_start(
        &self,
        job: &Job,
        member: &Member,
        record: &Record,
    ) -> Result<Option<Situation>, String> {
        if field(record, "start_count").and_then(|it| it.parse().ok()) != Some(member.starts + 1) {
            return Err(format!("has {} starts before this one: {}", member.starts, record.fields));
        }
        if member.is_deleted && member.starts_by_hand == 0 {
            return Err("started after it was deleted".into());
        }
        if member.may_jump_the_queue {
            return Ok(None);
        }
        if member.is_held {
            return Err("started while it was held".into());
        }
        if let Some(unmet) = job.plan.dependencies.iter().find(|it| !self.is_met(it)) {
            return Err(format!("started before {unmet:?}"));
        }
        let others =
            job.members.iter().filter(|other| other.stage == Stage::Running).count() as u32;
        Ok(match job.plan.slot_limit {
            Some(limit) if others >= limit => {
                return Err(format!("passed its slot limit of {limit}"));
            }
            Some(limit) if others + 1 == limit => Some(Situation::SlotLimitFilled),
            _ => job.plan.dependencies.first().and(Some(Situation::DependentStarted)),
        })
    }

    fn targets(&self, target: JobName) -> &[Member] {
        let all = self.jobs.get(&target.number()).map_or(&[][..], |job| &job.members);
        match target {
            JobName::One(JobId { index: Some(index), .. }) => &all[index as usize..=index as usize],
            _ => all,
        }
    }

    fn is_met(&self, &Dependency { milestone, target }: &Dependency) -> bool {
        let all = |test: fn(&Member) -> bool| self.targets(target).iter().all(test);
        let (have_ended, are_ok) = (
            all(|it| matches!(it.stage, Stage::Over(_))),
            all(|it| it.stage == Stage::Over(Some(0))),
        );
        match milestone {
            Milestone::Start => all(|member| member.starts > 0),
            Milestone::Ok => are_ok,
            Milestone::NotOk => have_ended && !are_ok,
            Milestone::Any => have_ended,
        }
    }

    fn is_hopeless(&self, &Dependency { milestone, target }: &Dependency) -> bool {
        let mut targets = self.targets(target).iter();
        match milestone {
            Milestone::Start => targets.any(|it| it.starts == 0 && it.stage == Stage::Over(None)),
            Milestone::Ok => {
                targets.any(|it| matches!(it.stage, Stage::Over(end) if end != Some(0)))
            }
            Milestone::NotOk => targets.all(|it| it.stage == Stage::Over(Some(0))),
            Milestone::Any => false,
        }
    }
}

fn nodes_in(record: &Record) -> Vec<usize> {
    let shares = field(record, "exec_host").unwrap_or_default().split('+');
    shares.filter_map(|share| share.strip_prefix('n')?.split('/').next()?.parse().ok()).collect()
}

fn field<'a>(record: &'a Record, name: &str) -> Option<&'a str> {
    record.fields.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}
