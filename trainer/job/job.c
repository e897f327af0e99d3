/* What the table of keys cannot say: defaults that depend on other values, and checks that span
 * several keys. */
#include "trainer/job/job.h"

#include "common/base/name_index.h"
#include "common/conf/format.h"
#include "common/conf/scalar.h"
#include "trainer/job/job_keys.h"
#include "trainer/job/labels.h"
#include "trainer/job/retrieval_job.h"

#include <iconv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static enum status blame(const struct job *job, const char *key, struct error *err)
{
    return FAIL_WRAP(err, STATUS_INVALID, "%s: %s", job_origin(job, key), key);
}

/* A line of its own in a job's description, since it does not change what the weights mean. */
#define LAYER_DROPOUT_KEY "model.layers.dropout"

#define FAIL_KEY(job, key, err, ...) (error_set((err), __VA_ARGS__), blame((job), (key), (err)))

static enum status resolve_name(struct job *job, struct error *err)
{
    job->is_named = job->name != NULL;
    if (job->name == NULL) {
        const char *slash = strrchr(job->path, '/');
        const char *file = slash == NULL ? job->path : slash + 1;
        const char *dot = strrchr(file, '.');
        size_t size = dot == NULL || dot == file ? strlen(file) : (size_t)(dot - file);
        job->name = conf_copy(job->conf, file, size);
        if (job->name == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    if (strlen(job->name) > JOB_NAME_BYTES_MAX) {
        return FAIL_KEY(job, "name", err, "longer than %d bytes", JOB_NAME_BYTES_MAX);
    }
    for (const char *at = job->name; *at != '\0'; at++) {
        if ((unsigned char)*at < ' ') {
            return FAIL_KEY(job, "name", err, "holds a control character");
        }
    }
    return STATUS_OK;
}

static enum status resolve_optimizer(const struct job *job, const char *key,
                                     struct optimizer *optimizer, struct error *err)
{
    if (optimizer->lr == 0) {
        optimizer->lr = optimizer->type == OPTIMIZER_SGD    ? 0.1
                        : optimizer->type == OPTIMIZER_ADAM ? 0.001
                                                            : 0.05;
    }
    const char *wrong = NULL;
    if (optimizer->type != OPTIMIZER_FTRL && (optimizer->l1 != 0 || optimizer->l2 != 0)) {
        wrong = "l1 and l2 belong to ftrl; for other optimizers use model.sparse_l2 or dense_l2";
    } else if (optimizer == &job->train.dense_optimizer &&
               optimizer->type == OPTIMIZER_ROWWISE_ADAGRAD) {
        wrong = "rowwise_adagrad is for the rows of tables; use adagrad";
    } else if (optimizer_check(optimizer, err) == STATUS_OK) {
        return STATUS_OK;
    }
    char type_key[64];
    snprintf(type_key, sizeof type_key, "%s.type", key);
    return FAIL(err, STATUS_INVALID, "%s: %s: %s", job_origin(job, type_key), key,
                wrong != NULL ? wrong : err->message);
}

static enum status check_distinct(const struct job *job, const char *key,
                                  const struct conf_strings *list, struct error *err)
{
    struct name_index names;
    enum status status = name_index_init(&names, &exact_names, list->count, err);
    for (size_t i = 0; status == STATUS_OK && i < list->count; i++) {
        const char *name = list->items[i];
        if (name_index_add(&names, (struct bytes){name, strlen(name)}, i) != i) {
            status = FAIL_KEY(job, key, err, "'%.200s' is listed twice", name);
        }
    }
    name_index_fini(&names);
    return status;
}

static enum status check_inputs(const struct job *job, const char *key,
                                const struct conf_strings *names, struct error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        if (labels_find(&job->data, names->items[i]) < job->data.labels.count) {
            return FAIL_KEY(job, key, err, "'%.200s' is the label, so it cannot be an input too",
                            names->items[i]);
        }
    }
    return check_distinct(job, key, names, err);
}

static enum status check_data(const struct job *job, struct error *err)
{
    const struct job_data *data = &job->data;
    if (data->train.count == 0) {
        return FAIL_KEY(job, "data.train", err, "required: name the files to train on");
    }
    if (data->labels.count == 0 && conf_origin(job->conf, "data.label") != NULL) {
        return FAIL_KEY(job, "data.label", err, "name at least one column");
    }
    if (data->eval.count > 0 && data->eval_fraction > 0) {
        return FAIL_KEY(job, "data.eval_fraction", err, "cannot go with data.eval; remove one");
    }
    size_t inputs = data->dense.count + data->sparse.count;
    /* With neither key given, the roles are inferred from the data. */
    bool has_roles = conf_origin(job->conf, "data.dense") != NULL ||
                     conf_origin(job->conf, "data.sparse") != NULL;
    if (inputs == 0 && data->fields.count == 0 && has_roles) {
        return FAIL(err, STATUS_INVALID,
                    "%s: the model has no inputs: list columns of categories in data.sparse, or "
                    "of numbers in data.dense",
                    job->path);
    }
    if (job->train.batch_size * inputs > JOB_BATCH_CELLS_MAX) {
        return FAIL_KEY(job, "train.batch_size", err, "must be at most %zu with %zu input columns",
                        JOB_BATCH_CELLS_MAX / inputs, inputs);
    }
    TRY(check_inputs(job, "data.dense", &data->dense, err));
    return check_inputs(job, "data.sparse", &data->sparse, err);
}

static enum status resolve_delimiter(struct job *job, struct error *err)
{
    /* What single quotes in YAML or in a shell leave of an escape. */
    static const char *const spellings[][2] = {
        {"\\t", "\t"}, {"\\001", "\001"}, {"\\x01", "\001"}, {"\\u0001", "\001"}};
    const char *given = job->data.delimiter;
    if (given != NULL && strpbrk(given, "\"\r\n") != NULL) {
        return FAIL_KEY(job, "data.delimiter", err, "cannot hold a quote or a line break");
    }
    for (size_t i = 0; given != NULL && i < COUNT_OF(spellings); i++) {
        if (strcmp(given, spellings[i][0]) == 0) {
            job->data.delimiter = spellings[i][1];
        }
    }
    return STATUS_OK;
}

static enum status check_encoding(const struct job *job, struct error *err)
{
    if (job->data.encoding == NULL) {
        return STATUS_OK;
    }
    iconv_t converter = iconv_open("UTF-8", job->data.encoding);
    if ((intptr_t)converter == -1) {
        return FAIL_KEY(job, "data.encoding", err,
                        "'%.64s' is not among those that `iconv -l` lists, such as windows-1252, "
                        "latin1 and UTF-16LE",
                        job->data.encoding);
    }
    iconv_close(converter);
    return STATUS_OK;
}

static enum status check_classes(const struct job *job, struct error *err)
{
    const struct job_data *data = &job->data;
    if (data->negative.count > 0 && data->positive.count == 0) {
        return FAIL_KEY(job, "data.negative", err, "needs data.positive");
    }
    const char *lowest = data->positive_from;
    if (lowest == NULL) {
        return STATUS_OK;
    }
    if (data->positive.count > 0) {
        return FAIL_KEY(job, "data.positive_from", err, "cannot go with data.positive; remove one");
    }
    char *end;
    if (!isfinite(strtof(lowest, &end)) || *end != '\0' || strpbrk(lowest, "xX ") != NULL) {
        return FAIL_KEY(job, "data.positive_from", err, "'%.64s' is not a number", lowest);
    }
    return STATUS_OK;
}

static enum status check_labels(const struct job *job, struct error *err)
{
    static const char *const keys_of_one[] = {"model.output_bias", "model.label_center",
                                              "model.label_scale"};
    const struct conf_strings *labels = &job->data.labels;
    if (labels->count > JOB_LABELS_MAX) {
        return FAIL_KEY(job, "data.label", err, "more than %d labels", JOB_LABELS_MAX);
    }
    TRY(check_distinct(job, "data.label", labels, err));
    if (labels_check_options(job, err) != STATUS_OK) {
        return blame(job, TASKS_KEY, err);
    }
    for (size_t i = 0; i < COUNT_OF(keys_of_one) && labels->count > 1; i++) {
        if (conf_origin(job->conf, keys_of_one[i]) != NULL) {
            return FAIL_KEY(job, keys_of_one[i], err,
                            "is for one label; with several, give it to each in model.tasks");
        }
    }
    if (job->data.keep_negatives < 1 && labels_count_binary(job) == 0) {
        return FAIL_KEY(job, "data.keep_negatives", err,
                        "needs a binary label, to tell which rows are negative");
    }
    return check_classes(job, err);
}

static bool decays_to_nothing(const struct optimizer *optimizer)
{
    return optimizer->decay != DECAY_NONE && optimizer->final_lr == 0;
}

static enum status check_watch(const struct job *job, struct error *err)
{
    const struct job_train *train = &job->train;
    const char *pattern = job->data.train.items[0];
    const struct {
        bool is_wrong;
        const char *key, *reason;
    } rules[] = {
        {job->data.train.count > 1 || strcmp(pattern, "-") == 0 || strstr(pattern, "://") != NULL,
         "data.train", "watches one local folder or glob"},
        {job->checkpoint.dir.local == NULL, "checkpoint.dir",
         "never ends, so it needs a place for its checkpoints"},
        {train->epochs > 1, "train.epochs", "trains on each file once"},
        {train->early_stopping > 0, "train.early_stopping", "runs until it is stopped"},
        {job->data.eval_fraction > 0, "data.eval_fraction",
         "does not read old files again; use data.eval"},
        {decays_to_nothing(&train->dense_optimizer), "train.dense_optimizer.decay",
         "would go on for ever at a rate of 0; set final_lr"},
        {decays_to_nothing(&train->sparse_optimizer), "train.sparse_optimizer.decay",
         "would go on for ever at a rate of 0; set final_lr"},
    };
    for (size_t i = 0; job->data.watch && i < COUNT_OF(rules); i++) {
        if (rules[i].is_wrong) {
            return FAIL_KEY(job, rules[i].key, err, "a job with data.watch %s", rules[i].reason);
        }
    }
    return STATUS_OK;
}

static enum status check_model(const struct job *job, struct error *err)
{
    static const char *const preset_keys[] = {"model.type",          "model.hidden",
                                              "model.bottom_hidden", "model.cross_layers",
                                              "model.batch_norm",    "model.dropout"};
    for (size_t i = 0; i < COUNT_OF(preset_keys) && job->model.layers.count > 0; i++) {
        if (conf_origin(job->conf, preset_keys[i]) != NULL) {
            return FAIL_KEY(job, preset_keys[i], err,
                            "belongs to the presets, and the job has model.layers; remove one");
        }
    }
    if (job->model.hidden.count > JOB_HIDDEN_LAYERS_MAX) {
        return FAIL_KEY(job, "model.hidden", err, "more than %d layers", JOB_HIDDEN_LAYERS_MAX);
    }
    if (job->model.bottom_hidden.count > JOB_HIDDEN_LAYERS_MAX) {
        return FAIL_KEY(job, "model.bottom_hidden", err, "more than %d layers",
                        JOB_HIDDEN_LAYERS_MAX);
    }
    return STATUS_OK;
}

static enum status resolve_devices(struct job *job, struct error *err)
{
    const struct conf_integers *gpus = &job->train.devices;
    if (job->train.device != DEVICE_CUDA) {
        return STATUS_OK;
    }
    if (gpus->count == 0) {
        return FAIL_KEY(job, "train.devices", err, "list at least one GPU");
    }
    for (size_t i = 0; i < gpus->count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (gpus->items[i] == gpus->items[j]) {
                return FAIL_KEY(job, "train.devices", err, "GPU %zu is listed twice",
                                (size_t)gpus->items[i]);
            }
        }
    }
    return STATUS_OK;
}

