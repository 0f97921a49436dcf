use super::{Access::*, FAILURE_POLICY, Kind, table};
use crate::resources::RECORDED;

table! {
    /// What `qstat -f` shows of a job, and what qsub can set.
    pub enum JobAttribute {
        Name = "Job_Name", Kind::Word, Owner, "`-N`; by default the script's name, or `STDIN`";
        JobOwner = "Job_Owner", Kind::Text, ReadOnly, "Who submitted it, and from which host";
        ResourcesUsed = "resources_used", Kind::Resources, ReadOnly, "`cput`, `mem`, `vmem` and `walltime`";
        State = "job_state", Kind::Word, ReadOnly, "Q queued, H held, W waiting for its time, R running, C complete";
        Queue = "queue", Kind::Word, ReadOnly, "The queue that it is in";
        Server = "server", Kind::Word, ReadOnly, "The server's name";
        Account = "Account_Name", Kind::Word, Owner, "`-A`, for the accounting log and `ACCOUNTCFG`";
        Checkpoint = "Checkpoint", Kind::Word, ReadOnly, "Always `u`: no checkpoints";
        Created = "ctime", Kind::Time, ReadOnly, "When it was submitted";
        ErrorPath = "Error_Path", Kind::Text, Owner, "`-e`: `HOST:PATH` of standard error";
        ExecHost = "exec_host", Kind::Text, ReadOnly, "Its nodes and slots: `n1/0-3+n2/0`";
        ExecGpus = "exec_gpus", Kind::Text, ReadOnly, "Its GPUs: `n1-gpu/0+n1-gpu/1`";
        ExecutionTime = "Execution_Time", Kind::Time, Owner, "`-a`: it does not start before this";
        GroupList = "group_list", Kind::List, Owner, "`-W group_list=`: the group to run under, one of the owner's";
        HoldTypes = "Hold_Types", Kind::Letters("uos"), Owner, "`-h`; u user, o operator, s system, l an array's slot limit, n none";
        JoinPath = "Join_Path", Kind::Choice(&["oe", "eo", "n"]), Owner, "`-j`: both streams go to the first one's file";
        KeepFiles = "Keep_Files", Kind::Letters("oe"), Owner, "`-k`: these streams stay in the owner's home on the node";
        MailPoints = "Mail_Points", Kind::Letters("abefp"), Owner, RECORDED;
        MailUsers = "Mail_Users", Kind::List, Owner, RECORDED;
        Modified = "mtime", Kind::Time, ReadOnly, "When it last changed";
        OutputPath = "Output_Path", Kind::Text, Owner, "`-o`: `HOST:PATH` of standard output";
        Priority = "Priority", Kind::Number(-1024, 1023), Owner, RECORDED;
        Queued = "qtime", Kind::Time, ReadOnly, "When it entered its queue";
        Rerunnable = "Rerunable", Kind::Flag, Owner, "`-r`: whether it may ever run twice";
        ResourceList = "Resource_List", Kind::Resources, Owner, "`-l`, with the queue's and the server's defaults";
        Session = "session_id", Kind::COUNT, ReadOnly, "The session of its shell";
        Shells = "Shell_Path_List", Kind::List, Owner, "`-S`: `PATH[@HOST]` of the shell to start it with";
        UserList = "User_List", Kind::List, Owner, "`-u`: may only name the submitter";
        Variables = "Variable_List", Kind::Text, ReadOnly, "`-v` and `-V`; other users see only the `PBS_O_` ones";
        User = "euser", Kind::Word, ReadOnly, "The user that it runs as";
        Group = "egroup", Kind::Word, ReadOnly, "The group that it runs under";
        QueueType = "queue_type", Kind::Word, ReadOnly, "Always `E`: jobs are routed as they are submitted";
        Comment = "comment", Kind::Text, ReadOnly, "Why it waits, or what ended it";
        Eligible = "etime", Kind::Time, ReadOnly, "When it became free to run";
        ExitStatus = "exit_status", Kind::Number(-255, 511), ReadOnly, "How it ended; absent if it never started";
        SubmitArguments = "submit_args", Kind::Text, Owner, "qsub's command line; hidden from other users";
        ArrayIndex = "job_array_id", Kind::COUNT, ReadOnly, "A member's index";
        Array = "job_array_request", Kind::Array, Owner, "`-t`: indices and ranges, then `%` and how many may run at once";
        Umask = "umask", Kind::Number(0, 0o777), Owner, "`-W umask=`, in octal, for the job and its output; by default 077";
        Started = "start_time", Kind::Time, ReadOnly, "When it started";
        Walltime = "Walltime", Kind::Resources, ReadOnly, "`Walltime.Remaining`: seconds left";
        StartCount = "start_count", Kind::COUNT, ReadOnly, "How often it was sent to a node";
        FaultTolerant = "fault_tolerant", Kind::Flag, Owner, "`-f`: the same as `on_node_failure=continue`";
        OnNodeFailure = "on_node_failure", FAILURE_POLICY, Owner, "`-W on_node_failure=`: `kill`, `continue` or `requeue`; by default the queue's";
        Completed = "comp_time", Kind::Time, ReadOnly, "When it ended";
        Radix = "job_radix", Kind::COUNT, Owner, RECORDED;
        TotalRuntime = "total_runtime", Kind::Text, ReadOnly, "Seconds that it ran";
        SubmitHost = "submit_host", Kind::Word, ReadOnly, "Where it was submitted";
        WorkDirectory = "init_work_dir", Kind::Text, ReadOnly, "`PBS_O_WORKDIR`";
        Arguments = "job_arguments", Kind::Text, Owner, "`-F`: the script's arguments; hidden from other users";
        Extension = "x", Kind::Text, Owner, "`-W x=`: `QOS`, `PARTITION`, `ADVRES`, `GRES`, `NACCESSPOLICY` and `FLAGS`, as `NAME:VALUE` joined by `;`. They win over `-l`; other names are only recorded";
        NodeExclusive = "node_exclusive", Kind::Flag, Owner, "`-n`: no other job shares its nodes";
        RequestVersion = "request_version", Kind::COUNT, ReadOnly, "Always 1";
    }
    unknown: UnknownAttribute, hint: unsupported
}

/// A job that ran without what these ask for would run wrongly, so they are refused.
fn unsupported(name: &str) -> Option<&'static str> {
    match name {
        "depend" => Some("job dependencies are not supported"),
        "stagein" | "stageout" => Some("file staging is not supported"),
        "interactive" => Some("interactive jobs are not supported"),
        _ => None,
    }
}
