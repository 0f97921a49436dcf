//! Runs copies of one program to their ends, passing signals to them and their output back.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    mem,
};

use nix::sys::signal::Signal;
use torsion_client::task::{self, Error, Job, Reply};
use torsion_proto::{
    exit_status::{LOST, SIGNAL_BASE},
    wire::task::{Captured, Read, Spawn, answer, call, failure::Cause},
};

use super::signals::{self, Signals};
use crate::commands::shared::console::{Console, Outcome, Stop};

/// The exit code when a task has no status of its own, as with ssh.
pub const NO_STATUS: u8 = 255;
/// Output without a line break is held back up to this length.
const LONGEST_LINE: usize = 64 << 10;

pub struct Plan {
    /// Of each copy, but for its slot.
    pub spawn: Spawn,
    /// Each copy's number in messages, and its slot.
    pub copies: Vec<(usize, u32)>,
    pub is_one_at_a_time: bool,
    pub telling: Telling,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Telling {
    OwnTrouble,
    FailedTasks,
    Everything,
}

/// Holds the copy's place in the crew.
pub enum Step {
    Spawn(usize),
    Follow(usize),
    Signal,
}

struct Member {
    number: usize,
    node: u32,
    /// While it runs.
    task: Option<u32>,
    reads: u64,
    unfinished_lines: [Vec<u8>; 2],
}

struct Crew<'a> {
    job: Job<Step>,
    console: &'a mut Console,
    plan: Plan,
    members: Vec<Member>,
    spawning: usize,
    running: usize,
    /// Since the last time that none was being spawned; those that were get them late.
    missed_signals: BTreeSet<Signal>,
    ended_by: Option<Signal>,
    is_output_closed: bool,
    worst: u8,
}

/// Fails with the highest exit code of any copy.
pub fn run(job: Job<Step>, plan: Plan, console: &mut Console) -> Outcome {
    let signals = Signals::catch()?;
    let mut crew = Crew {
        job,
        console,
        plan,
        members: Vec::new(),
        spawning: 0,
        running: 0,
        missed_signals: BTreeSet::new(),
        ended_by: None,
        is_output_closed: false,
        worst: 0,
    };
    crew.start_more()?;
    while crew.spawning + crew.running > 0 {
        if let Some((step, outcome)) = crew.job.next(None, Some(signals.arrival())) {
            crew.proceed(step, outcome)?;
        }
        if let Some(signal) = signals.take() {
            crew.pass_on(signal)?;
        }
        crew.start_more()?;
    }
    let cut_short = crew.ended_by.filter(|_| crew.members.len() < crew.plan.copies.len());
    match cut_short.map_or(crew.worst, |signal| signals::exit_code(signal as i32)) {
        0 => Ok(()),
        code => Err(Stop::failure(code, "")),
    }
}

