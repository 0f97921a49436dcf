/* Makes one call of the batch API, as a dashboard or a workflow engine would. */
#include <pbs_error.h>
#include <pbs_ifl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int submit(int server, int count) {
  struct attropl hold = {NULL, ATTR_h, NULL, "u", SET};
  while (count-- > 0) {
    char *id = pbs_submit(server, &hold, "job.sh", NULL, NULL);
    if (!id) return pbs_errno;
    free(id);
  }
  return 0;
}

int main(int argc, char **argv) {
  struct attrl state = {NULL, ATTR_state, NULL, NULL, SET};
  struct attropl running = {NULL, ATTR_state, NULL, "R", EQ};
  struct batch_status *found = NULL;
  int server = pbs_connect(NULL);
  if (server < 0 || argc < 2) return 1;
  if (!strcmp(argv[1], "submit")) return submit(server, atoi(argv[2])) != 0;
  if (!strcmp(argv[1], "jobs")) found = pbs_statjob(server, "", NULL, NULL);
  if (!strcmp(argv[1], "states")) found = pbs_statjob(server, "", &state, NULL);
  if (!strcmp(argv[1], "running")) found = pbs_selstat(server, &running, NULL);
  if (!strcmp(argv[1], "nodes")) found = pbs_statnode(server, "", NULL, NULL);
  if (!found) return 1;
  pbs_statfree(found);
  return 0;
}
