#include "trainer/store/resize_job.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/peer_link.h"
#include "common/wire/placement.h"
#include "trainer/store/store.h"

#include <stdlib.h>

enum {
    CONTACTS_MAX = 2 * SERVERS_MAX,
    POLL_MS = 100,
    NOTICE_MS = 10000
};

struct contact {
    char address[ADDRESS_BYTES_MAX];
    struct peer *peer;
    enum status status; /* Of the last request. */
    struct error cause;
    uint64_t process;
};

struct resize {
    const _Atomic bool *stop;
    const struct job *job;
    struct tls_context *tls;
    struct dialer dialer;
    struct buffer wanted;
    uint64_t id; /* 0 until it is asked for. */
    size_t count;
    struct contact contacts[CONTACTS_MAX]; /* The listed servers come first. */
    struct placement placement, heard;     /* The first is the highest so far. */
    /* As of the last round. */
    bool is_there, is_over, has_leader;
    uint64_t moving;
};

static void add_contact(struct resize *resize, const char *address)
{
    size_t i = 0;
    while (i < resize->count && strcmp(resize->contacts[i].address, address) != 0) {
        i++;
    }
    if (i == resize->count && i < CONTACTS_MAX) {
        TEXT_COPY(resize->contacts[i].address, address);
        resize->count++;
    }
}

static enum status check_stop(void *context, struct error *err)
{
    const struct resize *resize = context;
    if (*resize->stop) {
        return FAIL(err, STATUS_CANCELLED, "interrupted%s",
                    resize->id != 0 ? "; the job goes on with the resize" : "");
    }
    return STATUS_OK;
}

static void take_reply(struct resize *resize, const struct found_job *found)
{
    struct error unused;
    resize->is_over |= found->phase >= PHASE_FINISHED;
    if (placement_decode(found->placement, &resize->heard, &unused) != STATUS_OK) {
        return;
    }
    resize->is_there = true;
    resize->has_leader |= found->has_leader != 0;
    if (resize->heard.version >= resize->placement.version) {
        resize->placement = resize->heard;
        resize->moving = found->moving;
    }
}

/* Once the resize is asked for, only members are waited for: rank 0 looks after the others. */
static bool is_worth_asking(const struct resize *resize, const struct contact *contact)
{
    size_t slot = placement_slot_of(&resize->placement, contact->address);
    return contact->status == STATUS_OK ||
           (resize->id != 0 && placement_has_role(&resize->placement, slot, ROLE_MEMBER));
}

static enum status ask_all(struct resize *resize, struct error *err)
{
    struct message request = {
        .type = resize->id == 0 ? MESSAGE_FIND_JOB : MESSAGE_RESIZE,
        .find = {.resize = resize->id, .wanted = buffer_bytes(&resize->wanted)}};
    TEXT_COPY(request.find.name, resize->job->name);
    TEXT_COPY(request.find.dir, resize->job->checkpoint.dir.written);
    resize->is_there = resize->is_over = resize->has_leader = false;
    struct contact *end = resize->contacts + resize->count;
    for (struct contact *contact = resize->contacts; contact < end; contact++) {
        if (contact->peer == NULL && is_worth_asking(resize, contact)) {
            TRY(peer_dial(&resize->dialer, contact->address, resize->job->cluster.failover_after_ms,
                          &contact->peer, err));
        }
        if (contact->peer != NULL) {
            peer_start(contact->peer, &request);
        }
    }
    for (struct contact *contact = resize->contacts; contact < end; contact++) {
        const struct message *reply;
        if (contact->peer == NULL) {
            continue;
        }
        contact->status =
            peer_wait(contact->peer, (struct cancel){check_stop, resize}, &reply, &contact->cause);
        if (contact->status == STATUS_OK) {
            contact->process = reply->found.process;
            take_reply(resize, &reply->found);
        } else {
            peer_close(contact->peer);
            contact->peer = NULL;
        }
    }
    for (size_t slot = 0; slot < resize->placement.slots; slot++) {
        if (placement_has_role(&resize->placement, slot, ROLE_MEMBER)) {
            add_contact(resize, placement_address(&resize->placement, slot));
        }
    }
    return check_stop(resize, err);
}

#define REFUSED "the job goes on as it was"

/* A server that the job already waits for may stay away. */
static enum status check_listed(const struct resize *resize, size_t index, struct error *err)
{
    const struct contact *contact = &resize->contacts[index];
    size_t slot = placement_slot_of(&resize->placement, contact->address);
    if (contact->status != STATUS_OK) {
        return placement_has_role(&resize->placement, slot, ROLE_WANTED)
                   ? STATUS_OK
                   : FAIL(err, STATUS_INVALID, "%.900s; " REFUSED, contact->cause.message);
    }
    for (const struct contact *other = contact + 1; other < resize->contacts + resize->count;
         other++) {
        if (other->status == STATUS_OK && other->process == contact->process) {
            return FAIL(err, STATUS_INVALID,
                        "%s and %s are one server; list it once, by the name that the job has for "
                        "it; " REFUSED,
                        contact->address, other->address);
        }
    }
    return STATUS_OK;
}

