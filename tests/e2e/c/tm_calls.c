/* Calls every tm function in a job of nodes=2:ppn=2, and prints what does not come out right. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tm.h>
#include <unistd.h>

#define EXPECT(actual, wanted) expect(__LINE__, #actual, (actual), (wanted))
/* The request is accepted, and its event ends with this outcome. */
#define AWAIT(request, wanted) (EXPECT(request, TM_SUCCESS), EXPECT(outcome_of_event(), wanted))

static struct tm_roots roots;
static tm_event_t event;
static int failures;

static void expect(int line, const char *what, long actual, long wanted) {
    if (actual != wanted) {
        fprintf(stderr, "line %d: %s is %ld, not %ld\n", line, what, actual, wanted);
        failures++;
    }
}

static int outcome_of_event(void) {
    tm_event_t finished;
    int outcome = -1;
    EXPECT(tm_poll(TM_NULL_EVENT, &finished, TM_POLL_WAIT, &outcome), TM_SUCCESS);
    EXPECT(finished, event);
    return outcome;
}

static tm_task_id spawn(char *program, char *first, char *second, tm_node_id slot) {
    char *argv[] = {program, first, second}, *envp[] = {"WORD=a=b", "junk", NULL};
    tm_task_id task = TM_NULL_TASK;
    AWAIT(tm_spawn(second ? 3 : first ? 2 : 1, argv, envp, slot, &task, &event), TM_SUCCESS);
    return task;
}

static int status_of(tm_task_id task) {
    int status = -1;
    AWAIT(tm_obit(task, &status, &event), TM_SUCCESS);
    return status;
}

