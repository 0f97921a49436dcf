//! The request language of `qsub -l`. It is parsed here and nowhere else: the server, the
//! scheduler and every listing work from the same [`Request`].

mod chunks;
mod nodes;
mod request;
mod shape;
mod units;

pub use nodes::{NodeSpec, PROPERTY_BYTES, Part, is_label};
pub use request::{ProcRange, Request, Shape};
pub use shape::{add_up_chunks, threads, wants_whole_nodes};
pub use units::{Size, Span};

use crate::attributes::{Access::*, Kind, Settings, table};

pub type ResourceList = Settings<Resource>;

/// The server sets these from a request, so they must hold whatever one can come to.
const TOTAL: Kind = Kind::Number(0, u32::MAX as i64);

table! {
    /// What `-l` can ask for, and what a queue can limit or give a default.
    pub enum Resource {
        Nodes = "nodes", Kind::Nodes, Owner, "Parts joined by `+`, each on nodes of its own: a count or a host, then `:ppn=N`, `:gpus=N` and `:PROPERTY`";
        Procs = "procs", Kind::Procs, Owner, "`N` cores anywhere, or `N-M` for as many as are free within that range";
        Select = "select", Kind::Text, Owner, "PBS Pro's chunks, joined by `+`: a count, then `:ncpus=`, `:mem=`, `:ngpus=`, `:mpiprocs=`, `:ompthreads=`, `:host=` and `:PROPERTY=true`";
        Place = "place", Kind::Word, Owner, "`free`, `pack` or `scatter`: how chunks share nodes; with `:excl`, no other job shares them";
        Tasks = "tasks", Kind::Text, Owner, "What `qsub -L` asks for: `tasks=N`, then `:lprocs=`, `:memory=`, `:gpus=` and `:feature=`";
        Tpn = "tpn", Kind::POSITIVE, Owner, "With `procs`: so many of its cores on each node";
        Ncpus = "ncpus", Kind::POSITIVE, Owner, "Cores on one node, where neither `nodes` nor `procs` is given";
        Gpus = "gpus", Kind::COUNT, Owner, "GPUs on each node whose part names none; with `procs`, in all";
        Ngpus = "ngpus", Kind::COUNT, Owner, "PBS Pro's name for `gpus`";
        Mics = "mics", Kind::COUNT, Owner, "Only 0: Xeon Phi cards are not scheduled";
        Feature = "feature", Kind::Word, Owner, "Properties that every node must have, joined by `:`";
        Host = "host", Kind::Word, Owner, "The node to run on";
        HostList = "hostlist", Kind::Text, Owner, "A host for each of the job's nodes, joined by `+`";
        Mem = "mem", Kind::Size, Owner, "Memory for the whole job, set aside evenly over its cores";
        Pmem = "pmem", Kind::Size, Owner, "Memory set aside for each core";
        Walltime = "walltime", Kind::Span, Owner, "The job is ended after running this long";
        NodeCount = "nodect", TOTAL, Manager, "How many nodes `nodes` comes to";
        ProcCount = "procct", TOTAL, Manager, "How many cores the request comes to, for a queue's limits";
        NeedNodes = "neednodes", Kind::Word, Manager, "As a queue's default: properties that its jobs' nodes must have";
        Cput = "cput", Kind::Span, Owner, "The job is ended after using this much CPU time in all";
        Pcput = "pcput", Kind::Span, Owner, "The job is ended when one of its processes has used this much CPU time";
        Vmem = "vmem", Kind::Size, Owner, "Memory and swap for the whole job: a limit, not set aside";
        Pvmem = "pvmem", Kind::Size, Owner, "The most address space for each of its processes";
        File = "file", Kind::Size, Owner, "The largest file that it may write";
        Nice = "nice", Kind::Number(-20, 19), Owner, "The niceness of its processes; below 0 counts as 0";
        Prologue = "prologue", Kind::Word, Owner, "The owner's own script, run before the job's";
        Epilogue = "epilogue", Kind::Word, Owner, "The owner's own script, run after the job's";
        JobType = "jobtype", Kind::Word, Owner, RECORDED;
        Deadline = "deadline", Kind::Word, Owner, RECORDED;
        Ddisk = "ddisk", Kind::Word, Owner, RECORDED;
        Arch = "arch", Kind::Word, Owner, RECORDED;
        Opsys = "opsys", Kind::Word, Owner, RECORDED;
        Software = "software", Kind::Word, Owner, "As `gres`, but a name that `maui.cfg` does not count is only recorded";
        Other = "other", Kind::Word, Owner, RECORDED;
        Gres = "gres", Kind::Word, Owner, "Generic resources from `NODECFG GRES`, as `NAME[:COUNT]` joined by `%`";
        Qos = "qos", Kind::Word, Owner, "A quality of service that a `QLIST` gives the job";
        Advres = "advres", Kind::Word, Owner, "The job runs only inside the reservation of this name";
        Partition = "partition", Kind::Word, Owner, "Partitions that it may run in, joined by `:`";
        NodeAccessPolicy = "naccesspolicy", Kind::Word, Owner, "`shared`, `singleuser`, `singlejob` or `singletask`: who may share its nodes";
        NodeSet = "nodeset", Kind::Word, Owner, "`ONEOF:FEATURE:a:b` for nodes that all have `a` or all have `b`; `ANYOF` lets them mix";
        Flags = "flags", Kind::Word, Owner, "`ADVRES:NAME` is the same as `advres`, and `PREEMPTEE` lets the job be preempted; others are only recorded";
    }
    unknown: UnknownResource, hint: spelling_hint
}

/// The description of whatever is kept and shown, but not acted on.
pub const RECORDED: &str = "Recorded and shown; not acted on";

fn spelling_hint(name: &str) -> Option<&'static str> {
    Some(match name.to_ascii_lowercase().as_str() {
        "ppn" => "ppn belongs inside nodes, after a colon: -l nodes=1:ppn=2",
        "mpiprocs" | "ompthreads" | "vnode" => {
            "it belongs inside select, after a colon: -l select=2:ncpus=4:mpiprocs=4"
        }
        "lprocs" => "it belongs inside -L, after a colon: -L tasks=2:lprocs=4",
        "memory" => "did you mean mem?",
        "cpus" | "cores" | "size" | "mppwidth" | "mppnppn" | "mppdepth" | "trl" => {
            "ask for cores with -l nodes=1:ppn=4 or -l procs=4"
        }
        "excludenodes" | "reqattr" => "choose nodes by a property, with -l feature=",
        "signal" => "no signal is sent ahead of the walltime; the job gets SIGTERM at its end",
        "depend" => "dependencies are given with -W depend=",
        _ => return None,
    })
}