impl Crew<'_> {
    fn start_more(&mut self) -> Outcome {
        while let Some(&(number, slot)) = self.plan.copies.get(self.members.len())
            && self.ended_by.is_none()
            && !(self.plan.is_one_at_a_time && self.spawning + self.running > 0)
        {
            let spawn = Spawn { slot, ..self.plan.spawn.clone() };
            self.job.spawn(Step::Spawn(self.members.len()), spawn)?;
            let (node, unfinished_lines) =
                (self.job.roster().node_of_slot(slot)?, [vec![], vec![]]);
            self.members.push(Member { number, node, task: None, reads: 0, unfinished_lines });
            self.spawning += 1;
            self.tell(Telling::Everything, format_args!("spawned task {number}"));
        }
        Ok(())
    }

    fn proceed(&mut self, step: Step, outcome: task::Outcome) -> Outcome {
        use answer::Kind::{Captured, Task};
        match (step, outcome) {
            // It fails if the task has ended or its node is lost, which we hear of anyway.
            (Step::Signal, _) => {}
            (Step::Spawn(place), Ok(Reply::Answer(Task(task)))) => self.begin(place, task)?,
            (Step::Follow(place), Ok(Reply::Answer(Captured(captured)))) => {
                self.relay(place, captured)?;
            }
            (Step::Follow(place), Ok(Reply::Ended(status))) => self.end(place, Ok(status)),
            (Step::Spawn(place) | Step::Follow(place), other) => {
                self.end(place, Err(other.err().unwrap_or_else(Error::misfit)));
            }
        }
        Ok(())
    }

    fn begin(&mut self, place: usize, task: u32) -> Outcome {
        self.tell_of_event("spawn", place);
        let number = self.members[place].number;
        self.tell(Telling::Everything, format_args!("sending obit for task {number}"));
        self.members[place].task = Some(task);
        (self.spawning, self.running) = (self.spawning - 1, self.running + 1);
        for signal in self.missed_signals.clone() {
            self.signal(place, signal)?;
        }
        if self.spawning == 0 {
            self.missed_signals.clear();
        }
        self.follow(place)
    }

    fn follow(&mut self, place: usize) -> Outcome {
        let Member { task: Some(task), node, reads, .. } = self.members[place] else {
            return Ok(());
        };
        if self.plan.spawn.capture {
            let read = call::Kind::Read(Read { task, received: reads });
            self.job.ask(Step::Follow(place), node, read);
            return Ok(());
        }
        Ok(self.job.await_end(Step::Follow(place), task)?)
    }

    fn relay(&mut self, place: usize, captured: Captured) -> Outcome {
        let (member, is_alone) = (&mut self.members[place], self.plan.copies.len() == 1);
        let streams = [captured.output, captured.error];
        member.reads += u64::from(streams.iter().any(|bytes| !bytes.is_empty()));
        let ready = [0, 1].map(|stream| {
            let held = &mut member.unfinished_lines[stream];
            held.extend_from_slice(&streams[stream]);
            if is_alone { mem::take(held) } else { take_whole_lines(held) }
        });
        if !self.write(&ready) {
            // As if the task itself had written to it.
            self.signal(place, Signal::SIGPIPE)?;
        }
        match captured.status {
            Some(status) => self.end(place, Ok(status)),
            None => self.follow(place)?,
        }
        Ok(())
    }

    /// Whether the output, if any, had somewhere to go.
    fn write(&mut self, [output, error]: &[Vec<u8>; 2]) -> bool {
        let _ = io::stderr().write_all(error);
        let out = &mut self.console.out;
        if !self.is_output_closed
            && let Err(error) = out.write_all(output).and_then(|()| out.flush())
        {
            self.is_output_closed = true;
            if let Stop::Failure { status, message } = error.into() {
                self.console.fail(status, message);
            }
        }
        output.is_empty() || !self.is_output_closed
    }

    fn end(&mut self, place: usize, ending: Result<i32, Error>) {
        let rest = mem::take(&mut self.members[place].unfinished_lines);
        self.write(&rest);
        if self.members[place].task.take().is_some() {
            self.tell_of_event("obit", place);
            self.running -= 1;
        } else {
            self.spawning -= 1;
        }
        let Member { number, node, .. } = self.members[place];
        let node = self.job.roster().name(node).to_owned();
        let ending = ending
            .or_else(|error| (error.cause() == Some(Cause::NodeLost)).then_some(LOST).ok_or(error));
        self.worst = self.worst.max(ending.as_ref().map_or(NO_STATUS, |&status| exit_code(status)));
        let (level, message) = match ending {
            Ok(LOST) => (Telling::OwnTrouble, format!("task {number} was lost with node {node}")),
            Ok(0) => (Telling::Everything, format!("task {number} exit status 0")),
            Ok(status) => (Telling::FailedTasks, format!("task {number} exit status {status}")),
            Err(error) => (Telling::OwnTrouble, format!("task {number} on {node}: {error}")),
        };
        self.tell(level, message);
    }

    fn pass_on(&mut self, signal: Signal) -> Outcome {
        if signals::asks_to_end(signal) {
            self.ended_by = Some(signal);
        }
        if self.spawning > 0 {
            self.missed_signals.insert(signal);
        }
        (0..self.members.len()).try_for_each(|place| self.signal(place, signal))
    }

    fn signal(&mut self, place: usize, signal: Signal) -> Outcome {
        if let Member { task: Some(task), number, .. } = self.members[place] {
            if signals::asks_to_end(signal) {
                let message = format!("killing task {number} signal {}", signal as i32);
                self.tell(Telling::FailedTasks, message);
            }
            self.job.signal(Step::Signal, task, signal as i32)?;
        }
        Ok(())
    }

    fn tell_of_event(&mut self, kind: &str, place: usize) {
        let (number, spawns, obits) = (self.members[place].number, self.spawning, self.running);
        let outstanding = format_args!("{spawns} spawns and {obits} obits outstanding");
        self.tell(
            Telling::Everything,
            format_args!("{kind} event returned: {number} ({outstanding})"),
        );
    }

    fn tell(&mut self, level: Telling, message: impl ToString) {
        if level <= self.plan.telling {
            self.console.notice(&message.to_string());
        }
    }
}

/// So that the lines of different tasks do not run into each other.
fn take_whole_lines(held: &mut Vec<u8>) -> Vec<u8> {
    let end = held.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    let end = if held.len() - end > LONGEST_LINE { held.len() } else { end };
    held.drain(..end).collect()
}

fn exit_code(status: i32) -> u8 {
    match status {
        SIGNAL_BASE.. => signals::exit_code(status - SIGNAL_BASE),
        _ => status.try_into().unwrap_or(NO_STATUS),
    }
}