static enum status find_job(struct resize *resize, struct error *err)
{
    for (size_t asked = 0; asked < resize->count;) {
        asked = resize->count;
        TRY(ask_all(resize, err));
    }
    for (size_t i = 0; i < resize->job->cluster.pservers.count; i++) {
        TRY(check_listed(resize, i, err));
    }
    if (!resize->is_there) {
        return FAIL(err, STATUS_INVALID,
                    "none of these servers runs job '%s' in sync mode. A job that is stopped takes "
                    "the new list when it starts. For one that runs, keep at least one of its "
                    "servers in the list, and remove that with a second resize",
                    resize->job->name);
    }
    return resize->has_leader
               ? STATUS_OK
               : FAIL(err, STATUS_UNAVAILABLE,
                      "rank 0, which moves the partitions, is not running. A job that is stopped "
                      "takes the new list when it starts");
}

/* STATUS_AGAIN while it is under way. */
static enum status judge(const struct resize *resize, struct error *err)
{
    const struct placement *placement = &resize->placement;
    if (placement->resize > resize->id) {
        return FAIL(err, STATUS_UNAVAILABLE, "a later resize has taken this one's place");
    }
    if (placement->resize == resize->id && placement->resize_state == RESIZE_REFUSED) {
        return FAIL(err, STATUS_INVALID, "%.900s; " REFUSED, placement->refusal);
    }
    if (placement->resize == resize->id && placement->resize_state == RESIZE_DONE) {
        return STATUS_OK;
    }
    return resize->is_over && !resize->has_leader
               ? FAIL(err, STATUS_UNAVAILABLE, "the job has ended before the resize was done")
               : STATUS_AGAIN;
}

static enum status see_through(struct resize *resize, struct error *err)
{
    uint64_t led_ms = clock_ms();
    uint64_t notice_ms = led_ms + NOTICE_MS;
    resize->id = MAX_OF(resize->placement.resize + 1, clock_wall_us());
    for (;; clock_sleep_ms(POLL_MS)) {
        TRY(ask_all(resize, err));
        enum status status = judge(resize, err);
        if (status != STATUS_AGAIN) {
            return status;
        }
        led_ms = resize->has_leader ? clock_ms() : led_ms;
        if (clock_ms() - led_ms > resize->job->cluster.rpc_deadline_ms) {
            return FAIL(
                err, STATUS_UNAVAILABLE,
                "rank 0 has been away for over %s; it goes on with the resize when it is back",
                text_duration(resize->job->cluster.rpc_deadline_ms).text);
        }
        if (clock_ms() >= notice_ms) {
            notice_ms += NOTICE_MS;
            log_info("still waiting for %s", !resize->has_leader ? "rank 0"
                                             : resize->placement.resize_state == RESIZE_SAVING
                                                 ? "a checkpoint on the new servers"
                                             : resize->moving > 0 ? "the partitions to be copied"
                                                                  : "the job to be ready to move");
        }
    }
}

static enum status check_job(const struct job *job, struct error *err)
{
    if (job->cluster.pservers.count == 0) {
        return FAIL(err, STATUS_INVALID, "%s: list the servers to move to in cluster.pservers",
                    job->path);
    }
    if (!store_has_placement(job)) {
        return FAIL(err, STATUS_INVALID,
                    "only a job in sync mode, and without train.dense_sync: nccl, is resized while "
                    "it runs. Stop this one, and start it with the new list: it goes on from its "
                    "checkpoint");
    }
    TRY(store_check_replicas(job, err));
    return store_check_secret(job, err);
}

static enum status run(struct resize *resize, struct error *err)
{
    const struct conf_strings *listed = &resize->job->cluster.pservers;
    TRY(check_job(resize->job, err));
    if (listed->count > SERVERS_MAX) {
        return FAIL(err, STATUS_INVALID, "a job has from 1 to %d servers", SERVERS_MAX);
    }
    TRY(tls_context_create(resize->job->cluster.secret_file.local, TLS_CLIENT, &resize->tls, err));
    resize->dialer = peer_link_dialer(resize->tls);
    for (size_t i = 0; i < listed->count; i++) {
        add_contact(resize, listed->items[i]);
        buffer_append(&resize->wanted, listed->items[i], strlen(listed->items[i]) + 1);
    }
    if (resize->wanted.failed) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(find_job(resize, err));
    return see_through(resize, err);
}

enum status resize_job(const struct job *job, const _Atomic bool *stop, size_t *servers,
                       struct error *err)
{
    struct resize *resize = calloc(1, sizeof *resize);
    if (resize == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    resize->stop = stop;
    resize->job = job;
    enum status status = run(resize, err);
    *servers = placement_count(&resize->placement, ROLE_MEMBER);
    for (size_t i = 0; i < resize->count; i++) {
        peer_close(resize->contacts[i].peer);
    }
    tls_context_destroy(resize->tls);
    buffer_fini(&resize->wanted);
    free(resize);
    return status;
}
