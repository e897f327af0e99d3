#include "common/client/retire.h"

#include "common/base/log.h"
#include "common/checkpoint/layout.h"
#include "common/client/session_catalog.h"

#include <inttypes.h>
#include <stdio.h>

struct search {
    struct session *session;
    const char *dir;
    bool wants_finished;
    bool verifies;
    struct manifest found;
};

/* A model under data.watch never finishes, and is in use once it has learnt anything. */
static bool is_finished(const struct manifest *manifest)
{
    return manifest->finished || (manifest->round.size > 0 && manifest->step > 0);
}

/* With another number of servers, a share that lies on another's disk would look like damage. */
static enum status consider(void *context, const struct manifest *manifest, struct error *err)
{
    struct search *search = context;
    if (manifest->cause == SAVE_PROVISIONAL || (search->wants_finished && !is_finished(manifest))) {
        return STATUS_END;
    }
    if (search->verifies && manifest->shards == search->session->link->servers) {
        TRY(session_verify(search->session, search->dir, manifest, err));
    }
    return manifest_decode(buffer_bytes(&manifest->encoded), &search->found, err);
}

/* The newest whole checkpoint of the kind. STATUS_END if there is none. */
static enum status find(struct search *search, const char *dir, bool wants_finished,
                        const uint64_t *only_step, struct error *err)
{
    manifest_fini(&search->found);
    search->dir = dir;
    search->wants_finished = wants_finished;
    enum status status =
        session_try_checkpoints(search->session, dir, only_step, false, consider, search, err);
    return status == STATUS_CORRUPT ? STATUS_END : status;
}

/* An unfinished model takes the place only of another such. */
static enum status choose(struct search *search, const char *previous, struct error *err)
{
    const char *dir = search->session->join.dir;
    enum status status = find(search, dir, true, NULL, err);
    if (status != STATUS_END) {
        return status;
    }
    status = find(search, previous, true, NULL, err);
    if (status != STATUS_END) {
        return status == STATUS_OK ? STATUS_END : status;
    }
    status = find(search, dir, false, NULL, err);
    if (status != STATUS_END || !search->verifies) {
        return status;
    }
    /* What looks damaged is better kept than nothing: its shares may all be there, on servers that
     * the job now lists in another order. */
    search->verifies = false;
    return choose(search, previous, err);
}

static enum status keep_found(struct search *search, struct buffer *kept, struct error *err)
{
    struct message keep = {.type = MESSAGE_RETIRE,
                           .retire.manifest = buffer_bytes(&search->found.encoded)};
    buffer_append(kept, &search->found.step, sizeof search->found.step);
    return kept->failed ? FAIL_NO_MEMORY(err) : session_call(search->session, &keep, err);
}

/* The model of a job that stopped early is its best checkpoint, which its last one names. */
static enum status keep_model(struct search *search, struct buffer *kept, struct error *err)
{
    const char *dir = search->session->join.dir;
    char previous[DIR_BYTES + sizeof PREVIOUS_NAME];
    snprintf(previous, sizeof previous, "%s/" PREVIOUS_NAME, dir);
    TRY(choose(search, previous, err));
    uint64_t step = search->found.step;
    uint64_t best_step = search->found.validation.best_step;
    TRY(keep_found(search, kept, err));
    log_info("keeping the model that this run replaces, as %s/step-%" PRIu64, previous, step);
    if (best_step == 0 || best_step == step) {
        return STATUS_OK;
    }
    TRY(find(search, dir, false, &best_step, err));
    return keep_found(search, kept, err);
}

enum status retire_model(struct session *session, struct error *err)
{
    struct search search = {.session = session, .verifies = true};
    struct buffer kept = {0};
    enum status status = keep_model(&search, &kept, err);
    if (status == STATUS_OK || status == STATUS_END) {
        struct message retire = {.type = MESSAGE_RETIRE, .retire.kept_steps = buffer_bytes(&kept)};
        status = session_call(session, &retire, err);
    }
    buffer_fini(&kept);
    manifest_fini(&search.found);
    return status;
}
