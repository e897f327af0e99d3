#include "common/client/session_catalog.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/checkpoint/directory.h"

#include <stdio.h>

enum {
    ATTEMPTS_MAX = 50
};

enum status session_ask_about(struct session *session, struct message *request, const char *dir,
                              struct error *err)
{
    if (!TEXT_COPY(request->catalog.dir, dir)) {
        return FAIL(err, STATUS_INVALID, "the path '%.80s...' is longer than %d bytes", dir,
                    DIR_BYTES - 1);
    }
    request->stop = session->stop;
    return session_call(session, request, err);
}

static size_t listed_count(const struct message *reply)
{
    return MIN_OF(reply->list_reply.steps.size, reply->list_reply.runs.size) / sizeof(uint64_t);
}

/* Where one run replaces another, its first manifest on any disk hides the other's on all. */
enum status session_list(struct session *session, const char *dir, struct buffer *steps,
                         struct error *err)
{
    TRY(session_ask_about(session, &(struct message){.type = MESSAGE_LIST}, dir, err));
    const struct message *const *replies = session->call->replies;
    bool is_replacing = false;
    session->listed_run = 0;
    for (size_t i = 0; i < session->call->reply_count; i++) {
        is_replacing |= replies[i]->list_reply.is_replacing != 0;
        for (size_t j = 0; j < listed_count(replies[i]); j++) {
            uint64_t run = integer_at(replies[i]->list_reply.runs, j);
            session->listed_run = MAX_OF(session->listed_run, run == RUN_UNKNOWN ? 0 : run);
        }
    }
    buffer_clear(steps);
    for (size_t i = 0; i < session->call->reply_count; i++) {
        for (size_t j = 0; j < listed_count(replies[i]); j++) {
            uint64_t step = integer_at(replies[i]->list_reply.steps, j);
            if (!is_replacing ||
                integer_at(replies[i]->list_reply.runs, j) >= session->listed_run) {
                buffer_append(steps, &step, sizeof step);
            }
        }
    }
    steps_sort(steps);
    return steps->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static bool is_newer(const struct manifest *one, const struct manifest *other)
{
    return one->run.id != other->run.id ? one->run.id > other->run.id
                                        : one->saved_at_us > other->saved_at_us;
}

static enum status check_name(const struct session *session, const char *dir,
                              const struct manifest *manifest, struct error *err)
{
    const char *name = session->name;
    if (name == NULL || session->own_dir == NULL || strcmp(dir, session->own_dir) != 0 ||
        manifest->name.size == 0 ||
        bytes_equal(manifest->name, (struct bytes){name, strlen(name)})) {
        return STATUS_OK;
    }
    char owner[JOB_NAME_BYTES];
    snprintf(owner, sizeof owner, "%.*s", (int)MIN_OF(manifest->name.size, sizeof owner),
             (const char *)manifest->name.data);
    text_make_printable(owner);
    return FAIL(
        err, STATUS_INVALID,
        "%.300s holds the model of job '%s', and this job is '%s'. Give it a checkpoint.dir "
        "of its own; or, if it is the same job, give it that name",
        dir, owner, name);
}

/* Any copy will do: one is written only after every server has synced its rows. */
enum status session_read_manifest(struct session *session, const char *dir, uint64_t step,
                                  struct manifest *newest, struct error *err)
{
    TRY(session_ask_about(
        session,
        &(struct message){.type = MESSAGE_READ_MANIFEST, .catalog.read_manifest.step = step}, dir,
        err));
    enum status status = STATUS_END;
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct message *reply = session->call->replies[i];
        struct manifest copy = {0};
        struct error cause;
        if (reply->manifest_reply.manifest.size > 0 &&
            manifest_decode(reply->manifest_reply.manifest, &copy, &cause) == STATUS_OK &&
            (status != STATUS_OK || is_newer(&copy, newest))) {
            manifest_fini(newest);
            *newest = copy;
            status = STATUS_OK;
            continue;
        }
        manifest_fini(&copy);
        if (status == STATUS_END && reply->manifest_reply.damage[0] != '\0') {
            status = FAIL(err, STATUS_CORRUPT, "%s", reply->manifest_reply.damage);
        }
    }
    return status == STATUS_OK ? check_name(session, dir, newest, err) : status;
}

