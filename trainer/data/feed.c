/* Lanes read windows of unparsed rows. Each worker finds its next batch in one, and parses it with
 * no lock held, on the core that will train on it. */
#include "trainer/data/feed.h"

#include "trainer/data/lanes.h"
#include "trainer/data/parser.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ROUND_ROWS_MIN = 10000 /* For the error rate: one bad row in a tiny file is no burst. */
};

/* One for each calling thread, so that its scratch stays in the cache from worker to worker. */
struct thread_parser {
    struct parser parser;
    pthread_t thread;
    struct thread_parser *next;
};

struct feed_worker {
    _Alignas(CACHE_LINE_BYTES) struct thread_parser *parser; /* That of its last call. */
    _Atomic(double) progress;
    _Atomic(uint64_t) epoch; /* Of its last batch. */
};

struct feed {
    struct lanes lanes;
    struct parser_shared shared;
    struct feed_worker *workers;
    pthread_mutex_t lock; /* For the list below. */
    struct thread_parser *parsers;
};

static enum status find_parser(struct feed *feed, struct thread_parser **out, struct error *err)
{
    pthread_mutex_lock(&feed->lock);
    struct thread_parser *own = feed->parsers;
    while (own != NULL && !pthread_equal(own->thread, pthread_self())) {
        own = own->next;
    }
    enum status status = STATUS_OK;
    if (own == NULL && (own = memory_aligned(1, sizeof *own)) != NULL) {
        own->thread = pthread_self();
        own->next = feed->parsers;
        feed->parsers = own;
        status = parser_init(&own->parser, &feed->shared, feed->lanes.options.batch_size, err);
    }
    pthread_mutex_unlock(&feed->lock);
    *out = own;
    return own == NULL ? FAIL_NO_MEMORY(err) : status;
}

/* The allowance is for whole epochs, so a burst of bad rows counts the same wherever it lies. */
static enum status check_error_rate(struct feed *feed, const struct parser *parser,
                                    struct error *err)
{
    if (parser->last_skipped.message[0] == '\0') {
        return STATUS_OK;
    }
    const struct lanes *lanes = &feed->lanes;
    /* Read first, so that it has no rows of an epoch that is not counted below. */
    uint64_t skipped = feed_skipped_rows(feed);
    uint64_t epoch = lanes->first_epoch;
    for (size_t i = 0; i < lanes->options.workers; i++) {
        epoch = MAX_OF(epoch, feed->workers[i].epoch);
    }
    double rate = lanes->dataset->job->data.max_error_rate;
    double rows = lanes_epoch_rows(lanes);
    rows = lanes->dataset->is_round ? MAX_OF(rows, (double)ROUND_ROWS_MIN)
                                    : rows * (double)(epoch - lanes->first_epoch + 1);
    if ((double)skipped / rows > rate) {
        return FAIL(err, STATUS_INVALID,
                    "%" PRIu64 " malformed row%s, more than data.max_error_rate (%g) allows: %s",
                    skipped, skipped == 1 ? "" : "s", rate, parser->last_skipped.message);
    }
    return STATUS_OK;
}

static void note_progress(const struct feed *feed, struct feed_worker *worker,
                          const struct lane_rows *rows)
{
    const struct window *window = rows->window;
    double part = window->row_count == 0
                      ? 1
                      : (double)(rows->first + rows->count) / (double)window->row_count;
    double in_epoch = window->read_before + part * (window->read_after - window->read_before);
    double progress = feed->lanes.dataset->is_round
                          ? in_epoch
                          : ((double)window->epoch + in_epoch) / (double)feed->lanes.options.epochs;
    if (progress > worker->progress) {
        atomic_store_explicit(&worker->progress, MIN_OF(progress, 1), memory_order_relaxed);
    }
    atomic_store_explicit(&worker->epoch, window->epoch, memory_order_relaxed);
}

/* A failure ends the feed for every worker, so that none waits for the one that failed. */
static enum status fail_all(struct feed *feed, enum status status, const struct error *err)
{
    if (status != STATUS_OK) {
        lanes_fail(&feed->lanes, status, err);
    }
    return status;
}

