#include "trainer/serve/follower.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/client/session_catalog.h"
#include "trainer/model/saved_model.h"

#include <inttypes.h>

enum {
    PAUSE_MS = 200,
    PAUSE_PER_GLANCE_TIME = 20, /* A directory that is slow to read is read less often. */
    PAUSE_MS_MAX = 10000,
    CHECK_PAUSE_MS = 500, /* For remote rows. */
    BACKOFF_MS_MIN = 1000,
    BACKOFF_MS_MAX = 60000,
    BACKOFF_PER_TRY_TIME = 4
};

/* One try to choose and load a checkpoint. */
struct choice {
    struct follower *follower;
    const struct model_version *current;
    struct model_version *next;
    bool takes_any;         /* There is no model to keep. */
    struct manifest newest; /* Zeroed if there is none, or it is damaged. */
    struct error damage;    /* The first that was met; empty if none was. */
};

static enum status open_source(struct follower *follower, struct error *err)
{
    static const struct parameters no_parameters;
    struct model_source *source = &follower->source;
    if (!follower->is_connected) {
        store_close(&source->store);
        TRY(store_open(&source->store, source->job, &no_parameters, err));
        source->dir = store_path(&source->store, &source->job->checkpoint.dir);
        follower->is_connected = true;
    }
    source->store.session.stop = follower->stop;
    return STATUS_OK;
}

/* A run under data.watch never finishes. The best checkpoint of any other is older than its end. */
static bool is_run_ready(const struct choice *choice, const struct manifest *manifest)
{
    return manifest->finished || manifest->round.size > 0 ||
           (choice->newest.finished && choice->newest.run.id == manifest->run.id);
}

static bool is_wanted(const struct choice *choice, const struct manifest *manifest)
{
    struct follower *follower = choice->follower;
    const struct model_version *current = choice->current;
    if (manifest->run.id == current->run_id) {
        bool is_fall_back =
            choice->damage.message[0] != '\0' && manifest->saved_at_us < current->saved_at_us;
        return manifest->save_id != current->save_id && !is_fall_back;
    }
    if (is_run_ready(choice, manifest)) {
        return true;
    }
    if (follower->awaited_run != manifest->run.id) {
        follower->awaited_run = manifest->run.id;
        log_info("a new run is training in %s; the old model stays until it has finished",
                 follower->source.dir);
    }
    return false;
}

static enum status consider(void *context, const struct manifest *manifest, struct error *err)
{
    struct choice *choice = context;
    if (!choice->takes_any && !is_wanted(choice, manifest)) {
        return STATUS_OK;
    }
    enum status status =
        model_version_load(choice->next, choice->current, &choice->follower->source, manifest, err);
    if (status == STATUS_CORRUPT && choice->damage.message[0] == '\0') {
        choice->damage = *err;
    }
    return status;
}

static enum status choose(struct choice *choice, struct error *err)
{
    struct follower *follower = choice->follower;
    return checkpoint_select(&follower->source.store.session, follower->source.dir,
                             follower->selector, consider, choice, err);
}

enum status follower_start(struct follower *follower, struct model_version *first,
                           struct error *err)
{
    static const struct model_version none;
    const struct job *job = follower->source.job;
    TRY(saved_model_check_place(job, err));
    if (follower->source.has_remote_rows && job->cluster.pservers.count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "--remote-rows reads the rows from the job's servers, and %s lists no "
                    "cluster.pservers",
                    job->path);
    }
    follower->pause_ms = PAUSE_MS;
    TRY(open_source(follower, err));
    return choose(&(struct choice){follower, &none, first, .takes_any = true}, err);
}

void follower_fini(struct follower *follower)
{
    store_close(&follower->source.store);
}

void follower_note_failure(struct follower *follower, const struct model_version *current,
                           uint64_t took_ms, const struct error *cause)
{
    if (strcmp(follower->trouble.message, cause->message) != 0) {
        log_warning("%s; %s step-%" PRIu64, cause->message,
                    current->remote != NULL ? "serving only the cached rows of" : "still serving",
                    current->step);
    }
    follower->trouble = *cause;
    follower->failures++;
    follower->backoff_ms = MIN_OF(MAX_OF(2 * follower->backoff_ms, BACKOFF_MS_MIN), BACKOFF_MS_MAX);
    follower->retry_due_ms =
        clock_ms() + MAX_OF(follower->backoff_ms, BACKOFF_PER_TRY_TIME * took_ms);
}

