//! The task manager API: requests become events, which `tm_poll` hands back.

use std::{
    collections::HashSet,
    env,
    ffi::{c_int, c_uint},
    ptr,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use torsion_client::task::{self, Error, Job, Outcome, Reply};
use torsion_proto::wire::{
    batch::Variable,
    task::{Empty, Publication, Spawn, answer, call, failure::Cause},
};

use crate::ffi::{Buffer, Out};

const NULL_EVENT: c_int = 0;
const ERROR_EVENT: c_int = -1;
const ADOPT_BY_ALTERNATE_ID: c_int = 113;
const ADOPT_BY_JOB_ID: c_int = 114;

/// Torque gives an answer this long even when told not to wait, and programs count on it.
const ANSWER_GRACE: Duration = Duration::from_secs(1);
/// Keeps a program that polls for an obituary in a loop from taking a core.
const OBITUARY_GRACE: Duration = Duration::from_millis(10);

/// `TM_SUCCESS`, or a `Fault`.
pub type Code = c_int;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    System = 17000,
    NotConnected = 17002,
    UnknownCommand = 17003,
    NotImplemented = 17004,
    BadEnvironment = 17005,
    NotFound = 17006,
    BadInit = 17007,
    Forbidden = 17008,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match (&error, error.cause()) {
            (Error::NotInJob, _) => Self::BadEnvironment,
            (Error::Unreachable { .. }, _) => Self::NotConnected,
            (_, Some(Cause::NotFound)) => Self::NotFound,
            (_, Some(Cause::Forbidden)) => Self::Forbidden,
            _ => Self::System,
        }
    }
}

pub fn code(result: Result<(), Fault>) -> Code {
    result.map_or_else(|fault| fault as Code, |()| 0)
}

/// `struct tm_roots`.
#[repr(C)]
pub struct Roots {
    me: c_uint,
    parent: c_uint,
    slot_count: c_int,
    task_count: c_int,
    task_pool: c_int,
    tasks: *mut c_uint,
}

pub enum Request {
    Spawn { arguments: Vec<Bytes>, environment: Vec<Bytes>, slot: c_int, task: Out<c_uint> },
    Kill { task: c_uint, signal: c_int },
    Obituary { task: c_uint, status: Out<c_int> },
    Tasks { slot: c_int, tasks: Buffer<c_uint>, count: Out<c_int> },
    Resources { slot: c_int, text: Buffer<u8> },
    Publish { name: Bytes, data: Bytes },
    Subscribe { task: c_uint, name: Bytes, data: Buffer<u8>, length: Out<c_int> },
}

/// Where an event's results go.
enum Destination {
    Nowhere,
    Task(Out<c_uint>),
    Status(Out<c_int>),
    Tasks(Buffer<c_uint>, Out<c_int>),
    Text(Buffer<u8>),
    Data(Buffer<u8>, Out<c_int>),
}

pub struct Session {
    job: Job<(c_int, Destination)>,
    own_task: u32,
    /// As in Torque, a task can be signalled or waited for once it has been spawned or listed.
    known_tasks: HashSet<u32>,
    last_event: c_int,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

pub fn init() -> Result<Roots, Fault> {
    let mut session = SESSION.lock();
    if session.is_some() {
        return Err(Fault::BadInit);
    }
    let own_task = env::var("PBS_TASKNUM").ok().and_then(|number| number.parse().ok());
    let own_task = own_task.ok_or(Fault::BadEnvironment)?;
    let known_tasks = HashSet::from([own_task]);
    let new = Session { job: Job::join()?, own_task, known_tasks, last_event: NULL_EVENT };
    Ok(Roots {
        me: own_task,
        parent: 0,
        slot_count: session.insert(new).slot_count(),
        task_count: 0,
        task_pool: -1,
        tasks: ptr::null_mut(),
    })
}

pub fn finalize() -> Result<(), Fault> {
    let mut session = SESSION.lock().take().ok_or(Fault::BadInit)?;
    // Launchers kill their tasks and leave without polling, and the MOM serves no one who has gone.
    session.job.settle(Some(Instant::now() + ANSWER_GRACE));
    Ok(())
}

pub fn with_session(act: impl FnOnce(&mut Session) -> Result<(), Fault>) -> Code {
    code(SESSION.lock().as_mut().ok_or(Fault::BadInit).and_then(act))
}

pub fn adopt(job: &[u8], kind: c_int, process: i32) -> Result<(), Fault> {
    match kind {
        ADOPT_BY_JOB_ID | ADOPT_BY_ALTERNATE_ID => {
            Ok(task::adopt(&String::from_utf8_lossy(job), process)?)
        }
        _ => Err(Fault::UnknownCommand),
    }
}

impl Session {
    pub fn slot_count(&self) -> c_int {
        length(self.job.roster().slot_count())
    }

