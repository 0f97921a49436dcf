//! What each flag of qsub and qalter means.

use torsion_proto::attributes::JobAttribute;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The value is this attribute's, as typed.
    Sets(JobAttribute),
    /// A switch that gives an attribute this value.
    Switches(JobAttribute, &'static str),
    Stream(JobAttribute),
    Name,
    Keep,
    Array,
    /// PBS Pro's array; in Torque, a job's id.
    ProArray,
    /// Torque's proxy user, or PBS Pro's project.
    ProxyOrProject,
    StartTime,
    Resources,
    Tasks,
    Attributes,
    Queue,
    Variables,
    AllVariables,
    StartDirectory,
    WorkDirectory,
    RootDirectory,
    Command,
    Display,
    Prefix,
    Patience,
    Silent,
    Members,
    Nothing,
}

pub struct Flag {
    pub letter: &'static str,
    /// Empty for a switch.
    pub value_name: &'static str,
    pub effect: Effect,
    /// Empty to keep the flag out of `--help`.
    pub help: &'static str,
}

const fn flag(
    letter: &'static str,
    value_name: &'static str,
    effect: Effect,
    help: &'static str,
) -> Flag {
    Flag { letter, value_name, effect, help }
}

/// Under their headings in `--help`.
#[rustfmt::skip]
static GROUPS: &[(&str, &[Flag])] = {
    use {Effect::*, JobAttribute as Job};
    &[
        ("What the job needs", &[
            flag("l", "NAME=VALUE,...", Resources, "Resources, such as nodes=2:ppn=4,mem=8gb,walltime=1:30:00"),
            flag("L", "tasks=N:...", Tasks, "Resources by task, such as tasks=4:lprocs=2:memory=1gb"),
            flag("q", "QUEUE[@SERVER]", Queue, "The queue; by default the server's default_queue"),
            flag("n", "", Switches(Job::NodeExclusive, "True"), "Share the job's nodes with no other job"),
            flag("E", "", Switches(Job::NodeExclusive, "True"), ""),
            flag("A", "ACCOUNT", Sets(Job::Account), "The account to charge"),
        ]),
        ("Name, output and mail", &[
            flag("N", "NAME", Name, "The job's name; by default the script's"),
            flag("o", "[HOST:]PATH", Stream(Job::OutputPath), "File or directory for standard output; by default ./NAME.oNUMBER"),
            flag("e", "[HOST:]PATH", Stream(Job::ErrorPath), "File or directory for standard error; by default ./NAME.eNUMBER"),
            flag("j", "oe|eo|n", Sets(Job::JoinPath), "Join both streams in the output (oe) or the error (eo) file"),
            flag("k", "o|e|oe|n", Keep, "Keep these streams in your home on the node"),
            flag("m", "LETTERS", Sets(Job::MailPoints), "When to mail: a aborted, b begun, e ended, f failed, n never"),
            flag("M", "ADDRESS,...", Sets(Job::MailUsers), "Whom to mail; by default you"),
        ]),
        ("How it runs", &[
            flag("v", "NAME[=VALUE],...", Variables, "Pass variables to the job; quote a value with commas: \"A='1,2'\""),
            flag("V", "", AllVariables, "Pass your whole environment to the job"),
            flag("d", "DIRECTORY", StartDirectory, "Start the job here, not in your home"),
            flag("w", "DIRECTORY", WorkDirectory, "PBS_O_WORKDIR; by default the current directory"),
            flag("D", "DIRECTORY", RootDirectory, "Make this the job's root directory"),
            flag("F", "ARGUMENTS", Sets(Job::Arguments), "Arguments for the script"),
            flag("S", "SHELL", Sets(Job::Shells), "The shell that starts the script; by default your login shell"),
            flag("c", "OPTION,...", Sets(Job::Checkpoint), "Checkpoints: none, enabled, shutdown, periodic, interval=MINUTES, depth=N, dir=PATH, signal=NAME, grace=SECONDS"),
            flag("r", "y|n", Sets(Job::Rerunnable), "Whether the job may be run again after a failure"),
            flag("f", "", Switches(Job::FaultTolerant, "True"), "Go on when a node other than the first is lost"),
            flag("K", "SECONDS", Sets(Job::KillDelay), "Time between SIGTERM and SIGKILL when the job is ended"),
            flag("W", "NAME=VALUE,...", Attributes, "Other attributes, such as depend=afterok:17 or group_list=GROUP"),
            flag("T", "TYPE", Sets(Job::JobType), "Run the site's prologue.TYPE and epilogue.TYPE in place of the plain ones"),
        ]),
        ("When it runs", &[
            flag("a", "TIME", StartTime, "Do not start before [[[[CC]YY]MM]DD]hhmm[.SS], local time"),
            flag("h", "", Switches(Job::HoldTypes, "u"), "Hold the job until qrls releases it"),
            flag("p", "PRIORITY", Sets(Job::Priority), "From -1024 to 1023"),
        ]),
        ("Arrays", &[
            flag("t", "INDICES[%LIMIT]", Array, "An array, such as 1-100%10; each member has its own PBS_ARRAYID"),
            flag("J", "FIRST-LAST[:STEP]", ProArray, "An array, as in PBS Pro; each member has its own PBS_ARRAY_INDEX"),
            flag("i", "LIMIT", Sets(Job::IdleSlotLimit), "How many members may wait in the queue at once"),
        ]),
        ("Interactive jobs", &[
            flag("I", "", Switches(Job::Interactive, "True"), "Wait for the job, and connect this terminal to a shell in it"),
            flag("x", "", Command, "With -I, run SCRIPT or a command in place of the shell"),
            flag("X", "", Display, "With -I, forward X11"),
        ]),
        ("Submitting", &[
            flag("u", "USER", Sets(Job::UserList), "The user to run as, which can only be you"),
            flag("P", "USER[:GROUP]", ProxyOrProject, "Submit as this user (managers only)"),
            flag("C", "PREFIX", Prefix, "What starts a directive, in place of #PBS; '' reads none"),
            flag("b", "SECONDS", Patience, "For how long to wait for a server that is restarting"),
            flag("z", "", Silent, "Do not print the job's id"),
        ]),
    ]
};

const SHARED_WITH_QALTER: &str = "aAcejkKlLmMNoprSuvW";

#[rustfmt::skip]
static QALTER_ALONE: &[Flag] = &[
    flag("h", "LETTERS", Effect::Sets(JobAttribute::HoldTypes), "The holds: u user, o operator, s system, n none"),
    flag("n", "y|n", Effect::Sets(JobAttribute::NodeExclusive), "Whether to keep other jobs off the job's nodes"),
    flag("t", "INDICES|%LIMIT", Effect::Members, "Only these members of an array; or how many may run at once"),
    flag("x", "HOSTS", Effect::Sets(JobAttribute::ExecHost), ""),
    flag("q", "", Effect::Nothing, ""),
];

pub type Listed = (&'static str, &'static Flag);

pub fn of_qsub() -> impl Iterator<Item = Listed> {
    GROUPS.iter().flat_map(|&(heading, flags)| flags.iter().map(move |flag| (heading, flag)))
}

pub fn of_qalter() -> impl Iterator<Item = Listed> {
    let shared = of_qsub().filter(|(_, flag)| SHARED_WITH_QALTER.contains(flag.letter));
    shared.chain(QALTER_ALONE.iter().map(|flag| ("Options", flag)))
}
