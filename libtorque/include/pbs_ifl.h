/* The batch API: submit, watch and control jobs. Link with -ltorque.
 *
 * Any thread may call any function; calls on one connection take turns. A string that is NULL
 * counts as empty. A call waits out a restart of the server, and is carried out only once.
 * A function that returns int gives 0, or a PBSE_ number from pbs_error.h. One that returns a
 * pointer gives NULL when it fails, and leaves the number in pbs_errno. */
#ifndef TORSION_PBS_IFL_H
#define TORSION_PBS_IFL_H

#include <sys/socket.h> /* Programs written for Torque count on it. */

/* Attributes of jobs that qsub sets, mostly under its letters. */
#define ATTR_a "Execution_Time"
#define ATTR_A "Account_Name"
#define ATTR_c "Checkpoint"
#define ATTR_e "Error_Path"
#define ATTR_f "fault_tolerant"
#define ATTR_g "group_list"
#define ATTR_h "Hold_Types"
#define ATTR_j "Join_Path"
#define ATTR_k "Keep_Files"
#define ATTR_l "Resource_List"
#define ATTR_m "Mail_Points"
#define ATTR_M "Mail_Users"
#define ATTR_N "Job_Name"
#define ATTR_o "Output_Path"
#define ATTR_p "Priority"
#define ATTR_P "proxy_user"
#define ATTR_q "destination"
#define ATTR_r "Rerunable"
#define ATTR_S "Shell_Path_List"
#define ATTR_t "job_array_request"
#define ATTR_u "User_List"
#define ATTR_v "Variable_List"
#define ATTR_args "job_arguments"
#define ATTR_depend "depend"
#define ATTR_forwardx11 "forward_x11"
#define ATTR_idle_slot_limit "idle_slot_limit"
#define ATTR_init_work_dir "init_work_dir"
#define ATTR_intcmd "inter_cmd"
#define ATTR_inter "interactive"
#define ATTR_job_radix "job_radix"
#define ATTR_jobtype "jobtype"
#define ATTR_name "Job_Name"
#define ATTR_node_exclusive "node_exclusive"
#define ATTR_stagein "stagein"
#define ATTR_stageout "stageout"
#define ATTR_submit_args "submit_args"
#define ATTR_umask "umask"
#define ATTR_user_kill_delay "user_kill_delay"

/* Attributes of jobs that the server sets. Times are seconds since the epoch. */
#define ATTR_array_id "job_array_id"
#define ATTR_checkpoint_dir "checkpoint_dir"
#define ATTR_checkpoint_name "checkpoint_name"
#define ATTR_checkpoint_restart_status "checkpoint_restart_status"
#define ATTR_checkpoint_time "checkpoint_time"
#define ATTR_comment "comment"
#define ATTR_comp_time "comp_time"
#define ATTR_ctime "ctime"
#define ATTR_egroup "egroup"
#define ATTR_etime "etime"
#define ATTR_euser "euser"
#define ATTR_exec_gpus "exec_gpus"
#define ATTR_exechost "exec_host"
#define ATTR_execport "exec_port"
#define ATTR_exitstat "exit_status"
#define ATTR_mtime "mtime"
#define ATTR_owner "Job_Owner"
#define ATTR_qrank "queue_rank"
#define ATTR_qtime "qtime"
#define ATTR_queue "queue"
#define ATTR_server "server"
#define ATTR_session "session_id"
#define ATTR_start_count "start_count"
#define ATTR_start_time "start_time"
#define ATTR_state "job_state"
#define ATTR_submit_host "submit_host"
#define ATTR_substate "substate"
#define ATTR_total_runtime "total_runtime"
#define ATTR_used "resources_used"

