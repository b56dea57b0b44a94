// Preloaded, it makes a missing /proc/modules read as empty. lightswitch names nothing without one.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (!strcmp(path, "/proc/modules") && access(path, F_OK)) path = "/dev/null";
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