    pub fn slot_of(&self, task: u32) -> Result<c_int, Fault> {
        Ok(length(self.job.roster().slot_of_task(self.known(task)?)?))
    }

    /// Returns the request's event.
    pub fn request(&mut self, request: Request) -> Result<c_int, Fault> {
        let event = self.last_event.checked_add(1).unwrap_or(1);
        match request {
            Request::Spawn { arguments, environment, slot, task } => {
                let slot = u32::try_from(slot).ok().filter(|_| !arguments.is_empty());
                let spawn = Spawn {
                    slot: slot.ok_or(Fault::NotFound)?,
                    arguments,
                    environment: environment.into_iter().filter_map(variable).collect(),
                    ..Spawn::default()
                };
                self.job.spawn((event, Destination::Task(task)), spawn)?;
            }
            Request::Kill { task, signal } => {
                self.job.signal((event, Destination::Nowhere), self.known(task)?, signal)?;
            }
            Request::Obituary { task, status } => {
                self.job.await_end((event, Destination::Status(status)), self.known(task)?)?;
            }
            Request::Tasks { slot, tasks, count } => {
                let tag = (event, Destination::Tasks(tasks, count));
                self.job.ask(tag, self.node_of(slot)?, call::Kind::ListTasks(Empty {}));
            }
            Request::Resources { slot, text } => {
                let tag = (event, Destination::Text(text));
                self.job.ask(tag, self.node_of(slot)?, call::Kind::Resources(Empty {}));
            }
            Request::Publish { name, data } => {
                let node = self.job.roster().node_of_task(self.own_task)?;
                let publish = call::Kind::Publish(Publication { task: self.own_task, name, data });
                self.job.ask((event, Destination::Nowhere), node, publish);
                // Or a task that is spawned next could look for it too early.
                self.job.settle(None);
            }
            Request::Subscribe { task, name, data, length } => {
                let node = self.job.roster().node_of_task(task)?;
                let subscribe =
                    call::Kind::Subscribe(Publication { task, name, data: Bytes::new() });
                self.job.ask((event, Destination::Data(data, length)), node, subscribe);
            }
        }
        self.job.send();
        self.last_event = event;
        Ok(event)
    }

    pub fn poll(
        &mut self,
        wanted: c_int,
        event: &Out<c_int>,
        waits: bool,
        outcome: &Out<Code>,
    ) -> Result<(), Fault> {
        event.set(ERROR_EVENT);
        if wanted != NULL_EVENT {
            return Err(Fault::NotImplemented);
        }
        if self.job.is_idle() {
            return Err(Fault::NotFound);
        }
        let grace = if self.job.expects_prompt_answer() { ANSWER_GRACE } else { OBITUARY_GRACE };
        let (number, result) = match self.job.next((!waits).then(|| Instant::now() + grace), None) {
            Some(((number, destination), reply)) => (number, self.deliver(destination, reply)),
            None => (NULL_EVENT, Ok(())),
        };
        event.set(number);
        outcome.set(code(result));
        Ok(())
    }

    fn deliver(&mut self, destination: Destination, reply: Outcome) -> Result<(), Fault> {
        use answer::Kind::{Data, Done, Task, Tasks};
        match (destination, reply?) {
            (Destination::Nowhere, Reply::Answer(Done(_))) => {}
            (Destination::Status(place), Reply::Ended(status)) => place.set(status),
            (Destination::Task(place), Reply::Answer(Task(task))) => {
                self.known_tasks.insert(task);
                place.set(task);
            }
            (Destination::Tasks(buffer, count), Reply::Answer(Tasks(listed))) => {
                self.known_tasks.extend(&listed.tasks);
                buffer.fill(&listed.tasks);
                count.set(length(listed.tasks.len()));
            }
            (Destination::Text(buffer), Reply::Answer(Data(text))) => {
                let fitting = text.iter().take(buffer.capacity().saturating_sub(1));
                buffer.fill(&Vec::from_iter(fitting.copied().chain([0])));
            }
            (Destination::Data(buffer, place), Reply::Answer(Data(data))) => {
                buffer.fill(&data);
                place.set(length(data.len()));
            }
            _ => return Err(Fault::System),
        }
        Ok(())
    }

    fn known(&self, task: u32) -> Result<u32, Fault> {
        self.known_tasks.get(&task).copied().ok_or(Fault::NotFound)
    }

    fn node_of(&self, slot: c_int) -> Result<u32, Fault> {
        Ok(self.job.roster().node_of_slot(slot.try_into().map_err(|_| Fault::NotFound)?)?)
    }
}

fn length(count: impl TryInto<c_int>) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// From `NAME=VALUE`.
fn variable(entry: Bytes) -> Option<Variable> {
    let equals = entry.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some(Variable::new(entry.slice(..equals), entry.slice(equals + 1..)))
}