static int open_files(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static void start_up(void) {
    tm_node_id *slots;
    int count, outcome;
    EXPECT(sizeof roots, 32);
    EXPECT(tm_nodeinfo(&slots, &count), TM_BADINIT);
    EXPECT(tm_init(NULL, &roots), TM_SUCCESS);
    EXPECT(tm_init(NULL, &roots), TM_BADINIT);
    printf("me=%u parent=%u nnodes=%d ntasks=%d taskpoolid=%d\n", roots.tm_me, roots.tm_parent,
           roots.tm_nnodes, roots.tm_ntasks, roots.tm_taskpoolid);
    EXPECT(tm_nodeinfo(&slots, &count), TM_SUCCESS);
    EXPECT(count, 4);
    for (int slot = 0; slot < count; slot++) EXPECT(slots[slot], slot);
    free(slots);
    EXPECT(tm_poll(TM_NULL_EVENT, &event, TM_POLL_WAIT, &outcome), TM_ENOTFOUND);
}

static void resources(void) {
    char text[512], small[] = "xxxxxx";
    AWAIT(tm_rescinfo(2, text, sizeof text, &event), TM_SUCCESS);
    EXPECT(strncmp(text, "Linux ", 6) == 0 && strstr(text, "nodes=2:ppn=2"), 1);
    AWAIT(tm_rescinfo(0, small, 4, &event), TM_SUCCESS);
    EXPECT(memcmp(small, "Lin\0xx", 6), 0);
}

static void lives_of_tasks(void) {
    tm_task_id sleeper = spawn("sleep", "1000", NULL, 3), listed[2] = {0, 0};
    tm_node_id slot;
    tm_event_t obituary, finished;
    int count, outcome, status;
    EXPECT(status_of(spawn("sh", "-c", "[ $WORD.$PBS_NODENUM = a=b.1 ] && exit 3", 2)), 3);
    EXPECT(status_of(spawn("/nosuch", NULL, NULL, 2)), 254);
    EXPECT(tm_atnode(sleeper, &slot), TM_SUCCESS);
    EXPECT(slot, 3);
    AWAIT(tm_taskinfo(3, listed, 2, &count, &event), TM_SUCCESS);
    EXPECT(count == 1 && listed[0] == sleeper && listed[1] == 0, 1);

    /* A later session finds the task by listing it. */
    EXPECT(tm_finalize(), TM_SUCCESS);
    EXPECT(tm_init(NULL, &roots), TM_SUCCESS);
    EXPECT(tm_kill(sleeper, SIGTERM, &event), TM_ENOTFOUND);
    AWAIT(tm_taskinfo(3, listed, 2, &count, &event), TM_SUCCESS);

    EXPECT(tm_obit(sleeper, &status, &obituary), TM_SUCCESS);
    EXPECT(tm_poll(TM_NULL_EVENT, &finished, TM_POLL_NOWAIT, &outcome), TM_SUCCESS);
    EXPECT(finished, TM_NULL_EVENT);
    EXPECT(tm_kill(sleeper, SIGTERM, &event), TM_SUCCESS);
    for (int left = 2; left > 0; left--) {
        EXPECT(tm_poll(TM_NULL_EVENT, &finished, TM_POLL_WAIT, &outcome), TM_SUCCESS);
        EXPECT((finished == event || finished == obituary) && outcome == TM_SUCCESS, 1);
    }
    EXPECT(status, 271);
    EXPECT(status_of(sleeper), 271);
}

static void many_at_once(void) {
    enum { COUNT = 200 };
    char *argv[] = {"sh", "-c", "exit $PBS_VNODENUM"};
    tm_task_id tasks[COUNT];
    int outcome, polled = 0;
    for (int i = 0; i < COUNT; i++) EXPECT(tm_spawn(3, argv, NULL, i % 4, &tasks[i], &event), 0);
    while (tm_poll(TM_NULL_EVENT, &event, TM_POLL_WAIT, &outcome) == 0) polled += outcome == 0;
    EXPECT(polled, COUNT);
    for (int i = 0; i < COUNT; i++) EXPECT(status_of(tasks[i]), i % 4);
}

static void publish(char *self) {
    char data[4];
    int length;
    AWAIT(tm_publish("greeting", "hel\0lo", 6, &event), TM_SUCCESS);
    EXPECT(status_of(spawn(self, "subscribe", NULL, 2)), 0);
    AWAIT(tm_subscribe(roots.tm_me, "nosuch", data, 4, &length, &event), TM_ENOTFOUND);
}

static void subscribe(void) {
    char data[] = "xxxxxx";
    int length;
    EXPECT(tm_init(NULL, &roots), TM_SUCCESS);
    AWAIT(tm_subscribe(1, "greeting", data, 5, &length, &event), TM_SUCCESS);
    EXPECT(length, 6);
    EXPECT(memcmp(data, "hel\0lx", 6), 0);
}

/* As hydra does. The files say how far each side has come. */
static void spawn_without_polling(void) {
    char *argv[] = {"touch", "spawned"};
    tm_task_id task;
    EXPECT(tm_init(NULL, &roots), TM_SUCCESS);
    fclose(fopen("joined", "w"));
    while (access("gate", F_OK)) usleep(10000);
    EXPECT(tm_spawn(2, argv, NULL, 2, &task, &event), TM_SUCCESS);
    fclose(fopen("asked", "w"));
    while (access("spawned", F_OK)) usleep(10000);
}

static void mistakes(void) {
    char *argv[] = {"true"};
    tm_task_id task;
    tm_node_id slot;
    EXPECT(tm_spawn(1, argv, NULL, 4, &task, &event), TM_ENOTFOUND);
    EXPECT(tm_spawn(1, argv, NULL, -1, &task, &event), TM_ENOTFOUND);
    EXPECT(tm_spawn(0, NULL, NULL, 0, &task, &event), TM_ENOTFOUND);
    EXPECT(tm_spawn(1, argv, NULL, 0, &task, NULL), TM_EBADENVIRONMENT);
    EXPECT(tm_publish(NULL, "", 0, &event), TM_EBADENVIRONMENT);
    EXPECT(tm_publish("name", "", -1, &event), TM_EBADENVIRONMENT);
    EXPECT(tm_obit(99999, NULL, &event), TM_ENOTFOUND);
    EXPECT(tm_atnode(99999, &slot), TM_ENOTFOUND);
    EXPECT(tm_adopt("0", 0, 1), TM_EUNKNOWNCMD);
    EXPECT(tm_poll(1, &event, TM_POLL_WAIT, NULL), TM_ENOTIMPLEMENTED);
    EXPECT(tm_notify(0), TM_ENOTIMPLEMENTED);
    EXPECT(tm_alloc("", &event), TM_ENOTIMPLEMENTED);
    EXPECT(tm_dealloc(0, &event), TM_ENOTIMPLEMENTED);
    EXPECT(tm_create_event(&event), TM_ENOTIMPLEMENTED);
    EXPECT(tm_destroy_event(&event), TM_ENOTIMPLEMENTED);
    EXPECT(tm_register(NULL, &event), TM_ENOTIMPLEMENTED);
}

int main(int argc, char **argv) {
    int files = open_files();
    if (argc == 4 && strcmp(argv[1], "adopt") == 0) {
        printf("%d\n", tm_adopt(argv[2], TM_ADOPT_JOBID, atoi(argv[3])));
    } else if (argc == 2 && strcmp(argv[1], "init") == 0) {
        printf("%d\n", tm_init(NULL, &roots));
    } else if (argc == 2 && strcmp(argv[1], "subscribe") == 0) {
        subscribe();
    } else if (argc == 2 && strcmp(argv[1], "launch") == 0) {
        spawn_without_polling();
    } else {
        start_up();
        resources();
        lives_of_tasks();
        many_at_once();
        publish(argv[0]);
        mistakes();
        /* With no event pending, nothing ties the process to its MOM. */
        EXPECT(open_files(), files);
        EXPECT(tm_finalize(), TM_SUCCESS);
        EXPECT(tm_finalize(), TM_BADINIT);
    }
    return failures > 0;
}
