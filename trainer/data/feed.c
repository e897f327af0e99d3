/* One thread reads windows of unparsed rows into a queue. Each worker finds its next batch there,
 * and parses it outside the lock, on the core that will train on it. A window is used again once
 * every worker has passed it.
 *
 * The reader keeps a few windows ready. It goes beyond them only for a waiting worker that is at
 * most `lead_max` calls ahead of the slowest. So the slowest worker never waits for another, and
 * workers that meet at a barrier all reach it, even if they resumed from different positions. */
#include "trainer/data/feed.h"

#include "common/base/thread.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/parser.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    WINDOWS_READY = 3,
    LEAD_CALLS = 64,
    ROUND_ROWS_MIN = 10000 /* For the error rate: one bad row in a tiny file is no burst. */
};

struct queued_window {
    struct window window;
    /* The epoch's batches before this one are here or in earlier windows. In the last window, it
     * includes the empty batches that fill up the turn. */
    uint64_t end_batch;
    struct queued_window *next;
};

struct feed_worker {
    _Alignas(CACHE_LINE_BYTES) struct parser parser; /* The worker's own; the rest is locked. */
    uint64_t position; /* Of the batch that it is parsing, or will ask for next. */
    uint64_t calls;
    bool starved; /* Waits for a window after the newest. */
};

struct feed {
    struct feed_options options;
    uint64_t first_epoch, lead_max;
    struct parser_shared shared;
    struct reader reader; /* The reading thread's own. */
    struct thread thread;
    atomic_bool cancelled;
    _Atomic(double) progress;

    struct monitor monitor; /* Guards all below. */
    struct feed_worker *workers;
    struct queued_window *oldest, *newest, *spare;
    size_t queued;
    bool any_starved;
    enum status reader_status; /* STATUS_AGAIN while it reads; then what follows the queue. */
    struct error reader_error;
    enum status row_status; /* Not STATUS_OK once any worker has met a bad row. */
    struct error row_error;
    double epoch_rows; /* Until one epoch has been read, a generous guess. Or a whole round's. */
    uint64_t earlier_rows; /* Of the epochs that have been read. */
    uint64_t latest_epoch; /* Of the batches handed out. */
};

static uint64_t batch_number(const struct feed *feed, size_t worker)
{
    return position_turn(feed->workers[worker].position) * feed->options.all_workers +
           feed->options.first_worker + worker;
}

static bool has_passed(const struct feed *feed, size_t worker, const struct queued_window *queued)
{
    uint64_t epoch = position_epoch(feed->workers[worker].position);
    return epoch > queued->window.epoch ||
           (epoch == queued->window.epoch && batch_number(feed, worker) >= queued->end_batch);
}

static bool is_done(const struct feed *feed, size_t worker)
{
    return position_epoch(feed->workers[worker].position) >= feed->options.epochs;
}

/* ---- The reading thread. ---- */

static void recycle_passed_windows(struct feed *feed)
{
    while (feed->oldest != NULL) {
        struct queued_window *oldest = feed->oldest;
        for (size_t worker = 0; worker < feed->options.workers; worker++) {
            if (!has_passed(feed, worker, oldest)) {
                return;
            }
        }
        feed->oldest = oldest->next;
        feed->queued--;
        oldest->next = feed->spare;
        feed->spare = oldest;
    }
}

static bool wants_window(const struct feed *feed)
{
    uint64_t slowest = UINT64_MAX;
    uint64_t slowest_starved = UINT64_MAX;
    for (size_t i = 0; i < feed->options.workers; i++) {
        const struct feed_worker *worker = &feed->workers[i];
        slowest = is_done(feed, i) ? slowest : MIN_OF(slowest, worker->calls);
        slowest_starved =
            worker->starved ? MIN_OF(slowest_starved, worker->calls) : slowest_starved;
    }
    return feed->queued < WINDOWS_READY ||
           (feed->any_starved && slowest_starved - slowest <= feed->lead_max);
}

