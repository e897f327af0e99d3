#include "common/client/retire.h"

#include "common/base/log.h"
#include "common/checkpoint/layout.h"
#include "common/client/session_catalog.h"
#include "common/client/session_verify.h"

#include <inttypes.h>
#include <stdio.h>

struct previous_path {
    char text[DIR_BYTES + sizeof PREVIOUS_NAME];
};

enum {
    ANY = 0,
    FINISHED = 1,
    WHOLE = 2
};

struct search {
    struct session *session;
    const char *dir;
    unsigned wanted; /* FINISHED, WHOLE or both. */
    uint64_t skipped_save;
    struct manifest found;
};

static struct previous_path previous_of(const struct session *session)
{
    struct previous_path path;
    snprintf(path.text, sizeof path.text, "%s/" PREVIOUS_NAME, session->join.dir);
    return path;
}

/* A model under data.watch never finishes, and is in use once it has learnt anything. */
static bool is_finished(const struct manifest *manifest)
{
    return manifest->finished || (manifest->round.size > 0 && manifest->step > 0);
}

static enum status consider(void *context, const struct manifest *manifest, struct error *err)
{
    struct search *search = context;
    if (manifest->cause == SAVE_PROVISIONAL || manifest->save_id == search->skipped_save ||
        ((search->wanted & FINISHED) && !is_finished(manifest))) {
        return STATUS_END;
    }
    if (search->wanted & WHOLE) {
        TRY(session_verify(search->session, search->dir, manifest, err));
    }
    return manifest_decode(buffer_bytes(&manifest->encoded), &search->found, err);
}

/* The newest checkpoint of the kind. STATUS_END if there is none. */
static enum status find(struct search *search, const char *dir, unsigned wanted,
                        const uint64_t *only_step, struct error *err)
{
    manifest_fini(&search->found);
    search->dir = dir;
    search->wanted = wanted;
    enum status status =
        session_try_checkpoints(search->session, dir, only_step, false, consider, search, err);
    return status == STATUS_CORRUPT ? STATUS_END : status;
}

static enum status keep_checkpoint(struct search *search, bool in_previous, struct buffer *kept,
                                   struct error *err)
{
    struct message keep = {
        .type = MESSAGE_RETIRE,
        .retire = {.manifest = buffer_bytes(&search->found.encoded), .in_previous = in_previous}};
    buffer_append(kept, &search->found.step, sizeof search->found.step);
    return kept->failed ? FAIL_NO_MEMORY(err) : session_call(search->session, &keep, err);
}

/* The model of a job that stopped early is its best checkpoint, which its last one names. */
static enum status keep_found(struct search *search, bool in_previous, struct buffer *kept,
                              struct error *err)
{
    uint64_t best_step = search->found.validation.best_step;
    TRY(keep_checkpoint(search, in_previous, kept, err));
    if (best_step == 0 || best_step == search->found.step) {
        return STATUS_OK;
    }
    enum status status = find(search, search->dir, ANY, &best_step, err);
    if (status == STATUS_OK) {
        return keep_checkpoint(search, in_previous, kept, err);
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status keep_only(struct session *session, bool in_previous, const struct buffer *kept,
                             struct error *err)
{
    struct message request = {
        .type = MESSAGE_RETIRE,
        .retire = {.kept_steps = buffer_bytes(kept), .in_previous = in_previous}};
    return session_call(session, &request, err);
}

/* Its steps are another run's, so they cannot share a folder with those that come. */
static enum status move_down(struct search *search, struct error *err)
{
    log_info("keeping the model that was in %s as %s/" PREVIOUS_NAME "/step-%" PRIu64, search->dir,
             search->dir, search->found.step);
    struct buffer kept = {0};
    enum status status = keep_found(search, true, &kept, err);
    if (status == STATUS_OK) {
        status = keep_only(search->session, true, &kept, err);
    }
    buffer_fini(&kept);
    return status;
}

/* What looks damaged may be whole, on servers in another order or on one that the job has left. So
 * it is kept all the same, and in case it is not, so is the best model that is known to be. */
static enum status keep_spare(struct search *spare, const char *previous, struct buffer *kept,
                              struct error *err)
{
    const char *dir = spare->session->join.dir;
    const unsigned kinds[] = {FINISHED | WHOLE, WHOLE};
    enum status status = STATUS_END;
    for (size_t i = 0; status == STATUS_END && i < COUNT_OF(kinds); i++) {
        if ((status = find(spare, dir, kinds[i], NULL, err)) == STATUS_OK) {
            log_info("keeping step-%" PRIu64 " in %s too", spare->found.step, previous);
            return keep_found(spare, false, kept, err);
        }
        if (status == STATUS_END &&
            (status = find(spare, previous, kinds[i], NULL, err)) == STATUS_OK) {
            return move_down(spare, err);
        }
    }
    return status == STATUS_END ? STATUS_OK : status;
}

/* An unfinished model takes the place only of another such. */
static enum status choose(struct search *search, const char *previous, struct error *err)
{
    const char *dir = search->session->join.dir;
    enum status status = find(search, dir, FINISHED, NULL, err);
    if (status != STATUS_END) {
        return status;
    }
    status = find(search, previous, FINISHED, NULL, err);
    if (status != STATUS_END) {
        return status == STATUS_OK ? STATUS_END : status;
    }
    return find(search, dir, ANY, NULL, err);
}

static enum status keep_model(struct search *search, struct buffer *kept, struct error *err)
{
    struct session *session = search->session;
    struct previous_path previous = previous_of(session);
    TRY(choose(search, previous.text, err));
    log_info("keeping the model that this run replaces, as %s/step-%" PRIu64, previous.text,
             search->found.step);
    enum status status = session_verify(session, search->dir, &search->found, err);
    if (status == STATUS_CORRUPT) {
        log_warning("these servers do not have that model whole: %s", err->message);
        struct search spare = {.session = session, .skipped_save = search->found.save_id};
        status = keep_spare(&spare, previous.text, kept, err);
        manifest_fini(&spare.found);
    }
    TRY(status);
    return keep_found(search, false, kept, err);
}

enum status retire_model(struct session *session, struct error *err)
{
    struct search search = {.session = session};
    struct buffer kept = {0};
    enum status status = keep_model(&search, &kept, err);
    if (status == STATUS_OK || status == STATUS_END) {
        status = keep_only(session, false, &kept, err);
    }
    buffer_fini(&kept);
    manifest_fini(&search.found);
    return status;
}

static enum status spread(void *context, const struct manifest *manifest, struct error *err)
{
    struct session *session = context;
    if (manifest->run.id != session->listed_run) {
        return STATUS_END;
    }
    struct message keep = {.type = MESSAGE_RETIRE,
                           .retire.manifest = buffer_bytes(&manifest->encoded)};
    for (size_t i = 0; i < session->call->reply_count; i++) {
        if (!bytes_equal(session->call->replies[i]->manifest_reply.manifest,
                         keep.retire.manifest)) {
            TRY(session_call(session, &keep, err));
            break;
        }
    }
    return STATUS_END; /* On to the next. */
}

enum status retire_catch_up(struct session *session, struct error *err)
{
    struct previous_path previous = previous_of(session);
    enum status status =
        session_try_checkpoints(session, previous.text, NULL, false, spread, session, err);
    bool has_none = status == STATUS_END || status == STATUS_CORRUPT || status == STATUS_INVALID;
    return has_none ? STATUS_OK : status;
}
