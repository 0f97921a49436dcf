//! The changes that only Maui's commands make: priorities, QOS and reservations.

use torsion_proto::{
    Code, JobNumber, Refusal,
    attributes::{Access, Attribute, JobAttribute, Value},
    resources::{Resource, is_label},
    spelling,
    wire::batch::{Done, Reserve, Steer, control, reserve, steer},
};
use torsion_scheduler::{
    Wishes,
    reservations::{self, ReservationRequest, Selection},
};

use super::{Caller, Lookups, Machine};
use crate::{
    model::{Job, Needs, system_priority},
    state::Write,
    survey,
};

/// As in Maui.
const MOST_SYSTEM_PRIORITY: i32 = 1000;
/// The last second of the year 9999.
const LATEST: i64 = 253_402_300_799;

impl Machine {
    /// `caller` is as the ADMIN lists make them.
    pub(super) fn steer(&mut self, caller: &Caller, steer: Steer) -> Result<Done, Refusal> {
        match steer.kind.ok_or_else(|| Code::Protocol.because("no action"))? {
            steer::Kind::Control(control) => self.control(caller, control, &Lookups::default()),
            steer::Kind::Reserve(reserve) => self.reserve(caller, reserve),
            steer::Kind::Release(name) => self.release_reservation(caller, &name),
        }
    }

    pub(super) fn set_system_priority(
        &mut self,
        number: JobNumber,
        asked: control::SystemPriority,
    ) -> Result<(), Refusal> {
        if !asked.relative && !(0..=MOST_SYSTEM_PRIORITY).contains(&asked.value) {
            let why = format!("a system priority is from 0 to {MOST_SYSTEM_PRIORITY}");
            return Err(Code::InvalidRequest.because(why));
        }
        self.rewrite_groups(number, |_, job| {
            let wishes =
                Wishes { system_priority: system_priority(asked), ..job.needs.wishes.clone() };
            Ok(Job {
                needs: Needs::new(job.needs.list.clone(), wishes, |it| {
                    job.needs.defaulted.contains(it)
                })?,
                ..job
            })
        })
    }

    pub(super) fn set_qos(&mut self, number: JobNumber, qos: &str) -> Result<(), Refusal> {
        check_name(qos)?;
        self.rewrite_groups(number, |machine, job| machine.with_qos(job, qos))
    }

    fn with_qos(&self, mut job: Job, qos: &str) -> Result<Job, Refusal> {
        let mut list = job.needs.list.clone();
        list.set(Resource::Qos, Resource::Qos.definition().kind.parse(qos)?);
        // A QOS in the extension would win over the resource.
        if let Some(extension) = job.settings.text(JobAttribute::Extension) {
            let rest = Wishes::without_qos(extension);
            match rest.is_empty() {
                true => drop(job.settings.unset(JobAttribute::Extension)),
                false => job.settings.set(JobAttribute::Extension, Value::Text(rest.into())),
            }
        }
        let wishes = Wishes { qos: Some(qos.into()), ..job.needs.wishes.clone() };
        let is_defaulted = |it: &Resource| *it != Resource::Qos && job.needs.defaulted.contains(it);
        job.needs = Needs::new(list, wishes, is_defaulted)?;
        self.check_policy(job.who(), &job.needs)?;
        Ok(job)
    }

    fn reserve(&mut self, caller: &Caller, asked: Reserve) -> Result<Done, Refusal> {
        caller.require(&self.state, Access::Operator)?;
        let invalid = |why: String| Code::InvalidRequest.because(why);
        let mut access = reservations::Access { by_name: asked.by_name, ..Default::default() };
        for list in &asked.access {
            let kind = list.name.parse().map_err(|_| invalid("no such access list".into()))?;
            access.grant(kind, &list.value).map_err(invalid)?;
        }
        let start = asked.start.unwrap_or(self.now);
        let end = asked.until.map(|until| match until {
            reserve::Until::End(end) => end,
            reserve::Until::Seconds(seconds) => start.saturating_add(seconds.into()),
        });
        if end.unwrap_or(start) > LATEST {
            return Err(invalid("that is too far in the future".into()));
        }
        let request = ReservationRequest {
            name: (!asked.name.is_empty()).then(|| asked.name.into()),
            start,
            end,
            selection: match asked.selection.ok_or_else(|| invalid("name some nodes".into()))? {
                reserve::Selection::Hosts(hosts) => Selection::Hosts(hosts),
                reserve::Selection::Tasks(tasks) => Selection::Tasks(tasks),
            },
            cores_per_task: asked.cores_per_task.filter(|&cores| cores > 0),
            features: asked.features,
            partition: asked.partition.map(Into::into),
            access,
        };
        self.state.scheduler.catch_up(self.now);
        let reservation = (self.state.scheduler.draft_reservation(request, self.now))
            .map_err(|error| invalid(error.to_string()))?;
        check_name(&reservation.name)?;
        let made = survey::encode(&survey::reservation_row(&self.state, &reservation))?;
        self.write(Write::Reservation(reservation));
        Ok(Done { reservation: made.into(), ..Done::default() })
    }

    fn release_reservation(&mut self, caller: &Caller, name: &str) -> Result<Done, Refusal> {
        caller.require(&self.state, Access::Operator)?;
        self.state.scheduler.catch_up(self.now);
        let found = self.state.scheduler.reservations().find(|found| *found.name == *name).cloned();
        let refuse = |why: String| Err(Code::InvalidRequest.because(why));
        self.write(match found {
            None => {
                let advice = self.advice_on_reservation(name);
                return refuse(format!("cannot locate reservation '{name}'{advice}"));
            }
            Some(found) if !found.standing => Write::RemoveReservation(found.name),
            Some(found) if found.end.is_some() => Write::Reservation(found),
            Some(_) => return refuse(format!("{name} never ends: take its SRCFG out of maui.cfg")),
        });
        Ok(Done::default())
    }

    /// Admins tend to leave out the number that was added to their name.
    fn advice_on_reservation(&self, typed: &str) -> String {
        let all = || self.state.scheduler.reservations();
        match all().filter(|one| one.stem() == typed).min_by_key(|one| one.start) {
            Some(first) => format!("; did you mean {}?", first.name),
            None => spelling::advice(typed, all().map(|one| &*one.name)),
        }
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    match is_label(name) {
        true => Ok(()),
        false => Err(Code::InvalidRequest.because(format!("{name:?} cannot be used as a name"))),
    }
}
