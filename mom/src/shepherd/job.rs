//! One run, from its files and first process to its delivered output.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::Signal,
    },
    unistd::Pid,
};
use torsion_proto::{
    exit_status, host,
    wire::{
        node::{End, RunState, Stop, Usage},
        shepherd::{Launch, Record},
    },
};

use super::{job_files::JobFiles, output::Output, spawn::Word, workplace::Workplace};
use crate::sys::{self, Reaped};

/// Usage is sampled after this, then ever more rarely; a job that ends sooner costs no sample.
const FIRST_SAMPLE: Duration = Duration::from_millis(100);
const RAREST_SAMPLE: Duration = Duration::from_secs(10);
const KILL_AGAIN: Duration = Duration::from_millis(100);
const COPY_LIMIT: Duration = Duration::from_secs(3600);

pub struct Job {
    launch: Launch,
    outputs: Vec<Output>,
    stage: Stage,
    /// The child that the stage waits for: the shell, or a copy command.
    child: Option<Pid>,
    child_status: Option<ExitStatus>,
    /// A stream that the shell could not open, so that nothing has run yet.
    unopened: Option<usize>,
    began: Instant,
    next_sample: Instant,
    cgroup_cpu_before: Duration,
    reaped_cpu: Duration,
    usage: Usage,
    /// Set where it is not simply the shell's.
    exit_status: Option<i32>,
    comments: Vec<String>,
}

enum Stage {
    Running,
    /// Its processes have had SIGTERM.
    Ending {
        kill_at: Instant,
    },
    Delivering {
        stream: usize,
        log: File,
        kill_at: Instant,
    },
    Over {
        time: i64,
        is_written_down: bool,
    },
}

impl Job {
    pub fn begin(launch: Launch, workplace: &mut Workplace) -> Self {
        let began = Instant::now();
        let mut job = Self {
            launch,
            outputs: Vec::new(),
            stage: Stage::Running,
            child: None,
            child_status: None,
            unopened: None,
            began,
            next_sample: began + FIRST_SAMPLE,
            cgroup_cpu_before: Duration::ZERO,
            reaped_cpu: Duration::ZERO,
            usage: Usage::default(),
            exit_status: None,
            comments: Vec::new(),
        };
        if let Err(error) = job.set_up(workplace).and_then(|()| job.spawn(workplace)) {
            job.give_back(workplace, &error);
        }
        job
    }