/* Reads what any change of the choice would show in: the list, and the newest manifest. */
static enum status glance(struct choice *choice, uint64_t *hash, struct error *err)
{
    struct model_source *source = &choice->follower->source;
    struct buffer steps = {0};
    enum status status = session_list(&source->store.session, source->dir, &steps, err);
    size_t count = status == STATUS_OK ? steps.size / sizeof(uint64_t) : 0;
    if (count > 0) {
        *hash = hash_bytes(steps.data, steps.size, 0);
        status = session_read_manifest(&source->store.session, source->dir,
                                       integer_at(buffer_bytes(&steps), count - 1), &choice->newest,
                                       err);
    }
    buffer_fini(&steps);
    if (status == STATUS_OK && count > 0) {
        *hash = hash_bytes(choice->newest.encoded.data, choice->newest.encoded.size, *hash);
    } else if (status == STATUS_CORRUPT) {
        choice->damage = *err;
    }
    return status == STATUS_CORRUPT || status == STATUS_END ? STATUS_OK : status;
}

static void plan_pause(struct follower *follower, uint64_t took_ms)
{
    /* One slow glance may only mean that the process was held up. */
    uint64_t glance_ms = MIN_OF(took_ms, follower->last_glance_ms);
    follower->last_glance_ms = took_ms;
    follower->pause_ms = MAX_OF(PAUSE_MS, MIN_OF(glance_ms * PAUSE_PER_GLANCE_TIME, PAUSE_MS_MAX));
}

static bool has_trouble(const struct follower *follower)
{
    return follower->trouble.message[0] != '\0';
}

/* STATUS_AGAIN if there was nothing to try. */
static enum status follow_checkpoints(struct choice *choice, struct error *err)
{
    struct follower *follower = choice->follower;
    uint64_t start_ms = clock_ms();
    bool is_retry_due = has_trouble(follower) && start_ms >= follower->retry_due_ms;
    if (!follower->is_connected && !is_retry_due) {
        return STATUS_AGAIN;
    }
    /* A silent server may have left the job in a resize, which only a new link finds out. */
    uint64_t patience_ms =
        follower->is_connected ? 2 * follower->source.job->cluster.failover_after_ms : 0;
    uint64_t hash = 1;
    TRY(open_source(follower, err));
    follower->source.store.session.patience_ms = patience_ms;
    TRY(glance(choice, &hash, err));
    follower->source.store.session.patience_ms = 0;
    plan_pause(follower, clock_ms() - start_ms);
    if (hash == follower->seen && !is_retry_due) {
        return STATUS_AGAIN;
    }
    follower->seen = hash;
    TRY(choose(choice, err));
    /* A checkpoint that was pruned while it was read has a successor, and is no damage. */
    uint64_t step = choice->next->reader != NULL ? choice->next->step : choice->current->step;
    bool is_behind =
        choice->newest.save_id == 0 || step < choice->newest.step || choice->next->reader == NULL;
    if (choice->damage.message[0] != '\0' && is_behind) {
        *err = choice->damage;
        return STATUS_CORRUPT;
    }
    return STATUS_OK;
}

/* STATUS_AGAIN if there was nothing to try. */
static enum status keep_remote_rows(struct choice *choice, struct error *err)
{
    struct follower *follower = choice->follower;
    follower->pause_ms = CHECK_PAUSE_MS;
    if (!has_trouble(follower)) {
        enum status status = remote_rows_check(choice->current->remote, follower->stop, err);
        if (status == STATUS_OK || status == STATUS_CANCELLED) {
            return STATUS_AGAIN;
        }
        log_warning("the servers have lost the rows of step-%" PRIu64 ": %s; loading them again",
                    choice->current->step, err->message);
    } else if (clock_ms() < follower->retry_due_ms) {
        return STATUS_AGAIN;
    }
    follower->is_connected = false;
    TRY(open_source(follower, err));
    enum status status =
        model_version_reload(choice->next, choice->current, &follower->source, err);
    if (status != STATUS_CORRUPT || follower->is_pinned) {
        return status;
    }
    choice->takes_any = true; /* It has been pruned since. */
    return choose(choice, err);
}

bool follower_look(struct follower *follower, const struct model_version *current,
                   struct model_version *next)
{
    struct choice choice = {.follower = follower, .current = current, .next = next};
    struct error err;
    uint64_t start_ms = clock_ms();
    *next = (struct model_version){0};
    enum status status = current->remote != NULL ? keep_remote_rows(&choice, &err)
                                                 : follow_checkpoints(&choice, &err);
    manifest_fini(&choice.newest);
    if (status == STATUS_OK) {
        if (has_trouble(follower) && next->reader == NULL) {
            log_info("following %s again", follower->source.dir);
        }
        follower->trouble.message[0] = '\0';
        follower->backoff_ms = 0;
    } else if (status == STATUS_UNAVAILABLE) {
        /* The link has given up, after a wait of its own. */
        follower->is_connected = false;
        follower->backoff_ms = 0;
        follower_note_failure(follower, current, 0, &err);
    } else if (status != STATUS_AGAIN && status != STATUS_CANCELLED) {
        follower->is_connected &= status == STATUS_CORRUPT || !follower->source.store.is_remote;
        follower_note_failure(follower, next->reader != NULL ? next : current,
                              clock_ms() - start_ms, &err);
    }
    return next->reader != NULL;
}
