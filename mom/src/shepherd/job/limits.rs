//! Notices that a job has passed a limit, on whichever node, and has it killed on all.

use std::time::Duration;

use torsion_proto::{
    exit_status,
    resources::Size,
    wire::task::letter::{self, Breach, Spent},
};

use super::{Job, Stage, Workplace};
use crate::{
    hardware::TOPOLOGY,
    moment::Moment,
    shepherd::{bounds, cgroup::Controller, meter::scaled, own_node_name},
};

/// The kernel's alarm comes just before its kill.
const AFTER_ALARM: Duration = Duration::from_millis(20);
/// The charge that passes a limit is not in the peak, and may be all that a tiny one allows.
const ONE_CHARGE: u64 = 1 << 20;

impl Job {
    /// Of real time.
    pub(super) fn walltime_left(&self) -> Option<Duration> {
        let bounds = bounds(&self.launch);
        let limit = self.launch.walltime.filter(|_| !bounds.ignores_walltime)?.saturating_mul(1000);
        let factor = if bounds.wall_factor > 0.0 { 1.0 / bounds.wall_factor } else { 0.0 };
        Some(Duration::from_millis(scaled(limit, factor)).saturating_sub(self.meter.elapsed()))
    }

    pub(super) fn keep_limits(&mut self, workplace: &mut Workplace) {
        if self.walltime_left().is_some_and(|left| left.is_zero()) {
            // A restored run is given only what is left, but its owner thinks of the whole.
            let earlier = self.checkpoints.earlier_wall_millis / 1000;
            let limit = self.launch.walltime.unwrap_or(0).saturating_add(earlier);
            let used = (earlier + self.usage().wall_millis / 1000).max(limit);
            let why = format!("walltime {used} exceeded limit {limit}");
            return self.kill_for(workplace, exit_status::OVER_WALLTIME, &why);
        }
        if self.meter.next_sample > Moment::now() {
            return;
        }
        self.hear_child(workplace);
        let sample = self.meter.sample(workplace);
        self.has_news = true;
        self.look_for_kills(workplace);
        let limit = bounds(&self.launch).memory;
        // Pages that its processes share count in each one's resident size.
        if !workplace.confinement.has(Controller::Memory)
            && (1..sample.memory).contains(&limit)
            && workplace.processes().proportional_memory() > limit
        {
            self.breach(workplace, exit_status::OVER_MEMORY, self.over_memory());
        }
        self.keep_cpu_limits(sample.longest_cpu, workplace);
    }

    fn keep_cpu_limits(&mut self, longest: Duration, workplace: &mut Workplace) {
        let (bounds, team) = (bounds(&self.launch), self.launch.team());
        let (own, node) =
            (self.usage().cpu_millis + self.checkpoints.earlier_cpu_millis, team.own_node);
        let limits = [
            ("cput", bounds.cpu_time, own.saturating_add(self.crew.sisters_cpu_millis())),
            (
                "pcput",
                bounds.process_cpu_time,
                scaled(longest.as_millis() as u64, bounds.cpu_factor),
            ),
        ];
        if bounds.cpu_time > 0 && !team.is_first() {
            self.tell_first(letter::Kind::Spent(Spent { node, cpu_millis: own }), workplace);
        }
        for (name, limit, used) in limits.into_iter().filter(|&(_, limit, _)| limit > 0) {
            let Some(left) = limit.saturating_mul(1000).checked_sub(used) else {
                let why = format!("{name} {} exceeded limit {limit}", used.div_ceil(1000));
                return self.breach(workplace, exit_status::OVER_CPU_TIME, why);
            };
            let cpus = TOPOLOGY.domain_sizes().iter().sum::<u32>().max(1);
            self.meter.sample_within(
                (Duration::from_millis(left) / cpus).max(Duration::from_millis(250)),
            );
        }
    }

    /// Whatever may have woken the shepherd: the kernel's alarm, or a sister's word.
    pub(super) fn heed_alarms(&mut self, workplace: &mut Workplace, has_rung: bool) {
        if has_rung && workplace.confinement.has_rung() {
            self.meter.sample_within(AFTER_ALARM);
        }
        if let Some(Breach { exit_status, why }) = self.crew.take_breach() {
            self.breach(workplace, exit_status, why);
        }
    }

    pub(super) fn look_for_kills(&mut self, workplace: &mut Workplace) {
        if !self.has_breached && workplace.confinement.has_killed_for_memory() {
            let (limit, peak) = (bounds(&self.launch).memory, workplace.confinement.peak_memory());
            let is_near = |peak: u64| peak.saturating_add(ONE_CHARGE) > limit / 10 * 9;
            let why = match limit > 0 && peak.is_some_and(is_near) {
                true => self.over_memory(),
                false => "the node ran out of memory for jobs (-l mem= sets some aside)".into(),
            };
            self.breach(workplace, exit_status::OVER_MEMORY, why);
        }
    }

    /// Once no process is left.
    pub(super) fn review_limits(&mut self, workplace: &mut Workplace) {
        self.look_for_kills(workplace);
        let bounds = bounds(&self.launch);
        let too_large = nix::libc::SIGXFSZ;
        let met = [
            workplace
                .confinement
                .has_refused_a_fork()
                .then(|| format!("its limit of {} processes", bounds.processes)),
            (bounds.file_size > 0
                && self.shell_status.is_some_and(|it| it % 128 == too_large && it > 128))
            .then(|| format!("its file limit of {}", Size::roughly(bounds.file_size))),
        ];
        for limit in met.iter().flatten() {
            self.say(&format!("job reached {limit}"));
            self.comments.push(format!("Job reached {limit}"));
        }
        if self.has_breached || met[0].is_some() {
            workplace.confinement.spend();
        }
    }

    fn over_memory(&self) -> String {
        let bounds = bounds(&self.launch);
        format!("{} exceeded limit {}", bounds.memory_resource, Size::roughly(bounds.memory))
    }

    fn breach(&mut self, workplace: &mut Workplace, exit_status: i32, why: String) {
        if std::mem::replace(&mut self.has_breached, true) {
            return;
        }
        if !self.launch.team().is_first() {
            // If it ended by itself, the first node would take it for lost.
            let why = format!("{why} on node {}", own_node_name(&self.launch));
            self.tell_first(letter::Kind::Breach(Breach { exit_status, why }), workplace);
        } else if self.verdict.is_none()
            && !matches!(self.stage, Stage::Finishing | Stage::Over { .. })
        {
            self.kill_for(workplace, exit_status, &why);
        }
    }

    fn tell_first(&mut self, letter: letter::Kind, workplace: &mut Workplace) {
        self.with_crew(workplace, |crew, surroundings| crew.tell_first(letter, surroundings));
    }
}
