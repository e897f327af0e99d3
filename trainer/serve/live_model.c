/* Requests read the published version. The follower's thread publishes the next, waits until the
 * last request has left the one before, and only then changes or frees anything of that one. */
#include "trainer/serve/live_model.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "trainer/serve/follower.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

enum {
    DEFAULT_CACHE_BYTES = 256 << 20,
    CLOSE_PATIENCE_MS = 2000
};

struct slot {
    struct model_version version;
    size_t views; /* That are in use. */
};

struct view {
    struct model_view shown;
    struct live_model *model;
    struct slot *slot;
    struct view *next;
};

struct live_model {
    void (*destroy_scratch)(void *scratch);
    struct follower follower;
    struct thread thread;
    _Atomic bool is_closing, is_updating;

    /* For live_model_check: the thread's CPU time, and when that was last seen to rise. */
    struct timespec cpu_time;
    uint64_t worked_ms;
    _Atomic bool is_stalled;

    struct monitor monitor; /* For all below. Only the thread writes `published` and `stats`. */
    struct slot slots[2], *published;
    struct view *idle;
    struct view *outdated; /* Idle too, but with a setup that is about to go. */
    struct live_model_stats stats;
};

static void destroy_views(const struct live_model *model, struct view *view)
{
    while (view != NULL) {
        struct view *next = view->next;
        if (view->shown.scratch != NULL) {
            model->destroy_scratch(view->shown.scratch);
        }
        free(view);
        view = next;
    }
}

static struct slot *spare_slot(struct live_model *model)
{
    return &model->slots[model->published == &model->slots[0]];
}

/* Publishes the spare slot's version, and frees the one before. */
static void publish(struct live_model *model, bool is_update)
{
    struct slot *old = model->published;
    struct slot *slot = spare_slot(model);
    const struct model_version *version = &slot->version;
    uint64_t bytes = model_version_bytes(version);
    monitor_lock(&model->monitor);
    model->published = slot;
    model->stats.step = version->step;
    model->stats.saved_at_us = version->saved_at_us;
    model->stats.table_rows = version->table_rows;
    model->stats.table_bytes = bytes;
    model->stats.increments += is_update && version->is_increment;
    model->stats.full_loads += is_update && !version->is_increment;
    if (version->reader != old->version.reader) {
        model->outdated = model->idle;
        model->idle = NULL;
    }
    while (old->views > 0) {
        monitor_wait(&model->monitor);
    }
    struct view *outdated = model->outdated;
    model->outdated = NULL;
    monitor_unlock(&model->monitor);
    destroy_views(model, outdated);
    model_version_fini(&old->version, version);
}

static void note_trouble(struct live_model *model)
{
    monitor_lock(&model->monitor);
    model->stats.failed_updates = model->follower.failures;
    model->stats.is_stale = model->follower.trouble.message[0] != '\0';
    monitor_unlock(&model->monitor);
}

/* False if the published version keeps its patches. Its scores are right all the same. */
static bool apply_patches(struct live_model *model)
{
    const struct model_version *current = &model->published->version;
    struct model_version next;
    struct error err;
    enum status status = model_version_apply(&next, current, &err);
    if (status == STATUS_OK) {
        spare_slot(model)->version = next;
        publish(model, false);
    } else if (status != STATUS_END) {
        follower_note_failure(&model->follower, current, 0, &err);
        model->follower.pause_ms = model->follower.backoff_ms;
    }
    return status == STATUS_OK || status == STATUS_END;
}

static void announce(const struct live_model *model, const char *kind, double start_s)
{
    log_info("serving %s/step-%" PRIu64 " (%s in %.2f s)", model->follower.source.dir,
             model->published->version.step, kind, clock_seconds() - start_s);
}

static void update(struct live_model *model)
{
    double start_s = clock_seconds();
    struct model_version *next = &spare_slot(model)->version;
    bool has_next =
        apply_patches(model) && follower_look(&model->follower, &model->published->version, next);
    note_trouble(model);
    if (has_next) {
        publish(model, true);
        announce(model, next->is_increment ? "updated" : "loaded", start_s);
        apply_patches(model);
    }
}

/* False once the model is closing. */
static bool rest(struct live_model *model)
{
    uint64_t due_ms = clock_ms() + model->follower.pause_ms;
    monitor_lock(&model->monitor);
    for (uint64_t now_ms; !model->is_closing && (now_ms = clock_ms()) < due_ms;) {
        monitor_wait_ms(&model->monitor, due_ms - now_ms);
    }
    monitor_unlock(&model->monitor);
    return !model->is_closing;
}

static void *follow(void *context)
{
    struct live_model *model = context;
    while (rest(model)) {
        model->is_updating = true;
        update(model);
        model->is_updating = false;
    }
    return NULL;
}

