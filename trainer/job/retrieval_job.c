#include "trainer/job/retrieval_job.h"

#define SASREC_DROPOUT 0.2

enum {
    RETRIEVAL_DIM = 64
};

static bool is_given(const struct job *job, const char *key)
{
    return conf_origin(job->conf, key) != NULL;
}

static enum status refuse(const struct job *job, const char *key, const char *why,
                          struct error *err)
{
    return FAIL(err, STATUS_INVALID, "%s: %s: %s", job_origin(job, key), key, why);
}

static bool has_tower_preset(const struct job_model *model)
{
    return model->type == MODEL_TWO_TOWER || model->type == MODEL_SASREC;
}

static enum status check_ranking(const struct job *job, struct error *err)
{
    static const char *const keys[] = {"model.query", "model.item_id", "model.temperature",
                                       "data.items"};
    static const char why[] = "belongs to retrieval, which needs the item's inputs in model.item";
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (is_given(job, keys[i])) {
            return refuse(job, keys[i], why, err);
        }
    }
    if (job->train.eval_metric >= EVAL_RECALL_AT_10) {
        return refuse(job, "train.eval_metric", why, err);
    }
    return STATUS_OK;
}

static enum status check_retrieval(const struct job *job, struct error *err)
{
    static const char *const keys[] = {
        "data.label",          "data.positive",     "data.negative",   "data.positive_from",
        "data.keep_negatives", "model.tasks",       "model.task",      "model.output_bias",
        "model.label_center",  "model.label_scale", "train.eval_group"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (is_given(job, keys[i])) {
            return refuse(job, keys[i],
                          "retrieval has no label, as each row is a match; remove this key, and "
                          "keep only the rows that are matches",
                          err);
        }
    }
    if (job->train.eval_metric < EVAL_RECALL_AT_10) {
        return refuse(job, "train.eval_metric",
                      "retrieval has recall_at_10, ndcg_at_10, recall_at_50 and ndcg_at_50", err);
    }
    if (job->model.layers.count > 0) {
        return STATUS_OK;
    }
    if (!has_tower_preset(&job->model)) {
        return refuse(job, "model.item", "needs model.type two_tower or sasrec", err);
    }
    if (job->model.item.count == 0 || job->model.query.count == 0) {
        return refuse(job, "model.type",
                      "retrieval needs the inputs of both towers, such as model.query: [history] "
                      "and model.item: [movie]",
                      err);
    }
    return STATUS_OK;
}

static void set_defaults(struct job *job)
{
    struct job_model *model = &job->model;
    if (!is_given(job, "model.type") && model->layers.count == 0) {
        model->type = MODEL_TWO_TOWER;
    }
    if (!is_given(job, "model.dim")) {
        model->dim = RETRIEVAL_DIM;
    }
    if (!is_given(job, "model.hidden")) {
        model->hidden.count = 0;
    }
    if (!is_given(job, "model.dropout") && model->type == MODEL_SASREC) {
        model->dropout = SASREC_DROPOUT;
    }
    if (!is_given(job, "train.eval_metric")) {
        job->train.eval_metric = EVAL_NDCG_AT_50;
    }
    job->data.labels.count = 0;
}

enum status retrieval_job_resolve(struct job *job, struct error *err)
{
    if (!job_is_retrieval(job) && !has_tower_preset(&job->model)) {
        return check_ranking(job, err);
    }
    set_defaults(job);
    return check_retrieval(job, err);
}
