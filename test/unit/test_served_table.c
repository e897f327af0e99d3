/* A served table follows a table that trains, through its snapshots, and must read as that does. */
#include "common/table/eviction.h"
#include "common/table/served_table.h"
#include "common/table/snapshot.h"
#include "common/table/writes.h"
#include "test/unit/unit.h"
#include "trainer/serve/row_cache.h"

#include <math.h>

enum {
    DIM = 3,
    IDS = 60000,
    WRITTEN = 3000, /* In a step. */
    SAVES = 24,
    LAG_MAX = 3
};

static const struct table_spec specs[] = {
    {.name = "plain"},
    {.name = "expiring", .ttl = 9},
    {.name = "evicting", .max_rows = 20000, .precision = PRECISION_FP16},
    /* One step's rows evict each other. */
    {.name = "tight", .max_rows = 2048, .ttl = 4, .precision = PRECISION_BF16},
};

struct save {
    uint64_t step;
    struct buffer rows;
    struct deletion_threshold thresholds[PARTITION_COUNT];
};

static struct error err;
static struct table_spec spec;
static struct table *table;
static uint64_t step, draws;
static uint64_t ids[IDS];
static float expected[IDS * DIM], found[IDS * DIM];

static uint64_t draw(uint64_t bound)
{
    return hash_draw(7, draws++) % bound;
}

static void start(const struct table_spec *limits)
{
    spec = *limits;
    spec.dim = spec.random_dim = DIM;
    spec.init_range = 0.1;
    spec.optimizer = (struct optimizer){.type = OPTIMIZER_SGD, .lr = 0.1};
    table = table_create(&spec);
    for (size_t i = 0; i < IDS; i++) {
        ids[i] = i;
    }
}

static void train(uint64_t steps)
{
    static uint64_t written[WRITTEN];
    static float gradients[WRITTEN * DIM];
    for (uint64_t last = step + steps; step < last;) {
        for (size_t i = 0; i < WRITTEN; i++) {
            written[i] = draw(1 + draw(IDS));
            gradients[i * DIM] = (float)draw(100) / 100;
        }
        struct table_update update = {WRITE_GRADIENT, .scale = 1, .step = ++step};
        ASSERT_OK(table_write(table, &update, &(struct rows){written, gradients, WRITTEN}, &err));
        table_advance(table, step, WRITTEN);
    }
}

static void take(struct save *save, bool is_increment)
{
    struct snapshot *snapshot = snapshot_create(table);
    struct buffer block = {0};
    if (is_increment) {
        snapshot_skip_unchanged(snapshot);
    }
    save->step = step;
    buffer_clear(&save->rows);
    memcpy(save->thresholds, snapshot_thresholds(snapshot), sizeof save->thresholds);
    while (snapshot_read(snapshot, &block, &err) == STATUS_OK) {
        buffer_append(&save->rows, block.data, block.size);
    }
    buffer_fini(&block);
    snapshot_destroy(snapshot);
}

/* Returns how many rows there are. */
static uint64_t note_expected(void)
{
    table_read(table, READ_MARKED, &(struct rows){ids, expected, IDS});
    uint64_t rows = 0;
    for (size_t i = 0; i < IDS; i++) {
        rows += !isnan(expected[i * DIM]);
    }
    return rows;
}

static void assert_reads_as_expected(struct served_table *served, struct table_patch *patch)
{
    served_table_read(served, patch, &(struct rows){ids, found, IDS});
    ck_assert_msg(
        bytes_equal((struct bytes){found, sizeof found}, (struct bytes){expected, sizeof expected}),
        "table '%s' differs at step %d", spec.name, (int)step);
}

static struct table_patch *make_patch(struct served_table *served, enum patch_kind kind,
                                      const struct save *saves, size_t count, uint64_t *rows)
{
    struct table_patch *patch = table_patch_create(served, kind, step);
    while (count-- > 0) {
        ASSERT_OK(table_patch_add(patch, buffer_bytes(&saves[count].rows), &err));
        if (kind == PATCH_INCREMENTS) {
            table_patch_delete(patch, saves[count].thresholds, saves[count].step);
        }
    }
    ASSERT_OK(table_patch_finish(patch, rows, &err));
    return patch;
}

