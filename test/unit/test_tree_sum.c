/* tree_sum.c and dense_sum.c give the bits of a plain recursive tree, whoever sums which leaves. */
#include "common/base/hash.h"
#include "test/unit/unit.h"
#include "trainer/run/workers/dense_sum.h"

#include <math.h>

enum {
    LEAVES_MAX = 100,
    ROOT_SPAN = 128,
    IDS = 90, /* More than the first slots hold. */
    WIDTH = 7,
    GROUPINGS = 20
};

static const size_t leaf_counts[] = {1, 2, 3, 7, 16, 37, 64, 65, LEAVES_MAX};

static struct error err;
static uint64_t seed, draws;
static size_t leaves;
static bool has[LEAVES_MAX][IDS];
static float values[LEAVES_MAX][IDS][WIDTH];

static size_t draw(size_t bound)
{
    return hash_draw(seed, draws++) % bound;
}

/* Sizes far apart, so that another order gives other bits. Ids range from common to rare. */
static void fill(size_t count)
{
    seed = leaves = count;
    for (size_t leaf = 0; leaf < leaves; leaf++) {
        for (size_t id = 0; id < IDS; id++) {
            has[leaf][id] = draw(1 + id * id / 50) == 0;
            for (size_t i = 0; i < WIDTH; i++) {
                values[leaf][id][i] = ldexpf((float)draw(1 << 24) - 0x1p23F, (int)draw(12) - 30);
            }
        }
    }
}

/* False if no leaf under the node has the id. */
static bool plain_sum(size_t first, size_t span, size_t id, float *sum)
{
    if (span == 1) {
        return first < leaves && has[first][id] &&
               memcpy(sum, values[first][id], sizeof(float[WIDTH]));
    }
    float right[WIDTH];
    bool has_left = plain_sum(first, span / 2, id, sum);
    bool has_right = plain_sum(first + span / 2, span / 2, id, right);
    for (size_t i = 0; has_right && i < WIDTH; i++) {
        sum[i] = has_left ? sum[i] + right[i] : right[i];
    }
    return has_left || has_right;
}

/* Where the run of leaves that starts at `first` ends. Grouping 0 has one run. */
static size_t end_of_run(size_t first, size_t grouping)
{
    return grouping == 0 ? leaves : first + 1 + draw(MIN_OF(leaves - first, grouping * 3));
}

static struct rows sum_subtree(struct tree_sum *sum, size_t first, size_t span)
{
    ASSERT_OK(tree_sum_reset(sum, WIDTH, 0, &err));
    for (size_t leaf = first; leaf < first + span; leaf++) {
        for (uint64_t id = 0; id < IDS; id++) {
            uint32_t number = 0;
            struct rows row = {&id, values[leaf][id], has[leaf][id]};
            ASSERT(tree_sum_add(sum, leaf - first, &row, &number, &err) == STATUS_OK);
            ASSERT(row.count == 0 || tree_sum_ids(sum)[number] == id);
        }
    }
    struct rows result;
    ASSERT_OK(tree_sum_result(sum, &result, &err));
    return result;
}

/* Trainers sum the subtrees of their runs, and each part of a server goes on from those. */
START_TEST(any_grouping_of_rows_gives_the_plain_trees_bits)
{
    fill(leaf_counts[_i]);
    static struct tree_sum subtrees[LEAVES_MAX], parts[3];
    for (size_t grouping = 0; grouping < GROUPINGS; grouping++) {
        size_t part_count = 1 + grouping % COUNT_OF(parts);
        for (size_t part = 0; part < part_count; part++) {
            parts[part].part = part;
            parts[part].parts = (struct division){part_count, grouping % 2};
            ASSERT_OK(tree_sum_reset(&parts[part], WIDTH, 0, &err));
        }
        for (size_t first = 0, end = 0, span; first < leaves; first += span) {
            end = first == end ? end_of_run(first, grouping) : end;
            span = tree_span(first, end, leaves);
            ck_assert(span > 0 && first + span <= end && (grouping > 0 || span == leaves));
            struct rows rows = sum_subtree(&subtrees[first], first, span);
            for (size_t part = 0; part < part_count; part++) {
                ASSERT_OK(tree_sum_add(&parts[part], first, &rows, NULL, &err));
            }
        }
        const float *found[IDS] = {0};
        for (size_t part = 0; part < part_count; part++) {
            struct rows result;
            ASSERT_OK(tree_sum_result(&parts[part], &result, &err));
            for (size_t i = 0; i < result.count; i++) {
                ck_assert_ptr_null(found[result.ids[i]]);
                found[result.ids[i]] = result.values + i * WIDTH;
            }
        }
        for (size_t id = 0; id < IDS; id++) {
            float expected[WIDTH];
            ck_assert(plain_sum(0, ROOT_SPAN, id, expected) == (found[id] != NULL));
            if (found[id] != NULL) {
                ck_assert_mem_eq(found[id], expected, sizeof expected);
            }
        }
    }
    for (size_t i = 0; i < LEAVES_MAX; i++) {
        tree_sum_fini(&subtrees[i]);
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        tree_sum_fini(&parts[i]);
    }
}
END_TEST

