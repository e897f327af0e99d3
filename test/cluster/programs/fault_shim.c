/* An LD_PRELOAD library that fails, holds, slows or signals a process at a chosen system call.
 * `Fault` in test/cluster/harness/shims.py sets its variables, and says what they mean. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
/* The function that this library hides. A sanitizer's own wrapper still sees the call. */
#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static struct {
    const char *action, *calls, *path, *on_switch, *log;
    long nth, times;
} fault = {.calls = ""};

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value != NULL ? value : "";
}

__attribute__((constructor)) static void read_settings(void)
{
    fault.action = setting("FAULT_ACTION");
    fault.path = setting("FAULT_PATH");
    fault.on_switch = setting("FAULT_SWITCH");
    fault.log = setting("FAULT_LOG");
    fault.nth = strtol(setting("FAULT_NTH"), NULL, 10);
    fault.times = strtol(setting("FAULT_TIMES"), NULL, 10);
    fault.calls = setting("FAULT_CALLS");
}

static bool is_armed(void)
{
    return access(fault.on_switch, F_OK) == 0;
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
}

/* Raw system calls, so that the log's own writes do not count. */
static void log_hit(const char *call, const char *path)
{
    char line[2 * PATH_MAX];
    int size = snprintf(line, sizeof line, "%s %s\n", call, path);
    long fd = syscall(SYS_openat, AT_FDCWD, fault.log, O_WRONLY | O_APPEND | O_CLOEXEC);
    syscall(SYS_write, fd, line, size);
    syscall(SYS_close, fd);
}

/* The path of `fd`, or of `name` in that folder. False if the call is none of those watched. */
static bool is_watched(const char *call, int fd, const char *name, char path[PATH_MAX])
{
    if (strstr(fault.calls, call) == NULL) {
        return false;
    }
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, PATH_MAX - 1);
    size_t end = size < 0 ? 0 : (size_t)size;
    snprintf(path + end, PATH_MAX - end, "%s%s", name[0] != '\0' ? "/" : "", name);
    if (strcmp(call, "send") == 0) {
        return strncmp(path, "socket:", strlen("socket:")) == 0;
    }
    return path[0] == '/' && strstr(path, fault.path) != NULL;
}

/* Does what the fault asks. True, with errno set, if the call is to fail. */
static bool strikes(const char *call, int fd, const char *name)
{
    static atomic_long seen;
    char path[PATH_MAX];
    if (!is_watched(call, fd, name, path) || !is_armed()) {
        return false;
    }
    long number = atomic_fetch_add(&seen, 1) + 1;
    if (number < fault.nth || (fault.times > 0 && number >= fault.nth + fault.times)) {
        return false;
    }
    log_hit(call, path);
    if (strcmp(fault.action, "fail") == 0) {
        errno = ENOSPC;
        return true;
    }
    if (strcmp(fault.action, "slow") == 0) {
        pause_briefly();
    } else if (strcmp(fault.action, "hold") == 0) {
        while (is_armed()) {
            pause_briefly();
        }
    } else if (strcmp(fault.action, "hang") == 0) {
        for (;;) {
            pause();
        }
    } else if (strcmp(fault.action, "watch") != 0) {
        kill(getpid(), (int)strtol(fault.action, NULL, 10));
    }
    return false;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

EXPORT ssize_t read(int fd, void *data, size_t size)
{
    return strikes("read", fd, "") ? -1 : NEXT(read)(fd, data, size);
}

EXPORT ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
    return strikes("read", fd, "") ? -1 : NEXT(pread)(fd, data, size, offset);
}

EXPORT ssize_t write(int fd, const void *data, size_t size)
{
    return strikes("send", fd, "") || strikes("write", fd, "") ? -1 : NEXT(write)(fd, data, size);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return strikes("send", fd, "") ? -1 : NEXT(writev)(fd, parts, count);
}

EXPORT int fsync(int fd)
{
    return strikes("fsync", fd, "") ? -1 : NEXT(fsync)(fd);
}

/* Only the close of a written file can report lost data. It frees the descriptor regardless. */
EXPORT int close(int fd)
{
    bool fails = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY && strikes("close", fd, "");
    int result = NEXT(close)(fd);
    if (fails) {
        errno = ENOSPC;
    }
    return fails ? -1 : result;
}

EXPORT int openat(int fd, const char *name, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return strikes("open", fd, name) ? -1 : NEXT(openat)(fd, name, flags, mode);
}

EXPORT int renameat(int from_fd, const char *from, int to_fd, const char *to)
{
    return strikes("rename", from_fd, from) ? -1 : NEXT(renameat)(from_fd, from, to_fd, to);
}

EXPORT int mkdirat(int fd, const char *name, mode_t mode)
{
    return strikes("mkdir", fd, name) ? -1 : NEXT(mkdirat)(fd, name, mode);
}

EXPORT int linkat(int from_fd, const char *from, int to_fd, const char *to, int flags)
{
    return strikes("hardlink", to_fd, to) ? -1 : NEXT(linkat)(from_fd, from, to_fd, to, flags);
}

EXPORT int unlinkat(int fd, const char *name, int flags)
{
    return strikes("unlink", fd, name) ? -1 : NEXT(unlinkat)(fd, name, flags);
}

/* It fails as on Lustre mounted with noflock. */
EXPORT int flock(int fd, int operation)
{
    if (strikes("flock", fd, "")) {
        errno = ENOSYS;
        return -1;
    }
    return NEXT(flock)(fd, operation);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