START_TEST(it_reads_as_the_trained_table_does_before_and_after_each_patch)
{
    static struct save saves[LAG_MAX];
    start(&specs[_i]);
    train(12);
    take(&saves[0], false);
    struct served_table *served = served_table_create(&spec);
    ASSERT_OK(served_table_add(served, buffer_bytes(&saves[0].rows), &err));
    note_expected();
    for (size_t round = 0; round < SAVES; round++) {
        enum patch_kind kind = round % 7 == 6 ? PATCH_WHOLE : PATCH_INCREMENTS;
        size_t count = kind == PATCH_WHOLE ? 1 : 1 + draw(LAG_MAX);
        for (size_t i = 0; i < count; i++) {
            train(1 + draw(2));
            take(&saves[i], kind == PATCH_INCREMENTS);
        }
        uint64_t rows;
        if (round % 3 == 0) { /* As if another table's file had turned out damaged. */
            table_patch_destroy(make_patch(served, kind, saves, count, &rows));
        }
        struct table_patch *patch = make_patch(served, kind, saves, count, &rows);
        assert_reads_as_expected(served, NULL);
        ck_assert_uint_eq(rows, note_expected());
        assert_reads_as_expected(served, patch);
        for (size_t tries = 0; tries <= round % 2; tries++) {
            ASSERT_OK(table_patch_apply(patch, &err));
        }
        assert_reads_as_expected(served, patch);
        table_patch_destroy(patch);
    }
    assert_reads_as_expected(served, NULL);
    /* Deleted rows give their memory to new ones. */
    ck_assert_uint_le(served_table_bytes(served), table_bytes(table));
    for (size_t i = 0; i < LAG_MAX; i++) {
        buffer_fini(&saves[i].rows);
    }
    served_table_destroy(served);
    table_destroy(table);
}
END_TEST

/* Asks for some ids as a request does, and returns how many the cache lacked. */
static size_t read_through(struct row_cache *cache, size_t first, size_t count)
{
    static size_t missing[IDS];
    memset(found, 0xff, count * DIM * sizeof *found);
    size_t lacked = row_cache_read(cache, 0, &(struct rows){ids + first, found, count}, missing);
    for (size_t i = 0; i < lacked; i++) {
        float *row = expected + (first + missing[i]) * DIM;
        memcpy(found + missing[i] * DIM, row, DIM * sizeof *row);
        row_cache_write(cache, 0, &(struct rows){ids + first + missing[i], row, 1});
    }
    ck_assert(bytes_equal((struct bytes){found, count * DIM * sizeof *found},
                          (struct bytes){expected + first * DIM, count * DIM * sizeof *found}));
    return lacked;
}

START_TEST(a_cache_keeps_to_its_size_and_to_the_ids_that_come_often)
{
    enum {
        BYTES = 100000,
        HOT = 500
    };
    start(&specs[_i]);
    train(3);
    struct file_entry file = {.rows = note_expected()};
    struct manifest manifest = {.shards = 1, .files = {&file, sizeof file}, .schema = {&spec, 1}};
    struct row_cache *cache = row_cache_create(&manifest, 1, BYTES);
    ck_assert_uint_eq(read_through(cache, 0, HOT), HOT);
    ck_assert_uint_eq(read_through(cache, 0, HOT), 0);
    ck_assert_uint_eq(read_through(cache, HOT, IDS - HOT), IDS - HOT);
    ck_assert_uint_eq(read_through(cache, 0, HOT), 0);
    struct row_cache_stats stats = row_cache_stats(cache);
    ck_assert_uint_le(stats.bytes, BYTES);
    ck_assert_uint_gt(stats.bytes, BYTES * 9 / 10);
    ck_assert_uint_eq(stats.hits, 2 * (uint64_t)HOT);
    ck_assert_uint_eq(stats.misses, IDS);
    ck_assert_uint_lt(read_through(cache, IDS - HOT, HOT), HOT / 10);
    row_cache_destroy(cache);
    table_destroy(table);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, it_reads_as_the_trained_table_does_before_and_after_each_patch, 0,
                        COUNT_OF(specs));
    tcase_add_loop_test(tests, a_cache_keeps_to_its_size_and_to_the_ids_that_come_often, 0,
                        COUNT_OF(specs));
}
