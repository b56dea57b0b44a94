// Preloaded into the daemon, it keeps workers from starting while there is a file `hold`.
#include <sys/syscall.h>
#include <unistd.h>

int socketpair(int domain, int type, int protocol, int ends[2]) {
    while (access("hold", F_OK) == 0) usleep(10000);
    return syscall(SYS_socketpair, domain, type, protocol, ends);
}
