#include "common/base/thread.h"
#include "common/table/dense.h"
#include "common/table/snapshot.h"
#include "common/table/tree_sum.h"
#include "common/table/writes.h"
#include "test/unit/unit.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    DIM = 5,
    UNIVERSE = 30000,
    GROUP = 100
};

static struct table_spec spec_with(enum optimizer_type type)
{
    return (struct table_spec){.name = "t",
                               .dim = DIM,
                               .random_dim = DIM - 1,
                               .init_range = 0.01,
                               .seed = 7,
                               .optimizer = {type, 0.1, 1e-8, 0.9, 0.999, .l1 = 0.05, .l2 = 0.5}};
}

/* Covers id 0, and ids that differ only in their top bits. */
static uint64_t id_of(size_t index)
{
    return index % 2 == 0 ? index : (uint64_t)index << 48;
}

struct plain_row {
    bool present;
    int steps;
    double weights[DIM], first[DIM], second[DIM];
};

static void plain_update(struct plain_row *row, enum optimizer_type type, const float *gradient)
{
    row->present = true;
    row->steps++;
    for (size_t j = 0; j < DIM && type == OPTIMIZER_ROWWISE_ADAGRAD; j++) {
        row->second[0] += pow(gradient[j] * 0.5, 2) / DIM;
    }
    for (size_t j = 0; j < DIM; j++) {
        double g = gradient[j] * 0.5;
        if (type == OPTIMIZER_SGD) {
            row->weights[j] -= 0.1 * g;
        } else if (type == OPTIMIZER_ADAGRAD) {
            row->second[j] += g * g;
            row->weights[j] -= 0.1 * g / (sqrt(row->second[j]) + 1e-8);
        } else if (type == OPTIMIZER_ROWWISE_ADAGRAD) {
            row->weights[j] -= 0.1 * g / (sqrt(row->second[0]) + 1e-8);
        } else if (type == OPTIMIZER_FTRL) {
            /* As McMahan and others give it, with beta 0. */
            double sigma = (sqrt(row->second[j] + g * g) - sqrt(row->second[j])) / 0.1;
            double z = row->first[j] += g - sigma * row->weights[j];
            row->second[j] += g * g;
            row->weights[j] =
                fabs(z) <= 0.05 ? 0 : (copysign(0.05, z) - z) / (sqrt(row->second[j]) / 0.1 + 0.5);
        } else {
            row->first[j] = 0.9 * row->first[j] + 0.1 * g;
            row->second[j] = 0.999 * row->second[j] + 0.001 * g * g;
            row->weights[j] -= 0.1 * row->first[j] / (1 - pow(0.9, row->steps)) /
                               (sqrt(row->second[j] / (1 - pow(0.999, row->steps))) + 1e-8);
        }
    }
}

START_TEST(table_matches_a_plain_model_under_random_operations)
{
    struct error err;
    struct table_spec spec = spec_with(_i);
    struct table *table = table_create(&spec);
    struct plain_row *plain = calloc(UNIVERSE, sizeof *plain);
    for (size_t i = 0; i < UNIVERSE; i++) {
        uint64_t key = hash_draw(hash_draw(7, hash_name("t")), id_of(i));
        for (size_t j = 0; j < DIM - 1; j++) {
            plain[i].weights[j] = 0.01 * hash_signed_unit(hash_draw(key, j));
        }
    }
    uint64_t draws = 0;
    size_t wrong = 0;
    for (int round = 0; round < 3000; round++) {
        size_t picks[GROUP];
        uint64_t ids[GROUP];
        float values[GROUP][DIM];
        struct rows rows = {ids, values[0], hash_draw(_i, draws++) % GROUP};
        for (size_t i = 0; i < rows.count; i++) {
            picks[i] = hash_draw(_i, draws++) % UNIVERSE;
            ids[i] = id_of(picks[i]);
            for (size_t j = 0; j < DIM; j++) {
                values[i][j] = hash_signed_unit(hash_draw(_i, draws++));
            }
        }
        uint64_t action = hash_draw(_i, draws++) % 3;
        if (action == 0) {
            ASSERT_OK(table_write(table, &(struct table_update){.scale = 0.5F}, &rows, &err));
            for (size_t i = 0; i < rows.count; i++) {
                plain_update(&plain[picks[i]], _i, values[i]);
            }
            continue;
        }
        table_read(table, action == 1 ? READ_TRAINING : READ_SERVING, &rows);
        for (size_t i = 0; i < rows.count * DIM; i++) {
            const struct plain_row *row = &plain[picks[i / DIM]];
            double expected = action == 1 || row->present ? row->weights[i % DIM] : 0;
            wrong += !(fabs(values[i / DIM][i % DIM] - expected) < 1e-5);
        }
    }
    size_t present = 0;
    for (size_t i = 0; i < UNIVERSE; i++) {
        present += plain[i].present;
    }
    ck_assert_uint_eq(wrong, 0);
    ck_assert_uint_eq(table_row_count(table), present);
    table_destroy(table);
    free(plain);
}
END_TEST