static enum status start(struct live_model *model, struct error *err)
{
    double start_s = clock_seconds();
    struct follower *follower = &model->follower;
    TRY(follower_start(follower, &spare_slot(model)->version, err));
    publish(model, false);
    announce(model, "loaded", start_s);
    follower->stop = &model->is_closing;
    bool keeps_checkpoint = follower->is_pinned || follower->source.has_remote_rows;
    if (keeps_checkpoint && model->published->version.remote == NULL) {
        follower_fini(follower);
        return STATUS_OK;
    }
    return thread_start(&model->thread, "sherd-follow", follow, model, err);
}

enum status live_model_open(const struct live_model_options *options, struct live_model **out,
                            struct error *err)
{
    struct live_model *model = calloc(1, sizeof *model);
    if (model == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    model->destroy_scratch = options->destroy_scratch;
    model->follower = (struct follower){.source = {.job = options->job,
                                                   .has_remote_rows = options->has_remote_rows,
                                                   .cache_bytes = options->cache_bytes != 0
                                                                      ? options->cache_bytes
                                                                      : DEFAULT_CACHE_BYTES},
                                        .selector = options->selector,
                                        .is_pinned = options->is_pinned,
                                        .stop = options->stop};
    model->published = &model->slots[0];
    monitor_init(&model->monitor);
    enum status status = start(model, err);
    if (status != STATUS_OK) {
        live_model_close(model);
        return status;
    }
    *out = model;
    return STATUS_OK;
}

void live_model_check(struct live_model *model)
{
    struct timespec before = model->cpu_time;
    clockid_t clock;
    if (!model->is_updating || pthread_getcpuclockid(model->thread.handle, &clock) != 0 ||
        clock_gettime(clock, &model->cpu_time) != 0 || before.tv_sec != model->cpu_time.tv_sec ||
        before.tv_nsec != model->cpu_time.tv_nsec) {
        model->worked_ms = clock_ms();
    }
    const struct job *job = model->follower.source.job;
    uint64_t patience_ms = job->cluster.rpc_deadline_ms / 2;
    bool is_stalled = clock_ms() - model->worked_ms > patience_ms;
    if (is_stalled && !model->is_stalled) {
        log_warning("%s has not answered for %s; still serving step-%" PRIu64,
                    job->checkpoint.dir.written, text_duration(patience_ms).text,
                    live_model_stats(model).step);
    }
    model->is_stalled = is_stalled;
}

bool live_model_close(struct live_model *model)
{
    if (model == NULL) {
        return true;
    }
    monitor_lock(&model->monitor);
    model->is_closing = true;
    monitor_notify(&model->monitor);
    monitor_unlock(&model->monitor);
    if (!thread_join_within(&model->thread, CLOSE_PATIENCE_MS)) {
        return false;
    }
    destroy_views(model, model->idle);
    model_version_fini(&model->published->version, NULL);
    follower_fini(&model->follower);
    monitor_fini(&model->monitor);
    free(model);
    return true;
}

enum status live_model_acquire(struct live_model *model, struct model_view **out, struct error *err)
{
    monitor_lock(&model->monitor);
    struct slot *slot = model->published;
    struct view *view = model->idle != NULL ? model->idle : calloc(1, sizeof *view);
    if (view != NULL) {
        model->idle = view->next;
        slot->views++;
    }
    monitor_unlock(&model->monitor);
    if (view == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    view->model = model;
    view->slot = slot;
    view->shown.setup = &slot->version.reader->setup;
    view->shown.dense = slot->version.dense;
    view->shown.step = slot->version.step;
    *out = &view->shown;
    return STATUS_OK;
}

void live_model_release(struct model_view *view)
{
    struct view *own = (struct view *)view;
    struct live_model *model = own->model;
    monitor_lock(&model->monitor);
    bool is_outdated = own->slot->version.reader != model->published->version.reader;
    struct view **list = is_outdated ? &model->outdated : &model->idle;
    own->next = *list;
    *list = own;
    if (--own->slot->views == 0 && own->slot != model->published) {
        monitor_notify(&model->monitor);
    }
    monitor_unlock(&model->monitor);
}

enum status live_model_read(struct model_view *view, const struct rows *rows, struct error *err)
{
    return model_version_read(&((struct view *)view)->slot->version, rows, err);
}

struct live_model_stats live_model_stats(struct live_model *model)
{
    monitor_lock(&model->monitor);
    struct live_model_stats stats = model->stats;
    stats.is_stale |= model->is_stalled;
    const struct model_version *version = &model->published->version;
    if (version->remote != NULL) {
        struct row_cache_stats cache = row_cache_stats(version->cache);
        stats.cache_hits = cache.hits;
        stats.cache_misses = cache.misses;
        stats.is_stale |= remote_rows_are_away(version->remote);
    }
    monitor_unlock(&model->monitor);
    return stats;
}
