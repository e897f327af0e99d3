#include "common/checkpoint/lease.h"

#include "common/base/clock.h"
#include "common/base/ticker.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    RENEW_MS = 250,
    EXPIRY_MS = 5000,
    /* A rival that saw the file free at the same moment has written its token by then. */
    CONFIRM_MS = 100,
    LOOK_MS = 50
};

/* The file's contents. A free one is empty, or has a token of 0. */
struct claim {
    uint64_t token, is_brief, renewals;
};

struct lease {
    struct lease *next;
    int fd;
    struct claim claim;
    struct ticker renewer;
};

static pthread_mutex_t leases_lock = PTHREAD_MUTEX_INITIALIZER;
static struct lease *leases;

static bool read_claim(int fd, struct claim *claim)
{
    *claim = (struct claim){0};
    /* Another machine may have written it. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return pread(fd, claim, sizeof *claim, 0) >= 0;
}

/* Writes the claim from `offset` on. */
static bool write_claim(int fd, const struct claim *claim, size_t offset)
{
    size_t size = sizeof *claim - offset;
    return pwrite(fd, (const char *)claim + offset, size, (off_t)offset) == (ssize_t)size &&
           fdatasync(fd) == 0;
}

static bool is_own(const struct lease *lease)
{
    struct claim found;
    return read_claim(lease->fd, &found) && found.token == lease->claim.token;
}

/* It leaves the token alone, so a late write cannot take back what a rival has taken. */
static void renew(void *context)
{
    struct lease *lease = context;
    lease->claim.renewals++;
    if (is_own(lease)) {
        write_claim(lease->fd, &lease->claim, offsetof(struct claim, renewals));
    }
}

/* STATUS_AGAIN if the holder, whose claim is then in `found`, is alive. */
static enum status await_expiry(int fd, const char *path, struct claim *found, struct error *err)
{
    struct claim first = {0};
    for (uint64_t waited_ms = 0; waited_ms < EXPIRY_MS; waited_ms += LOOK_MS) {
        if (!read_claim(fd, found)) {
            return FAIL_ERRNO(err, STATUS_IO, "cannot read the lock of %s", path);
        }
        if (found->token == 0) {
            return STATUS_OK;
        }
        if (waited_ms > 0 && memcmp(found, &first, sizeof first) != 0) {
            return STATUS_AGAIN;
        }
        first = *found;
        clock_sleep_ms(LOOK_MS);
    }
    return STATUS_OK;
}

static enum status compete(int fd, const char *path, struct claim *own, struct claim *found,
                           struct error *err)
{
    if (getrandom(&own->token, sizeof own->token, 0) != sizeof own->token) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot lock %s", path);
    }
    own->token |= 1;
    TRY(await_expiry(fd, path, found, err));
    if (!write_claim(fd, own, 0)) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot write the lock of %s", path);
    }
    clock_sleep_ms(CONFIRM_MS);
    if (!read_claim(fd, found)) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot read the lock of %s", path);
    }
    return found->token == own->token ? STATUS_OK : STATUS_AGAIN;
}

enum status lease_take(int fd, const char *path, bool is_brief, bool *is_theirs_brief,
                       struct error *err)
{
    struct lease *lease = malloc(sizeof *lease);
    if (lease == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *lease = (struct lease){.fd = fd, .claim.is_brief = is_brief};
    lease->renewer = (struct ticker){renew, lease, .pause_ms = RENEW_MS};
    struct claim found = {0};
    enum status status = compete(fd, path, &lease->claim, &found, err);
    *is_theirs_brief = found.is_brief != 0;
    if (status == STATUS_OK) {
        status = ticker_start(&lease->renewer, "sherd-lease", err);
    }
    if (status != STATUS_OK) {
        free(lease);
        return status;
    }
    pthread_mutex_lock(&leases_lock);
    lease->next = leases;
    leases = lease;
    pthread_mutex_unlock(&leases_lock);
    return STATUS_OK;
}

/* Needs the lock. The link that points to the lease on `fd`, or to NULL. */
static struct lease **link_to(int fd)
{
    struct lease **link = &leases;
    while (*link != NULL && (*link)->fd != fd) {
        link = &(*link)->next;
    }
    return link;
}

bool lease_is_lost(int fd)
{
    pthread_mutex_lock(&leases_lock);
    const struct lease *lease = *link_to(fd);
    pthread_mutex_unlock(&leases_lock);
    return lease != NULL && !is_own(lease);
}

void lease_release(int fd)
{
    pthread_mutex_lock(&leases_lock);
    struct lease **link = link_to(fd);
    struct lease *lease = *link;
    if (lease != NULL) {
        *link = lease->next;
    }
    pthread_mutex_unlock(&leases_lock);
    if (lease == NULL) {
        return;
    }
    ticker_stop(&lease->renewer);
    /* If this fails, the lease expires. */
    if (is_own(lease)) {
        write_claim(fd, &(struct claim){0}, 0);
    }
    free(lease);
}