/* Waits until a window is wanted, and returns a used one or a new one. NULL if out of memory. */
static struct queued_window *take_spare(struct feed *feed)
{
    monitor_lock(&feed->monitor);
    recycle_passed_windows(feed);
    while (!wants_window(feed) && !atomic_load(&feed->cancelled)) {
        monitor_wait(&feed->monitor);
        recycle_passed_windows(feed);
    }
    struct queued_window *spare = feed->spare;
    if (spare != NULL) {
        feed->spare = spare->next;
    }
    monitor_unlock(&feed->monitor);
    return spare != NULL ? spare : calloc(1, sizeof *spare);
}

static void publish(struct feed *feed, struct queued_window *queued)
{
    const struct window *window = &queued->window;
    size_t turn_rows = feed->options.turn_rows;
    uint64_t rows = window->first_row + window->row_count;
    queued->end_batch = round_up(rows, turn_rows) / turn_rows * feed->options.all_workers;
    queued->next = NULL;

    monitor_lock(&feed->monitor);
    *(feed->oldest == NULL ? &feed->oldest : &feed->newest->next) = queued;
    feed->newest = queued;
    feed->queued++;
    if (feed->shared.dataset->is_round) {
        double read = (double)(feed->earlier_rows + rows);
        feed->epoch_rows =
            window->read_after < 1 ? 2 * read / MAX_OF(window->read_after, 1e-9) : read;
        feed->earlier_rows += window->ends_epoch ? rows : 0;
    } else if (window->epoch == feed->first_epoch) {
        /* A stream does not say how much of it is left. */
        double share_read = window->read_after > 0 ? window->read_after : 1;
        feed->epoch_rows = (double)rows * (window->ends_epoch ? 1 : 2 / share_read);
    }
    for (size_t worker = 0; worker < feed->options.workers; worker++) {
        feed->workers[worker].starved = false;
    }
    feed->any_starved = false;
    monitor_notify(&feed->monitor);
    monitor_unlock(&feed->monitor);
}

static enum status read_window(struct feed *feed, struct window *window, struct error *err)
{
    struct buffer *news = &feed->reader.new_checksums;
    buffer_clear(news);
    TRY(reader_fill(&feed->reader, window, &feed->cancelled, err));
    if (news->size == 0 || feed->options.report == NULL) {
        return STATUS_OK;
    }
    return feed->options.report(feed->options.report_context, buffer_bytes(news), &feed->cancelled,
                                err);
}