/* Variables in ATTR_v. */
#define ATTR_pbs_o_home "PBS_O_HOME"
#define ATTR_pbs_o_host "PBS_O_HOST"
#define ATTR_pbs_o_initdir "PBS_O_INITDIR"
#define ATTR_pbs_o_lang "PBS_O_LANG"
#define ATTR_pbs_o_logname "PBS_O_LOGNAME"
#define ATTR_pbs_o_mail "PBS_O_MAIL"
#define ATTR_pbs_o_path "PBS_O_PATH"
#define ATTR_pbs_o_server "PBS_O_SERVER"
#define ATTR_pbs_o_shell "PBS_O_SHELL"
#define ATTR_pbs_o_tz "PBS_O_TZ"
#define ATTR_pbs_o_workdir "PBS_O_WORKDIR"

/* Attributes of queues and of the server. */
#define ATTR_aclgren "acl_group_enable"
#define ATTR_aclgroup "acl_groups"
#define ATTR_aclgrpslpy "acl_group_sloppy"
#define ATTR_aclhost "acl_hosts"
#define ATTR_aclhten "acl_host_enable"
#define ATTR_acllogic "acl_logic_or"
#define ATTR_aclroot "acl_roots"
#define ATTR_acluren "acl_user_enable"
#define ATTR_acluser "acl_users"
#define ATTR_allownodesubmit "allow_node_submit"
#define ATTR_allowproxyuser "allow_proxy_user"
#define ATTR_checkpoint_defaults "checkpoint_defaults"
#define ATTR_count "state_count"
#define ATTR_dfltque "default_queue"
#define ATTR_disallowedtypes "disallowed_types"
#define ATTR_enable "enabled"
#define ATTR_extraresc "extra_resc"
#define ATTR_featreqd "features_required"
#define ATTR_fromroute "from_route_only"
#define ATTR_keepcompleted "keep_completed"
#define ATTR_killdelay "kill_delay"
#define ATTR_logevents "log_events"
#define ATTR_loglevel "log_level"
#define ATTR_maildomain "mail_domain"
#define ATTR_mailfrom "mail_from"
#define ATTR_managers "managers"
#define ATTR_maxarraysize "max_job_array_size"
#define ATTR_maxgrprun "max_group_run"
#define ATTR_maxque "max_queuable"
#define ATTR_maxrun "max_running"
#define ATTR_maxslotlimit "max_slot_limit"
#define ATTR_maxuserque "max_user_queuable"
#define ATTR_maxuserrun "max_user_run"
#define ATTR_nextjobnum "next_job_number"
#define ATTR_nodepack "node_pack"
#define ATTR_operators "operators"
#define ATTR_pbsversion "pbs_version"
#define ATTR_qtype "queue_type"
#define ATTR_queryother "query_other_jobs"
#define ATTR_rescassn "resources_assigned"
#define ATTR_rescavail "resources_available"
#define ATTR_rescdflt "resources_default"
#define ATTR_rescmax "resources_max"
#define ATTR_rescmin "resources_min"
#define ATTR_routedest "route_destinations"
#define ATTR_routeheld "route_held_jobs"
#define ATTR_routeretry "route_retry_time"
#define ATTR_routewait "route_waiting_jobs"
#define ATTR_schedit "scheduler_iteration"
#define ATTR_scheduling "scheduling"
#define ATTR_servername "server_name"
#define ATTR_start "started"
#define ATTR_status "server_state"
#define ATTR_submithosts "submit_hosts"
#define ATTR_total "total_jobs"

/* Attributes of nodes, and their states. */
#define ATTR_NODE_gpus "gpus"
#define ATTR_NODE_gpustatus "gpu_status"
#define ATTR_NODE_jobs "jobs"
#define ATTR_NODE_mom_port "mom_service_port"
#define ATTR_NODE_mom_rm_port "mom_manager_port"
#define ATTR_NODE_note "note"
#define ATTR_NODE_np "np"
#define ATTR_NODE_ntype "ntype"
#define ATTR_NODE_power_state "power_state"
#define ATTR_NODE_properties "properties"
#define ATTR_NODE_state "state"
#define ATTR_NODE_status "status"
#define ND_busy "busy"
#define ND_cluster "cluster"
#define ND_down "down"
#define ND_free "free"
#define ND_job_exclusive "job-exclusive"
#define ND_job_sharing "job-sharing"
#define ND_offline "offline"
#define ND_reserve "reserve"
#define ND_state_unknown "state-unknown"
#define ND_timeshared "time-shared"

