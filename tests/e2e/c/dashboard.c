/* Uses the batch API as Open OnDemand does: with no headers, binding every symbol as it loads the
 * library, on a new connection for each call, and reading pbs_errno only after disconnecting.
 * Arguments: LIBRARY SERVER VERB [OPERAND] */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct attribute {
    struct attribute *next;
    const char *name, *resource, *value;
    int op;
};

struct status {
    struct status *next;
    const char *name;
    struct attribute *attributes;
    const char *text;
};

enum { EQUAL = 4 };

typedef struct status *listing(int, const char *, struct attribute *, const char *);
typedef struct status *selection(int, struct attribute *, const char *);
typedef int holding(int, const char *, const char *, const char *);

static void *library;

static void *bind(const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol) {
        fprintf(stderr, "%s\n", dlerror());
        exit(2);
    }
    return symbol;
}

int main(int argc, char **argv) {
    if (argc < 4 || !(library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)))
        return 2;
    int *error = bind("pbs_errno");
    const char **server = bind("pbs_server");
    const char *(*words_for)(int) = bind("pbs_strerror");
    const char *(*usual)(void) = bind("pbs_default");
    int (*connect)(const char *) = bind("pbs_connect");
    int (*disconnect)(int) = bind("pbs_disconnect");
    int (*delete)(int, const char *, const char *) = bind("pbs_deljob");
    holding *hold = bind("pbs_holdjob"), *release = bind("pbs_rlsjob");
    void (*give_back)(struct status *) = bind("pbs_statfree");
    listing *jobs = bind("pbs_statjob"), *nodes = bind("pbs_statnode"), *queues = bind("pbs_statque");
    selection *describe = bind("pbs_statserver"), *choose = bind("pbs_selstat");
    char *(*submit)(int, struct attribute *, const char *, const char *, const char *) = bind("pbs_submit");

    const char *verb = argv[3], *operand = argc > 4 ? argv[4] : "";
    int connection = connect(argv[2]);
    if (connection < 0) {
        printf("error %d: %s\n", -connection, words_for(-connection));
        return 1;
    }
    /* It sends empty resources, and EQUAL for every op. */
    struct attribute state = {NULL, "job_state", NULL, NULL, 0}, owner = {NULL, "User_List", "", operand, EQUAL};
    struct attribute cores = {NULL, "Resource_List", "nodes", "2:ppn=2", EQUAL};
    struct attribute variables = {&cores, "Variable_List", "", "A=1,B=x y", EQUAL};
    struct attribute account = {&variables, "Account_Name", "", "lab", EQUAL};
    struct attribute held = {&account, "Hold_Types", "", "u", EQUAL};
    struct status *found = NULL;
    char *id = NULL;
#define ON(word) if (!strcmp(verb, word))
    ON("names") printf("%s %s\n", usual(), *server);
    ON("submit") id = submit(connection, &held, operand, "", NULL);
    ON("info") found = jobs(connection, operand, NULL, NULL);
    ON("status") found = jobs(connection, operand, &state, NULL);
    ON("owner") found = choose(connection, &owner, NULL);
    ON("nodes") found = nodes(connection, operand, NULL, NULL);
    ON("queues") found = queues(connection, operand, NULL, NULL);
    ON("server") found = describe(connection, NULL, NULL);
    ON("hold") hold(connection, operand, "u", NULL);
    ON("release") release(connection, operand, "u", NULL);
    ON("delete") delete(connection, operand, NULL);
    if (id)
        puts(id);
    free(id);
    for (struct status *status = found; status; status = status->next)
        for (struct attribute *a = status->attributes; a; a = a->next)
            printf("%s %s%s%s=%s\n", status->name, a->name, a->resource ? "." : "", a->resource ? a->resource : "", a->value);
    give_back(found);
    disconnect(connection);
    if (*error > 0)
        printf("error %d: %s\n", *error, words_for(*error));
    return *error > 0;
}
