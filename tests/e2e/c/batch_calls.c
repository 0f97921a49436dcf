/* Calls the batch API, and stops at the first result that is not what Torque gives.
 * Its argument names a part. It needs job.sh, and a new cluster of two nodes. */
#include <pbs_error.h>
#include <pbs_ifl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int c;

#define CHECK(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "line %d: pbs_errno=%d %s\n", __LINE__, pbs_errno, pbs_geterrmsg(c)), exit(1)))
#define FAILS(call, number) CHECK((call) == (number) && pbs_errno == (number))
#define SAME(a, b) (strcmp(a, b) == 0)

static int complains(const char *start) {
    char *text = pbs_geterrmsg(c);
    int matches = start ? text && strncmp(text, start, strlen(start)) == 0 : text == NULL;
    free(text);
    return matches;
}

static int count(struct batch_status *list) {
    int found = 0;
    for (struct batch_status *status = list; status; status = status->next)
        found++;
    pbs_statfree(list);
    return found;
}

/* Good until the next call; "" if it is not set. */
static const char *value(struct batch_status *list, const char *name, const char *resource) {
    static char copy[4096];
    CHECK(list && !list->text);
    copy[0] = 0;
    for (struct attrl *a = list->attribs; a; a = a->next)
        if (SAME(a->name, name) && (resource ? a->resource && SAME(a->resource, resource) : !a->resource))
            snprintf(copy, sizeof copy, "%s", a->value);
    pbs_statfree(list);
    return copy;
}

static const char *of(const char *job, const char *name, const char *resource) {
    return value(pbs_statjob(c, job, NULL, NULL), name, resource);
}

static void reach(const char *job, const char *state) {
    for (time_t began = time(NULL); !SAME(of(job, ATTR_state, NULL), state); usleep(10000))
        CHECK(time(NULL) - began < 120);
}

static struct attropl held = {NULL, ATTR_h, NULL, USER_HOLD, SET};

static void recorded(void) {
    CHECK(c == 1 && pbs_errno == 0 && complains(NULL));
    CHECK(SAME(pbs_server, pbs_default()) && SAME(pbs_server, pbs_get_server_list()));
    CHECK(!pbs_statjob(c, NULL, NULL, NULL) && pbs_errno == 0);
    struct attropl limit = {&held, ATTR_l, "walltime", "90", LT};
    char *id = pbs_submit(c, &limit, "job.sh", NULL, NULL);
    CHECK(id && strncmp(id, "0.", 2) == 0 && SAME(id + 2, pbs_server));
    CHECK(!pbs_submit(c, NULL, "job.sh", "nosuch", NULL) && pbs_errno == 15020);
    CHECK(complains("Unknown queue MSG=requested queue not found"));
    CHECK(!pbs_submit(c, NULL, "nosuch.sh", NULL, NULL) && pbs_errno == 15044);
    CHECK(SAME(of(id, ATTR_N, NULL), "none") && pbs_errno == 0 && complains(NULL));
    CHECK(SAME(of(id, ATTR_l, "walltime"), "00:01:30"));
    CHECK(labs(atol(of(id, ATTR_ctime, NULL)) - time(NULL)) < 600);

    struct attrl state = {NULL, ATTR_state, NULL, NULL, SET};
    struct batch_status *only = pbs_statjob(c, "0", &state, NULL);
    CHECK(only && SAME(only->name, id) && !only->next && !only->attribs->next);
    CHECK(SAME(value(only, ATTR_state, NULL), "H"));
    CHECK(!pbs_statjob(c, "999", NULL, NULL) && pbs_errno == 15001 && complains("Unknown Job Id Error"));
    CHECK(count(pbs_statjob(c, "batch", NULL, NULL)) == 1);
    CHECK(count(pbs_statnode(c, "", NULL, NULL)) == 2);
    CHECK(!pbs_statnode(c, "nosuch", NULL, NULL) && pbs_errno == 15064 && complains("Unknown node  MSG="));
    CHECK(count(pbs_statque(c, NULL, NULL, NULL)) == 1);
    CHECK(!pbs_statque(c, "nosuch", NULL, NULL) && pbs_errno == 15020);
    CHECK(count(pbs_statserver(c, NULL, NULL)) == 1);
    FAILS(pbs_holdjob(c, id, "u", NULL), 0);
    FAILS(pbs_deljob(c, "999", NULL), 15001);
    CHECK(pbs_deljob(c, "", NULL) == 15004 && pbs_errno == 0);
    CHECK(SAME(pbs_strerror(15001), "Unknown Job Id Error") && SAME(pbse_to_txt(15001), pbs_strerror(15001)));
    CHECK(pbs_strerror(-5) && pbs_strerror(99999));
    CHECK(pbs_connect("nosuchhost") == -15010 && pbs_errno == 0);
    FAILS(pbs_deljob(77, id, NULL), PBSE_IVALREQ);

    struct attropl is_held = {NULL, ATTR_state, NULL, "H", EQ};
    CHECK(count(pbs_selstat(c, &is_held, NULL)) == 1);
    FAILS(pbs_sigjob(c, id, "TERM", NULL), 15018);
    struct attrl name = {NULL, ATTR_N, NULL, "other", SET};
    FAILS(pbs_alterjob(c, id, &name, NULL), 0);
    CHECK(SAME(of(id, ATTR_N, NULL), "other"));
    FAILS(pbs_alterjob(c, "999", &name, NULL), 15001);
    FAILS(pbs_rlsjob(c, id, "u", NULL), 0);
    FAILS(pbs_deljob(c, id, NULL), 0);
    reach(id, "C");
    FAILS(pbs_deljob(c, id, NULL), 15018);
    free(id);
}

