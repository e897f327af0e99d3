#include "common/base/hash.h"
#include "test/unit/unit.h"
#include "trainer/eval/measures.h"

#include <math.h>

enum {
    ROWS = 3000
};

static float logits[ROWS], labels[ROWS];

/* Kind 0 is spread widely, 1 has many ties, and 2 differs only in the lowest bits. */
static void draw_rows(int kind)
{
    for (size_t row = 0; row < ROWS; row++) {
        labels[row] = hash_draw(1, row) % 3 == 0 ? 1 : 0;
        float value = 3 * hash_signed_unit(hash_draw(2, row)) + labels[row];
        logits[row] = kind == 0 ? value : kind == 1 ? roundf(value) : 1 + value * 1e-6F;
    }
}

static double count_pairs(size_t rows)
{
    double wins = 0;
    double pairs = 0;
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < rows && labels[i] == 1; j++) {
            if (labels[j] == 0) {
                wins += logits[i] > logits[j] ? 1 : logits[i] == logits[j] ? 0.5 : 0;
                pairs++;
            }
        }
    }
    return wins / pairs;
}

START_TEST(auc_equals_a_count_of_all_pairs)
{
    draw_rows(_i);
    struct metrics metrics = {0};
    ck_assert(metrics_add(&metrics, logits, labels, 20));
    ck_assert_double_eq(metrics_auc(&metrics), count_pairs(20));
    ck_assert(metrics_add(&metrics, logits + 20, labels + 20, ROWS - 20));
    ck_assert_double_eq(metrics_auc(&metrics), count_pairs(ROWS));
    metrics_fini(&metrics);
}
END_TEST

START_TEST(logloss_follows_its_formula_however_the_rows_are_split)
{
    draw_rows(0);
    struct metrics whole = {0}, parts = {0};
    ck_assert(metrics_add(&whole, logits, labels, ROWS));
    ck_assert(metrics_add(&parts, logits + 777, labels + 777, ROWS - 777));
    ck_assert(metrics_add(&parts, logits, labels, 777));
    ck_assert_uint_eq(parts.rows, ROWS);
    ck_assert_double_eq(metrics_logloss(&parts), metrics_logloss(&whole));
    ck_assert_double_eq(metrics_auc(&parts), metrics_auc(&whole));
    double sum = 0;
    for (size_t row = 0; row < ROWS; row++) {
        double score = 1 / (1 + exp(-(double)logits[row]));
        sum -= log(labels[row] == 1 ? score : 1 - score);
    }
    ck_assert_double_eq_tol(metrics_logloss(&whole), sum / ROWS, 1e-12);
    metrics_fini(&whole);
    metrics_fini(&parts);
}
END_TEST

START_TEST(undefined_figures_are_nan)
{
    struct metrics metrics = {0};
    ck_assert(isnan(metrics_auc(&metrics)) && isnan(metrics_logloss(&metrics)));
    ck_assert(metrics_add(&metrics, &(float){-1000}, &(float){1}, 1));
    ck_assert(isnan(metrics_auc(&metrics)));
    ck_assert_double_eq(metrics_logloss(&metrics), 1000);
    ck_assert(metrics_add(&metrics, &(float){-INFINITY}, &(float){0}, 1));
    ck_assert_double_eq(metrics_auc(&metrics), 1);
    ck_assert(metrics_add(&metrics, &(float){-NAN}, &(float){0}, 1));
    ck_assert(isnan(metrics_auc(&metrics)) && isnan(metrics_logloss(&metrics)));
    metrics_fini(&metrics);
}
END_TEST

START_TEST(the_histogram_comes_close_for_common_and_rare_clicks)
{
    draw_rows(0);
    float scores[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        scores[row] = 1 / (1 + expf(8.0F * (float)_i - logits[row]));
    }
    struct auc_histogram histogram = {0};
    ck_assert(isnan(auc_histogram_value(&histogram)));
    auc_histogram_add(&histogram, scores, labels, ROWS);
    ck_assert_double_eq_tol(auc_histogram_value(&histogram), count_pairs(ROWS), 0.002);
}
END_TEST

START_TEST(the_histogram_takes_any_score)
{
    struct auc_histogram histogram = {0};
    auc_histogram_add(&histogram, (float[]){0, NAN, -1, 1, INFINITY}, (float[]){0, 0, 0, 1, 1}, 5);
    ck_assert_double_eq(auc_histogram_value(&histogram), 1);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, auc_equals_a_count_of_all_pairs, 0, 3);
    tcase_add_test(tests, logloss_follows_its_formula_however_the_rows_are_split);
    tcase_add_test(tests, undefined_figures_are_nan);
    tcase_add_loop_test(tests, the_histogram_comes_close_for_common_and_rare_clicks, 0, 2);
    tcase_add_test(tests, the_histogram_takes_any_score);
}
