// stalling_fs MOUNT FILE FLAG: a FUSE file system in which each name `appN` is a copy of FILE.
// While FLAG exists, it takes one request and does not answer it.
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static int device, file;
static char request[1 << 18], data[1 << 18];

static void reply(uint64_t id, int error, void *body, size_t length) {
    struct fuse_out_header header = {sizeof header + length, -error, id};
    struct iovec parts[] = {{&header, sizeof header}, {body, length}};
    if (writev(device, parts, 2) < 0 && errno != ENOENT) exit(1);
}

static struct fuse_attr attributes(uint64_t node) {
    struct stat status;
    fstat(file, &status);
    int kind = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){
        .ino = node, .nlink = 1, .mode = kind | 0700, .size = status.st_size, .mtime = 1e9, .ctime = 1e9};
}

static void answer(struct fuse_in_header *header, void *body) {
#define REPLY(type, ...) reply(header->unique, 0, &(struct type){__VA_ARGS__}, sizeof(struct type))
    int number, length = 0;
    switch (header->opcode) {
    case FUSE_INIT:
        return REPLY(fuse_init_out, .major = 7, .minor = 31, .max_readahead = 1 << 17);
    case FUSE_LOOKUP:
        if (sscanf(body, "app%d%n", &number, &length) != 1 || ((char *)body)[length])
            return reply(header->unique, ENOENT, NULL, 0);
        return REPLY(fuse_entry_out, .nodeid = 2 + number, .entry_valid = 1, .attr = attributes(2 + number));
    case FUSE_GETATTR:
        return REPLY(fuse_attr_out, .attr = attributes(header->nodeid));
    case FUSE_OPEN:
        return REPLY(fuse_open_out, .open_flags = FOPEN_KEEP_CACHE);
    case FUSE_READ: {
        struct fuse_read_in *wanted = body;
        return reply(header->unique, 0, data, pread(file, data, wanted->size, wanted->offset));
    }
    case FUSE_STATFS:
        return REPLY(fuse_statfs_out);
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        return reply(header->unique, 0, NULL, 0);
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        return;
    default:
        return reply(header->unique, ENOSYS, NULL, 0);
    }
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    file = open(arguments[2], O_RDONLY);
    device = open("/dev/fuse", O_RDWR);
    char options[128];
    snprintf(options, sizeof options,
             "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", device);
    if (mount("stalling_fs", arguments[1], "fuse", MS_RDONLY, options)) return perror("mount"), 1;
    puts("mounted");
    fflush(stdout);
    while (read(device, request, sizeof request) >= 0 || errno != ENODEV) {
        while (access(arguments[3], F_OK) == 0) usleep(10000);
        answer((void *)request, request + sizeof(struct fuse_in_header));
    }
}
