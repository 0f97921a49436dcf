use super::{Access::*, Attribute, FAILURE_POLICY, Kind, table};
use crate::resources::RECORDED;

table! {
    /// What `qstat -f` shows of a job, and what qsub can set.
    pub enum JobAttribute {
        Name = "Job_Name", Kind::Word, Owner, "`-N`; by default the script's name, or `STDIN`";
        JobOwner = "Job_Owner", Kind::Text, ReadOnly, "Who submitted it, and from which host";
        ResourcesUsed = "resources_used", Kind::Resources, ReadOnly, "`cput`, `mem`, `vmem` and `walltime`";
        State = "job_state", Kind::Word, ReadOnly, "Q queued, H held, W waiting for its time, R running, S suspended, E exiting, C complete";
        Queue = "queue", Kind::Word, ReadOnly, "The queue that it is in";
        Server = "server", Kind::Word, ReadOnly, "The server's name";
        Account = "Account_Name", Kind::Word, Owner, "`-A`, for the accounting log and `ACCOUNTCFG`";
        Checkpoint = "Checkpoint", Kind::Checkpoint, Owner, "`-c`: `none`, or any of `enabled`, `shutdown`, `periodic`, `interval=MINUTES`, `depth=N`, `dir=PATH`, `signal=NAME` and `grace=SECONDS`";
        Created = "ctime", Kind::Time, ReadOnly, "When it was submitted";
        Depend = "depend", Kind::Depend, Owner, "`-W depend=`: the jobs that it still waits for, and those that wait for it";
        ErrorPath = "Error_Path", Kind::Text, Owner, "`-e`: `HOST:PATH` of standard error";
        ExecHost = "exec_host", Kind::Text, ReadOnly, "Its nodes and slots: `n1/0-3+n2/0`";
        ExecGpus = "exec_gpus", Kind::Text, ReadOnly, "Its GPUs: `n1-gpu/0+n1-gpu/1`";
        ExecutionTime = "Execution_Time", Kind::Time, Owner, "`-a`: it does not start before this";
        GroupList = "group_list", Kind::List, Owner, "`-W group_list=`: the group to run under, one of the owner's";
        HoldTypes = "Hold_Types", Kind::Letters("uos"), Owner, "`-h`; u user, o operator, s system, l an array's slot limit, n none";
        Interactive = "interactive", Kind::Flag, Owner, "`-I`: it runs on the terminal of its qsub";
        JoinPath = "Join_Path", Kind::Choice(&["oe", "eo", "n"]), Owner, "`-j`: both streams go to the first one's file";
        KeepFiles = "Keep_Files", Kind::Letters("oe"), Owner, "`-k`: these streams stay in the owner's home on the node";
        MailPoints = "Mail_Points", Kind::Letters("abefp"), Owner, "`-m`: mail when it is aborted (a), begins (b), ends (e) or fails (f); n or p for none";
        MailUsers = "Mail_Users", Kind::List, Owner, "`-M`: who gets its mail; by default its owner";
        Modified = "mtime", Kind::Time, ReadOnly, "When it last changed";
        OutputPath = "Output_Path", Kind::Text, Owner, "`-o`: `HOST:PATH` of standard output";
        Priority = "Priority", Kind::Number(-1024, 1023), Owner, "The owner's own ranking of the job; it counts where `maui.cfg` sets `USERPRIOWEIGHT`";
        Queued = "qtime", Kind::Time, ReadOnly, "When it entered its queue";
        Rerunnable = "Rerunable", Kind::Flag, Owner, "`-r`: whether it may ever run twice";
        ResourceList = "Resource_List", Kind::Resources, Owner, "`-l`, with the queue's and the server's defaults";
        Session = "session_id", Kind::COUNT, ReadOnly, "The session of its shell";
        Shells = "Shell_Path_List", Kind::List, Owner, "`-S`: `PATH[@HOST]` of the shell to start it with";
        StageIn = "stagein", Kind::Staging, Owner, "`-W stagein=`: `LOCAL@HOST:REMOTE` to copy to its first node before it starts";
        StageOut = "stageout", Kind::Staging, Owner, "`-W stageout=`: the same, to copy away when it has ended";
        UserList = "User_List", Kind::List, Owner, "`-u`: may only name the submitter";
        Variables = "Variable_List", Kind::Text, ReadOnly, "`-v` and `-V`; other users see only the `PBS_O_` ones";
        User = "euser", Kind::Word, ReadOnly, "The user that it runs as";
        Group = "egroup", Kind::Word, ReadOnly, "The group that it runs under";
        QueueType = "queue_type", Kind::Word, ReadOnly, "`E`, or `R` while it waits in a routing queue";
        Comment = "comment", Kind::Text, ReadOnly, "Why it waits, or what ended it";
        Eligible = "etime", Kind::Time, ReadOnly, "When it became free to run";
        ExitStatus = "exit_status", Kind::Number(-255, 511), ReadOnly, "How it ended";
        ForwardX11 = "forward_x11", Kind::Text, Owner, "`-X`: an interactive job's X11 clients reach the display of its qsub; hidden from other users";
        SubmitArguments = "submit_args", Kind::Text, Owner, "qsub's command line; hidden from other users";
        ArrayIndex = "job_array_id", Kind::COUNT, ReadOnly, "A member's index";
        Array = "job_array_request", Kind::Array, Owner, "`-t`: indices and ranges, then `%` and how many may run at once";
        Umask = "umask", Kind::Number(0, 0o777), Owner, "`-W umask=`, in octal, for the job and its output; by default 077";
        Started = "start_time", Kind::Time, ReadOnly, "When it started";
        Walltime = "Walltime", Kind::Resources, ReadOnly, "`Walltime.Remaining`: seconds left";
        StartCount = "start_count", Kind::COUNT, ReadOnly, "How often it was sent to a node";
        CheckpointDirectory = "checkpoint_dir", Kind::Text, ReadOnly, "Where its checkpoints are";
        CheckpointName = "checkpoint_name", Kind::Text, ReadOnly, "Its latest checkpoint";
        CheckpointTime = "checkpoint_time", Kind::Time, ReadOnly, "When that was taken";
        RestartStatus = "checkpoint_restart_status", Kind::Text, ReadOnly, "How its last checkpoint or restart went";
        FaultTolerant = "fault_tolerant", Kind::Flag, Owner, "`-f`: the same as `on_node_failure=continue`";
        OnNodeFailure = "on_node_failure", FAILURE_POLICY, Owner, "`-W on_node_failure=`: `kill`, `continue` or `requeue`; by default the queue's";
        Completed = "comp_time", Kind::Time, ReadOnly, "When it ended";
        JobType = "jobtype", Kind::Word, Owner, "`-T`: its nodes run `prologue.TYPE` and `epilogue.TYPE`";
        InteractiveCommand = "inter_cmd", Kind::Text, Owner, "`-I -x`: the command to run in place of a shell; hidden from other users";
        Radix = "job_radix", Kind::COUNT, Owner, RECORDED;
        TotalRuntime = "total_runtime", Kind::Text, ReadOnly, "Seconds that it ran";
        ProxyUser = "proxy_user", Kind::Word, Owner, "`-P`: `USER[:GROUP]` for whom a manager submits it";
        SubmitHost = "submit_host", Kind::Word, ReadOnly, "Where it was submitted";
        WorkDirectory = "init_work_dir", Kind::Text, ReadOnly, "`PBS_O_WORKDIR`";
        Arguments = "job_arguments", Kind::Text, Owner, "`-F`: the script's arguments; hidden from other users";
        Extension = "x", Kind::Text, Owner, "`-W x=`: `QOS`, `PARTITION`, `ADVRES`, `GRES`, `NACCESSPOLICY` and `FLAGS`, as `NAME:VALUE` joined by `;`. They win over `-l`; other names are only recorded";
        NodeExclusive = "node_exclusive", Kind::Flag, Owner, "`-n`: no other job shares its nodes";
        RequestVersion = "request_version", Kind::COUNT, ReadOnly, "Always 1";
        KillDelay = "user_kill_delay", Kind::COUNT, Owner, "`-K`: seconds between SIGTERM and SIGKILL; at most 300, or the queue's `kill_delay` if that is longer";
        IdleSlotLimit = "idle_slot_limit", Kind::POSITIVE, Owner, "`-i`: most members of an array that are in state Q at once";
        TaskRequest = "L_Request", Kind::Text, Owner, "`-L`, as it was typed";
    }
    unknown: UnknownAttribute, hint: advice
}

/// When qalter may change an attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alterable {
    Never,
    WhileWaiting,
    WhileRunning,
}

impl JobAttribute {
    pub fn alterable(self) -> Alterable {
        use JobAttribute::*;
        match self {
            _ if self.definition().access == ReadOnly => Alterable::Never,
            Interactive | InteractiveCommand | ForwardX11 | ProxyUser | SubmitArguments => {
                Alterable::Never
            }
            // Of the resources, only the walltime.
            Name | HoldTypes | MailPoints | MailUsers | Priority | Rerunnable | ResourceList
            | Array | IdleSlotLimit | KillDelay => Alterable::WhileRunning,
            _ => Alterable::WhileWaiting,
        }
    }
}

fn advice(name: &str) -> Option<&'static str> {
    match name {
        "job_id" => Some("the server numbers jobs itself; a manager can raise next_job_number"),
        "depends" | "dependency" | "dependencies" => Some("did you mean depend?"),
        _ => None,
    }
}
