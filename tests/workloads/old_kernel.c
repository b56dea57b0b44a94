// Preloaded, it makes the kernel look like Linux 6.1.20.
#define _GNU_SOURCE
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *names) {
    int result = syscall(SYS_uname, names);
    strcpy(names->release, "6.1.0-7-amd64");
    strcpy(names->version, "#1 SMP PREEMPT_DYNAMIC Debian 6.1.20-2 (2023-04-08)");
    return result;
}