static void denied(void) {
    char *id = pbs_submit(c, &held, "job.sh", NULL, NULL);
    FAILS(pbs_holdjob(c, id, "s", NULL), 15007);
    CHECK(complains("Unauthorized Request "));
    FAILS(pbs_terminate(c, SHUT_QUICK, NULL), 15007);
    free(id);
}

/* As Galaxy and pbs-drmaa do. */
static void workflow(void) {
    struct attropl variables = {NULL, ATTR_v, NULL, "A=1\\,2=3,B=x,y,", SET};
    struct attropl output = {&variables, ATTR_o, NULL, "out", SET};
    struct attropl start = {&output, ATTR_a, NULL, "200102030405.06", SET};
    struct attropl checkpoint = {&start, ATTR_c, NULL, CHECKPOINT_UNSPECIFIED, SET};
    struct attropl unheld = {&checkpoint, ATTR_h, NULL, NO_HOLD, SET};
    char queue[PBS_MAXDEST];
    snprintf(queue, sizeof queue, "batch@%s", pbs_default());
    char *id = pbs_submit(c, &unheld, "job.sh", queue, NULL);
    CHECK(id);
    reach(id, "R");
    while (access("began", F_OK))
        usleep(10000);
    FAILS(pbs_sigjob(c, id, "SIGSTOP", NULL), 0);
    FAILS(pbs_sigjob(c, id, "SIGCONT", NULL), 0);
    FAILS(pbs_deljob(c, id, DELDELAY "soon"), PBSE_IVALREQ);
    FAILS(pbs_deljob(c, id, DELDELAY "30"), 0);
    reach(id, "C");
    struct attrl used = {NULL, ATTR_used, NULL, NULL, SET}, status = {&used, ATTR_exitstat, NULL, NULL, SET};
    CHECK(SAME(value(pbs_statjob(c, NULL, &status, NULL), ATTR_exitstat, NULL), "271"));
    CHECK(strstr(value(pbs_statjob(c, NULL, &status, NULL), ATTR_used, "mem"), "kb"));
    CHECK(!*value(pbs_statjob(c, NULL, &status, NULL), ATTR_state, NULL));
    char *server = pbs_locjob(c, id, NULL);
    CHECK(server && SAME(server, pbs_server));
    free(server);
    free(id);
}

