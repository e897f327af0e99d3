/* Expiry, eviction and admission, against a model that applies the rules in full at each step. */
#include "common/base/thread.h"
#include "common/table/eviction.h"
#include "common/table/snapshot.h"
#include "common/table/table_private.h"
#include "common/table/writes.h"
#include "test/unit/unit.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    /* All ids lie in a few partitions, whose indexes then grow and overflow. */
    PARTITIONS = 3,
    IDS = 1500,
    STEPS = 140,
    BATCH_MAX = 150,
    CUT_EVERY = 7
};

/* The row's step passes 2^32 on the way. */
#define FIRST_STEP (UINT64_C(0x100000000) - STEPS / 2)

static uint64_t ids[IDS]; /* Ascending. */

static size_t partition_of(uint64_t id)
{
    return partition_of_hash(hash_mix(id));
}

static void choose_ids(void)
{
    for (uint64_t id = 0, count = 0; count < IDS; id++) {
        ids[count] = id;
        count += partition_of(id) < PARTITIONS;
    }
}

static int compare_ids(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* An entry with a step of 0 is absent. */
struct model {
    uint64_t step[IDS];
    float value[IDS];
};

static void model_apply_limits(struct model *model, const struct table_spec *spec, uint64_t step)
{
    size_t held[PARTITIONS] = {0};
    for (size_t i = 0; i < IDS; i++) {
        model->step[i] = spec->ttl != 0 && step - model->step[i] >= spec->ttl ? 0 : model->step[i];
        held[partition_of(ids[i])] += model->step[i] != 0;
    }
    for (size_t p = 0; p < PARTITIONS && spec->max_rows != 0; p++) {
        for (; held[p] > spec->max_rows / PARTITION_COUNT; held[p]--) {
            size_t coldest = IDS;
            for (size_t i = 0; i < IDS; i++) {
                bool is_colder = model->step[i] != 0 &&
                                 (coldest == IDS || model->step[i] < model->step[coldest]);
                coldest = is_colder && partition_of(ids[i]) == p ? i : coldest;
            }
            model->step[coldest] = 0;
        }
    }
}

static void model_add_one(struct model *model, size_t i, uint64_t step)
{
    model->value[i] = model->step[i] == 0 ? 1 : model->value[i] + 1;
    model->step[i] = step;
}

/* Lays an increment over `saved`, as a reader of checkpoints does. */
static void save_increment(struct table *table, uint64_t step, struct model *saved)
{
    struct error err;
    struct snapshot *snapshot = snapshot_create(table);
    snapshot_skip_unchanged(snapshot);
    for (size_t i = 0; i < IDS; i++) {
        struct deletion_threshold threshold = snapshot_thresholds(snapshot)[partition_of(ids[i])];
        saved->step[i] =
            threshold_covers(threshold, step, ids[i], saved->step[i]) ? 0 : saved->step[i];
    }
    struct buffer block = {0};
    uint64_t rows = 0;
    while (snapshot_read(snapshot, &block, &err) == STATUS_OK) {
        for (size_t at = 0; at < block.size; at += sizeof(struct row) + sizeof(float), rows++) {
            const struct row *row = (const struct row *)(block.data + at);
            const uint64_t *id = bsearch(&(uint64_t){row->id}, ids, IDS, sizeof *ids, compare_ids);
            saved->step[id - ids] = step - (uint32_t)(step - row->step);
            saved->value[id - ids] = row->values[0];
        }
    }
    ck_assert_uint_le(rows, (size_t)(CUT_EVERY + 1) * BATCH_MAX);
    rows += snapshot_unchanged_rows(snapshot);
    for (size_t i = 0; i < IDS; i++) {
        rows -= saved->step[i] != 0;
    }
    ck_assert_uint_eq(rows, 0);
    buffer_fini(&block);
    snapshot_destroy(snapshot);
}

static bool reads_as(struct table *table, const struct model *model)
{
    static float values[IDS];
    table_read(table, READ_TRAINING, &(struct rows){ids, values, IDS});
    bool is_same = true;
    for (size_t i = 0; i < IDS; i++) {
        is_same &= values[i] == (model->step[i] == 0 ? 0 : model->value[i]);
    }
    return is_same;
}

static const struct table_spec cases[] = {
    {.ttl = 1},
    {.ttl = 25},
    {.max_rows = PARTITION_COUNT},
    {.max_rows = 165 * PARTITION_COUNT},
    {.ttl = 12, .max_rows = 120 * PARTITION_COUNT},
    {.admit_after = 3},
    {.admit_after = 2, .ttl = 20, .max_rows = 60 * PARTITION_COUNT},
};

START_TEST(a_table_and_its_increments_follow_the_rules)
{
    struct error err;
    choose_ids();
    struct table_spec specs[2] = {cases[_i]};
    specs[0].name[0] = 't';
    specs[0].dim = 1;
    specs[0].optimizer.lr = 1;
    struct schema schema = {specs, 1};
    schema_add_counts(&schema, 0, (uint64_t)80 * PARTITION_COUNT);
    ASSERT_OK(schema_check(&schema, &err));
    struct table *tables[2] = {0};
    struct model *models = calloc(4, sizeof *models);
    struct model *saved = models + 2;
    for (size_t t = 0; t < schema.count; t++) {
        tables[t] = table_create(&specs[t]);
        ASSERT_OK(table_apply_limits(tables[t], FIRST_STEP, &err));
    }
    for (uint64_t step = FIRST_STEP + 1; step <= FIRST_STEP + STEPS; step++) {
        uint64_t batch[BATCH_MAX];
        float gradient[BATCH_MAX];
        bool is_in[IDS] = {0};
        struct rows rows = {batch, gradient, 0};
        for (size_t left = hash_mix(step) % BATCH_MAX; left > 0; left--) {
            uint64_t draw = hash_draw(step, left);
            size_t i = (draw >> 8) % (draw % 4 == 0 ? IDS / 20 : IDS);
            if (is_in[i]) {
                continue;
            }
            is_in[i] = true;
            batch[rows.count] = ids[i];
            gradient[rows.count++] = -1;
            if (schema.count == 2 && models[0].step[i] == 0) {
                model_add_one(&models[1], i, step);
                if (models[1].value[i] < (float)specs[0].admit_after) {
                    continue;
                }
                models[1].value[i] = 0;
            }
            model_add_one(&models[0], i, step);
        }
        struct table_update update = {.scale = 1, .step = step, .counts = tables[1]};
        ASSERT_OK(table_write(tables[0], &update, &rows, &err));
        for (size_t t = 0; t < schema.count; t++) {
            table_advance(tables[t], step, rows.count);
            model_apply_limits(&models[t], &specs[t], step);
            ck_assert_msg(reads_as(tables[t], &models[t]), "step %d", (int)(step - FIRST_STEP));
            if (step % CUT_EVERY == 0) {
                save_increment(tables[t], step, &saved[t]);
                ck_assert(memcmp(saved[t].step, models[t].step, sizeof saved->step) == 0);
                ck_assert(reads_as(tables[t], &saved[t]));
            }
        }
    }
    table_destroy(tables[0]);
    table_destroy(tables[1]);
    free(models);
}
END_TEST

enum {
    STREAM_BATCH = 500,
    STREAM_ROWS = 20 * PARTITION_COUNT
};

/* One step of ids never seen before. Each row's weight tells its id. */
static void stream(struct table *table, uint64_t step)
{
    struct error err;
    uint64_t batch[STREAM_BATCH];
    float gradient[STREAM_BATCH];
    for (size_t i = 0; i < STREAM_BATCH; i++) {
        batch[i] = step * STREAM_BATCH + i;
        gradient[i] = -(float)(batch[i] % 251);
    }
    ASSERT(table_write(table, &(struct table_update){.scale = 1, .step = step},
                       &(struct rows){batch, gradient, STREAM_BATCH}, &err) == STATUS_OK);
    table_advance(table, step, STREAM_BATCH);
}

static struct table *stream_table(uint64_t ttl, uint64_t max_rows, enum precision precision)
{
    return table_create(&(struct table_spec){.name = "t",
                                             .dim = 1,
                                             .optimizer = {.lr = 1},
                                             .precision = precision,
                                             .ttl = ttl,
                                             .max_rows = max_rows});
}

START_TEST(a_stream_of_new_ids_reuses_the_rows_of_the_old)
{
    struct table *table = _i == 0   ? stream_table(STREAM_ROWS / STREAM_BATCH, 0, PRECISION_FP32)
                          : _i == 1 ? stream_table(0, STREAM_ROWS, PRECISION_FP32)
                                    : stream_table(TTL_MAX, 0, PRECISION_FP32);
    uint64_t steps = 160;
    for (uint64_t step = 1; step <= steps; step++) {
        stream(table, step);
        if (_i == 2 && step == STREAM_ROWS / STREAM_BATCH) {
            table_limit_growth(table, GROWTH_SLIGHT);
        }
    }
    ck_assert_uint_le(table_bytes(table), 2 * STREAM_ROWS * (table->store.row_bytes + 12));
    struct table_losses losses = table_losses(table);
    ck_assert_uint_eq(_i == 0 ? losses.expired : losses.evicted,
                      steps * STREAM_BATCH - table_row_count(table));
    ck_assert_uint_eq(_i == 0 ? losses.evicted : losses.expired, 0);
    table_destroy(table);
}
END_TEST

struct streams {
    struct table *table;
    _Atomic uint64_t step;
    atomic_bool should_stop;
};

static void *keep_streaming(void *context)
{
    struct streams *streams = context;
    while (!streams->should_stop) {
        stream(streams->table, ++streams->step);
    }
    return NULL;
}

/* The sum of a hash of each row. */
static uint64_t read_out(struct snapshot *snapshot)
{
    struct error err;
    struct buffer block = {0};
    uint64_t sum = 0;
    while (snapshot_read(snapshot, &block, &err) == STATUS_OK) {
        for (size_t at = 0; at < block.size; at += sizeof(struct row) + sizeof(float)) {
            const struct row *row = (const struct row *)(block.data + at);
            ASSERT(row->values[0] == (float)(row->id % 251));
            sum += hash_draw(row->id, row->step);
        }
    }
    buffer_fini(&block);
    snapshot_destroy(snapshot);
    return sum;
}

START_TEST(a_snapshot_holds_still_while_threads_replace_its_rows)
{
    struct streams streams = {.table = stream_table(45, STREAM_ROWS, _i)};
    while (streams.step < 60) {
        stream(streams.table, ++streams.step);
    }
    for (uint64_t head_start = 0; head_start < 60; head_start += 25) {
        uint64_t expected = read_out(snapshot_create(streams.table));
        struct snapshot *snapshot = snapshot_create(streams.table);
        uint64_t until = streams.step + head_start;
        pthread_t threads[2];
        streams.should_stop = false;
        for (size_t i = 0; i < COUNT_OF(threads); i++) {
            ck_assert_int_eq(pthread_create(&threads[i], NULL, keep_streaming, &streams), 0);
        }
        while (streams.step < until) {
            stream(streams.table, ++streams.step);
        }
        uint64_t found = read_out(snapshot);
        streams.should_stop = true;
        for (size_t i = 0; i < COUNT_OF(threads); i++) {
            pthread_join(threads[i], NULL);
        }
        ck_assert(found == expected && found != 0);
        ck_assert_uint_le(table_row_count(streams.table), STREAM_ROWS);
    }
    table_destroy(streams.table);
}
END_TEST

START_TEST(a_schema_with_impossible_limits_is_refused)
{
    struct error err;
    static const struct table_spec wrong[] = {
        {.dim = 1, .precision = PRECISION_COUNT},
        {.dim = NARROW_DIM_MAX + 1, .precision = PRECISION_FP16},
        {.dim = 1, .ttl = TTL_MAX + 1},
        {.dim = 1, .max_rows = PARTITION_COUNT - 1},
        {.dim = 1, .dense = 1, .ttl = 1},
        {.dim = 1, .dense = 1, .precision = PRECISION_BF16},
        {.dim = 1, .admit_after = 2},
        {.dim = 1, .counts_for = 1},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        struct table_spec spec = wrong[i];
        spec.name[0] = 't';
        spec.optimizer.lr = 1;
        ck_assert_int_eq(schema_check(&(struct schema){&spec, 1}, &err), STATUS_INVALID);
        ASSERT_CONTAINS(err.message, "table 't'");
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, a_table_and_its_increments_follow_the_rules, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, a_stream_of_new_ids_reuses_the_rows_of_the_old, 0, 3);
    tcase_add_loop_test(tests, a_snapshot_holds_still_while_threads_replace_its_rows,
                        PRECISION_FP32, PRECISION_FP16 + 1);
    tcase_add_test(tests, a_schema_with_impossible_limits_is_refused);
}
