//! Why a request was refused, with Torque's numbers and words.

use std::fmt;

pub use crate::wire::batch::Refusal;

macro_rules! codes {
    ($($name:ident = $number:literal, $text:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Code { $($name = $number),* }

        impl Code {
            pub fn from_number(number: u32) -> Option<Self> {
                match number { $($number => Some(Self::$name),)* _ => None }
            }

            /// Scripts match on these, trailing spaces included.
            pub fn text(self) -> &'static str {
                match self { $(Self::$name => $text),* }
            }
        }
    };
}

// Some are never sent, and are here so that `pbs_strerror` has words for them.
codes! {
    UnknownJob = 15001, "Unknown Job Id Error";
    UnknownAttribute = 15002, "Undefined attribute ";
    ReadOnly = 15003, "Cannot set attribute, read only or insufficient permission ";
    InvalidRequest = 15004, "Invalid request";
    UnknownRequest = 15005, "Unknown request";
    Unauthorized = 15007, "Unauthorized Request ";
    BadHost = 15010, "Access from host not allowed, or unknown host";
    JobExists = 15011, "Job with requested ID already exists";
    System = 15012, "System error: ";
    Internal = 15013, "PBS server internal error";
    UnknownSignal = 15015, "Unknown/illegal signal name";
    BadValue = 15016, "Illegal attribute or resource value for";
    JobRunning = 15017, "Cannot modify attribute while job running ";
    BadState = 15018, "Request invalid for state of job";
    UnknownQueue = 15020, "Unknown queue";
    BadCredential = 15021, "Invalid credential";
    Expired = 15022, "Expired credential";
    QueueDisabled = 15023, "Queue is not enabled";
    QueueAccess = 15024, "No access permission for queue";
    BadUser = 15025, "Bad UID for job execution";
    QueueExists = 15027, "Queue already exists";
    QueueBusy = 15029, "Cannot delete busy queue";
    QueueNameTooLong = 15030, "Queue name too long";
    Unsupported = 15031, "No support for requested service";
    Protocol = 15033, "Batch protocol error";
    NoConnections = 15035, "No free connections";
    NoServer = 15036, "No server specified";
    UnknownResource = 15037, "Unknown resource type ";
    ExceedsLimits = 15038, "Job exceeds queue resource limits";
    NoDefaultQueue = 15039, "No default queue specified";
    NotRerunnable = 15040, "job is not rerunnable";
    RouteRejected = 15041, "Job rejected by all possible destinations";
    MomRejected = 15043, "Execution server rejected request";
    BadScript = 15044, "Cannot access script file";
    StageIn = 15045, "Stage In of files failed";
    Unavailable = 15046, "Resource temporarily unavailable";
    BadGroup = 15047, "Bad GID for job execution";
    QueueFull = 15048, "Maximum number of jobs already in queue";
    CheckpointBusy = 15049, "Checkpoint busy, may retry";
    BadAccount = 15051, "Invalid Account";
    BadDependency = 15056, "Invalid Job Dependency";
    ServerDown = 15062, "Request not allowed: Server shutting down";
    UnknownNode = 15064, "Unknown node ";
    NodeExists = 15068, "Node name already exists";
    MomUnreachable = 15072, "Server could not connect to MOM";
    UserQueueFull = 15076, "Maximum number of jobs already in queue for user";
    BadDisallowedType = 15077, "Bad type in disallowed_types list";
    NoInteractive = 15078, "Queue does not allow interactive jobs";
    NoBatch = 15079, "Queue does not allow batch jobs";
    NoRerunnable = 15080, "Queue does not allow rerunable jobs";
    NoNonRerunnable = 15081, "Queue does not allow nonrerunable jobs";
    UnknownArray = 15082, "Unknown Array ID";
    BadArray = 15083, "Bad Job Array Request";
    Timeout = 15085, "Time out";
    NoFaultTolerant = 15087, "Queue does not allow fault tolerant jobs";
    NoFaultIntolerant = 15088, "Queue does not allow fault intolerant jobs";
    NoArrays = 15089, "Queue does not allow job arrays";
    Syntax = 15131, "Command syntax invalid";
    ServerNotFound = 15133, "Could not connect to batch server";
    Busy = 15134, "Server busy";
}

impl Code {
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { detail: detail.into(), ..self.into() }
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self { code: code as u32, ..Self::default() }
    }
}

impl Refusal {
    pub fn is(&self, code: Code) -> bool {
        self.code == code as u32
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn on(self, target: impl Into<String>) -> Self {
        Self { target: target.into(), ..self }
    }

    /// Most of Torque's commands exit with the error number modulo 256.
    pub fn exit_status(&self) -> u8 {
        self.code as u8
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Code::from_number(self.code) {
            Some(code) => f.write_str(code.text())?,
            None => write!(f, "Error {}", self.code)?,
        }
        if !self.subject.is_empty() {
            write!(f, " {}", on_one_line(&self.subject))?;
        }
        if !self.detail.is_empty() {
            write!(f, " MSG={}", on_one_line(&self.detail))?;
        }
        Ok(())
    }
}

/// A refusal may quote whatever a request held.
fn on_one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

impl std::error::Error for Refusal {}
