#include "trainer/data/candidates.h"

#include "common/base/log.h"
#include "trainer/data/dataset_files.h"
#include "trainer/data/feed.h"
#include "trainer/data/input/source.h"
#include "trainer/data/parse/towers.h"

#include <inttypes.h>

enum {
    BATCH_ROWS = 1024
};

struct listing {
    const struct features *features;
    const atomic_bool *stop;
    struct item_list items;
    uint64_t rows;
};

static enum status add_batches(struct listing *listing, struct feed *feed, struct batch *batch,
                               struct error *err)
{
    while (!*listing->stop && feed_await(feed, 0, listing->stop)) {
        TRY(feed_next(feed, 0, batch, err));
        TRY(item_list_add(&listing->items, listing->features, batch, err));
        listing->rows += batch->rows;
    }
    return FAIL(err, STATUS_CANCELLED, "interrupted");
}

static enum status add_rows(struct listing *listing, const struct dataset *dataset,
                            struct error *err)
{
    struct feed_options options = {.workers = 1, .batch_size = BATCH_ROWS, .epochs = 1};
    struct batch *batch = batch_create(listing->features, BATCH_ROWS);
    struct feed *feed = NULL;
    enum status status = batch == NULL
                             ? FAIL_NO_MEMORY(err)
                             : feed_create(dataset, listing->features, &options, &feed, err);
    if (status == STATUS_OK) {
        status = add_batches(listing, feed, batch, err);
    }
    feed_destroy(feed);
    batch_destroy(batch);
    return status == STATUS_END ? STATUS_OK : status;
}

static bool has_standard_input(const struct conf_strings *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        if (strcmp(paths->items[i], SOURCE_STDIN) == 0) {
            return true;
        }
    }
    return false;
}

static enum status check_rereadable(const struct dataset *eval, struct error *err)
{
    const struct job *job = eval->job;
    const char *why = NULL;
    if (job->data.items.count > 0) {
        why = has_standard_input(&job->data.items) ? "standard input cannot hold them" : NULL;
    } else if (job->data.watch) {
        why = "a job with data.watch does not read old files again";
    } else if (has_standard_input(&job->data.train) || dataset_reads_stdin(eval)) {
        why = "standard input can be read only once";
    }
    if (why != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s: data.items: name a file of the candidates to evaluate on, since %s",
                    job_origin(job, "data.items"), why);
    }
    return STATUS_OK;
}

/* data.items, or else data.train. `job` becomes the copy that the dataset reads by. */
static enum status open_source(const struct dataset *eval, const bool *unread, struct job *job,
                               struct dataset **out, struct error *err)
{
    *out = NULL;
    TRY(check_rereadable(eval, err));
    *job = *eval->job;
    job->data.unread = unread;
    job->data.weight = NULL;
    bool has_items = job->data.items.count > 0;
    job->data.is_sampled = !has_items;
    struct dataset_options options = {.paths = has_items ? &job->data.items : &job->data.train,
                                      .origin = has_items ? "data.items" : "data.train",
                                      .with_labels = true};
    enum status status = dataset_open(job, &options, out, err);
    if (status == STATUS_INVALID && !has_items) {
        error_prefix(err, "with no data.items, the candidates are read from the training rows");
    }
    return status;
}

enum status candidates_check(const struct dataset *eval, const bool *unread, struct error *err)
{
    if (eval->job->data.items.count == 0) {
        return check_rereadable(eval, err);
    }
    struct job job;
    struct dataset *source;
    enum status status = open_source(eval, unread, &job, &source, err);
    dataset_close(source);
    return status;
}

static enum status read_items(struct listing *listing, const struct dataset *eval,
                              const bool *unread, struct error *err)
{
    struct job job;
    struct dataset *source;
    TRY(item_list_init(&listing->items, listing->features, unread, err));
    TRY(open_source(eval, unread, &job, &source, err));
    enum status status = add_rows(listing, source, err);
    dataset_close(source);
    TRY(status);
    if (job.data.items.count == 0) {
        /* The evaluation itself reports the rows that it skips. */
        struct dataset quiet = *eval;
        job = *eval->job;
        job.data.is_sampled = true;
        quiet.job = &job;
        return add_rows(listing, &quiet, err);
    }
    if (listing->rows > listing->items.count) {
        log_warning("data.items has %" PRIu64 " rows, but %zu distinct values of '%.200s'; the "
                    "first row of each counts",
                    listing->rows, listing->items.count,
                    listing->features->fields[recipe_of(listing->features)->item_id].name);
    }
    return STATUS_OK;
}

static void announce(const struct recipe *recipe, size_t count)
{
    struct buffer names = {0};
    for (size_t field = 0; field < recipe->features.field_count; field++) {
        if (towers_field_is_history(recipe, field)) {
            buffer_printf(&names, "%s%s", names.size > 0 ? ", " : "",
                          recipe->features.fields[field].name);
        }
    }
    if (names.size > 0) {
        log_info("ranking among %zu candidates, less those in the row's %s", count,
                 buffer_text(&names));
    } else {
        log_info("ranking among %zu candidates; to leave out a row's history, give that field "
                 "`space: %s` in data.fields",
                 count, recipe->rules[recipe->item_id].space);
    }
    buffer_fini(&names);
}

enum status candidates_list(const struct dataset *eval, const struct features *features,
                            const bool *unread, const atomic_bool *stop,
                            const struct item_list **out, struct error *err)
{
    *out = eval->candidates;
    if (eval->candidates->count > 0) {
        return STATUS_OK;
    }
    struct listing listing = {.features = features, .stop = stop};
    enum status status = read_items(&listing, eval, unread, err);
    if (status != STATUS_OK || listing.items.count == 0) {
        item_list_fini(&listing.items);
        return status != STATUS_OK ? status
                                   : FAIL(err, STATUS_INVALID, "there are no candidates to rank");
    }
    *eval->candidates = listing.items;
    announce(recipe_of(features), listing.items.count);
    return STATUS_OK;
}