static void compare_with_scalar(const struct optimizer *optimizer, size_t dim, enum cpu_level level)
{
    enum {
        DIM_MAX = 67
    };
    float wide[3 * DIM_MAX + 1] = {0};
    float narrow[DIM_MAX][4] = {{0}};
    struct updater vector;
    struct updater scalar;
    updater_init(&vector, optimizer, dim, 1.0F / 3, level);
    updater_init(&scalar, optimizer, 1, 1.0F / 3, CPU_PORTABLE);
    for (size_t step = 0; step < 20; step++) {
        float gradient[DIM_MAX];
        for (size_t j = 0; j < dim; j++) {
            gradient[j] = ldexpf(hash_signed_unit(hash_draw(step, j)), -(int)j);
            updater_apply(&scalar, narrow[j], &gradient[j]);
        }
        updater_apply(&vector, wide, gradient);
    }
    for (size_t j = 0; j < dim; j++) {
        ck_assert_float_eq(wide[j], narrow[j][0]);
    }
}

START_TEST(every_instruction_set_and_width_gives_the_same_bits)
{
    static const size_t dims[] = {1, 8, 9, 15, 16, 67};
    struct optimizer optimizer = spec_with(_i).optimizer;
    for (enum cpu_level level = CPU_PORTABLE; level <= cpu_level(); level++) {
        for (size_t i = 0; i < COUNT_OF(dims); i++) {
            compare_with_scalar(&optimizer, dims[i], level);
        }
    }
}
END_TEST

/* Longer than what is sorted at once, and full of repeats, whose order matters to Adagrad. */
START_TEST(a_long_request_equals_its_ids_one_by_one)
{
    enum {
        COUNT = 20000
    };
    static uint64_t ids[COUNT];
    static float gradients[COUNT][DIM];
    static float rows[2][COUNT][DIM];
    struct table_spec spec = spec_with(OPTIMIZER_ADAGRAD);
    struct table *tables[] = {table_create(&spec), table_create(&spec)};
    const struct table_update update = {.kind = WRITE_GRADIENT, .step = 1, .scale = 1};
    struct error err;
    size_t failures = 0;
    for (size_t i = 0; i < COUNT; i++) {
        ids[i] = id_of(hash_draw(1, i) % 3000);
        for (size_t j = 0; j < DIM; j++) {
            gradients[i][j] = hash_signed_unit(hash_draw(i, j));
        }
        failures += table_write(tables[0], &update, &(struct rows){&ids[i], gradients[i], 1},
                                &err) != STATUS_OK;
    }
    for (size_t i = 0; i < COUNT; i++) {
        table_read(tables[0], READ_TRAINING, &(struct rows){&ids[i], rows[0][i], 1});
    }
    failures += table_write(tables[1], &update, &(struct rows){ids, (float *)gradients, COUNT},
                            &err) != STATUS_OK;
    table_read(tables[1], READ_TRAINING, &(struct rows){ids, (float *)rows[1], COUNT});
    ck_assert_uint_eq(failures, 0);
    ck_assert_mem_eq(rows[0], rows[1], sizeof rows[0]);
    table_destroy(tables[0]);
    table_destroy(tables[1]);
}
END_TEST