struct search {
    struct session *session;
    const char *dir;
    checkpoint_user use;
    void *context;
    bool was_pruned; /* A running job removed or replaced a checkpoint while it was being read. */
};

static enum status try_one(struct search *search, uint64_t step, struct error *err)
{
    struct manifest manifest = {0};
    enum status status = session_read_manifest(search->session, search->dir, step, &manifest, err);
    search->was_pruned = status == STATUS_END;
    if (status == STATUS_OK) {
        status = search->use(search->context, &manifest, err);
    }
    uint64_t save_id = manifest.save_id;
    manifest_fini(&manifest);
    if (status == STATUS_CORRUPT) {
        struct error unused;
        enum status now =
            session_read_manifest(search->session, search->dir, step, &manifest, &unused);
        search->was_pruned = now == STATUS_END || (now == STATUS_OK && manifest.save_id != save_id);
    }
    manifest_fini(&manifest);
    return status;
}

/* From the last of the steps to the first. STATUS_END too if one was pruned. */
static enum status try_steps(struct search *search, const uint64_t *steps, size_t left,
                             bool announce, struct error *err)
{
    struct error damage = {""};
    enum status status = STATUS_END;
    while (left-- > 0 && (status == STATUS_END || status == STATUS_CORRUPT)) {
        if (status == STATUS_CORRUPT && announce) {
            log_warning("%s", err->message);
            log_warning("falling back from step-%" PRIu64 " to step-%" PRIu64, steps[left + 1],
                        steps[left]);
        }
        status = try_one(search, steps[left], err);
        if (search->was_pruned) {
            return STATUS_END;
        }
        if (status == STATUS_CORRUPT && damage.message[0] == '\0') {
            damage = *err;
        }
    }
    if (damage.message[0] != '\0' && (status == STATUS_END || status == STATUS_CORRUPT)) {
        return FAIL(err, STATUS_CORRUPT, "no usable checkpoint in %s: %s", search->dir,
                    damage.message);
    }
    return status;
}

static uint64_t last_step(const struct buffer *steps)
{
    size_t count = steps->size / sizeof(uint64_t);
    return count == 0 ? 0 : integer_at(buffer_bytes(steps), count - 1);
}

/* Each server prunes in its own time, so one may still have the manifest of rows that another has
 * removed. But none prunes before all have the successor. */
static bool has_successor(struct session *session, const char *dir, uint64_t newest_step)
{
    struct buffer steps = {0};
    struct error unused;
    bool has =
        session_list(session, dir, &steps, &unused) == STATUS_OK && last_step(&steps) > newest_step;
    buffer_fini(&steps);
    return has;
}

enum status session_try_checkpoints(struct session *session, const char *dir,
                                    const uint64_t *only_step, bool announce, checkpoint_user use,
                                    void *context, struct error *err)
{
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        struct search search = {session, dir, use, context, false};
        if (only_step != NULL) {
            return try_steps(&search, only_step, 1, announce, err);
        }
        struct buffer steps = {0};
        enum status status = session_list(session, dir, &steps, err);
        if (status == STATUS_OK) {
            status = try_steps(&search, (const uint64_t *)steps.data, steps.size / sizeof(uint64_t),
                               announce, err);
        }
        search.was_pruned |=
            status == STATUS_CORRUPT && has_successor(session, dir, last_step(&steps));
        buffer_fini(&steps);
        if (!search.was_pruned) {
            return status;
        }
    }
    return FAIL(
        err, STATUS_IO,
        "the checkpoints in %s are pruned faster than they can be read; raise checkpoint.keep",
        dir);
}

static enum status copy_manifest(void *copy, const struct manifest *manifest, struct error *err)
{
    return manifest_decode(buffer_bytes(&manifest->encoded), copy, err);
}

enum status session_read_newest(struct session *session, const char *dir, struct manifest *newest,
                                struct error *err)
{
    return session_try_checkpoints(session, dir, NULL, false, copy_manifest, newest, err);
}
