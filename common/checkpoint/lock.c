#include "common/checkpoint/lock.h"

#include "common/base/clock.h"
#include "common/checkpoint/layout.h"
#include "common/checkpoint/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    /* A job that was just killed or replaced may take a moment to let go. */
    RUN_PATIENCE_MS = 1000,
    PRUNE_PATIENCE_MS = 60000,
    RETRY_MS = 10
};

/* STATUS_AGAIN if another has the lock. */
static enum status try_lock(const struct folder *dir, int fd, int kind, bool *is_held_by_a_prune,
                            struct error *err)
{
    if (flock(fd, kind | LOCK_NB) == 0) {
        return STATUS_OK;
    }
    if (errno == ENOSYS || errno == EOPNOTSUPP || errno == ENOLCK) {
        /* A lease cannot be shared, so prunes take turns. */
        return lease_take(fd, dir->path, kind == LOCK_SH, is_held_by_a_prune, err);
    }
    if (errno != EWOULDBLOCK) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot lock %s", dir->path);
    }
    *is_held_by_a_prune = flock(fd, LOCK_SH | LOCK_NB) == 0 && flock(fd, LOCK_UN) == 0;
    return STATUS_AGAIN;
}

static enum status wait_for_lock(const struct folder *dir, int fd, int kind, struct error *err)
{
    uint64_t started_ms = clock_ms();
    for (;; clock_sleep_ms(RETRY_MS)) {
        bool is_held_by_a_prune = false;
        enum status status = try_lock(dir, fd, kind, &is_held_by_a_prune, err);
        if (status != STATUS_AGAIN) {
            return status;
        }
        if (clock_ms() - started_ms < (is_held_by_a_prune ? PRUNE_PATIENCE_MS : RUN_PATIENCE_MS)) {
            continue;
        }
        if (kind == LOCK_SH) {
            return FAIL(err, STATUS_INVALID,
                        "a job is writing to %s, and prunes it after each save; to prune by hand, "
                        "stop it first (`pserver drop`, if a server still holds it)",
                        dir->path);
        }
        return FAIL(err, STATUS_INVALID,
                    "another run is writing to %s; stop it (`pserver drop`, if a server "
                    "still holds it), or use another directory",
                    dir->path);
    }
}

static enum status take(const struct folder *dir, const char *name, int kind, int *lock_fd,
                        struct error *err)
{
    int fd;
    if (faccessat(dir->fd, ".", W_OK, AT_EACCESS) != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot write in %s", dir->path);
    }
    TRY(folder_open_file(dir, name, O_RDWR | O_CREAT, &fd, err));
    enum status status = wait_for_lock(dir, fd, kind, err);
    if (status == STATUS_OK) {
        *lock_fd = fd;
    } else {
        close(fd);
    }
    return status;
}

enum status lock_for_run(const struct folder *dir, size_t shard, int *lock_fd, struct error *err)
{
    return take(dir, lock_name(shard).text, LOCK_EX, lock_fd, err);
}

bool lock_is_lost(int lock_fd)
{
    return lease_is_lost(lock_fd);
}

void lock_release(int lock_fd)
{
    lease_release(lock_fd);
    close(lock_fd);
}

static enum status share(const struct folder *dir, const char *name, struct buffer *lock_fds,
                         struct error *err)
{
    int fd = -1;
    if (!buffer_reserve(lock_fds, lock_fds->size + sizeof fd)) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(take(dir, name, LOCK_SH, &fd, err));
    buffer_append(lock_fds, &fd, sizeof fd);
    return STATUS_OK;
}

enum status lock_for_prune(const struct folder *dir, struct buffer *lock_fds, struct error *err)
{
    /* Every run needs the first, so it is made if it is not there. */
    TRY(share(dir, lock_name(0).text, lock_fds, err));
    struct buffer names = {0};
    enum status status = folder_list(dir, &names, err);
    for (const char *name = NULL; status == STATUS_OK && (name = names_next(&names, name));) {
        status = is_lock_name(name) ? share(dir, name, lock_fds, err) : STATUS_OK;
    }
    buffer_fini(&names);
    return status;
}

void locks_release(struct buffer *lock_fds)
{
    for (size_t i = 0; i < lock_fds->size / sizeof(int); i++) {
        lock_release(((const int *)lock_fds->data)[i]);
    }
    buffer_fini(lock_fds);
}
