/* As under a quota: the disk's figures say that there is room, and yet writes fail. */
#include <sys/statvfs.h>

int statvfs(const char *path, struct statvfs *disk) {
    (void)path;
    *disk = (struct statvfs){.f_frsize = 4096, .f_blocks = 1 << 30, .f_bfree = 1 << 30, .f_bavail = 1 << 30};
    return 0;
}