static enum status check_sync_keys(const struct job *job, struct error *err)
{
    const struct job_train *train = &job->train;
    if (train->dense_sync == DENSE_SYNC_NCCL &&
        (train->mode != TRAIN_SYNC || train->device != DEVICE_CUDA)) {
        return FAIL_KEY(job, "train.dense_sync", err,
                        "nccl needs train.mode: sync and train.device: cuda");
    }
    if (train->dense_sync == DENSE_SYNC_NCCL && train->dense_optimizer.type > OPTIMIZER_ADAM) {
        return FAIL_KEY(
            job, "train.dense_optimizer.type", err,
            "with train.dense_sync: nccl the GPUs run it, and they have sgd, adagrad and adam");
    }
    if (train->build_strategy.gradient_scale == SCALE_SUM && train->mode != TRAIN_SYNC) {
        return FAIL_KEY(job, "train.build_strategy.gradient_scale", err,
                        "sum needs train.mode: sync");
    }
    return STATUS_OK;
}

static enum status resolve_evaluation(struct job *job, struct error *err)
{
    struct job_train *train = &job->train;
    const char *every = train->eval_every;
    train->eval_each_epoch =
        every == NULL ? train->early_stopping > 0 : strcmp(every, "epoch") == 0;
    if (every != NULL && !train->eval_each_epoch &&
        scalar_integer(every, 1, INT64_MAX, &train->eval_steps, err) != STATUS_OK) {
        return FAIL_KEY(job, "train.eval_every", err,
                        "'%.200s' is neither `epoch` nor a number of steps", every);
    }
    if ((every != NULL || train->early_stopping > 0) && job->data.eval.count == 0 &&
        job->data.eval_fraction == 0) {
        return FAIL_KEY(job, every != NULL ? "train.eval_every" : "train.early_stopping", err,
                        "needs data.eval or data.eval_fraction");
    }
    if (train->eval_metric == EVAL_GROUP_AUC && train->eval_group == NULL) {
        return FAIL_KEY(job, "train.eval_metric", err, "group_auc needs train.eval_group");
    }
    if (train->eval_group != NULL && labels_count_binary(job) == 0) {
        return FAIL_KEY(job, "train.eval_group", err, "regression has no AUC");
    }
    return STATUS_OK;
}