static enum status read_epoch(struct feed *feed, uint64_t epoch, struct error *err)
{
    reader_start_epoch(&feed->reader, epoch);
    for (bool ended = false; !ended;) {
        struct queued_window *queued = take_spare(feed);
        if (queued == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        enum status status = read_window(feed, &queued->window, err);
        if (status != STATUS_OK) {
            window_fini(&queued->window);
            free(queued);
            return status;
        }
        ended = queued->window.ends_epoch;
        publish(feed, queued);
    }
    /* A share with no rows has none in any epoch. */
    return feed->reader.rows_kept == 0 && !feed->shared.dataset->is_round ? STATUS_END : STATUS_OK;
}

static void *read_epochs(void *argument)
{
    struct feed *feed = argument;
    struct error err = {""};
    enum status status = STATUS_OK;
    for (uint64_t epoch = feed->first_epoch; status == STATUS_OK; epoch++) {
        status = epoch < feed->options.epochs ? read_epoch(feed, epoch, &err) : STATUS_END;
    }
    monitor_lock(&feed->monitor);
    feed->reader_status = status;
    feed->reader_error = err;
    monitor_notify(&feed->monitor);
    monitor_unlock(&feed->monitor);
    return NULL;
}

/* ---- The workers. Each of these functions but the last three needs the lock. ---- */

/* The window with the worker's next batch, or NULL if it has not been read. */
static const struct queued_window *find_window(struct feed *feed, size_t worker)
{
    uint64_t *position = &feed->workers[worker].position;
    for (const struct queued_window *queued = feed->oldest; queued != NULL; queued = queued->next) {
        if (position_epoch(*position) < queued->window.epoch) {
            *position = position_make(queued->window.epoch, 0);
        }
        if (!has_passed(feed, worker, queued)) {
            return queued;
        }
    }
    return NULL;
}

/* Ends the feed for every worker, so that none waits for the one that failed. */
static void fail_all(struct feed *feed, enum status status, const struct error *err)
{
    if (feed->row_status == STATUS_OK) {
        feed->row_status = status;
        feed->row_error = *err;
        monitor_notify(&feed->monitor);
    }
}

/* The allowance is for whole epochs, so a burst of bad rows counts the same wherever it lies. */
static void check_error_rate(struct feed *feed, size_t worker)
{
    const struct error *example = &feed->workers[worker].parser.last_skipped;
    if (example->message[0] == '\0') {
        return;
    }
    double rate = feed->shared.dataset->job->data.max_error_rate;
    double rows = feed->shared.dataset->is_round
                      ? MAX_OF(feed->epoch_rows, (double)ROUND_ROWS_MIN)
                      : feed->epoch_rows * (double)(feed->latest_epoch - feed->first_epoch + 1);
    uint64_t skipped = feed_skipped_rows(feed);
    if ((double)skipped / rows > rate) {
        struct error err;
        error_set(&err,
                  "%" PRIu64 " malformed row%s, more than data.max_error_rate (%g) allows: %s",
                  skipped, skipped == 1 ? "" : "s", rate, example->message);
        fail_all(feed, STATUS_INVALID, &err);
    }
}

/* With `stop`, it is STATUS_AGAIN if that turns true first. */
static enum status wait_for_window(struct feed *feed, size_t worker, const atomic_bool *stop,
                                   const struct queued_window **out, struct error *err)
{
    for (;;) {
        check_error_rate(feed, worker);
        if (atomic_load(&feed->cancelled)) {
            return FAIL(err, STATUS_CANCELLED, "reading was cancelled");
        }
        if (feed->row_status != STATUS_OK) {
            *err = feed->row_error;
            return feed->row_status;
        }
        if (is_done(feed, worker)) {
            return STATUS_END;
        }
        *out = find_window(feed, worker);
        if (*out != NULL) {
            return STATUS_OK;
        }
        if (feed->reader_status != STATUS_AGAIN) {
            *err = feed->reader_error;
            return feed->reader_status;
        }
        if (stop != NULL && atomic_load(stop)) {
            return STATUS_AGAIN;
        }
        if (!feed->workers[worker].starved) {
            feed->workers[worker].starved = true;
            feed->any_starved = true;
            monitor_notify(&feed->monitor);
        }
        stall_warn();
        monitor_wait_ms(&feed->monitor, STALL_LOOK_MS);
    }
}

static void note_progress(struct feed *feed, const struct window *window, size_t rows_done)
{
    double part = window->row_count == 0 ? 1 : (double)rows_done / (double)window->row_count;
    double in_epoch = window->read_before + part * (window->read_after - window->read_before);
    double progress = feed->shared.dataset->is_round
                          ? in_epoch
                          : ((double)window->epoch + in_epoch) / (double)feed->options.epochs;
    if (progress > atomic_load(&feed->progress)) {
        atomic_store(&feed->progress, MIN_OF(progress, 1));
    }
    feed->latest_epoch = MAX_OF(feed->latest_epoch, window->epoch);
}

static enum status next_batch(struct feed *feed, size_t worker, struct batch *batch,
                              struct error *err)
{
    ASSERT(worker < feed->options.workers);
    struct feed_worker *self = &feed->workers[worker];
    const struct queued_window *queued = NULL;
    monitor_lock(&feed->monitor);
    enum status status = wait_for_window(feed, worker, NULL, &queued, err);
    if (status != STATUS_OK) {
        if (status == STATUS_END && feed->reader_status == STATUS_END) {
            atomic_store(&feed->progress, 1);
        }
        monitor_unlock(&feed->monitor);
        return status;
    }
    const struct window *window = &queued->window;
    const struct feed_options *options = &feed->options;
    uint64_t number = batch_number(feed, worker);
    uint64_t first = number * options->turn_rows / options->all_workers - window->first_row;
    uint64_t end = (number + 1) * options->turn_rows / options->all_workers - window->first_row;
    first = MIN_OF(first, window->row_count);
    size_t count = MIN_OF(end, window->row_count) - first;
    batch->worker = options->first_worker + worker;
    batch->position = self->position;
    note_progress(feed, window, first + count);
    monitor_unlock(&feed->monitor);

    status = parser_fill(&self->parser, window, first, count, batch, err);

