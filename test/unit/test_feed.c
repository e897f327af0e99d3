/* The feed's promises: every row once, the same batches however threads run, resume, no hangs.
 * Each row holds its own number, so a batch shows which rows it has. */
#include "common/base/hash.h"
#include "common/base/thread.h"
#include "test/unit/data_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define JOB "data: {train: 'd*', dense: row, sparse: s, dense_transform: none, "

enum {
    WORKERS_MAX = 8
};

/* What one worker was given: for each batch its position, its count of rows, then each row. */
struct trace {
    struct buffer words; /* Of uint64_t. */
    struct feed *feed;
    size_t worker, batch_size;
    enum status status;
    struct error err;
};

static struct rig rig;
static struct error err;
static size_t total_rows;

static void set_up(void)
{
    rig_init(&rig);
    total_rows = 0;
}

static void tear_down(void)
{
    rig_fini(&rig);
}

static void add_file(int number, size_t rows, bool gzip, const char *tail)
{
    struct buffer text = {0};
    buffer_printf(&text, "label,row,s\n");
    for (size_t i = 0; i < rows; i++, total_rows++) {
        buffer_printf(&text, "%zu,%zu,%c\n", total_rows % 2, total_rows,
                      (int)('a' + total_rows % 7));
    }
    buffer_printf(&text, "%s", tail);
    char name[32];
    snprintf(name, sizeof name, "d%02d.csv", number);
    if (gzip) {
        rig_append_gzip(&rig, name, buffer_bytes(&text));
    } else {
        rig_write(&rig, name, buffer_bytes(&text));
    }
    buffer_fini(&text);
}

static void trace_add(struct trace *trace, uint64_t word)
{
    buffer_append(&trace->words, &word, sizeof word);
}

static bool trace_step(struct trace *trace, struct batch *batch)
{
    trace->status = feed_next(trace->feed, trace->worker, batch, &trace->err);
    if (trace->status != STATUS_OK) {
        return false;
    }
    trace_add(trace, batch->position);
    trace_add(trace, batch->rows);
    for (size_t i = 0; i < batch->rows; i++) {
        uint64_t row = (uint64_t)batch->dense[i];
        char text[] = {(char)('a' + row % 7), '\0'};
        ASSERT(batch->labels[i] == row % 2 && rig_batch_id(batch, 0, i) == rig_id("s", text));
        trace_add(trace, row);
    }
    return true;
}

static void *trace_all(void *argument)
{
    struct trace *trace = argument;
    struct batch *batch = batch_create(rig.features, trace->batch_size);
    while (trace_step(trace, batch)) {
    }
    batch_destroy(batch);
    return NULL;
}

static struct feed *start(const struct feed_options *options, struct trace *traces)
{
    struct feed *feed;
    ASSERT_OK(feed_create(rig.dataset, rig.features, options, &feed, &err));
    for (size_t i = 0; i < options->workers; i++) {
        traces[i] = (struct trace){.feed = feed, .worker = i, .batch_size = options->batch_size};
    }
    return feed;
}

static void run_threads(const struct feed_options *options, struct trace *traces)
{
    struct feed *feed = start(options, traces);
    struct thread threads[WORKERS_MAX] = {0};
    for (size_t i = 0; i < options->workers; i++) {
        ASSERT_OK(thread_start(&threads[i], "worker", trace_all, &traces[i], &err));
    }
    for (size_t i = 0; i < options->workers; i++) {
        thread_join(&threads[i]);
    }
    feed_destroy(feed);
}

/* One thread takes `steps` batches for each worker in turn: the worst order that a barrier every
 * `steps` batches allows. */
static void run_in_rounds(const struct feed_options *options, size_t steps, struct trace *traces)
{
    struct feed *feed = start(options, traces);
    struct batch *batch = batch_create(rig.features, options->batch_size);
    double progress = 0;
    for (bool any = true; any;) {
        any = false;
        for (size_t i = 0; i < options->workers * steps; i++) {
            any |= trace_step(&traces[i / steps], batch);
            ASSERT(feed_progress(feed) >= progress && feed_progress(feed) <= 1);
            progress = feed_progress(feed);
        }
    }
    ck_assert(progress == 1 || options->first_positions != NULL);
    batch_destroy(batch);
    feed_destroy(feed);
}

