//! What a job has used on this node.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use torsion_proto::wire::node::Usage;

use super::{processes::Sample, workplace::Workplace};
use crate::moment::Moment;

/// Usage is sampled after this, then ever more rarely; a job that ends sooner costs no sample.
const FIRST_SAMPLE: Duration = Duration::from_millis(100);
const RAREST_SAMPLE: Duration = Duration::from_secs(10);
/// The kernel charges in batches, so a peak only this far above the known one says nothing.
const PEAK_SLACK: u64 = 1 << 20;

pub struct Meter {
    pub usage: Usage,
    /// Moved on by any time that the job is halted, which is not charged.
    began: Moment,
    paused_at: Option<Moment>,
    pub next_sample: Moment,
    cgroup_cpu_before: Duration,
    reaped_cpu: Duration,
    most_cache: u64,
}

impl Meter {
    pub fn start(workplace: &Workplace) -> Self {
        let began = Moment::now();
        let (usage, reaped_cpu) = Default::default();
        Self {
            usage,
            began,
            paused_at: None,
            next_sample: began + FIRST_SAMPLE,
            cgroup_cpu_before: workplace.cpu(),
            reaped_cpu,
            most_cache: 0,
        }
    }

    pub fn set_paused(&mut self, is_paused: bool, workplace: &Workplace) {
        match self.paused_at {
            None if is_paused => {
                self.paused_at = Some(Moment::now());
                self.take_times(workplace, Duration::ZERO);
            }
            Some(since) if !is_paused => {
                self.began = self.began + Moment::now().since(since);
                self.paused_at = None;
            }
            _ => {}
        }
    }

    /// The job has been running after all, for as long as it has been paused.
    pub fn charge_pause(&mut self, workplace: &Workplace) {
        self.paused_at = self.paused_at.map(|_| Moment::now());
        self.take_times(workplace, Duration::ZERO);
    }

    pub fn elapsed(&self) -> Duration {
        self.paused_at.unwrap_or_else(Moment::now).since(self.began)
    }

    pub fn add_reaped(&mut self, cpu: Duration, peak_memory: u64, workplace: &Workplace) {
        self.reaped_cpu += cpu;
        // A child's peak counts the shepherd's memory, which it had until it ran its program.
        let own = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |own| own.max_rss() as u64 * 1024);
        let charged = (peak_memory <= own).then(|| workplace.confinement.peak_memory()).flatten();
        let peak_memory = charged.map_or(peak_memory, |charged| charged.min(peak_memory));
        self.usage.memory_bytes = self.usage.memory_bytes.max(peak_memory);
    }

    pub fn sample(&mut self, workplace: &Workplace) -> Sample {
        let (sample, now) = (workplace.processes().sample(), Moment::now());
        if !self.take_memory(workplace) {
            self.usage.memory_bytes = self.usage.memory_bytes.max(sample.memory);
        }
        self.usage.virtual_bytes = self.usage.virtual_bytes.max(sample.virtual_memory);
        self.take_times(workplace, sample.cpu);
        self.next_sample = now + now.since(self.began).clamp(FIRST_SAMPLE, RAREST_SAMPLE);
        sample
    }

    pub fn sample_within(&mut self, span: Duration) {
        self.next_sample = self.next_sample.min(Moment::now() + span);
    }

    /// The kernel's peak misses no moment, but counts the file cache, which is taken out. Returns
    /// whether the kernel keeps one.
    pub fn take_memory(&mut self, workplace: &Workplace) -> bool {
        let Some(peak) = workplace.confinement.peak_memory() else { return false };
        if peak > self.usage.memory_bytes + PEAK_SLACK
            && let Some((memory, cache)) = workplace.confinement.memory_and_cache()
        {
            self.most_cache = self.most_cache.max(cache);
            let own = memory.max(peak.saturating_sub(self.most_cache));
            self.usage.memory_bytes = self.usage.memory_bytes.max(own);
        }
        true
    }

    pub fn take_times(&mut self, workplace: &Workplace, living_cpu: Duration) {
        let cpu = workplace
            .cpu()
            .saturating_sub(self.cgroup_cpu_before)
            .max(self.reaped_cpu + living_cpu);
        self.usage.cpu_millis = self.usage.cpu_millis.max(cpu.as_millis() as u64);
        self.usage.wall_millis = self.elapsed().as_millis() as u64;
    }
}

/// A factor of 0 is none.
pub fn scaled(millis: u64, factor: f64) -> u64 {
    if factor > 0.0 { (millis as f64 * factor) as u64 } else { millis }
}