/* Values. */
#define CHECKPOINT_UNSPECIFIED "u"
#define DEFAULT_PRIORITY "0"
#define MAIL_AT_ABORT "a"
#define NO_HOLD "n"
#define NO_JOIN "n"
#define NO_KEEP "n"
#define USER_HOLD "u"
#define OTHER_HOLD "o"
#define SYSTEM_HOLD "s"
#define SIG_SUSPEND "suspend"
#define SIG_RESUME "resume"

/* What an `extension` may be, or start with. */
#define ARRAY_RANGE "array_range=" /* Acts only on these members, such as 1-5,9. */
#define DELDELAY "deldelay="       /* pbs_deljob: seconds between SIGTERM and SIGKILL. */
#define DELPURGE "delpurge="       /* pbs_deljob: forget the job at once. */
#define DELASYNC "delasync"        /* pbs_deljob: no effect, since it never waits for the node. */
#define PURGECOMP "purgecomplete=" /* pbs_deljob: stop listing all finished jobs. */
#define RERUNFORCE "force"         /* pbs_rerunjob: even a job that is not rerunnable. */
#define EXECQUEONLY "exec_queue_only" /* Listings: leave out routing queues' jobs. */

#define MGR_CMD_CREATE 0
#define MGR_CMD_DELETE 1
#define MGR_CMD_SET 2
#define MGR_CMD_UNSET 3
#define MGR_CMD_LIST 4 /* This and the next two are qmgr's own; pbs_manager refuses them. */
#define MGR_CMD_PRINT 5
#define MGR_CMD_ACTIVE 6

#define MGR_OBJ_NONE (-1)
#define MGR_OBJ_SERVER 0
#define MGR_OBJ_QUEUE 1
#define MGR_OBJ_JOB 2
#define MGR_OBJ_NODE 3

#define MSG_OUT 1
#define MSG_ERR 2

#define SHUT_IMMEDIATE 0 /* Jobs that allow it are checkpointed first. */
#define SHUT_QUICK 2     /* Jobs go on running. */

/* Sizes for buffers. */
#define PBS_MAXHOSTNAME 1024
#define PBS_MAXSERVERNAME 1024
#define PBS_MAXUSER 32
#define PBS_MAXGRPN 16
#define PBS_MAXQUEUENAME 15
#define PBS_MAXSEQNUM 8
#define PBS_MAXPORTNUM 5
#define PBS_MAXJOBARRAY 99999
#define PBS_MAXJOBARRAYLEN 7
#define PBS_MAXSVRJOBID 1046
#define PBS_MAXCLTJOBID 2084
#define PBS_MAXDEST 1024

#define PBS_BATCH_SERVICE_PORT 15001

enum batch_op {
    SET, UNSET, INCR, DECR, /* Changes, for pbs_manager. */
    EQ, NE, GE, GT, LE, LT, /* Comparisons, for pbs_selstat and pbs_selectjob. */
    DFLT, MERGE, INCR_OLD, SET_PLUGIN
};

struct attrl {
    struct attrl *next;
    char *name;
    char *resource; /* Such as "mem" for the name ATTR_l; else NULL. */
    char *value;
    enum batch_op op; /* Not used. */
};

struct attropl {
    struct attropl *next;
    char *name;
    char *resource;
    char *value;
    enum batch_op op;
};

struct batch_status {
    struct batch_status *next;
    char *name;
    struct attrl *attribs;
    char *text; /* Always NULL. */
};