/* Each thread has one gradient, which its next slice overwrites, as a device does. */
START_TEST(any_grouping_of_dense_gradients_gives_the_plain_trees_bits)
{
    fill(leaf_counts[_i]);
    static struct dense_sum threads[LEAVES_MAX];
    static float gradients[LEAVES_MAX][WIDTH];
    for (size_t grouping = 0; grouping < GROUPINGS; grouping++) {
        size_t id = grouping % 2 * grouping; /* Id 0 is in every leaf. */
        struct tree_term terms[LEAVES_MAX];
        size_t count = 0;
        for (size_t leaf = 0, thread = 0; leaf < leaves; thread++) {
            struct dense_sum *sum = &threads[thread];
            sum->floats = WIDTH;
            sum->count = 0;
            for (size_t end = end_of_run(leaf, grouping); leaf < end; leaf++) {
                ASSERT_OK(dense_sum_keep(sum, &err));
                memcpy(gradients[thread], values[leaf][id], sizeof gradients[0]);
                dense_sum_add(sum, leaf, has[leaf][id] ? gradients[thread] : NULL);
            }
            for (size_t i = 0; i < sum->count; i++) {
                if (sum->terms[i].values != NULL) {
                    terms[count++] = sum->terms[i];
                }
            }
        }
        float expected[WIDTH], total[WIDTH], scratch[TREE_DEPTH_MAX * WIDTH];
        ck_assert(plain_sum(0, ROOT_SPAN, id, expected) == (count > 0));
        if (count > 0) {
            tree_add_vectors(terms, count, WIDTH, scratch, total);
            ck_assert_mem_eq(total, expected, sizeof expected);
        }
    }
    for (size_t i = 0; i < LEAVES_MAX; i++) {
        dense_sum_fini(&threads[i]);
    }
}
END_TEST

static double weight_of(size_t leaf)
{
    return fabs(values[leaf][0][0] / 3.0);
}

static double plain_weight(size_t first, size_t span)
{
    if (span == 1) {
        return first < leaves ? weight_of(first) : 0;
    }
    return plain_weight(first, span / 2) + plain_weight(first + span / 2, span / 2);
}

START_TEST(any_grouping_of_weights_gives_the_plain_trees_bits)
{
    fill(leaf_counts[_i]);
    for (size_t grouping = 0; grouping < GROUPINGS; grouping++) {
        struct weight_sum total = {0};
        for (size_t first = 0, end = 0, span; first < leaves; first += span) {
            end = first == end ? end_of_run(first, grouping) : end;
            span = tree_span(first, end, leaves);
            struct weight_sum subtree = {0};
            for (size_t i = 0; i < span; i++) {
                weight_sum_add(&subtree, i, weight_of(first + i));
            }
            weight_sum_add(&total, first, weight_sum_total(&subtree));
        }
        ck_assert(weight_sum_total(&total) == plain_weight(0, ROOT_SPAN));
    }
}
END_TEST

/* As the sends of libsherd's clients are. In a tree, these four would give 2^24 + 2. */
START_TEST(rows_of_one_leaf_are_added_in_their_order)
{
    const uint64_t ids[] = {5, 5, 5, 5};
    float terms[] = {0x1p24F, 1, 1, 1};
    struct tree_sum sum = {0};
    struct rows result;
    ASSERT_OK(tree_sum_reset(&sum, 1, 0, &err));
    ASSERT_OK(tree_sum_add(&sum, 0, &(struct rows){ids, terms, COUNT_OF(ids)}, NULL, &err));
    ASSERT_OK(tree_sum_result(&sum, &result, &err));
    ck_assert(result.count == 1 && result.values[0] == 0x1p24F);
    tree_sum_fini(&sum);
}
END_TEST

void unit_register(TCase *tests)
{
    int counts = COUNT_OF(leaf_counts);
    tcase_add_loop_test(tests, any_grouping_of_rows_gives_the_plain_trees_bits, 0, counts);
    tcase_add_loop_test(tests, any_grouping_of_dense_gradients_gives_the_plain_trees_bits, 0,
                        counts);
    tcase_add_loop_test(tests, any_grouping_of_weights_gives_the_plain_trees_bits, 0, counts);
    tcase_add_test(tests, rows_of_one_leaf_are_added_in_their_order);
}
