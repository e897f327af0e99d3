/* A window is used again once every worker of its lane has passed it. A lane keeps a few windows
 * ready, and goes beyond them only for a waiting worker that is at most `lead_max` calls ahead of
 * its slowest. So the slowest worker never waits for another, and workers that meet at a barrier
 * all reach it, even if they resumed from different positions.
 *
 * Where the workers keep all cores busy, a reader in the background would take the core of one, and
 * all others would wait for that one. So a worker's own lane of small blocks keeps no window ready:
 * it is read while the worker waits, and all lanes need that on the same turn. It is still read by
 * another thread, which can be abandoned to a hung file system. */
#include "trainer/data/lanes.h"

#include "common/base/cpu.h"
#include "trainer/data/checksums.h"
#include "trainer/data/input/stall.h"
#include "trainer/data/reader.h"

#include <stdlib.h>

enum {
    WINDOWS_READY = 3,
    SHUFFLED_WINDOWS_READY = 2,
    LEAD_CALLS = 64
};

struct queued_window {
    struct window window;
    /* It serves these turns of its epoch. Those past its rows are empty. */
    uint64_t first_turn, end_turn;
    struct queued_window *next;
};

struct lane {
    _Alignas(CACHE_LINE_BYTES) struct lanes *owner;
    struct lane_worker *workers; /* Those that are this trainer's. */
    size_t worker_count;
    size_t windows_ready, turn_rows;
    uint64_t lead_max;
    struct thread thread;
    atomic_bool any_starved;
    _Atomic(double) epoch_rows; /* Of those workers; negative while there is no guess. */

    _Alignas(CACHE_LINE_BYTES) struct reader reader; /* These three are the thread's own. */
    uint64_t turns;                                  /* Of its epoch, so far. */
    uint64_t earlier_rows;                           /* Of the epochs that have been read. */

    struct monitor monitor; /* Guards all below. */
    struct queued_window *oldest, *newest, *spare;
    size_t queued;
    enum status status; /* STATUS_AGAIN while it reads; then what follows the queue. */
    struct error error;
};

static bool has_passed(uint64_t position, const struct queued_window *queued)
{
    return position >= position_make(queued->window.epoch, queued->end_turn);
}

static bool is_done(const struct lanes *lanes, const struct lane_worker *worker)
{
    return position_epoch(worker->position) >= lanes->options.epochs;
}

/* Whether lanes learn only from each other how many turns an epoch has. */
static bool end_together(const struct lanes *lanes)
{
    return lanes->share.kind == SHARE_STREAMS && lanes->count > 1;
}

static void wake(struct lane *lane)
{
    monitor_lock(&lane->monitor);
    monitor_notify(&lane->monitor);
    monitor_unlock(&lane->monitor);
}

void lanes_fail(struct lanes *lanes, enum status status, const struct error *err)
{
    monitor_lock(&lanes->monitor);
    if (!lanes->stop) {
        lanes->status = status;
        lanes->error = *err;
        lanes->stop = true;
        monitor_notify(&lanes->monitor);
        for (size_t i = 0; i < lanes->count; i++) {
            wake(&lanes->items[i]);
        }
    }
    monitor_unlock(&lanes->monitor);
}

static enum status check_stop(const struct lanes *lanes, struct error *err)
{
    if (!lanes->stop) {
        return STATUS_OK;
    }
    *err = lanes->error;
    return lanes->status;
}

/* ---- A lane's thread. ---- */

static void recycle_passed_windows(struct lane *lane)
{
    while (lane->oldest != NULL) {
        struct queued_window *oldest = lane->oldest;
        for (size_t i = 0; i < lane->worker_count; i++) {
            if (!has_passed(lane->workers[i].position, oldest)) {
                return;
            }
        }
        lane->oldest = oldest->next;
        lane->queued--;
        oldest->next = lane->spare;
        lane->spare = oldest;
    }
}

/* Another lane's workers may be waiting to learn whether this one goes on. */
static bool owes_lead(const struct lane *lane)
{
    uint64_t turns = 0;
    for (const struct queued_window *queued = lane->oldest; queued != NULL; queued = queued->next) {
        turns += queued == lane->oldest ? 0 : queued->end_turn - queued->first_turn;
    }
    return end_together(lane->owner) && turns < lane->lead_max;
}

