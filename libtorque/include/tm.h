/*
 * The task manager API: a job starts, signals and waits for processes on its nodes.
 * Build with: cc $(pbs-config --cflags) program.c $(pbs-config --libs)
 *
 * Every function returns TM_SUCCESS or one of the errors in tm_.h. One that takes an event only
 * makes a request: its results are written when tm_poll returns that event, so their places must
 * last until then.
 */
#ifndef TORSION_TM_H
#define TORSION_TM_H

#include <sys/types.h>

#include "tm_.h"

#ifdef __cplusplus
extern "C" {
#endif

struct tm_roots {
    tm_task_id tm_me;
    tm_task_id tm_parent;    /* Always TM_NULL_TASK. */
    int tm_nnodes;           /* Slots, not hosts. */
    int tm_ntasks;           /* Always 0. */
    int tm_taskpoolid;       /* Always -1. */
    tm_task_id *tm_tasklist; /* Always NULL. */
};

/* Comes before every other call but tm_adopt. `unused` is ignored. */
int tm_init(void *unused, struct tm_roots *roots);

/* Forgets the pending events. Tasks go on, and tm_init may be called again. */
int tm_finalize(void);

/* Lists the job's slots, in an array that the caller frees. */
int tm_nodeinfo(tm_node_id **slots, int *count);

/*
 * Gives one finished event and its outcome. `wanted` must be TM_NULL_EVENT. With TM_POLL_NOWAIT,
 * `event` is TM_NULL_EVENT if none has finished. TM_ENOTFOUND means that none is pending.
 */
int tm_poll(tm_event_t wanted, tm_event_t *event, int wait, int *outcome);

/*
 * Starts a task with the job's variables and `envp`, which ends with NULL or is NULL. A program
 * that cannot be run still makes a task, which exits with 254.
 */
int tm_spawn(int argc, char **argv, char **envp, tm_node_id slot, tm_task_id *task,
             tm_event_t *event);

/* Signals a task's process group. */
int tm_kill(tm_task_id task, int signal_number, tm_event_t *event);

/* Waits for a task's exit code, or 256 + its signal, or -4 if its node is lost. */
int tm_obit(tm_task_id task, int *status, tm_event_t *event);

/* Lists the tasks that run on a slot's host. `count` may come out larger than `capacity`. */
int tm_taskinfo(tm_node_id slot, tm_task_id *tasks, int capacity, int *count, tm_event_t *event);

/* Tells a task's slot, at once. */
int tm_atnode(tm_task_id task, tm_node_id *slot);

/* Gives the uname of a slot's host, a colon, and the job's resources, cut to fit and NUL-ended. */
int tm_rescinfo(tm_node_id slot, char *text, int capacity, tm_event_t *event);

/* Keeps data under a name of the calling task's. */
int tm_publish(char *name, void *data, int length, tm_event_t *event);

/* Fetches what a task has published. `length` may come out larger than `capacity`. */
int tm_subscribe(tm_task_id task, char *name, void *data, int capacity, int *length,
                 tm_event_t *event);

/*
 * Makes a process of the job's owner, on this host, part of the job with this id or number. It is
 * then accounted and ended with the job. `kind` is TM_ADOPT_JOBID or TM_ADOPT_ALTID.
 */
int tm_adopt(char *job, int kind, pid_t process);

/* As in Torque, these only return TM_ENOTIMPLEMENTED. */
typedef struct tm_whattodo tm_whattodo_t;
int tm_notify(int signal_number);
int tm_alloc(char *resources, tm_event_t *event);
int tm_dealloc(tm_node_id slot, tm_event_t *event);
int tm_create_event(tm_event_t *event);
int tm_destroy_event(tm_event_t *event);
int tm_register(tm_whattodo_t *what, tm_event_t *event);

#ifdef __cplusplus
}
#endif

#endif
