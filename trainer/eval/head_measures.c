#include "trainer/eval/head_measures.h"

const char *measure_name(enum measure measure)
{
    static const char *const names[MEASURE_COUNT] = {
        "auc",        "logloss",          "rmse",          "calibration",
        "group_auc",  "constant_logloss", "constant_rmse", "recall_at_10",
        "ndcg_at_10", "recall_at_50",     "ndcg_at_50"};
    return names[measure];
}

const char *measure_title(enum measure measure)
{
    static const char *const titles[MEASURE_COUNT] = {"AUC",
                                                      "logloss",
                                                      "RMSE",
                                                      "calibration",
                                                      "group AUC",
                                                      "a constant's logloss",
                                                      "a constant's RMSE",
                                                      "recall@10",
                                                      "NDCG@10",
                                                      "recall@50",
                                                      "NDCG@50"};
    return titles[measure];
}

bool measure_is_loss(enum measure measure)
{
    return measure == MEASURE_LOGLOSS || measure == MEASURE_RMSE;
}

double measure_decline(enum measure measure, double before, double after)
{
    return measure_is_loss(measure) ? after - before : before - after;
}

enum measure head_loss(const struct head_measures *head)
{
    return head->has[MEASURE_RMSE] ? MEASURE_RMSE : MEASURE_LOGLOSS;
}

double head_constant_loss(const struct head_measures *head)
{
    return head->values[head->has[MEASURE_RMSE] ? MEASURE_CONSTANT_RMSE : MEASURE_CONSTANT_LOGLOSS];
}
