#include "common/base/hash.h"
#include "test/unit/unit.h"
#include "trainer/eval/exact_search.h"

#include <math.h>
#include <stdlib.h>

enum {
    ITEMS_MAX = 1100,
    ROWS = 200,
    DIM = 5,
    HISTORY_MAX = 40
};

static uint64_t ids[ITEMS_MAX], own[ROWS], histories[ROWS * HISTORY_MAX];
static float items[ITEMS_MAX][DIM], queries[ROWS][DIM], ranks[ROWS];
static size_t starts[ROWS + 1];
static _Atomic bool stop;

/* Small whole numbers, so that every score is exact and many tie. */
static void draw(float *values, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        values[i] = roundf(6 * hash_signed_unit(hash_draw(seed, i)));
    }
}

static float score(size_t row, size_t item)
{
    float sum = 0;
    for (size_t i = 0; i < DIM; i++) {
        sum += queries[row][i] * items[item][i];
    }
    return sum;
}

static float rank_by_counting(size_t row, size_t count)
{
    size_t target = own[row] - ids[0];
    size_t rank = 1;
    for (size_t item = 0; item < count; item++) {
        bool is_left_out = item == target;
        for (size_t i = starts[row]; i < starts[row + 1]; i++) {
            is_left_out |= histories[i] == ids[item];
        }
        rank += !is_left_out && !(score(row, item) < score(row, target));
    }
    return rank > SEARCH_DEPTH || isnan(score(row, target)) ? INFINITY : (float)rank;
}

static void prepare(size_t count)
{
    draw(&items[0][0], sizeof items / sizeof(float), 1);
    draw(&queries[0][0], sizeof queries / sizeof(float), 2);
    for (size_t item = 0; item < count; item++) {
        ids[item] = 1000 + item;
    }
    for (size_t row = 0; row < ROWS; row++) {
        size_t best = hash_draw(3, row) % count;
        for (size_t tried = 0; tried < row % 60; tried++) {
            size_t other = hash_draw(row, tried) % count;
            best = score(row, other) > score(row, best) ? other : best;
        }
        own[row] = ids[best];
        starts[row + 1] = starts[row] + row % HISTORY_MAX;
        /* Some are no candidates, some come twice, and some are the row's own item. */
        for (size_t i = starts[row]; i < starts[row + 1]; i++) {
            histories[i] = i % 29 == 0 ? own[row] : 1000 + hash_draw(4, i) % (count + 5);
        }
    }
}

static enum status compute(void *context, size_t first, size_t count, const float **vectors,
                           struct error *err)
{
    (void)err;
    *(size_t *)context += count;
    *vectors = items[first];
    return STATUS_OK;
}

static size_t check_ranks_holding(size_t count, size_t blocks)
{
    struct error err;
    struct search_index index;
    size_t computed = 0;
    struct searcher searcher = {.compute = compute, .context = &computed};
    size_t bytes = blocks * SEARCH_BLOCK_ITEMS * sizeof items[0];
    size_t held = MIN_OF(count, blocks * SEARCH_BLOCK_ITEMS);
    ASSERT_OK(search_index_init(&index, ids, count, DIM, bytes, &err));
    search_index_set(&index, 0, held / 3, items[0]);
    search_index_set(&index, held / 3, held - held / 3, items[held / 3]);
    struct search_queries wanted = {ROWS, queries[0], own, histories, starts};
    ASSERT_OK(search_ranks(&index, &wanted, &searcher, &stop, ranks, &err));
    ck_assert_uint_eq(computed, count - held);
    size_t found = 0;
    for (size_t row = 0; row < ROWS; row++) {
        ck_assert_msg(ranks[row] == rank_by_counting(row, count), "row %zu", row);
        found += isfinite(ranks[row]) != 0;
    }
    search_index_fini(&index);
    searcher_fini(&searcher);
    return found;
}

static size_t check_ranks(size_t count)
{
    check_ranks_holding(count, 0);
    check_ranks_holding(count, 1);
    return check_ranks_holding(count, 3);
}

START_TEST(ranks_equal_a_count_of_the_candidates_that_score_no_less)
{
    static const size_t counts[] = {1, 49, 51, SEARCH_BLOCK_ITEMS, SEARCH_BLOCK_ITEMS + 1, 1100};
    prepare(counts[_i]);
    ck_assert_uint_gt(check_ranks(counts[_i]), ROWS / 4);
}
END_TEST

START_TEST(a_model_that_scores_all_alike_finds_nothing)
{
    prepare(ITEMS_MAX);
    memset(queries, 0, sizeof queries);
    ck_assert_uint_eq(check_ranks(ITEMS_MAX), 0);
}
END_TEST

START_TEST(a_score_that_is_no_number_counts_against_the_model)
{
    prepare(ITEMS_MAX);
    items[own[59] - ids[0]][0] = items[700][0] = NAN;
    ck_assert_uint_gt(check_ranks(ITEMS_MAX), 0);
    ck_assert(isinf(ranks[59]));
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, ranks_equal_a_count_of_the_candidates_that_score_no_less, 0, 6);
    tcase_add_test(tests, a_model_that_scores_all_alike_finds_nothing);
    tcase_add_test(tests, a_score_that_is_no_number_counts_against_the_model);
}