static const uint64_t *trace_begin(const struct trace *trace)
{
    return trace->words.size == 0 ? NULL : (const void *)trace->words.data;
}

/* NULL after the last batch. */
static const uint64_t *trace_next(const struct trace *trace, const uint64_t *batch)
{
    const uint64_t *next = batch + 2 + batch[1];
    return (const uint8_t *)next == trace->words.data + trace->words.size ? NULL : next;
}

static void free_traces(struct trace *traces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_fini(&traces[i].words);
    }
}

/* `part` must be the batches of `whole` from `first_position` on. */
static void assert_tail(const struct trace *whole, uint64_t first_position,
                        const struct trace *part)
{
    const uint64_t *batch = trace_begin(whole);
    while (batch != NULL && batch[0] < first_position) {
        batch = trace_next(whole, batch);
    }
    size_t size =
        batch == NULL ? 0 : whole->words.data + whole->words.size - (const uint8_t *)batch;
    ck_assert(whole->status == STATUS_END && part->status == STATUS_END);
    ck_assert_uint_eq(part->words.size, size);
    ck_assert(size == 0 || memcmp(part->words.data, batch, size) == 0);
}

/* Counts each row in seen[epoch][row], and checks that all workers saw the same positions. */
static size_t count_rows(const struct trace *traces, size_t workers, uint8_t *seen)
{
    size_t rows = 0;
    for (const struct trace *trace = traces; trace < traces + workers; trace++) {
        const uint64_t *peer = trace_begin(traces);
        for (const uint64_t *batch = trace_begin(trace); batch != NULL;
             batch = trace_next(trace, batch), peer = trace_next(traces, peer)) {
            ASSERT(peer != NULL && peer[0] == batch[0]);
            for (size_t i = 0; i < batch[1]; i++, rows++) {
                seen[position_epoch(batch[0]) * total_rows + batch[2 + i]]++;
            }
        }
        ck_assert_ptr_null(peer);
    }
    return rows;
}

static void check_rank(struct feed_options options, uint64_t seed, uint8_t *seen)
{
    struct trace whole[WORKERS_MAX];
    struct trace again[WORKERS_MAX];
    uint64_t turns = total_rows / options.batch_size / options.workers / options.trainers;
    run_threads(&options, whole);
    count_rows(whole, options.workers, seen);
    for (int resume = 0; resume < 2; resume++) {
        uint64_t positions[WORKERS_MAX] = {0};
        for (size_t i = 0; resume && i < options.workers; i++) {
            uint64_t draw = hash_draw(seed, seed % 2 ? i : 0);
            positions[i] = position_make(draw % (options.epochs + 1), (draw >> 8) % (turns + 3));
        }
        options.first_positions = resume ? positions : NULL;
        run_in_rounds(&options, 1, again);
        for (size_t i = 0; i < options.workers; i++) {
            assert_tail(&whole[i], positions[i], &again[i]);
        }
        free_traces(again, options.workers);
    }
    free_traces(whole, options.workers);
}

/* The loop's index, which Check prints on failure, is the seed. */
START_TEST(every_row_comes_once_in_the_same_batch_on_any_run_or_resume)
{
    static const size_t sizes[] = {1, 0, 3, 10, 1000, 1000, 8192, 10007};
    static const size_t batch_sizes[] = {7, 64, 512, 9000};
    static const size_t windows[] = {1, 100, 9000, 65536};
    uint64_t seed = hash_mix(_i + 1);
    for (size_t i = 0; i <= hash_draw(seed, 0) % 6; i++) {
        size_t rows = sizes[hash_draw(seed, _i % 3 == 0 ? 10 : 10 + i) % COUNT_OF(sizes)];
        add_file((int)i, i == 0 ? MAX_OF(rows, 1) : rows, hash_draw(seed, 20 + i) % 2, "");
    }
    char yaml[200];
    snprintf(yaml, sizeof yaml, JOB "shuffle: %s, shuffle_rows: %zu}\nseed: %d",
             _i % 5 == 0 ? "false" : "true", windows[hash_draw(seed, 1) % 4], _i);
    ASSERT_OK(rig_open(&rig, yaml, true, NULL, &err));
    struct feed_options options = {.trainers = 1 + hash_draw(seed, 2) % 4,
                                   .workers = 1 + hash_draw(seed, 3) % WORKERS_MAX,
                                   .batch_size = batch_sizes[hash_draw(seed, 4) % 4],
                                   .epochs = 1 + hash_draw(seed, 5) % 3,
                                   .training = true};
    uint8_t *seen = memory_aligned(options.epochs, total_rows);
    for (; options.rank < options.trainers; options.rank++) {
        check_rank(options, hash_draw(seed, 30 + options.rank), seen);
    }
    size_t once = 0;
    for (size_t i = 0; i < options.epochs * total_rows; i++) {
        once += seen[i] == 1;
    }
    ck_assert_uint_eq(once, options.epochs * total_rows);
    free(seen);
}
END_TEST