static enum status check_cluster(const struct job *job, struct error *err)
{
    if (job->cluster.wire_precision == WIRE_BF16 && job->train.mode == TRAIN_GEO) {
        return FAIL_KEY(job, "cluster.wire_precision", err,
                        "geo mode trades whole rows, which need fp32; remove this key, or raise "
                        "train.geo_steps to send less");
    }
    const struct conf_strings *servers = &job->cluster.pservers;
    for (size_t i = 0; i < servers->count; i++) {
        const char *address = servers->items[i];
        const char *colon = strrchr(address, ':');
        uint64_t port;
        if (colon == NULL || colon == address ||
            scalar_integer(colon + 1, 1, UINT16_MAX, &port, err) != STATUS_OK) {
            return FAIL_KEY(job, "cluster.pservers", err,
                            "'%.200s' is not HOST:PORT, such as ps0:6164 or \"[::1]:6164\"",
                            address);
        }
    }
    return check_distinct(job, "cluster.pservers", servers, err);
}

enum status job_load(struct job *job, const char *path, const char *const *overrides,
                     size_t override_count, struct error *err)
{
    *job = (struct job){0};
    TRY(conf_create(job_keys, job_key_count, job, &job->conf, err));
    job->path = conf_copy(job->conf, path, strlen(path));
    if (job->path == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(conf_load_file(job->conf, path, err));
    for (size_t i = 0; i < override_count; i++) {
        TRY(conf_set(job->conf, overrides[i], err));
    }
    TRY(resolve_optimizer(job, "train.dense_optimizer", &job->train.dense_optimizer, err));
    TRY(resolve_optimizer(job, "train.sparse_optimizer", &job->train.sparse_optimizer, err));
    TRY(resolve_name(job, err));
    TRY(retrieval_job_resolve(job, err));
    TRY(check_data(job, err));
    TRY(resolve_delimiter(job, err));
    TRY(check_encoding(job, err));
    TRY(check_labels(job, err));
    TRY(check_watch(job, err));
    TRY(check_model(job, err));
    TRY(resolve_devices(job, err));
    TRY(check_sync_keys(job, err));
    TRY(resolve_evaluation(job, err));
    return check_cluster(job, err);
}

void job_fini(struct job *job)
{
    conf_destroy(job->conf);
    *job = (struct job){0};
}

void job_describe_key(const struct job *job, const struct conf_key *key, struct buffer *out)
{
    if (strcmp(key->path, TASKS_KEY) == 0) {
        labels_describe(job, EFFECT_MODEL, out);
    } else if (strcmp(key->path, "data.label") == 0 && job->data.labels.count == 1) {
        conf_format_value(&(struct conf_key){.type = CONF_STRING},
                          (const void *)job->data.labels.items, out);
    } else {
        conf_format_value(key, job, out);
    }
}

void job_describe(const struct job *job, struct buffer *out)
{
    for (const struct conf_key *key = job_keys; key < job_keys + job_key_count; key++) {
        if (key->tag != EFFECT_LOCAL) {
            buffer_printf(out, "%s=", key->path);
            job_describe_key(job, key, out);
            buffer_printf(out, "\n");
        }
    }
    buffer_printf(out, TASKS_TRAINING_KEY "=");
    labels_describe(job, EFFECT_UPDATES, out);
    buffer_printf(out, "\n");
    const struct conf_records *layers = &job->model.layers;
    for (size_t i = 0; i < layers->count; i++) {
        const struct job_layer *layer = layers->items[i].values;
        struct scalar_text rate = scalar_format_float(layer->dropout);
        buffer_printf(out, "%s%s%s", i == 0 ? LAYER_DROPOUT_KEY "=[" : ", ", rate.text,
                      i + 1 == layers->count ? "]\n" : "");
    }
}

enum key_effect job_key_effect(const char *key)
{
    if (strcmp(key, LAYER_DROPOUT_KEY) == 0 || strcmp(key, TASKS_TRAINING_KEY) == 0) {
        return EFFECT_UPDATES;
    }
    const struct conf_key *found = conf_find_key(job_keys, job_key_count, key);
    return found == NULL ? EFFECT_LOCAL : (enum key_effect)found->tag;
}