    monitor_lock(&feed->monitor);
    if (status != STATUS_OK) {
        fail_all(feed, status, err);
    }
    self->position++;
    self->calls++;
    if (feed->any_starved || has_passed(feed, worker, queued)) {
        monitor_notify(&feed->monitor);
    }
    monitor_unlock(&feed->monitor);
    return status;
}

enum status feed_next(struct feed *feed, size_t worker, struct batch *batch, struct error *err)
{
    enum status status = next_batch(feed, worker, batch, err);
    return feed->shared.dataset->is_round ? dataset_advise(status, err) : status;
}

bool feed_await(struct feed *feed, size_t worker, const atomic_bool *stop)
{
    const struct queued_window *queued;
    struct error unused;
    monitor_lock(&feed->monitor);
    enum status status = wait_for_window(feed, worker, stop, &queued, &unused);
    monitor_unlock(&feed->monitor);
    return status != STATUS_AGAIN;
}

/* ---- Start and end. ---- */

static enum status start(struct feed *feed, const struct dataset *dataset,
                         const struct features *features, const struct feed_options *options,
                         struct error *err)
{
    TRY(parser_shared_init(&feed->shared, dataset, features, options->training, err));
    TRY(reader_init(&feed->reader, dataset, &feed->options, err));
    feed->workers = memory_aligned(options->workers, sizeof feed->workers[0]);
    if (feed->workers == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    if (dataset->is_round) {
        feed->options.epochs = dataset->first_epoch + dataset->file_count;
    }
    feed->first_epoch = feed->options.epochs;
    for (size_t i = 0; i < options->workers; i++) {
        struct feed_worker *worker = &feed->workers[i];
        TRY(parser_init(&worker->parser, &feed->shared, options->batch_size, err));
        worker->position = options->first_positions == NULL ? 0 : options->first_positions[i];
        worker->position = MAX_OF(worker->position, position_make(dataset->first_epoch, 0));
        feed->first_epoch = MIN_OF(feed->first_epoch, position_epoch(worker->position));
    }
    feed->latest_epoch = feed->first_epoch;
    const struct job_train *train = &dataset->job->train;
    feed->lead_max = LEAD_CALLS + (train->mode == TRAIN_GEO ? train->geo_steps : 0);
    return thread_start(&feed->thread, "sherd-reader", read_epochs, feed, err);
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
    feed->options = *options;
    feed->options.first_positions = NULL;
    feed->options.all_workers = options->all_workers != 0 ? options->all_workers : options->workers;
    if (options->turn_rows == 0) {
        feed->options.turn_rows = feed->options.all_workers * options->batch_size;
    }
    feed->reader_status = STATUS_AGAIN;
    monitor_init(&feed->monitor);
    enum status status = start(feed, dataset, features, options, err);
    if (status != STATUS_OK) {
        feed_destroy(feed);
        return status;
    }
    *out = feed;
    return STATUS_OK;
}

static void free_windows(struct queued_window *queued)
{
    while (queued != NULL) {
        struct queued_window *next = queued->next;
        window_fini(&queued->window);
        free(queued);
        queued = next;
    }
}

void feed_destroy(struct feed *feed)
{
    if (feed == NULL) {
        return;
    }
    feed_cancel(feed);
    if (!stall_join(&feed->thread)) {
        return; /* The abandoned thread keeps the feed. */
    }
    free_windows(feed->oldest);
    free_windows(feed->spare);
    for (size_t i = 0; feed->workers != NULL && i < feed->options.workers; i++) {
        parser_fini(&feed->workers[i].parser);
    }
    free(feed->workers);
    reader_fini(&feed->reader);
    parser_shared_fini(&feed->shared);
    monitor_fini(&feed->monitor);
    free(feed);
}

void feed_cancel(struct feed *feed)
{
    monitor_lock(&feed->monitor);
    atomic_store(&feed->cancelled, true);
    monitor_notify(&feed->monitor);
    monitor_unlock(&feed->monitor);
}

double feed_progress(const struct feed *feed)
{
    return atomic_load(&feed->progress);
}

uint64_t feed_skipped_rows(const struct feed *feed)
{
    return atomic_load(&feed->shared.skipped_rows);
}
