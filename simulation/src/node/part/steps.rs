//! The steps of a dump and of a restore. Each takes time, and most can fail.

use torsion_proto::wire::checkpoint::{Image, Step, step::Kind};

use super::{Part, Stage, Surroundings};
use crate::{
    Situation,
    world::{Millis, SECOND},
};

type Outcome = Result<(), &'static str>;

#[derive(Default)]
pub struct Steps {
    /// The last that was begun.
    step: Option<Step>,
    /// When its errand is back.
    away_until: Option<Millis>,
    failure: Option<&'static str>,
    pub awaits_restore: bool,
}

impl Steps {
    pub fn deadline(&self) -> Option<Millis> {
        self.away_until
    }

    pub fn break_off(&mut self) {
        self.away_until = None;
    }
}

impl Part {
    pub(super) fn origin(&self) -> Option<Image> {
        self.launch.checkpoints.as_ref()?.plan.as_ref()?.origin
    }

    /// Goes on with the course's step, and returns how it went once that is known.
    pub(super) fn take_step(&mut self, around: &mut Surroundings) -> Option<Outcome> {
        match (self.stage, self.course.step) {
            (Stage::Preparing { .. }, Some(_)) => return None,
            (Stage::Running, _) => {}
            (_, step) => return Some(step.map_or(Ok(()), |_| Err("the job is ending"))),
        }
        if self.steps.away_until.take_if(|until| *until <= around.now).is_some() {
            self.steps.failure = self.conclude_step(around).err();
            around.witness.reach_if(self.steps.failure.is_some(), Situation::StepFailed);
        }
        if self.steps.away_until.is_none() && self.steps.step != self.course.step {
            self.steps.step = self.course.step;
            self.steps.failure = self.course.step.and_then(|it| self.begin_step(it, around).err());
        }
        self.steps.away_until.is_none().then(|| self.steps.failure.map_or(Ok(()), Err))
    }

    fn begin_step(&mut self, step: Step, around: &mut Surroundings) -> Outcome {
        match (step.kind(), self.steps.awaits_restore) {
            (Kind::Unlock, _) => return Ok(()),
            (Kind::Thaw, false) => {
                self.halt.is_checkpointing = false;
                return Ok(());
            }
            (Kind::Lock | Kind::Restore, true) => {}
            (Kind::Restore, false) | (_, true) => return Err("the step is out of turn"),
            _ if self.launch.checkpoints.is_none() => return Err("it began without -c enabled"),
            (Kind::Dump, false) if !self.lost_nodes.is_empty() => return Err("it has lost a node"),
            (Kind::Dump, false) => {
                around.images.begin(around.node, self.team(), step.image.unwrap_or_default())
            }
            (Kind::Freeze, false) => self.halt.is_checkpointing = true,
            (Kind::Lock, false) => {}
        }
        self.steps.away_until = Some(around.now + 1 + around.dice.span(SECOND));
        Ok(())
    }

    fn conclude_step(&mut self, around: &mut Surroundings) -> Outcome {
        if around.is_unlucky(around.climate.failed_step) {
            return Err("CRIU failed");
        }
        let step = self.steps.step.unwrap_or_default();
        let (node, id, image) = (around.node, self.id().into(), step.image.unwrap_or_default());
        match step.kind() {
            Kind::Dump if !around.images.complete(node, self.team(), image, self.progress) => {
                return Err("its directory is gone");
            }
            Kind::Restore => {
                let Some(progress) = around.images.read(node, self.team(), image) else {
                    around.witness.note_missing_image(id);
                    return Err("its image is gone");
                };
                (self.progress, self.has_processes) = (progress, true);
                self.steps.awaits_restore = false;
                if self.team().is_first() {
                    around.witness.note_script_start(id, &self.script, Some(progress));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
