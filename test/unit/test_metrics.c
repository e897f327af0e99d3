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
    ck_assert(metrics_add(&metrics, logits, labels, NULL, 20));
    ck_assert_double_eq(metrics_auc(&metrics), count_pairs(20));
    ck_assert(metrics_add(&metrics, logits + 20, labels + 20, NULL, ROWS - 20));
    ck_assert_double_eq(metrics_auc(&metrics), count_pairs(ROWS));
    metrics_fini(&metrics);
}
END_TEST

START_TEST(logloss_follows_its_formula_however_the_rows_are_split)
{
    draw_rows(0);
    struct metrics whole = {0}, parts = {0};
    ck_assert(metrics_add(&whole, logits, labels, NULL, ROWS));
    ck_assert(metrics_add(&parts, logits + 777, labels + 777, NULL, ROWS - 777));
    ck_assert(metrics_add(&parts, logits, labels, NULL, 777));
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

START_TEST(a_rate_with_a_weight_counts_as_its_impressions)
{
    draw_rows(_i);
    struct metrics rates = {0}, impressions = {0};
    struct auc_histogram rate_bins = {0}, impression_bins = {0};
    for (size_t row = 0; row < ROWS; row++) {
        unsigned shown = (1U << hash_draw(3, row) % 4) / 2; /* 0, 1, 2 or 4. */
        uint64_t clicked = hash_draw(4, row) % (shown + 1);
        float weight = (float)shown;
        float rate = shown == 0 ? 1 : (float)clicked / weight;
        float score = 1 / (1 + expf(-logits[row]));
        ck_assert(metrics_add(&rates, &logits[row], &rate, &weight, 1));
        auc_histogram_add(&rate_bins, &score, &rate, 1, &weight, 1);
        for (size_t i = 0; i < shown; i++) {
            float label = i < clicked ? 1 : 0;
            ck_assert(metrics_add(&impressions, &logits[row], &label, NULL, 1));
            auc_histogram_add(&impression_bins, &score, &label, 1, NULL, 1);
        }
    }
    ck_assert_double_eq(metrics_auc(&rates), metrics_auc(&impressions));
    ck_assert_double_eq(metrics_logloss(&rates), metrics_logloss(&impressions));
    ck_assert_double_eq(auc_histogram_value(&rate_bins), auc_histogram_value(&impression_bins));
    metrics_fini(&rates);
    metrics_fini(&impressions);
}
END_TEST

START_TEST(undefined_figures_are_nan)
{
    struct metrics metrics = {0};
    ck_assert(isnan(metrics_auc(&metrics)) && isnan(metrics_logloss(&metrics)));
    ck_assert(metrics_add(&metrics, &(float){-1000}, &(float){1}, NULL, 1));
    ck_assert(isnan(metrics_auc(&metrics)));
    ck_assert_double_eq(metrics_logloss(&metrics), 1000);
    ck_assert(metrics_add(&metrics, &(float){-INFINITY}, &(float){0}, NULL, 1));
    ck_assert_double_eq(metrics_auc(&metrics), 1);
    ck_assert(metrics_add(&metrics, &(float){-NAN}, &(float){0}, NULL, 1));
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
    auc_histogram_add(&histogram, scores, labels, 1, NULL, ROWS);
    ck_assert_double_eq_tol(auc_histogram_value(&histogram), count_pairs(ROWS), 0.002);
}
END_TEST

START_TEST(the_histogram_takes_any_score)
{
    struct auc_histogram histogram = {0};
    auc_histogram_add(&histogram, (float[]){0, NAN, -1, 1, INFINITY}, (float[]){0, 0, 0, 1, 1}, 1,
                      NULL, 5);
    ck_assert_double_eq(auc_histogram_value(&histogram), 1);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, auc_equals_a_count_of_all_pairs, 0, 3);
    tcase_add_test(tests, logloss_follows_its_formula_however_the_rows_are_split);
    tcase_add_loop_test(tests, a_rate_with_a_weight_counts_as_its_impressions, 0, 3);
    tcase_add_test(tests, undefined_figures_are_nan);
    tcase_add_loop_test(tests, the_histogram_comes_close_for_common_and_rare_clicks, 0, 2);
    tcase_add_test(tests, the_histogram_takes_any_score);
}