    pub fn state(&self) -> RunState {
        let end = match self.stage {
            Stage::Over { time, .. } => Some(End {
                exit_status: self.exit_status.unwrap_or(exit_status::LOST),
                comment: self.comments.join("; "),
                time,
                ..End::default()
            }),
            _ => None,
        };
        RunState { id: self.launch.id, usage: Some(self.usage), end, ..RunState::default() }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over { .. })
    }

    pub fn is_written_down(&self) -> bool {
        matches!(self.stage, Stage::Over { is_written_down: true, .. })
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Running => self.walltime_end().into_iter().chain([self.next_sample]).min(),
            Stage::Ending { kill_at } | Stage::Delivering { kill_at, .. } => Some(kill_at),
            Stage::Over { .. } => None,
        }
    }

    pub fn stop(&mut self, stop: &Stop, workplace: &Workplace) {
        let soon = Instant::now() + Duration::from_secs(stop.kill_delay.into());
        match &mut self.stage {
            Stage::Running => {
                self.comments.extend(Some(stop.reason.clone()).filter(|reason| !reason.is_empty()));
                self.terminate(workplace, stop.kill_delay);
            }
            Stage::Ending { kill_at } | Stage::Delivering { kill_at, .. } => {
                *kill_at = soon.min(*kill_at)
            }
            Stage::Over { .. } => {}
        }
    }

    /// Reaps, and does what is due. Returns whether the run's state has changed.
    pub fn advance(&mut self, workplace: &mut Workplace, has_exits: bool) -> bool {
        if has_exits && !self.is_over() {
            if !self.reap() {
                self.all_exited(workplace);
                return self.is_over();
            }
            // The job is its shell: what that leaves behind does not keep it alive.
            match &mut self.stage {
                Stage::Running if self.child.is_none() => {
                    self.terminate(workplace, self.launch.kill_delay)
                }
                Stage::Delivering { kill_at, .. } if self.child.is_none() => {
                    *kill_at = Instant::now()
                }
                _ => {}
            }
        }
        let now = Instant::now();
        if self.deadline().is_none_or(|deadline| deadline > now) {
            return false;
        }
        if let Stage::Ending { kill_at } | Stage::Delivering { kill_at, .. } = &mut self.stage {
            *kill_at = now + KILL_AGAIN;
            workplace.kill_all();
            return false;
        }
        self.sample(workplace);
        if self.walltime_end().is_some_and(|end| end <= now) {
            let (used, limit) = (self.began.elapsed().as_secs(), self.launch.walltime.unwrap_or(0));
            let why = format!("walltime {used} exceeded limit {limit}");
            self.outputs
                .last()
                .inspect(|stderr| stderr.append(&format!("=>> PBS: job killed: {why}")));
            self.exit_status = Some(exit_status::OVER_WALLTIME);
            self.comments.push(format!("Job killed: {why}"));
            self.terminate(workplace, self.launch.kill_delay);
        }
        true
    }

    fn walltime_end(&self) -> Option<Instant> {
        self.began.checked_add(Duration::from_secs(self.launch.walltime?))
    }

    fn write_down(&self, workplace: &Workplace) -> io::Result<()> {
        workplace.record.write(Record {
            run: Some(self.state()),
            cookie: self.launch.cookie.clone(),
            files: JobFiles::of(&self.launch).map(|file| file.path.clone()).collect(),
            spool_names: self
                .launch
                .streams
                .iter()
                .map(|stream| stream.spool_name.clone())
                .collect(),
            ..Record::default()
        })
    }

    fn set_up(&mut self, workplace: &mut Workplace) -> io::Result<()> {
        // First of all: a run with no record is taken never to have begun.
        self.write_down(workplace)?;
        workplace.renew_cgroup()?;
        self.cgroup_cpu_before = workplace.cpu();
        workplace.files.put_out(&self.launch)?;
        for stream in &self.launch.streams {
            self.outputs.push(Output::new(stream.clone(), &self.launch, &workplace.home)?);
        }
        Ok(())
    }

    fn spawn(&mut self, workplace: &Workplace) -> io::Result<()> {
        let shell =
            workplace.spawner.job(&self.launch, &self.outputs, workplace.cgroup.as_ref())?;
        self.child = Some(shell);
        self.usage.session = shell.as_raw() as u32;
        Ok(())
    }

    /// The fault is the node's and nothing has run, so the job can go elsewhere.
    fn give_back(&mut self, workplace: &Workplace, error: &io::Error) {
        self.exit_status = Some(exit_status::RETRY);
        self.comments.push(format!("a node could not start it: {error}"));
        self.outputs.iter_mut().for_each(|output| output.delivered(&workplace.home));
        self.close(workplace);
    }

    fn terminate(&mut self, workplace: &Workplace, kill_delay: u32) {
        self.sample(workplace);
        let processes = workplace.processes();
        processes.signal(Signal::SIGTERM);
        // A stopped process would not act on it.
        processes.signal(Signal::SIGCONT);
        self.stage =
            Stage::Ending { kill_at: Instant::now() + Duration::from_secs(kill_delay.into()) };
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap() {
                Reaped::NoneYet => return true,
                Reaped::NoneLeft => return false,
                Reaped::Child { pid, status, cpu, peak_memory } => {
                    if self.child.take_if(|child| *child == pid).is_some() {
                        self.child_status = Some(status);
                    }
                    if !matches!(self.stage, Stage::Delivering { .. }) {
                        self.reaped_cpu += cpu;
                        self.usage.memory_bytes = self.usage.memory_bytes.max(peak_memory);
                    }
                }
            }
        }
    }

    fn sample(&mut self, workplace: &Workplace) {
        self.hear_child(workplace);
        let sample = workplace.processes().sample();
        self.usage.memory_bytes = self.usage.memory_bytes.max(sample.memory);
        self.usage.virtual_bytes = self.usage.virtual_bytes.max(sample.virtual_memory);
        self.take_times(workplace, sample.cpu);
        self.next_sample = Instant::now() + self.began.elapsed().clamp(FIRST_SAMPLE, RAREST_SAMPLE);
    }

    fn take_times(&mut self, workplace: &Workplace, living_cpu: Duration) {
        let cpu = workplace
            .cpu()
            .saturating_sub(self.cgroup_cpu_before)
            .max(self.reaped_cpu + living_cpu);
        self.usage.cpu_millis = self.usage.cpu_millis.max(cpu.as_millis() as u64);
        self.usage.wall_millis = self.began.elapsed().as_millis() as u64;
    }

    fn hear_child(&mut self, workplace: &Workplace) {
        while let Some(word) = workplace.spawner.hear() {
            match word {
                Word::Opened(files) => {
                    let direct = self.outputs.iter_mut().filter(|output| output.spool().is_none());
                    direct.zip(files).for_each(|(output, file)| output.set_opened(file.into()));
                }
                Word::CannotOpen(stream) => self.unopened = Some(stream),
                Word::Failed(why) => {
                    self.exit_status.get_or_insert(exit_status::START_FAILED);
                    self.comments.push(format!("Job cannot be started: {why}"));
                }
            }
        }
    }

    fn all_exited(&mut self, workplace: &mut Workplace) {
        self.hear_child(workplace);
        let status = self.child_status.take();
        if let Stage::Delivering { stream, log, .. } = &mut self.stage {
            let (output, home) = (&mut self.outputs[*stream], &workplace.home);
            match status.filter(|status| !status.success()) {
                None => output.delivered(home),
                Some(status) => self
                    .comments
                    .push(output.give_up(home, &first_line(log).unwrap_or(status.to_string()))),
            }
            return self.deliver_next(workplace);
        }
        if let Some(output) = self.unopened.take().and_then(|stream| self.outputs.get_mut(stream)) {
            if let Stage::Running = self.stage {
                // The job may make the directory itself, so it is tried again at the end.
                let spooled = output.start_spooling(&self.launch, &workplace.home);
                return spooled
                    .and_then(|()| self.spawn(workplace))
                    .unwrap_or_else(|error| self.give_back(workplace, &error));
            }
            self.exit_status.get_or_insert(exit_status::TERMINATED);
        }
        self.take_times(workplace, Duration::ZERO);
        let shell_status = status.and_then(|status| {
            status.code().or(status.signal().map(|n| exit_status::SIGNAL_BASE + n))
        });
        self.exit_status = self.exit_status.or(shell_status);
        self.comments.extend(
            self.outputs
                .iter_mut()
                .filter_map(|output| output.rescue(&self.launch, &workplace.home)),
        );
        self.deliver_next(workplace);
    }

    fn deliver_next(&mut self, workplace: &mut Workplace) {
        for (stream, output) in self.outputs.iter_mut().enumerate() {
            let Some(command) = output.copy_command(&self.launch, &workplace.home) else {
                continue;
            };
            let copying = workplace.renew_cgroup().and_then(|()| {
                let log = File::from(memfd_create(c"copy", MFdFlags::MFD_CLOEXEC)?);
                Ok((
                    workplace.spawner.command(
                        &self.launch,
                        &command,
                        &log,
                        workplace.cgroup.as_ref(),
                    )?,
                    log,
                ))
            });
            match copying {
                Ok((child, log)) => {
                    self.child = Some(child);
                    self.stage =
                        Stage::Delivering { stream, log, kill_at: Instant::now() + COPY_LIMIT };
                    return;
                }
                Err(error) => {
                    self.comments.push(output.give_up(&workplace.home, &error.to_string()))
                }
            }
        }
        self.close(workplace);
    }

    fn close(&mut self, workplace: &Workplace) {
        self.outputs.clear();
        workplace.files.take_back(&self.launch);
        let time = host::now();
        self.stage = Stage::Over { time, is_written_down: false };
        self.stage = Stage::Over { time, is_written_down: self.write_down(workplace).is_ok() };
    }
}

fn first_line(log: &mut File) -> Option<String> {
    let mut text = Vec::new();
    log.rewind().and_then(|()| log.take(512).read_to_end(&mut text)).ok()?;
    Some(String::from_utf8_lossy(&text).lines().next()?.into())
}
