/* Runs its arguments with both ends of a TCP connection open, and fails if that breaks meanwhile. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0), status;
    if (argc < 2 || bind(listener, any, length) || listen(listener, 1) || getsockname(listener, any, &length)
        || connect(near, any, length))
        return 100;
    int far = accept(listener, NULL, NULL);
    char bytes[2];
    if (write(near, "a", 1) != 1) return 101;
    if (fork() == 0) _exit(execvp(argv[1], argv + 1));
    wait(&status);
    if (write(near, "b", 1) != 1 || recv(far, bytes, 2, MSG_WAITALL) != 2) return 102;
    return status != 0 || bytes[0] != 'a' || bytes[1] != 'b';
}
