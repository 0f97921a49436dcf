/* The types and constants of the task manager API. Programs include tm.h. */
#ifndef TORSION_TM_TYPES_H
#define TORSION_TM_TYPES_H

typedef int tm_host_id;
typedef int tm_node_id; /* A slot of the job: a line of $PBS_NODEFILE, from 0. */
typedef int tm_event_t;
typedef unsigned int tm_task_id;

#define TM_ERROR_NODE ((tm_node_id)-1)
#define TM_NULL_EVENT ((tm_event_t)0)
#define TM_ERROR_EVENT ((tm_event_t)-1)
#define TM_NULL_TASK ((tm_task_id)0)

#define TM_POLL_NOWAIT 0
#define TM_POLL_WAIT 1

#define TM_ADOPT_ALTID 113
#define TM_ADOPT_JOBID 114

#define TM_SUCCESS 0
#define TM_ESYSTEM 17000         /* The call failed, or its node is lost. */
#define TM_ENOEVENT 17001
#define TM_ENOTCONNECTED 17002   /* There is no MOM to ask. */
#define TM_EUNKNOWNCMD 17003
#define TM_ENOTIMPLEMENTED 17004
#define TM_EBADENVIRONMENT 17005 /* Not in a job, or a pointer that is needed is NULL. */
#define TM_ENOTFOUND 17006       /* No such job, slot, task, name or pending event. */
#define TM_BADINIT 17007         /* tm_init was not called, or was called twice. */
#define TM_EPERM 17008           /* The process does not belong to the job, or to its owner. */

#endif