START_TEST(shares_are_balanced_whatever_the_files)
{
    static const size_t sizes[][3] = {{10, 1000, 10007}, {3600, 3700, 3717}};
    for (int i = 0; i < 3; i++) {
        add_file(i, sizes[_i][i], false, "");
    }
    ASSERT_OK(rig_open(&rig, JOB "}", true, NULL, &err));
    uint8_t seen[11017] = {0};
    for (size_t rank = 0; rank < 3; rank++) {
        struct trace trace;
        run_threads(&(struct feed_options){rank, 3, 1, 512, 1, true, NULL, NULL, NULL}, &trace);
        size_t rows = count_rows(&trace, 1, seen);
        ck_assert(rows >= 3600 && rows <= 3717);
        ck_assert(_i == 0 || rows == sizes[1][2 - rank]);
        free_traces(&trace, 1);
    }
}
END_TEST

START_TEST(outside_training_rows_keep_their_order)
{
    for (int i = 0; i < 5; i++) {
        add_file(i, 1 + 3001 * (size_t)i, i % 2, "");
    }
    ASSERT_OK(rig_open(&rig, JOB "shuffle: true}", true, NULL, &err));
    struct trace traces[WORKERS_MAX];
    run_threads(&(struct feed_options){0, 1, WORKERS_MAX, 100, 1, false, NULL, NULL, NULL}, traces);
    size_t in_place = 0;
    for (size_t i = 0; i < WORKERS_MAX; i++) {
        for (const uint64_t *at = trace_begin(&traces[i]); at; at = trace_next(&traces[i], at)) {
            for (size_t row = 0; row < at[1]; row++) {
                in_place += at[2 + row] == (at[0] * WORKERS_MAX + i) * 100 + row;
            }
        }
    }
    ck_assert_uint_eq(in_place, total_rows);
    free_traces(traces, WORKERS_MAX);
}
END_TEST

START_TEST(the_shuffle_stays_in_its_window_and_changes_with_seed_and_epoch)
{
    add_file(0, 1000, false, "");
    uint64_t digests[4];
    for (int run = 0; run < 4; run++) {
        ASSERT_OK(rig_open(&rig,
                           run < 2 ? JOB "shuffle_rows: 99}" : JOB "shuffle_rows: 99}\nseed: 2",
                           true, NULL, &err));
        struct trace trace;
        uint64_t position = position_make(run % 2, 0);
        run_threads(&(struct feed_options){0, 1, 1, 50, run % 2 + 1, true, &position, NULL, NULL},
                    &trace);
        size_t moved = 0;
        for (const uint64_t *at = trace_begin(&trace); at != NULL; at = trace_next(&trace, at)) {
            for (size_t row = 0; row < at[1]; row++) {
                ASSERT(at[2 + row] / 100 == position_turn(at[0]) / 2);
                moved += at[2 + row] != position_turn(at[0]) * 50 + row;
            }
        }
        ck_assert_uint_gt(moved, 950);
        digests[run] = hash_bytes(trace_begin(&trace) + 2, 50 * sizeof(uint64_t), 0);
        for (int earlier = 0; earlier < run; earlier++) {
            ck_assert_uint_ne(digests[earlier], digests[run]);
        }
        free_traces(&trace, 1);
    }
}
END_TEST