START_TEST(the_largest_sound_gradient_leaves_rows_finite)
{
    struct optimizer optimizer = spec_with(_i).optimizer;
    struct updater updater;
    updater_init(&updater, &optimizer, 1, 1, cpu_level());
    float row[4] = {0};
    float largest = 1e18F;
    for (int i = 0; i < 5000; i++) {
        updater_apply(&updater, row, &largest);
    }
    ck_assert(floats_are_finite(row, 4));
    ck_assert(gradient_is_sound(&largest, 1));
    ck_assert(!gradient_is_sound((float[]){0, 2e18F}, 2));
    ck_assert(!gradient_is_sound((float[]){NAN, 0}, 2));
}
END_TEST

START_TEST(the_rate_climbs_and_then_falls)
{
    struct optimizer linear = {
        .lr = 1, .warmup_steps = 4, .decay = DECAY_LINEAR, .decay_steps = 12, .final_lr = 0.2};
    struct optimizer cosine = linear;
    cosine.decay = DECAY_COSINE;
    ck_assert_double_eq(optimizer_rate(&linear, 1), 0.25);
    ck_assert_double_eq(optimizer_rate(&linear, 4), 1);
    ck_assert_double_eq_tol(optimizer_rate(&linear, 7), 0.8, 1e-9);
    ck_assert_double_eq_tol(optimizer_rate(&cosine, 8), 0.8, 1e-7);
    ck_assert_double_eq(optimizer_rate(&cosine, 16), 0.2);
    ck_assert_double_eq(optimizer_rate(&linear, 1000), 0.2);
    struct optimizer slow = {.lr = 1, .decay = DECAY_COSINE, .decay_steps = 1000};
    for (uint64_t step = 0; step <= slow.decay_steps; step++) {
        ck_assert_double_eq(optimizer_rate(&slow, step),
                            (float)((1 + cos(M_PI * ((double)step / 1000))) / 2));
    }
}
END_TEST

/* Adds 1 to every weight of ids [first, first + count). */
static void bump(struct table *table, uint64_t first, size_t count)
{
    struct error err;
    uint64_t ids[GROUP];
    float gradient[GROUP * DIM];
    for (size_t i = 0; i < count * DIM; i++) {
        ids[i / DIM] = first + i / DIM;
        gradient[i] = -1;
    }
    struct rows rows = {ids, gradient, count};
    ASSERT(table_write(table, &(struct table_update){.scale = 1}, &rows, &err) == STATUS_OK);
}

static struct table *counting_table(void)
{
    return table_create(&(struct table_spec){.name = "t", .dim = DIM, .optimizer = {.lr = 1}});
}

START_TEST(bookkeeping_takes_at_most_24_bytes_a_row)
{
    struct table *table = counting_table();
    for (uint64_t rows = 0; rows < 1500000;) {
        bump(table, rows, GROUP);
        rows += GROUP;
        if (rows >= 20000 && rows % 5000 == 0) {
            ck_assert_uint_le(table_bytes(table), rows * (DIM * sizeof(float) + 24));
        }
    }
    table_clear(table);
    bump(table, 5, 1);
    ck_assert_uint_eq(table_row_count(table), 1);
    table_destroy(table);
}
END_TEST

static void *bump_universe_twice(void *table)
{
    for (uint64_t first = 0; first < 4 * (uint64_t)UNIVERSE; first += GROUP) {
        bump(table, first % (2 * (uint64_t)UNIVERSE), GROUP);
    }
    return NULL;
}