static void manager(void) {
    struct attropl started = {NULL, ATTR_start, NULL, "False", SET}, enabled = {&started, ATTR_enable, NULL, "True", SET};
    struct attropl type = {&enabled, ATTR_qtype, NULL, "Execution", SET};
    struct attropl most = {NULL, ATTR_maxrun, NULL, "3", INCR};
    FAILS(pbs_manager(c, MGR_CMD_CREATE, MGR_OBJ_QUEUE, "slow", &type, NULL), 0);
    FAILS(pbs_manager(c, MGR_CMD_CREATE, MGR_OBJ_QUEUE, "slow", &type, NULL), PBSE_QUEEXIST);
    for (int round = 0; round < 2; round++)
        FAILS(pbs_manager(c, MGR_CMD_SET, MGR_OBJ_QUEUE, "slow", &most, NULL), 0);
    CHECK(SAME(value(pbs_statque(c, "slow", NULL, NULL), ATTR_maxrun, NULL), "6"));
    FAILS(pbs_manager(c, MGR_CMD_UNSET, MGR_OBJ_QUEUE, "slow", &most, NULL), 0);
    CHECK(!*value(pbs_statque(c, "slow", NULL, NULL), ATTR_maxrun, NULL));
    struct attropl offline = {NULL, ATTR_NODE_state, NULL, ND_offline, SET};
    FAILS(pbs_manager(c, MGR_CMD_SET, MGR_OBJ_NODE, "n1", &offline, NULL), 0);
    CHECK(SAME(value(pbs_statnode(c, "n1", NULL, NULL), ATTR_NODE_state, NULL), ND_offline));
    FAILS(pbs_manager(c, MGR_CMD_LIST, MGR_OBJ_SERVER, NULL, NULL, NULL), PBSE_IVALREQ);

    struct attropl members = {NULL, ATTR_t, NULL, "1-4", SET};
    char *array = pbs_submit(c, &members, "job.sh", "slow", NULL);
    char *plain = pbs_submit(c, &held, "job.sh", NULL, NULL), *last = pbs_submit(c, NULL, "job.sh", "slow", NULL);
    CHECK(count(pbs_statjob(c, array, NULL, NULL)) == 4);
    CHECK(count(pbs_statjob(c, array, NULL, "summarize_arrays")) == 1);
    FAILS(pbs_holdjob(c, array, NULL, ARRAY_RANGE "2-3"), 0);
    struct attropl in_queue = {NULL, ATTR_q, NULL, "slow", EQ}, is_held = {&in_queue, ATTR_state, NULL, "H", EQ};
    char **ids = pbs_selectjob(c, &is_held, NULL);
    CHECK(ids && strncmp(ids[0], "0[2].", 5) == 0 && strncmp(ids[1], "0[3].", 5) == 0 && !ids[2]);
    free(ids);
    FAILS(pbs_movejob(c, plain, "slow", NULL), 0);
    CHECK(SAME(of(plain, ATTR_queue, NULL), "slow"));
    FAILS(pbs_orderjob(c, plain, last, NULL), 0);
    FAILS(pbs_runjob(c, last, "n2", NULL), 0);
    reach(last, "R");
    CHECK(SAME(of(last, ATTR_exechost, NULL), "n2/0"));
    FAILS(pbs_msgjob(c, last, MSG_OUT, "a word", NULL), 0);
    FAILS(pbs_rerunjob(c, last, NULL), 0);
    reach(last, "Q");
    FAILS(pbs_terminate(c, SHUT_QUICK, NULL), 0);
    free(array), free(plain), free(last);
}

static void *submit_many(void *shares) {
    int own = shares ? c : pbs_connect(NULL);
    for (int round = 0; round < 10; round++) {
        char *id = pbs_submit(own, &held, "job.sh", NULL, NULL);
        struct batch_status *status = pbs_statjob(own, id, NULL, NULL);
        CHECK(id && status && SAME(status->name, id) && count(status) == 1);
        free(id);
    }
    if (!shares)
        pbs_disconnect(own);
    return NULL;
}

static void threads(void) {
    pthread_t all[8];
    for (int index = 0; index < 8; index++)
        CHECK(pthread_create(&all[index], NULL, submit_many, index % 2 ? &c : NULL) == 0);
    for (int index = 0; index < 8; index++)
        pthread_join(all[index], NULL);
    CHECK(count(pbs_statjob(c, NULL, NULL, NULL)) == 80);
}

/* The server is restarted while this waits. */
static void outage(void) {
    fclose(fopen("connected", "w"));
    while (access("gate", F_OK))
        usleep(10000);
    free(pbs_submit(c, &held, "job.sh", NULL, NULL));
    CHECK(count(pbs_statjob(c, NULL, NULL, NULL)) == 1);
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && (c = pbs_connect(NULL)) > 0);
#define PART(name) if (SAME(argv[1], #name)) name(), puts(#name)
    PART(recorded);
    PART(denied);
    PART(workflow);
    PART(manager);
    PART(threads);
    PART(outage);
    return pbs_disconnect(c);
}