static enum status next_batch(struct feed *feed, size_t worker, struct batch *batch,
                              struct error *err)
{
    struct lane_rows rows;
    enum status status = lanes_find(&feed->lanes, worker, NULL, &rows, err);
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    struct feed_worker *self = &feed->workers[worker];
    if (self->parser == NULL || !pthread_equal(self->parser->thread, pthread_self())) {
        TRY(fail_all(feed, find_parser(feed, &self->parser, err), err));
    }
    struct parser *parser = &self->parser->parser;
    TRY(fail_all(feed, check_error_rate(feed, parser, err), err));
    if (status == STATUS_END) {
        self->progress = 1;
        return status;
    }
    batch->worker = feed->lanes.options.first_worker + worker;
    batch->position = rows.position;
    note_progress(feed, self, &rows);
    TRY(fail_all(feed, parser_fill(parser, rows.window, rows.first, rows.count, batch, err), err));
    lanes_pass(&feed->lanes, worker);
    return STATUS_OK;
}

enum status feed_next(struct feed *feed, size_t worker, struct batch *batch, struct error *err)
{
    enum status status = next_batch(feed, worker, batch, err);
    return feed->lanes.dataset->is_round ? dataset_advise(status, err) : status;
}

bool feed_await(struct feed *feed, size_t worker, const atomic_bool *stop)
{
    struct lane_rows rows;
    struct error unused;
    return lanes_find(&feed->lanes, worker, stop, &rows, &unused) != STATUS_AGAIN;
}

bool feed_is_ready(const struct feed *feed, size_t worker)
{
    return feed->lanes.workers[worker].current != NULL;
}

enum status feed_create(const struct dataset *dataset, const struct features *features,
                        const struct feed_options *options, struct feed **out, struct error *err)
{
    ASSERT(options->workers > 0 && options->batch_size > 0);
    *out = NULL;
    struct feed *feed = calloc(1, sizeof *feed);
    if (feed == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct feed_options full = *options;
    full.all_workers = full.all_workers != 0 ? full.all_workers : full.workers;
    full.turn_rows = full.turn_rows != 0 ? full.turn_rows : full.all_workers * full.batch_size;
    full.epochs = dataset->is_round ? dataset->first_epoch + dataset->file_count : full.epochs;
    ASSERT(full.turn_rows >= full.all_workers);
    pthread_mutex_init(&feed->lock, NULL);
    enum status status = lanes_init(&feed->lanes, dataset, features, &full, err);
    if (status == STATUS_OK) {
        status = parser_shared_init(&feed->shared, dataset, features, full.training, err);
    }
    feed->workers = memory_aligned(full.workers, sizeof *feed->workers);
    if (status == STATUS_OK && feed->workers == NULL) {
        status = FAIL_NO_MEMORY(err);
    }
    if (status != STATUS_OK) {
        feed_destroy(feed);
        return status;
    }
    *out = feed;
    return STATUS_OK;
}

void feed_destroy(struct feed *feed)
{
    /* An abandoned thread keeps the feed. */
    if (feed == NULL || !lanes_fini(&feed->lanes)) {
        return;
    }
    while (feed->parsers != NULL) {
        struct thread_parser *parser = feed->parsers;
        feed->parsers = parser->next;
        parser_fini(&parser->parser);
        free(parser);
    }
    free(feed->workers);
    parser_shared_fini(&feed->shared);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}

void feed_cancel(struct feed *feed)
{
    if (feed != NULL) {
        lanes_fail(&feed->lanes, STATUS_CANCELLED, &(struct error){"reading was cancelled"});
    }
}

double feed_progress(const struct feed *feed)
{
    double progress = 0;
    for (size_t i = 0; i < feed->lanes.options.workers; i++) {
        progress = MAX_OF(progress, feed->workers[i].progress);
    }
    return progress;
}

uint64_t feed_skipped_rows(const struct feed *feed)
{
    return atomic_load(&feed->shared.skipped_rows);
}