START_TEST(a_snapshot_holds_still_while_threads_write_and_add_rows)
{
    struct error err;
    struct table *table = counting_table();
    for (uint64_t first = 0; first < UNIVERSE; first += GROUP) {
        bump(table, first, GROUP);
    }
    struct snapshot *snapshot = snapshot_create(table);
    bump(table, 0, 3);
    ck_assert_uint_eq(snapshot_backlog_bytes(snapshot),
                      3 * (sizeof(struct row) + sizeof(float[DIM])));
    struct thread writers[3] = {0};
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        ASSERT_OK(thread_start(&writers[i], "writer", bump_universe_twice, table, &err));
    }
    static int seen[UNIVERSE];
    struct buffer block = {0};
    size_t wrong = 0;
    while (snapshot_read(snapshot, &block, &err) == STATUS_OK) {
        for (size_t at = 0; at < block.size; at += sizeof(struct row) + sizeof(float[DIM])) {
            const struct row *row = (const struct row *)(block.data + at);
            wrong += row->id >= UNIVERSE || row->values[0] != 1 || row->values[DIM - 1] != 1;
            seen[row->id % UNIVERSE]++;
        }
    }
    snapshot_destroy(snapshot);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        thread_join(&writers[i]);
    }
    for (uint64_t id = 3; id < 2 * (uint64_t)UNIVERSE; id++) {
        float values[DIM];
        table_read(table, READ_SERVING, &(struct rows){&id, values, 1});
        wrong += values[0] != (id < UNIVERSE ? 7.0F : 6.0F) || seen[id % UNIVERSE] != 1;
    }
    ck_assert_uint_eq(wrong, 0);
    buffer_fini(&block);
    table_destroy(table);
}
END_TEST

START_TEST(first_values_never_replace_a_row_and_trades_add_to_it)
{
    struct error err;
    struct table *table = table_create(&(struct table_spec){
        .name = "t", .dim = 1, .optimizer = {OPTIMIZER_ADAGRAD, 1, .epsilon = 1}});
    uint64_t id = 0;
    float whole[2];
    struct table_update first = {.kind = WRITE_FIRST};
    ASSERT_OK(table_write(table, &first, &(struct rows){&id, (float[]){3}, 1}, &err));
    ASSERT_OK(table_write(table, &first, &(struct rows){&id, (float[]){9}, 1}, &err));
    /* Two trainers read the row at step 0. The first has it to itself; the second does not. */
    struct table_update trade = {.kind = WRITE_TRADE, .scale = 0.5F, .step = 1};
    ASSERT_OK(table_write(table, &trade, &(struct rows){&id, (float[]){4, 7}, 1}, &err));
    ASSERT_OK(table_write(table, &trade, &(struct rows){&id, (float[]){4, 8}, 1}, &err));
    table_read(table, READ_WHOLE, &(struct rows){&id, whole, 1});
    ck_assert_float_eq(whole[0], 3 + 4 + 2);
    ck_assert_float_eq(whole[1], 8);
    table_destroy(table);
}
END_TEST

START_TEST(trades_of_a_running_variance_keep_it_positive)
{
    struct error err;
    struct table *table = table_create(
        &(struct table_spec){.name = "t", .dim = 1, .averaged = 1, .optimizer = {.lr = 1}});
    uint64_t id = 0;
    float variance;
    ASSERT_OK(table_write(table, &(struct table_update){.kind = WRITE_FIRST},
                          &(struct rows){&id, (float[]){1}, 1}, &err));
    struct table_update trade = {.kind = WRITE_TRADE, .scale = 0.5F, .step = 1};
    ASSERT_OK(table_write(table, &trade, &(struct rows){&id, (float[]){0.25F}, 1}, &err));
    ASSERT_OK(table_write(table, &trade, &(struct rows){&id, (float[]){0.125F}, 1}, &err));
    table_read(table, READ_TRAINING, &(struct rows){&id, &variance, 1});
    ck_assert_float_eq(variance, 0.1875F);
    table_destroy(table);
}
END_TEST

START_TEST(a_fading_sum_forgets_by_the_steps_since_its_last_update)
{
    struct error err;
    struct table *table = table_create(
        &(struct table_spec){.name = "t", .dim = 1, .fade_steps = 8, .optimizer = {.lr = 1}});
    static const struct {
        enum table_write kind;
        uint64_t step;
        float given, sum;
    } updates[] = {{WRITE_GRADIENT, 100, -6, 6},
                   {WRITE_GRADIENT, 104, -1, 5},
                   {WRITE_GRADIENT, 103, -1, 6},
                   {WRITE_TRADE, 119, 2, 4}};
    uint64_t id = 7;
    for (size_t i = 0; i < COUNT_OF(updates); i++) {
        struct table_update update = {.kind = updates[i].kind, .scale = 1, .step = updates[i].step};
        float value = updates[i].given;
        ASSERT_OK(table_write(table, &update, &(struct rows){&id, &value, 1}, &err));
        table_read(table, READ_TRAINING, &(struct rows){&id, &value, 1});
        ck_assert_float_eq(value, updates[i].sum);
    }
    table_destroy(table);
}
END_TEST

