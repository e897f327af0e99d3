/* The feed's promises: every row once, the same batches however threads run, resume, no hangs.
 * Each row holds its own number, so a batch shows which rows it has. */
#include "common/base/hash.h"
#include "common/base/thread.h"
#include "test/unit/data_rig.h"
#include "trainer/data/row_index.h"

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
static const atomic_bool never;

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

static struct feed_options plain_options(size_t workers, size_t batch_size, uint64_t epochs)
{
    return (struct feed_options){
        .workers = workers, .batch_size = batch_size, .epochs = epochs, .training = true};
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

/* The batches with rows must be the same. Empty ones depend on which lanes a trainer has. */
static void assert_same_rows(const struct trace *a, const struct trace *b)
{
    const uint64_t *left = trace_begin(a);
    const uint64_t *right = trace_begin(b);
    for (;; left = trace_next(a, left), right = trace_next(b, right)) {
        while (left != NULL && left[1] == 0) {
            left = trace_next(a, left);
        }
        while (right != NULL && right[1] == 0) {
            right = trace_next(b, right);
        }
        if (left == NULL || right == NULL) {
            break;
        }
        ASSERT(left[1] == right[1] && memcmp(left, right, (2 + left[1]) * sizeof *left) == 0);
    }
    ck_assert(left == right);
}

static void check_trainer(struct feed_options options, const struct trace *job, uint64_t seed)
{
    struct trace whole[WORKERS_MAX];
    struct trace again[WORKERS_MAX];
    uint64_t turns = total_rows / options.turn_rows;
    run_in_rounds(&options, 1, whole);
    uint64_t positions[WORKERS_MAX];
    for (size_t i = 0; i < options.workers; i++) {
        assert_same_rows(&job[options.first_worker + i], &whole[i]);
        uint64_t draw = hash_draw(seed, seed % 2 ? i : 0);
        positions[i] = position_make(draw % (options.epochs + 1), (draw >> 8) % (turns + 3));
    }
    options.first_positions = positions;
    run_threads(&options, again);
    for (size_t i = 0; i < options.workers; i++) {
        assert_tail(&whole[i], positions[i], &again[i]);
    }
    free_traces(again, options.workers);
    free_traces(whole, options.workers);
}

static void assert_full_turns(const struct trace *traces, const struct feed_options *options)
{
    uint64_t last = (total_rows - 1) / options->turn_rows;
    for (size_t i = 0; i < options->workers; i++) {
        size_t rows = (i + 1) * options->turn_rows / options->workers -
                      i * options->turn_rows / options->workers;
        for (const uint64_t *at = trace_begin(&traces[i]); at; at = trace_next(&traces[i], at)) {
            ASSERT(position_turn(at[0]) == last || (position_turn(at[0]) < last && at[1] == rows));
        }
    }
}

/* The loop's index, which Check prints on failure, is the seed. */
START_TEST(every_row_comes_once_in_the_same_batch_on_any_trainer_or_resume)
{
    static const size_t sizes[] = {1, 0, 3, 256, 1000, 1000, 4096, 5003};
    static const size_t turn_sizes[] = {9, 64, 1000, 9000};
    static const size_t windows[] = {1, 100, 9000, 65536};
    uint64_t seed = hash_mix(_i + 1);
    bool is_piped = _i % 8 == 7;
    for (size_t i = 0; i <= (is_piped ? 8 : hash_draw(seed, 0) % 10); i++) {
        size_t rows = sizes[hash_draw(seed, _i % 3 == 0 ? 10 : 100 + i) % COUNT_OF(sizes)];
        add_file((int)i, i == 0 || is_piped ? MAX_OF(rows, 1) : rows,
                 _i % 2 && hash_draw(seed, 200 + i) % 2, "");
    }
    char yaml[200];
    snprintf(yaml, sizeof yaml, JOB "%sshuffle: %s, shuffle_rows: %zu}\nseed: %d",
             is_piped ? "pipe_command: cat, " : "", _i % 5 == 0 ? "false" : "true",
             windows[hash_draw(seed, 1) % 4], _i);
    ASSERT_OK(rig_open(&rig, yaml, true, NULL, &err));
    size_t all = 1 + hash_draw(seed, 3) % WORKERS_MAX;
    struct feed_options options = plain_options(all, 0, 1 + hash_draw(seed, 5) % 3);
    options.all_workers = all;
    options.turn_rows = turn_sizes[hash_draw(seed, 4) % 4];
    options.batch_size = (options.turn_rows - 1) / all + 1;
    struct trace job[WORKERS_MAX];
    run_threads(&options, job);
    uint8_t *seen = memory_aligned(options.epochs, total_rows);
    count_rows(job, all, seen);
    size_t once = 0;
    for (size_t i = 0; i < options.epochs * total_rows; i++) {
        once += seen[i] == 1;
    }
    ck_assert_uint_eq(once, options.epochs * total_rows);
    if (!is_piped) {
        assert_full_turns(job, &options);
    }
    for (; options.first_worker < all; options.first_worker += options.workers) {
        uint64_t draw = hash_draw(seed, 30 + options.first_worker);
        options.workers = 1 + (draw >> 32) % (all - options.first_worker);
        check_trainer(options, job, draw);
    }
    free_traces(job, all);
    free(seen);
}
END_TEST

/* Every hundredth row has a line break in quotes, and is followed by the header and a blank line.
 */
static void write_saved_as(const char *mark, const char *line_end, bool is_wide, size_t bad_row)
{
    struct buffer text = {0};
    buffer_printf(&text, "label,row,s,note%s", line_end);
    for (total_rows = 0; total_rows < 9000; total_rows++) {
        buffer_printf(&text, "%zu,%zu,%c,", total_rows == bad_row ? 7 : total_rows % 2, total_rows,
                      (int)('a' + total_rows % 7));
        if (total_rows % 100 == 0) {
            buffer_printf(&text, "\"a%s1,2,c,d\"%slabel,row,s,note%s", line_end, line_end,
                          line_end);
        }
        buffer_printf(&text, "%s", line_end);
    }
    struct buffer file = {0};
    buffer_printf(&file, "%s", mark);
    for (size_t i = 0; i < text.size; i++) {
        buffer_append(&file, (uint8_t[]){text.data[i], 0}, is_wide ? 2 : 1);
    }
    rig_write(&rig, "d.csv", buffer_bytes(&file));
    buffer_fini(&text);
    buffer_fini(&file);
}

START_TEST(line_ends_marks_and_encodings_change_no_batch_and_no_line_number)
{
    static const char *const ways[][2] = {
        {"", "\r\n"}, {"\xef\xbb\xbf", "\n"}, {"\xef\xbb\xbf", "\r"}, {"\xff\xfe", "\r\n"}};
    struct feed_options options = plain_options(3, 50, 2);
    struct trace traces[3][3];
    for (int run = 0; run < 3; run++) {
        write_saved_as(run ? ways[_i][0] : "", run ? ways[_i][1] : "\n", run && _i == 3,
                       run == 2 ? 7050 : SIZE_MAX);
        ASSERT_OK(rig_open(&rig, JOB "shuffle_rows: 1000}", true, NULL, &err));
        run_threads(&options, traces[run]);
    }
    uint8_t seen[2 * 9000] = {0};
    ck_assert_uint_eq(count_rows(traces[0], 3, seen), 2 * 9000);
    ck_assert_ptr_null(memchr(seen, 0, sizeof seen));
    size_t failures = 0;
    for (size_t i = 0; i < 3; i++) {
        assert_tail(&traces[0][i], 0, &traces[1][i]);
        failures += strstr(traces[2][i].err.message, "d.csv:7265:") != NULL;
    }
    ck_assert_uint_gt(failures, 0);
    for (int run = 0; run < 3; run++) {
        free_traces(traces[run], 3);
    }
}
END_TEST

/* One plain file, many plain files, many compressed ones, and many that cannot be counted. */
START_TEST(every_stretch_of_an_epoch_is_spread_over_all_the_rows)
{
    for (int i = 0; i < (_i == 0 ? 1 : 16); i++) {
        add_file(i, _i == 0 ? 128000 : 8000, _i == 2, "");
    }
    ASSERT_OK(rig_open(
        &rig, _i == 3 ? JOB "shuffle_rows: 16384, pipe_command: cat}" : JOB "shuffle_rows: 16384}",
        true, NULL, &err));
    struct trace traces[2];
    struct feed_options options = plain_options(2, 256, 1);
    run_threads(&options, traces);
    size_t quarters[25][4] = {0};
    for (size_t i = 0; i < 2; i++) {
        for (const uint64_t *at = trace_begin(&traces[i]); at; at = trace_next(&traces[i], at)) {
            for (size_t row = 0; row < at[1]; row++) {
                quarters[at[0] / 10][at[2 + row] / 32000]++;
            }
        }
    }
    for (size_t i = 0; i < 100; i++) {
        size_t rows = quarters[i / 4][i % 4];
        ck_assert_double_eq_tol(rows / 5120.0, 0.25, 0.07);
    }
    free_traces(traces, 2);
}
END_TEST

static uint64_t bytes_read_so_far(void)
{
    FILE *file = fopen("/proc/self/io", "r");
    char line[64] = "";
    ASSERT(file != NULL && fgets(line, sizeof line, file) != NULL);
    fclose(file);
    return strtoull(line + strlen("rchar:"), NULL, 10);
}

START_TEST(the_rows_are_counted_once_and_a_trainer_then_reads_only_its_own)
{
    for (int i = 0; i < (_i == 0 ? 1 : 32); i++) {
        add_file(i, _i == 0 ? 128000 : 4000, _i == 1, "");
    }
    ASSERT_OK(rig_open(&rig, JOB "shuffle_rows: 16384}", true, NULL, &err));
    uint64_t rows;
    uint64_t start = bytes_read_so_far();
    ASSERT_OK(row_index_count(rig.dataset, &never, &rows, &err));
    uint64_t all_bytes = bytes_read_so_far() - start;
    ck_assert_uint_eq(rows, total_rows);

    ASSERT_OK(rig_open(&rig, JOB "shuffle_rows: 16384}", true, NULL, &err));
    struct feed_options options = plain_options(1, 256, 1);
    options.all_workers = 4;
    options.first_worker = 2;
    struct trace trace;
    start = bytes_read_so_far();
    run_threads(&options, &trace);
    ck_assert_double_eq_tol((double)(bytes_read_so_far() - start) / all_bytes, 0.25, 0.06);
    free_traces(&trace, 1);
}
END_TEST

/* Rows with so many blanks cut the windows that have them short. */
static void add_file_with_long_rows(int number, size_t rows, size_t long_rows)
{
    struct buffer text = {0};
    buffer_printf(&text, "label,row,s,unused\n");
    for (size_t i = 0; i < rows; i++, total_rows++) {
        buffer_printf(&text, "%zu,%zu,%c,%*s\n", total_rows % 2, total_rows,
                      (int)('a' + total_rows % 7), i < long_rows ? 80000 : 1, "x");
    }
    char name[32];
    snprintf(name, sizeof name, "d%02d.csv", number);
    rig_write(&rig, name, buffer_bytes(&text));
    buffer_fini(&text);
}

/* Plain text, many compressed files, and text with long rows. */
START_TEST(a_feed_that_starts_late_reads_little_of_what_came_before)
{
    for (int i = 0; i < (_i == 1 ? 128 : 1); i++) {
        if (_i == 2) {
            add_file_with_long_rows(i, 256000, 128);
        } else {
            add_file(i, _i == 0 ? 256000 : 2000, _i == 1, "");
        }
    }
    ASSERT_OK(rig_open(&rig, JOB "shuffle_rows: 8192}", true, NULL, &err));
    uint64_t rows;
    ASSERT_OK(row_index_count(rig.dataset, &never, &rows, &err));
    struct feed_options options = plain_options(2, 250, 1);
    struct trace whole[2];
    uint64_t start = bytes_read_so_far();
    run_threads(&options, whole);
    double all_bytes = (double)(bytes_read_so_far() - start);
    uint64_t turns = rows / 500;
    for (uint64_t turn = turns / 8; turn <= turns; turn += turns / 8) {
        uint64_t positions[] = {turn, turn};
        struct trace tail[2];
        options.first_positions = positions;
        start = bytes_read_so_far();
        run_threads(&options, tail);
        double share = (double)(bytes_read_so_far() - start) / all_bytes;
        /* A window, and of 128 compressed files the 32 that are open. */
        double most = 1 - (double)turn / (double)turns + 0.05 + (_i == 1 ? 0.25 : 0);
        ck_assert_msg(_i == 2 || share < most, "it read %.2f, not under %.2f", share, most);
        assert_tail(&whole[0], turn, &tail[0]);
        assert_tail(&whole[1], turn, &tail[1]);
        free_traces(tail, 2);
    }
    free_traces(whole, 2);
}
END_TEST

/* With line breaks in quotes, threads cannot tell where a record starts, and one must count all. */
START_TEST(a_large_file_is_counted_alike_by_one_thread_and_by_several)
{
    struct buffer text = {0};
    buffer_printf(&text, "\xef\xbb\xbflabel,row,s,note\r\n");
    for (; total_rows < 32000 + (size_t)_i; total_rows++) {
        buffer_printf(&text, "%zu,%zu,a,\"%*s%s\"\r\n%s", total_rows % 2, total_rows,
                      (int)(total_rows % 500), "x", _i == 2 ? "\n" : "",
                      total_rows % 64 == 63 ? "\nlabel,row,s,note\n" : "");
    }
    rig_write(&rig, "d.csv", buffer_bytes(&text));
    buffer_fini(&text);
    ASSERT_OK(rig_open(&rig, JOB "}", true, NULL, &err));
    const struct data_file *file = rig.dataset->files;
    struct file_index indexes[2] = {0};
    atomic_bool stop = false;
    for (struct file_index *index = indexes; index < indexes + 2; index++) {
        struct source_name name = {&rig.job, file->path, file->size, &stop, &index->checksum};
        struct row_file rows = {0};
        ASSERT_OK(row_file_open(&rows, &name, file->layout, &err));
        ASSERT_OK(row_file_seek(&rows, 0, &err));
        file_index_start(index, 128);
        enum status status = STATUS_OK;
        if (index == indexes) {
            status = file_index_count_chunks(index, &rows, 3, &err);
            ck_assert_int_eq(status, _i == 2 ? STATUS_AGAIN : STATUS_OK);
        }
        if (index != indexes || status == STATUS_AGAIN) {
            file_index_start(index, 128);
            while (file_index_count_block(index, &rows, false, &err) == STATUS_OK) {
            }
        }
        row_file_fini(&rows);
        ck_assert(index->rows == total_rows && index->block_rows == 256);
    }
    ck_assert_uint_eq(indexes[0].plain_bytes, indexes[1].plain_bytes);
    ck_assert_mem_eq(&indexes[0].checksum, &indexes[1].checksum, sizeof indexes[0].checksum);
    ck_assert(bytes_equal(buffer_bytes(&indexes[0].starts), buffer_bytes(&indexes[1].starts)));
    buffer_fini(&indexes[0].starts);
    buffer_fini(&indexes[1].starts);
}
END_TEST

START_TEST(blocks_leave_out_the_rows_that_are_held_out)
{
    add_file(0, 9000, false, "");
    add_file(1, 900, true, "");
    ASSERT_OK(rig_open(&rig, JOB "shuffle_rows: 100, eval_fraction: 0.3}", true, NULL, &err));
    uint8_t seen[9900] = {0};
    for (int is_held_out = 0; is_held_out < 2; is_held_out++) {
        dataset_close(rig.dataset);
        ASSERT_OK(
            (is_held_out ? dataset_open_eval : dataset_open_train)(&rig.job, &rig.dataset, &err));
        struct feed_options options = plain_options(3, 64, 1);
        options.training = !is_held_out;
        struct trace traces[3];
        run_threads(&options, traces);
        uint64_t rows;
        ASSERT_OK(row_index_count(rig.dataset, &never, &rows, &err));
        ck_assert_uint_eq(count_rows(traces, 3, seen), rows);
        ck_assert_double_eq_tol(rows / 9900.0, is_held_out ? 0.3 : 0.7, 0.02);
        free_traces(traces, 3);
    }
    for (size_t row = 0; row < total_rows; row++) {
        ASSERT(seen[row] == 1);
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
    run_threads(&(struct feed_options){.workers = WORKERS_MAX, .batch_size = 100, .epochs = 1},
                traces);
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

START_TEST(a_streams_shuffle_stays_in_its_window_and_changes_with_seed_and_epoch)
{
    add_file(0, 1000, true, "");
    uint64_t digests[4];
    for (int run = 0; run < 4; run++) {
        ASSERT_OK(rig_open(&rig,
                           run < 2 ? JOB "shuffle_rows: 99}" : JOB "shuffle_rows: 99}\nseed: 2",
                           true, NULL, &err));
        struct trace trace;
        uint64_t position = position_make(run % 2, 0);
        run_threads(&(struct feed_options){.workers = 1,
                                           .batch_size = 50,
                                           .epochs = run % 2 + 1,
                                           .training = true,
                                           .first_positions = &position},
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
    run_threads(&(struct feed_options){.workers = 1,
                                       .batch_size = 100,
                                       .epochs = 1000001,
                                       .training = true,
                                       .first_positions = &position},
                &trace);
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
    run_in_rounds(&(struct feed_options){.workers = 2,
                                         .batch_size = 50,
                                         .epochs = 1,
                                         .training = true,
                                         .first_positions = (uint64_t[]){600, 0}},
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
    struct feed *feed = start(
        &(struct feed_options){.workers = 2, .batch_size = 512, .epochs = 1, .training = true},
        traces);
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
    struct feed *feed = start(
        &(struct feed_options){.workers = 1, .batch_size = 512, .epochs = 1, .training = true},
        &trace);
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
    tcase_add_loop_test(tests, every_row_comes_once_in_the_same_batch_on_any_trainer_or_resume, 0,
                        100);
    tcase_add_loop_test(tests, line_ends_marks_and_encodings_change_no_batch_and_no_line_number, 0,
                        4);
    tcase_add_loop_test(tests, every_stretch_of_an_epoch_is_spread_over_all_the_rows, 0, 4);
    tcase_add_loop_test(tests, the_rows_are_counted_once_and_a_trainer_then_reads_only_its_own, 0,
                        2);
    tcase_add_loop_test(tests, a_large_file_is_counted_alike_by_one_thread_and_by_several, 0, 3);
    tcase_add_loop_test(tests, a_feed_that_starts_late_reads_little_of_what_came_before, 0, 3);
    tcase_add_test(tests, blocks_leave_out_the_rows_that_are_held_out);
    tcase_add_test(tests, outside_training_rows_keep_their_order);
    tcase_add_test(tests, a_streams_shuffle_stays_in_its_window_and_changes_with_seed_and_epoch);
    tcase_add_test(tests, resume_does_not_parse_what_it_skips);
    tcase_add_test(tests, geo_workers_reach_their_barrier_from_different_positions);
    tcase_add_loop_test(tests, a_worker_held_back_by_an_idle_one_is_freed_by_a_cancel_or_a_bad_row,
                        0, 2);
    tcase_add_loop_test(tests, the_shared_jobs_give_all_their_rows, 0, 2);
}
