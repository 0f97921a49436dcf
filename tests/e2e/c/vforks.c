/* Spends most of its time waiting in vfork, until there is a file `stop`. */
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    while (access("stop", F_OK)) {
        if (vfork() == 0) {
            usleep(30000);
            _exit(0);
        }
        wait(NULL);
        usleep(3000);
    }
}