#ifdef __cplusplus
extern "C" {
#endif

/* The server of the latest pbs_connect that succeeded. */
extern char *pbs_server;

/* A connection, from 1 up; or minus a PBSE_ number. `server` may be empty for the default, or a
 * list joined by commas; one name must be that of the server that this host's commands reach. */
int pbs_connect(const char *server);
int pbs_disconnect(int connection);
int pbs_query_max_connections(void);

/* The first default server; the second, or ""; all of them. Not to be freed. */
char *pbs_default(void);
char *pbs_fbserver(void);
char *pbs_get_server_list(void);

/* Why the connection's last call failed, to be freed; NULL if it did not. */
char *pbs_geterrmsg(int connection);

/* The new job's id, to be freed. `script` is a file, which is copied; its #PBS lines are not read.
 * ATTR_v is NAME=VALUE,... with \, for a comma in a value. PBS_O_WORKDIR is by default the
 * current directory. */
char *pbs_submit(int connection, struct attropl *attributes, const char *script,
                 const char *destination, const char *extension);

/* Lists for pbs_statfree; NULL with pbs_errno 0 if nothing matched. An empty name stands for all,
 * and so does NULL for the attributes wanted. pbs_statjob also takes a queue's name. An array is
 * listed as its members, unless `extension` is "summarize_arrays". */
struct batch_status *pbs_statjob(int connection, const char *job, struct attrl *wanted,
                                 const char *extension);
struct batch_status *pbs_statque(int connection, const char *queue, struct attrl *wanted,
                                 const char *extension);
struct batch_status *pbs_statnode(int connection, const char *node, struct attrl *wanted,
                                  const char *extension);
struct batch_status *pbs_statserver(int connection, struct attrl *wanted, const char *extension);
/* The jobs that meet all the criteria. ATTR_u is compared with the owner. */
struct batch_status *pbs_selstat(int connection, struct attropl *criteria, const char *extension);
void pbs_statfree(struct batch_status *list);

/* Those jobs' ids, ended by NULL. One free() frees it all. */
char **pbs_selectjob(int connection, struct attropl *criteria, const char *extension);
/* The name of the job's server, to be freed. */
char *pbs_locjob(int connection, const char *job, const char *extension);

/* An extension that is none of those above is a message for the job's owner. */
int pbs_deljob(int connection, const char *job, const char *extension);
/* `types` is letters from "uos"; by default USER_HOLD. */
int pbs_holdjob(int connection, const char *job, const char *types, const char *extension);
int pbs_rlsjob(int connection, const char *job, const char *types, const char *extension);
int pbs_alterjob(int connection, const char *job, struct attrl *changes, const char *extension);
/* `signal` is a name, a number, SIG_SUSPEND or SIG_RESUME. */
int pbs_sigjob(int connection, const char *job, const char *signal, const char *extension);
/* `hosts` are joined by +; empty lets the scheduler choose. */
int pbs_runjob(int connection, const char *job, const char *hosts, const char *extension);
int pbs_rerunjob(int connection, const char *job, const char *extension);
int pbs_checkpointjob(int connection, const char *job, const char *extension);
/* `files` is MSG_OUT, MSG_ERR or both. */
int pbs_msgjob(int connection, const char *job, int files, const char *text, const char *extension);
int pbs_movejob(int connection, const char *job, const char *destination, const char *extension);
int pbs_orderjob(int connection, const char *job, const char *other, const char *extension);

/* The same as pbs_alterjob, pbs_sigjob and pbs_runjob, none of which waits for a node. */
int pbs_alterjob_async(int connection, const char *job, struct attrl *changes,
                       const char *extension);
int pbs_sigjobasync(int connection, const char *job, const char *signal, const char *extension);
int pbs_asyrunjob(int connection, const char *job, const char *hosts, const char *extension);

/* What qmgr does: a MGR_CMD_ on a MGR_OBJ_. */
int pbs_manager(int connection, int command, int object, const char *name,
                struct attropl *changes, const char *extension);
/* Stops the server, in a SHUT_ manner. */
int pbs_terminate(int connection, int manner, const char *extension);

#ifdef __cplusplus
}
#endif

#endif
