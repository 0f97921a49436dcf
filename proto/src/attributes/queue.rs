use super::{Access::*, FAILURE_POLICY, Kind, NO_EFFECT, table};

table! {
    /// What qmgr shows and sets on a queue.
    pub enum QueueAttribute {
        Type = "queue_type", Kind::Choice(&["Execution", "Route"]), Manager, "A routing queue passes each new job to the first destination that takes it";
        Priority = "Priority", Kind::Number(-1_000_000_000, 1_000_000_000), Operator, "Jobs in a higher queue go first";
        MaxQueuable = "max_queuable", Kind::COUNT, Operator, "Most unfinished jobs";
        MaxUserQueuable = "max_user_queuable", Kind::COUNT, Operator, "Most unfinished jobs of one user";
        TotalJobs = "total_jobs", Kind::COUNT, ReadOnly, "Jobs listed, counting each member of an array";
        StateCount = "state_count", Kind::Text, ReadOnly, "Jobs in each state";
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
        ResourcesAssigned = "resources_assigned", Kind::Resources, ReadOnly, "`nodect` and `mem` of its running jobs";
        KillDelay = "kill_delay", Kind::COUNT, Operator, "In place of the server's";
        MaxUserRun = "max_user_run", Kind::COUNT, Operator, "Most running jobs of one user";
        MaxGroupRun = "max_group_run", Kind::COUNT, Operator, "Most running jobs of one group";
        KeepCompleted = "keep_completed", Kind::COUNT, Operator, "In place of the server's";
        OnNodeFailure = "on_node_failure", FAILURE_POLICY, Manager, "For jobs that do not say; by default the server's";
        RouteDestinations = "route_destinations", Kind::List, Manager, "Queues to try, in order";
        RouteHeld = "route_held_jobs", Kind::Flag, Operator, NO_EFFECT;
        RouteWaiting = "route_waiting_jobs", Kind::Flag, Operator, NO_EFFECT;
        RouteRetryTime = "route_retry_time", Kind::COUNT, Operator, NO_EFFECT;
        Enabled = "enabled", Kind::Flag, Operator, "It takes new jobs";
        Started = "started", Kind::Flag, Operator, "Its jobs may start";
    }
    unknown: UnknownAttribute, hint: |_| None
}