START_TEST(merge_adds_in_the_order_given)
{
    struct error err;
    struct tree_sum merge = {0};
    float first[] = {1e8F, 2}, last[] = {-1e8F, 3}, one = 1;
    ASSERT_OK(tree_sum_reset(&merge, 1, 0, &err));
    ASSERT_OK(tree_sum_add(&merge, 0, &(struct rows){(uint64_t[]){9, 0}, first, 2}, NULL, &err));
    for (uint64_t id = 10; id < 1000; id++) {
        ASSERT_OK(tree_sum_add(&merge, 0, &(struct rows){&id, &one, 1}, NULL, &err));
    }
    ASSERT_OK(tree_sum_add(&merge, 0, &(struct rows){(uint64_t[]){9, 0}, last, 2}, NULL, &err));
    ASSERT_OK(tree_sum_add(&merge, 0, &(struct rows){(uint64_t[]){9}, &one, 1}, NULL, &err));
    struct rows sums;
    ASSERT_OK(tree_sum_result(&merge, &sums, &err));
    ck_assert_uint_eq(sums.count, 992);
    ck_assert(sums.ids[0] == 9 && sums.values[0] == 1 && sums.ids[1] == 0 && sums.values[1] == 5);
    tree_sum_fini(&merge);
}
END_TEST

START_TEST(dense_variables_survive_the_cut_into_blocks)
{
    struct error err;
    enum {
        LONG = DENSE_BLOCK_FLOATS + 1
    };
    struct dense_layout layout = {0};
    ASSERT_OK(dense_layout_add(&layout, "a", 0, LONG, &err));
    ASSERT_OK(dense_layout_add(&layout, "b", LONG, 2, &err));
    float flat[LONG + 2];
    float back[LONG + 2];
    float blocks[3][DENSE_BLOCK_FLOATS];
    for (size_t i = 0; i < LONG + 2; i++) {
        flat[i] = (float)i + 1;
    }
    dense_to_blocks(&layout, flat, blocks[0]);
    dense_from_blocks(&layout, blocks[0], back);
    ck_assert_mem_eq(flat, back, sizeof flat);
    ck_assert(blocks[1][0] == LONG && blocks[1][1] == 0 && blocks[2][0] == LONG + 1);
    ck_assert_uint_eq(dense_rows(&layout, NULL).ids[1], hash_name("a") + 1);
    dense_layout_fini(&layout);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, table_matches_a_plain_model_under_random_operations, 0,
                        OPTIMIZER_TYPE_COUNT);
    tcase_add_loop_test(tests, every_instruction_set_and_width_gives_the_same_bits, 0,
                        OPTIMIZER_FTRL + 1);
    tcase_add_loop_test(tests, the_largest_sound_gradient_leaves_rows_finite, 0,
                        OPTIMIZER_TYPE_COUNT);
    tcase_add_test(tests, a_long_request_equals_its_ids_one_by_one);
    tcase_add_test(tests, the_rate_climbs_and_then_falls);
    tcase_add_test(tests, bookkeeping_takes_at_most_24_bytes_a_row);
    tcase_add_test(tests, a_snapshot_holds_still_while_threads_write_and_add_rows);
    tcase_add_test(tests, first_values_never_replace_a_row_and_trades_add_to_it);
    tcase_add_test(tests, trades_of_a_running_variance_keep_it_positive);
    tcase_add_test(tests, a_fading_sum_forgets_by_the_steps_since_its_last_update);
    tcase_add_test(tests, merge_adds_in_the_order_given);
    tcase_add_test(tests, dense_variables_survive_the_cut_into_blocks);
}
