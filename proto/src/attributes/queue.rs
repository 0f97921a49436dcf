use super::{Access::*, CHECKPOINT_FAILURE_POLICY, FAILURE_POLICY, Kind, NO_EFFECT, table};

table! {
    /// What qmgr shows and sets on a queue.
    pub enum QueueAttribute {
        Type = "queue_type", Kind::Choice(&["Execution", "Route"]), Manager, "A routing queue passes each job to the first destination that takes it";
        Priority = "Priority", Kind::Number(-1_000_000_000, 1_000_000_000), Operator, "Jobs in a higher queue go first";
        Hostlist = "hostlist", Kind::List, Manager, NO_EFFECT;
        Restartable = "restartable", Kind::Flag, Manager, NO_EFFECT;
        MaxQueuable = "max_queuable", Kind::COUNT, Operator, "Most unfinished jobs";
        MaxUserQueuable = "max_user_queuable", Kind::COUNT, Operator, "Most unfinished jobs of one user";
        TotalJobs = "total_jobs", Kind::COUNT, ReadOnly, "Jobs listed, counting each member of an array";
        StateCount = "state_count", Kind::Text, ReadOnly, "Jobs in each state";
        MaxReport = "max_report", Kind::COUNT, Manager, NO_EFFECT;
        MaxRunning = "max_running", Kind::COUNT, Operator, "Most running jobs";
        HostAclEnabled = "acl_host_enable", Kind::Flag, Manager, "Take jobs only from `acl_hosts`";
        Hosts = "acl_hosts", Kind::List, Manager, "Host names, `*` or `*.DOMAIN`";
        UserAclEnabled = "acl_user_enable", Kind::Flag, Manager, "Take jobs only from `acl_users`";
        Users = "acl_users", Kind::List, Manager, "`USER[@HOST]`; a leading `-` shuts that user out";
        FromRouteOnly = "from_route_only", Kind::Flag, Manager, "Take jobs only from a routing queue";
        ResourcesMax = "resources_max", Kind::Resources, Manager, "Refuse jobs that ask for more of a resource by that name; `procct` bounds cores however they are asked for. Its `walltime` is also the last default";
        ResourcesMin = "resources_min", Kind::Resources, Manager, "Refuse jobs that ask for less";
        ResourcesDefault = "resources_default", Kind::Resources, Manager, "For jobs that do not say";
        GroupAclEnabled = "acl_group_enable", Kind::Flag, Manager, "Take jobs only from `acl_groups`";
        Groups = "acl_groups", Kind::List, Manager, "Matched with the group that the job runs under";
        AnyGroup = "acl_group_sloppy", Kind::Flag, Manager, "Match `acl_groups` with all of the user's groups";
        UserOrGroup = "acl_logic_or", Kind::Flag, Manager, "Passing the user list or the group list is enough";
        Modified = "mtime", Kind::Time, ReadOnly, "When it last changed";
        DisallowedTypes = "disallowed_types", Kind::List, Manager, "Refuse jobs that are `interactive`, `batch`, `rerunable`, `nonrerunable`, `fault_tolerant`, `fault_intolerant` or a `job_array`";
        CheckpointDirectory = "checkpoint_dir", Kind::Text, Manager, "For jobs that give no `-c dir=`; by default the server's";
        CheckpointMin = "checkpoint_min", Kind::COUNT, Operator, "Fewest minutes between periodic checkpoints";
        CheckpointDefaults = "checkpoint_defaults", Kind::Checkpoint, Manager, "For what a job's `-c` leaves open";
        RendezvousRetry = "rendezvous_retry", Kind::COUNT, Manager, NO_EFFECT;
        ReservedExpedite = "reserved_expedite", Kind::COUNT, Manager, NO_EFFECT;
        ReservedSync = "reserved_sync", Kind::COUNT, Manager, NO_EFFECT;
        ResourcesAvailable = "resources_available", Kind::Resources, Manager, "Cores (`ncpus`, `procs` or `procct`) and `mem` that its running jobs may hold together; others, such as `nodect`, have no effect";
        ResourcesAssigned = "resources_assigned", Kind::Resources, ReadOnly, "`nodect` and `mem` of its running jobs";
        KillDelay = "kill_delay", Kind::COUNT, Operator, "In place of the server's";
        MaxUserRun = "max_user_run", Kind::COUNT, Operator, "Most running jobs of one user";
        MaxGroupRun = "max_group_run", Kind::COUNT, Operator, "Most running jobs of one group";
        KeepCompleted = "keep_completed", Kind::COUNT, Operator, "In place of the server's";
        OnNodeFailure = "on_node_failure", FAILURE_POLICY, Manager, "For jobs that do not say; by default the server's";
        OnCheckpointFailure = "on_checkpoint_failure", CHECKPOINT_FAILURE_POLICY, Manager, "In place of the server's";
        IsTransit = "is_transit", Kind::Flag, Manager, NO_EFFECT;
        RouteDestinations = "route_destinations", Kind::List, Manager, "Queues to try, in order";
        AltRouter = "alt_router", Kind::Flag, Manager, NO_EFFECT;
        RouteHeld = "route_held_jobs", Kind::Flag, Operator, "Route held jobs too, rather than when they are released";
        RouteWaiting = "route_waiting_jobs", Kind::Flag, Operator, "Route jobs whose `Execution_Time` has not come too";
        RouteRetryTime = "route_retry_time", Kind::COUNT, Operator, "Most seconds between tries to route a job; there is also one whenever a destination changes or has room";
        RouteLifetime = "route_lifetime", Kind::COUNT, Operator, "Seconds after which a job that no destination has had room for is deleted";
        Enabled = "enabled", Kind::Flag, Operator, "It takes new jobs";
        Started = "started", Kind::Flag, Operator, "Its jobs may start, or be routed";
        FeaturesRequired = "features_required", Kind::List, Manager, "Take only jobs that ask for all of these with `-l feature=`";
        RequiredLoginProperty = "required_login_property", Kind::Text, Manager, NO_EFFECT;
        GhostQueue = "ghost_queue", Kind::Flag, Manager, NO_EFFECT;
    }
    unknown: UnknownAttribute, hint: |_| None
}