static bool wants_window(const struct lane *lane)
{
    uint64_t slowest = UINT64_MAX;
    uint64_t slowest_starved = UINT64_MAX;
    for (size_t i = 0; i < lane->worker_count; i++) {
        const struct lane_worker *worker = &lane->workers[i];
        uint64_t calls = worker->calls;
        slowest = is_done(lane->owner, worker) ? slowest : MIN_OF(slowest, calls);
        slowest_starved = worker->starved ? MIN_OF(slowest_starved, calls) : slowest_starved;
    }
    return lane->queued < lane->windows_ready || owes_lead(lane) ||
           (lane->any_starved && slowest_starved - slowest <= lane->lead_max);
}

/* Waits until a window is wanted, and makes the first spare one that. */
static enum status await_demand(struct lane *lane, struct error *err)
{
    monitor_lock(&lane->monitor);
    recycle_passed_windows(lane);
    while (!wants_window(lane) && !lane->owner->stop) {
        monitor_wait(&lane->monitor);
        recycle_passed_windows(lane);
    }
    monitor_unlock(&lane->monitor);
    if (lane->spare == NULL && (lane->spare = calloc(1, sizeof *lane->spare)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return check_stop(lane->owner, err);
}

/* Queues the first spare window. */
static void publish(struct lane *lane, uint64_t end_turn)
{
    struct queued_window *queued = lane->spare;
    lane->spare = queued->next;
    queued->first_turn = lane->turns;
    queued->end_turn = lane->turns = end_turn;
    queued->next = NULL;

    monitor_lock(&lane->monitor);
    *(lane->oldest == NULL ? &lane->oldest : &lane->newest->next) = queued;
    lane->newest = queued;
    lane->queued++;
    for (size_t i = 0; i < lane->worker_count; i++) {
        lane->workers[i].starved = false;
    }
    lane->any_starved = false;
    monitor_notify(&lane->monitor);
    monitor_unlock(&lane->monitor);
}

static double own_part(const struct lane *lane, uint64_t rows)
{
    return (double)share_of_turns(rows, lane->turn_rows, lane->workers[0].first_row,
                                  lane->workers[lane->worker_count - 1].end_row);
}

static void guess_epoch_rows(struct lane *lane, const struct window *window)
{
    const struct lanes *lanes = lane->owner;
    double rows = own_part(lane, window->first_row + window->row_count);
    if (lanes->dataset->is_round) {
        double read = (double)lane->earlier_rows + rows;
        lane->epoch_rows =
            window->read_after < 1 ? 2 * read / MAX_OF(window->read_after, 1e-9) : read;
        lane->earlier_rows += window->ends_epoch ? (uint64_t)rows : 0;
    } else if (window->epoch == lanes->first_epoch && lanes->share.index == NULL) {
        /* A stream does not say how much of it is left. */
        double share_read = window->read_after > 0 ? window->read_after : 1;
        lane->epoch_rows = rows * (window->ends_epoch ? 1 : 2 / share_read);
    }
}

static enum status report(struct lanes *lanes, struct buffer *news, struct error *err)
{
    enum status status = STATUS_OK;
    if (news->size > 0 && lanes->options.report != NULL) {
        pthread_mutex_lock(&lanes->report_lock);
        status = lanes->options.report(lanes->options.report_context, buffer_bytes(news),
                                       &lanes->stop, err);
        pthread_mutex_unlock(&lanes->report_lock);
    }
    buffer_clear(news);
    return status;
}

static void extend_epoch(struct lanes *lanes, uint64_t epoch, uint64_t turns, bool has_ended)
{
    struct epoch_extent *extent = &lanes->extents[epoch % 2];
    monitor_lock(&lanes->monitor);
    if (extent->epoch != epoch) {
        *extent = (struct epoch_extent){.epoch = epoch};
    }
    extent->turns = MAX_OF(extent->turns, turns);
    extent->lanes_ended += has_ended;
    monitor_notify(&lanes->monitor);
    monitor_unlock(&lanes->monitor);
}

/* Gives empty turns for as long as another lane has rows. */
static enum status pad_epoch(struct lane *lane, uint64_t epoch, struct error *err)
{
    struct lanes *lanes = lane->owner;
    const struct epoch_extent *extent = &lanes->extents[epoch % 2];
    for (;;) {
        monitor_lock(&lanes->monitor);
        while (extent->turns == lane->turns && extent->lanes_ended < lanes->count && !lanes->stop) {
            monitor_wait(&lanes->monitor);
        }
        uint64_t turns = extent->turns;
        monitor_unlock(&lanes->monitor);
        if (turns == lane->turns) {
            return check_stop(lanes, err);
        }
        TRY(await_demand(lane, err));
        window_start(&lane->spare->window, epoch, lane->reader.rows_read, 1);
        publish(lane, turns);
    }
}

/* The first that one of the lane's workers wants. None moves before there is a window. */
static uint64_t first_turn(const struct lane *lane)
{
    uint64_t turn = UINT64_MAX;
    for (size_t i = 0; i < lane->worker_count; i++) {
        uint64_t position = lane->workers[i].position;
        if (position_epoch(position) == lane->owner->first_epoch) {
            turn = MIN_OF(turn, position_turn(position));
        }
    }
    return turn;
}

static enum status read_epoch(struct lane *lane, uint64_t epoch, struct error *err)
{
    struct lanes *lanes = lane->owner;
    const struct share *share = &lanes->share;
    TRY(reader_start_epoch(&lane->reader, epoch, err));
    if (epoch == lanes->first_epoch) {
        TRY(reader_seek(&lane->reader, first_turn(lane), err));
    }
    lane->turns = lane->reader.rows_read / lane->turn_rows;
    for (bool has_ended = false; !has_ended;) {
        TRY(await_demand(lane, err));
        struct window *window = &lane->spare->window;
        TRY(reader_fill(&lane->reader, window, err));
        TRY(report(lanes, &lane->reader.new_checksums, err));
        guess_epoch_rows(lane, window);
        has_ended = window->ends_epoch;
        publish(lane, has_ended && share->kind == SHARE_BLOCKS
                          ? round_up(share->rows, share->turn_rows) / share->turn_rows
                          : round_up(lane->reader.rows_read, lane->turn_rows) / lane->turn_rows);
        if (end_together(lanes)) {
            extend_epoch(lanes, epoch, lane->turns, has_ended);
        }
    }
    if (end_together(lanes)) {
        TRY(pad_epoch(lane, epoch, err));
    }
    /* Lanes with no rows have none in any epoch, unless they were dealt a few of many streams. */
    return lane->turns == 0 && share->lanes == 1 && !lanes->dataset->is_round ? STATUS_END
                                                                              : STATUS_OK;
}

static void *read_epochs(void *argument)
{
    struct lane *lane = argument;
    struct lanes *lanes = lane->owner;
    struct error err = {""};
    enum status status = STATUS_OK;
    for (uint64_t epoch = lanes->first_epoch; status == STATUS_OK; epoch++) {
        status = epoch < lanes->options.epochs ? read_epoch(lane, epoch, &err) : STATUS_END;
    }
    /* Another lane may be waiting for this one. A lone lane first gives out what it has read. */
    if (status != STATUS_END && lanes->count > 1) {
        lanes_fail(lanes, status, &err);
    }
    monitor_lock(&lane->monitor);
    lane->status = status;
    lane->error = err;
    monitor_notify(&lane->monitor);
    monitor_unlock(&lane->monitor);
    return NULL;
}

/* ---- The workers. ---- */

/* Needs the lane's lock. NULL if the window with the worker's next batch has not been read. */
static const struct queued_window *find_window(struct lane_worker *worker)
{
    for (const struct queued_window *queued = worker->lane->oldest; queued != NULL;
         queued = queued->next) {
        if (position_epoch(worker->position) < queued->window.epoch) {
            worker->position = position_make(queued->window.epoch, 0);
        }
        if (!has_passed(worker->position, queued)) {
            return queued;
        }
    }
    return NULL;
}

static enum status await_start(struct lanes *lanes, const atomic_bool *stop, struct error *err)
{
    monitor_lock(&lanes->monitor);
    while (!lanes->is_started && !lanes->stop && (stop == NULL || !*stop)) {
        stall_warn();
        monitor_wait_ms(&lanes->monitor, STALL_LOOK_MS);
    }
    monitor_unlock(&lanes->monitor);
    TRY(check_stop(lanes, err));
    return lanes->is_started ? STATUS_OK : STATUS_AGAIN;
}

/* Needs the lane's lock. */
static enum status await_window(struct lane_worker *worker, const atomic_bool *stop,
                                struct error *err)
{
    struct lane *lane = worker->lane;
    for (worker->current = find_window(worker); worker->current == NULL;
         worker->current = find_window(worker)) {
        TRY(check_stop(lane->owner, err));
        if (lane->status != STATUS_AGAIN) {
            *err = lane->error;
            return lane->status;
        }
        if (stop != NULL && *stop) {
            return STATUS_AGAIN;
        }
        if (!worker->starved) {
            worker->starved = true;
            lane->any_starved = true;
            monitor_notify(&lane->monitor);
        }
        stall_warn();
        monitor_wait_ms(&lane->monitor, STALL_LOOK_MS);
    }
    return STATUS_OK;
}

enum status lanes_find(struct lanes *lanes, size_t worker, const atomic_bool *stop,
                       struct lane_rows *out, struct error *err)
{
    ASSERT(worker < lanes->options.workers);
    struct lane_worker *self = &lanes->workers[worker];
    TRY(check_stop(lanes, err));
    if (is_done(lanes, self)) {
        return STATUS_END;
    }
    if (!lanes->is_started) {
        TRY(await_start(lanes, stop, err));
    }
    if (self->current == NULL) {
        monitor_lock(&self->lane->monitor);
        enum status status = await_window(self, stop, err);
        monitor_unlock(&self->lane->monitor);
        TRY(status);
    }
    const struct window *window = &self->current->window;
    uint64_t position = self->position;
    uint64_t before = position_turn(position) * self->lane->turn_rows - window->first_row;
    size_t first = MIN_OF(before + self->first_row, window->row_count);
    size_t end = MIN_OF(before + self->end_row, window->row_count);
    *out = (struct lane_rows){window, first, end - first, position};
    return STATUS_OK;
}

void lanes_pass(struct lanes *lanes, size_t worker)
{
    struct lane_worker *self = &lanes->workers[worker];
    /* The window may be used again as soon as the position is past it. */
    if (has_passed(self->position + 1, self->current)) {
        self->current = NULL;
    }
    self->position++;
    self->calls++;
    if ((self->current == NULL && self->lane->windows_ready > 0) || self->lane->any_starved) {
        wake(self->lane);
    }
}

double lanes_epoch_rows(const struct lanes *lanes)
{
    double rows = 0;
    size_t workers = 0;
    for (const struct lane *lane = lanes->items; lane < lanes->items + lanes->count; lane++) {
        double guess = lane->epoch_rows;
        rows += MAX_OF(guess, 0);
        workers += guess < 0 ? 0 : lane->worker_count;
    }
    return rows * (double)lanes->options.workers / (double)workers;
}

/* ---- Start and end. ---- */

/* The rows that a lane gets depend on all that was counted, so all of that has been read. */
static enum status take_checksums(struct lanes *lanes, struct buffer *news, struct error *err)
{
    const struct dataset *dataset = lanes->dataset;
    for (size_t i = 0; i < dataset->file_count; i++) {
        const struct data_file *file = &dataset->files[i];
        const struct data_checksum *counted = &lanes->share.index->files[i].checksum;
        struct data_checksum known = checksums_get(dataset, file->first_block);
        if (counted->bytes <= known.bytes) {
            continue;
        }
        bool is_same = known.bytes == 0 || known.time_ns == counted->time_ns;
        if (!is_same) {
            struct source_name name = {dataset->job, file->path, file->size, &lanes->stop, &known};
            TRY(source_verify(&name, &is_same, err));
        }
        if (!is_same) {
            return source_fail_changed(file->path, err);
        }
        checksums_put(dataset, counted);
        buffer_append(news, counted, sizeof *counted);
    }
    return news->failed ? FAIL_NO_MEMORY(err) : report(lanes, news, err);
}

static size_t count_windows_ready(const struct lanes *lanes)
{
    const struct share *share = &lanes->share;
    if (share->has_small_blocks && share->lanes == share->all_workers &&
        lanes->dataset->job->train.device == DEVICE_CPU && cpu_count() <= lanes->options.workers) {
        return 0;
    }
    return share->is_shuffled ? SHUFFLED_WINDOWS_READY : WINDOWS_READY;
}

/* `first` and `end` count the job's workers. */
static enum status init_lane(struct lanes *lanes, struct lane *lane, size_t number, size_t first,
                             size_t end, struct error *err)
{
    struct share *share = &lanes->share;
    const struct job_train *train = &lanes->dataset->job->train;
    lane->owner = lanes;
    lane->workers = lanes->workers + (first - lanes->options.first_worker);
    lane->worker_count = end - first;
    lane->lead_max = LEAD_CALLS + (train->mode == TRAIN_GEO ? train->geo_steps : 0);
    lane->status = STATUS_AGAIN;
    monitor_init(&lane->monitor);
    size_t before = share_rows_before(share, share_first_worker(share, number));
    for (size_t i = 0; i < lane->worker_count; i++) {
        lane->workers[i].lane = lane;
        lane->workers[i].first_row = share_rows_before(share, first + i) - before;
        lane->workers[i].end_row = share_rows_before(share, first + i + 1) - before;
    }
    TRY(reader_init(&lane->reader, share, number, lanes->options.is_sample ? NULL : lanes->features,
                    &lanes->stop, err));
    lane->turn_rows = lane->reader.turn_rows;
    lane->epoch_rows = share->index == NULL ? -1 : own_part(lane, lane->reader.epoch_rows);
    return STATUS_OK;
}

/* Needs the lock. */
static enum status start_lanes(struct lanes *lanes, struct error *err)
{
    const struct share *share = &lanes->share;
    const struct feed_options *options = &lanes->options;
    lanes->items = memory_aligned(MIN_OF(share->lanes, options->workers), sizeof *lanes->items);
    if (lanes->items == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < share->lanes; i++) {
        size_t first = MAX_OF(share_first_worker(share, i), options->first_worker);
        size_t end =
            MIN_OF(share_first_worker(share, i + 1), options->first_worker + options->workers);
        if (first < end) {
            TRY(init_lane(lanes, &lanes->items[lanes->count++], i, first, end, err));
        }
    }
    size_t windows_ready = count_windows_ready(lanes);
    for (struct lane *lane = lanes->items; lane < lanes->items + lanes->count; lane++) {
        lane->windows_ready = windows_ready;
        TRY(thread_start(&lane->thread, "sherd-reader", read_epochs, lane, err));
    }
    lanes->is_started = true;
    monitor_notify(&lanes->monitor);
    return STATUS_OK;
}

static void *start(void *argument)
{
    struct lanes *lanes = argument;
    struct error err;
    enum status status =
        share_init(&lanes->share, lanes->dataset, &lanes->options, &lanes->stop, &err);
    if (status == STATUS_OK && lanes->share.index != NULL && checksums_are_taken(lanes->dataset)) {
        struct buffer news = {0};
        status = take_checksums(lanes, &news, &err);
        buffer_fini(&news);
    }
    if (status == STATUS_OK) {
        monitor_lock(&lanes->monitor);
        status = start_lanes(lanes, &err);
        monitor_unlock(&lanes->monitor);
    }
    if (status != STATUS_OK) {
        lanes_fail(lanes, status, &err);
    }
    return NULL;
}

enum status lanes_init(struct lanes *lanes, const struct dataset *dataset,
                       const struct features *features, const struct feed_options *options,
                       struct error *err)
{
    *lanes = (struct lanes){.dataset = dataset,
                            .features = features,
                            .options = *options,
                            .first_epoch = options->epochs,
                            .workers = memory_aligned(options->workers, sizeof *lanes->workers),
                            .report_lock = PTHREAD_MUTEX_INITIALIZER};
    lanes->options.first_positions = NULL;
    monitor_init(&lanes->monitor);
    if (lanes->workers == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < options->workers; i++) {
        uint64_t position = options->first_positions == NULL ? 0 : options->first_positions[i];
        position = MAX_OF(position, position_make(dataset->first_epoch, 0));
        lanes->workers[i].position = position;
        lanes->first_epoch = MIN_OF(lanes->first_epoch, position_epoch(position));
    }
    if (lanes->first_epoch == options->epochs) {
        return STATUS_OK;
    }
    return thread_start(&lanes->starter, "sherd-reader", start, lanes, err);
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

bool lanes_fini(struct lanes *lanes)
{
    lanes_fail(lanes, STATUS_CANCELLED, &(struct error){"reading was cancelled"});
    bool has_joined = stall_join(&lanes->starter);
    for (size_t i = 0; i < lanes->count; i++) {
        has_joined &= stall_join(&lanes->items[i].thread);
    }
    if (!has_joined) {
        return false;
    }
    for (size_t i = 0; i < lanes->count; i++) {
        struct lane *lane = &lanes->items[i];
        free_windows(lane->oldest);
        free_windows(lane->spare);
        reader_fini(&lane->reader);
        monitor_fini(&lane->monitor);
    }
    free(lanes->items);
    free(lanes->workers);
    share_fini(&lanes->share);
    monitor_fini(&lanes->monitor);
    return true;
}
