// Preloaded into the daemon, and so into no worker. While there is a file `no_descriptors`, none can
// be started. A file `kill_worker` has the next one killed that is to index names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int socketpair(int domain, int type, int protocol, int ends[2]) {
    if (access("no_descriptors", F_OK) == 0) return errno = EMFILE, -1;
    return syscall(SYS_socketpair, domain, type, protocol, ends);
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
    __typeof__(posix_spawnp) *real = dlsym(RTLD_NEXT, "posix_spawnp");
    char thread[16];
    prctl(PR_GET_NAME, thread);
    int error = real(pid, file, actions, attributes, arguments, variables);
    if (!error && !strcmp(thread, "indexes") && unlink("kill_worker") == 0) kill(*pid, SIGKILL);
    return error;
}