START_TEST(resume_does_not_parse_what_it_skips)
{
    add_file(0, 99, false, "bad\n");
    add_file(1, 100, false, "");
    ASSERT_OK(rig_open(&rig, JOB "shuffle: false}", true, NULL, &err));
    struct trace trace;
    uint64_t position = position_make(1000000, 1);
    run_threads(&(struct feed_options){0, 1, 1, 100, 1000001, true, &position, NULL, NULL}, &trace);
    ck_assert_int_eq(trace.status, STATUS_END);
    ck_assert_uint_eq(trace.words.size, 102 * sizeof(uint64_t));
    free_traces(&trace, 1);
}
END_TEST

START_TEST(geo_workers_reach_their_barrier_from_different_positions)
{
    add_file(0, 150000, false, "");
    ASSERT_OK(rig_open(&rig, JOB "shuffle: false}\ntrain: {mode: geo, geo_steps: 500}", true, NULL,
                       &err));
    struct trace traces[2];
    run_in_rounds(&(struct feed_options){0, 1, 2, 50, 1, true, (uint64_t[]){600, 0}, NULL, NULL},
                  500, traces);
    ck_assert_uint_eq(traces[0].words.size, 900 * sizeof(uint64_t[52]));
    ck_assert_uint_eq(traces[1].words.size, 1500 * sizeof(uint64_t[52]));
    free_traces(traces, 2);
}
END_TEST

START_TEST(a_worker_held_back_by_an_idle_one_is_freed_by_a_cancel_or_a_bad_row)
{
    add_file(0, 600, false, "bad\n");
    add_file(1, 150000, false, "");
    ASSERT_OK(rig_open(&rig, JOB "shuffle: false}", true, NULL, &err));
    struct trace traces[2];
    struct feed *feed =
        start(&(struct feed_options){0, 1, 2, 512, 1, true, NULL, NULL, NULL}, traces);
    struct thread thread = {0};
    ASSERT_OK(thread_start(&thread, "worker", trace_all, &traces[0], &err));
    while (feed_progress(feed) < 0.3) {
        usleep(1000);
    }
    if (_i == 0) {
        feed_cancel(feed);
    } else {
        trace_all(&traces[1]);
    }
    thread_join(&thread);
    ck_assert_int_eq(traces[0].status, _i == 0 ? STATUS_CANCELLED : STATUS_INVALID);
    ASSERT_CONTAINS(traces[0].err.message, _i == 0 ? "cancelled" : "d00.csv:602");
    ck_assert(feed_progress(feed) < 0.6);
    feed_destroy(feed);
    free_traces(traces, 2);
}
END_TEST

START_TEST(the_shared_jobs_give_all_their_rows)
{
    const char *path = _i == 0 ? "../shared/jobs/criteo.yaml" : "../shared/jobs/movielens.yaml";
    if (access(path, R_OK) != 0) {
        fprintf(stderr, "skipped: there is no %s\n", path);
        return;
    }
    ASSERT_OK(job_load(&rig.job, path, NULL, 0, &err));
    ASSERT_OK(features_create(&rig.job, &rig.features, &err));
    struct dataset_options files = {&rig.job.data.train, "data.train", true, {0}, PART_ALL, false};
    ASSERT_OK(dataset_open(&rig.job, &files, &rig.dataset, &err));
    struct trace trace;
    struct feed *feed =
        start(&(struct feed_options){0, 1, 1, 512, 1, true, NULL, NULL, NULL}, &trace);
    struct batch *batch = batch_create(rig.features, 512);
    while (feed_next(feed, 0, batch, &err) == STATUS_OK) {
        total_rows += batch->rows;
    }
    ck_assert_uint_eq(total_rows, _i == 0 ? 1999 : 80836);
    batch_destroy(batch);
    feed_destroy(feed);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, every_row_comes_once_in_the_same_batch_on_any_run_or_resume, 0, 100);
    tcase_add_loop_test(tests, shares_are_balanced_whatever_the_files, 0, 2);
    tcase_add_test(tests, outside_training_rows_keep_their_order);
    tcase_add_test(tests, the_shuffle_stays_in_its_window_and_changes_with_seed_and_epoch);
    tcase_add_test(tests, resume_does_not_parse_what_it_skips);
    tcase_add_test(tests, geo_workers_reach_their_barrier_from_different_positions);
    tcase_add_loop_test(tests, a_worker_held_back_by_an_idle_one_is_freed_by_a_cancel_or_a_bad_row,
                        0, 2);
    tcase_add_loop_test(tests, the_shared_jobs_give_all_their_rows, 0, 2);
}
