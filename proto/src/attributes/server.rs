use super::{Access::*, FAILURE_POLICY, Kind, NO_EFFECT, table};

table! {
    /// What qmgr shows and sets on the server.
    pub enum ServerAttribute {
        State = "server_state", Kind::Word, ReadOnly, "`Active` while scheduling, else `Idle`";
        Scheduling = "scheduling", Kind::Flag, Operator, "Start jobs; when off, only qrun does";
        MaxRunning = "max_running", Kind::COUNT, Operator, "Most running jobs";
        MaxUserRun = "max_user_run", Kind::COUNT, Operator, "Most running jobs of one user";
        MaxGroupRun = "max_group_run", Kind::COUNT, Operator, "Most running jobs of one group";
        TotalJobs = "total_jobs", Kind::COUNT, ReadOnly, "Jobs listed, counting each member of an array";
        StateCount = "state_count", Kind::Text, ReadOnly, "Jobs in each state";
        HostAclEnabled = "acl_host_enable", Kind::Flag, Manager, NO_EFFECT;
        Hosts = "acl_hosts", Kind::List, Manager, NO_EFFECT;
        UserAclEnabled = "acl_user_enable", Kind::Flag, Manager, "Take jobs only from `acl_users`";
        Users = "acl_users", Kind::List, Manager, "`USER[@HOST]`; a leading `-` shuts that user out";
        Roots = "acl_roots", Kind::List, Manager, "`root[@HOST]`: where root may submit from";
        Managers = "managers", Kind::List, Manager, "`USER@HOST`; whoever runs the server is always one";
        Operators = "operators", Kind::List, Manager, "`USER@HOST`; they may act on any job, and on nodes' states";
        DefaultQueue = "default_queue", Kind::Word, Operator, "For jobs that name none";
        LogEvents = "log_events", Kind::COUNT, Operator, NO_EFFECT;
        MailFrom = "mail_from", Kind::Word, Manager, NO_EFFECT;
        QueryOtherJobs = "query_other_jobs", Kind::Flag, Manager, "Users may list each other's jobs";
        ResourcesDefault = "resources_default", Kind::Resources, Manager, "Where neither the job nor its queue says";
        ResourcesMax = "resources_max", Kind::Resources, Manager, "Where the queue sets no limit";
        ResourcesAssigned = "resources_assigned", Kind::Resources, ReadOnly, "`nodect` and `mem` of the running jobs";
        ResourcesAvailable = "resources_available", Kind::Resources, Manager, NO_EFFECT;
        SchedulerIteration = "scheduler_iteration", Kind::COUNT, Operator, NO_EFFECT;
        NodePingRate = "node_ping_rate", Kind::COUNT, Operator, NO_EFFECT;
        NodeCheckRate = "node_check_rate", Kind::COUNT, Operator, NO_EFFECT;
        TcpTimeout = "tcp_timeout", Kind::COUNT, Operator, NO_EFFECT;
        Comment = "comment", Kind::Text, Operator, "A note for users";
        NodePack = "node_pack", Kind::Flag, Manager, NO_EFFECT;
        JobStatRate = "job_stat_rate", Kind::COUNT, Operator, NO_EFFECT;
        PollJobs = "poll_jobs", Kind::Flag, Operator, NO_EFFECT;
        LogLevel = "log_level", Kind::COUNT, Operator, NO_EFFECT;
        DownOnError = "down_on_error", Kind::Flag, Manager, NO_EFFECT;
        MomJobSync = "mom_job_sync", Kind::Flag, Manager, NO_EFFECT;
        Version = "pbs_version", Kind::Word, ReadOnly, "Torsion's version";
        KillDelay = "kill_delay", Kind::COUNT, Operator, "Seconds between SIGTERM and SIGKILL; by default 2";
        OnNodeFailure = "on_node_failure", FAILURE_POLICY, Manager, "Where neither the job nor its queue says; by default `kill`";
        NodeTimeout = "node_timeout", Kind::Number(1, 86400), Manager, "Seconds of silence after which a node counts as lost; by default 120";
        IgnoreNodeLoad = "ignore_node_load", Kind::Flag, Manager, "The scheduler judges nodes by their jobs alone, not by the load and memory that they measure; `torsion up` sets it, since its nodes share a host";
        KeepCompleted = "keep_completed", Kind::COUNT, Operator, "Seconds for which qstat lists a finished job; by default 300";
        HistoryDays = "job_history_days", Kind::COUNT, Manager, "Days for which `qstat ID` still answers after that; by default 7";
        SubmitHosts = "submit_hosts", Kind::List, Manager, NO_EFFECT;
        AllowNodeSubmit = "allow_node_submit", Kind::Flag, Manager, NO_EFFECT;
        AutoNodeNp = "auto_node_np", Kind::Flag, Manager, NO_EFFECT;
        OwnerPurge = "owner_purge", Kind::Flag, Manager, NO_EFFECT;
        RecordJobInfo = "record_job_info", Kind::Flag, Manager, NO_EFFECT;
        Name = "server_name", Kind::Word, Manager, "The end of every job id; by default the host's name when the store was made";
        LogFileMaxSize = "log_file_max_size", Kind::COUNT, Manager, NO_EFFECT;
        LogFileRollDepth = "log_file_roll_depth", Kind::COUNT, Manager, NO_EFFECT;
        LogKeepDays = "log_keep_days", Kind::COUNT, Manager, NO_EFFECT;
        NextJobNumber = "next_job_number", Kind::Number(0, 1 << 48), Manager, "It can be raised, never lowered";
        MaxArraySize = "max_job_array_size", Kind::POSITIVE, Manager, "Most members of one array";
        MaxSlotLimit = "max_slot_limit", Kind::POSITIVE, Manager, "Most members of one array that run at once";
        MaxUserQueuable = "max_user_queuable", Kind::COUNT, Operator, "Most unfinished jobs of one user";
        JobStartTimeout = "job_start_timeout", Kind::COUNT, Manager, NO_EFFECT;
        JobForceCancelTime = "job_force_cancel_time", Kind::COUNT, Manager, NO_EFFECT;
        MoabArrayCompatible = "moab_array_compatible", Kind::Flag, Manager, NO_EFFECT;
        Nppcu = "nppcu", Kind::COUNT, Manager, NO_EFFECT;
        DeleteTimeout = "timeout_for_job_delete", Kind::COUNT, Manager, NO_EFFECT;
        RequeueTimeout = "timeout_for_job_requeue", Kind::COUNT, Manager, NO_EFFECT;
        NoteAppendOnError = "note_append_on_error", Kind::Flag, Manager, NO_EFFECT;
    }
    unknown: UnknownAttribute, hint: |_| None
}
