/* job.h: a job file as typed settings, with defaults filled in. Read-only once loaded. */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"
#include "common/conf/conf.h"
#include "common/table/optimizer.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    JOB_NAME_BYTES_MAX = 200,
    JOB_THREADS_MAX = 1024,
    JOB_WORKERS_MAX = 1 << 16,
    JOB_TRAINERS_MAX = 65536,
    JOB_EPOCHS_MAX = (1 << 20) - 1,
    JOB_BATCH_SIZE_MAX = 1 << 20,
    JOB_BATCH_CELLS_MAX = 1 << 28, /* Batch size times the count of dense and sparse columns. */
    JOB_LABELS_MAX = 64,
    JOB_DIM_MAX = 1024,
    JOB_HIDDEN_WIDTH_MAX = 16384,
    JOB_HIDDEN_LAYERS_MAX = 16,
    JOB_LAYERS_MAX = 256
};

#define LABEL_SCALE_MIN 1e-30
#define LABEL_SCALE_MAX 1e38

/* Choices are held as uint64_t, the one integer type that the table of keys fills. */
enum data_format {
    FORMAT_TSV,
    FORMAT_CSV,
    FORMAT_AUTO, /* Each file's name tells, or else its first lines. */
    FORMAT_PARQUET,
    FORMAT_ARROW,
    FORMAT_JSONL,
    FORMAT_LIBSVM,
    FORMAT_LIBFM,
    FORMAT_LIBFFM,
    FORMAT_MULTISLOT,
    FORMAT_SLOT,
    FORMAT_SLOT_REVERSED,
    FORMAT_VW
};
enum data_escape {
    ESCAPE_QUOTE, /* RFC 4180 doubles it. */
    ESCAPE_BACKSLASH
};

/* The rules from text to ids. */
enum data_ids {
    IDS_LITERAL, /* Those of version 1 checkpoints. */
    IDS_CANONICAL
};

enum dense_transform {
    TRANSFORM_NONE,
    TRANSFORM_LOG1P,
    TRANSFORM_QUANTILE
};
enum value_transform {
    VALUES_AS_GIVEN,
    VALUES_LOG
};
enum pooling {
    POOLING_SUM,
    POOLING_MEAN,
    POOLING_SQRT,
    POOLING_COUNT
};
enum on_error {
    ON_ERROR_FAIL,
    ON_ERROR_SKIP
};
enum model_type {
    MODEL_LR,
    MODEL_FM,
    MODEL_DNN,
    MODEL_DEEPFM,
    MODEL_WIDE_DEEP,
    MODEL_DCN_V2,
    MODEL_DLRM,
    MODEL_MMOE,
    MODEL_TWO_TOWER,
    MODEL_SASREC
};
enum model_task {
    TASK_BINARY,    /* Labels are 0 or 1; the loss is the log loss. */
    TASK_REGRESSION /* Labels are any number; the loss is the squared error. */
};
enum layer_type {
    LAYER_EMBEDDING,
    LAYER_LINEAR,
    LAYER_DENSE,
    LAYER_FC,
    LAYER_CONCAT,
    LAYER_ADD,
    LAYER_MULTIPLY,
    LAYER_DOT,
    LAYER_FM,
    LAYER_SLICE,
    LAYER_SOFTMAX,
    LAYER_MIX,
    LAYER_LAYER_NORM,
    LAYER_NORMALIZE,
    LAYER_ENTRIES,
    LAYER_POSITIONS,
    LAYER_ATTENTION,
    LAYER_SUM,
    LAYER_LAST
};
enum layer_activation {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_SIGMOID
};
enum layer_init {
    INIT_UNIFORM,
    INIT_ZEROS
};
enum train_mode {
    TRAIN_ASYNC,
    TRAIN_SYNC,
    TRAIN_GEO
};
enum device_type {
    DEVICE_CPU,
    DEVICE_CUDA
};
enum train_precision {
    TRAIN_FP32,
    TRAIN_BF16
};
enum dense_sync {
    DENSE_SYNC_SERVERS, /* The shards hold the dense parameters, and run their optimizer. */
    DENSE_SYNC_NCCL     /* Every GPU of every trainer does. */
};
enum reduce_strategy {
    REDUCE_ALL,     /* Every place gets the whole sum, and updates all of the dense parameters. */
    REDUCE_TO_OWNER /* Each place gets and updates a share of them, and broadcasts it. */
};
enum gradient_scale {
    SCALE_MEAN, /* The mean over all places' rows, as in one large batch. */
    SCALE_SUM   /* That, times the number of places in all trainers. */
};

enum eval_metric {
    EVAL_AUC,
    EVAL_LOGLOSS,
    EVAL_GROUP_AUC,
    EVAL_RECALL_AT_10, /* From here on, they are retrieval's. */
    EVAL_NDCG_AT_10,
    EVAL_RECALL_AT_50,
    EVAL_NDCG_AT_50
};

struct job_data {
    uint64_t format;           /* A data_format. */
    struct conf_strings train; /* Files, globs or folders, ready to open. */
    bool watch;
    uint64_t watch_settle_ms;
    struct conf_strings eval;
    double eval_fraction;
    struct conf_strings items;
    const char *pipe_command;    /* NULL if not given, as is `weight`. */
    const char *delimiter;       /* NULL if it is to be found. */
    uint64_t escape;             /* A data_escape. */
    const char *encoding;        /* NULL if not given. */
    struct conf_strings columns; /* Empty if the files have a header. Ranges are expanded. */
    struct conf_strings labels;  /* labels.h gives the settings of each. */
    struct conf_strings positive, negative;
    const char *positive_from; /* NULL, or a number that is to be read as labels are. */
    double keep_negatives;
    const char *weight;
    struct conf_strings dense;
    struct conf_strings sparse;
    struct conf_strings exclude;
    struct conf_strings lists;
    uint64_t ids; /* A data_ids. */
    struct conf_options fields;
    uint64_t dense_transform; /* A dense_transform. */
    struct conf_options numbers;
    uint64_t value_transform; /* A value_transform. */
    uint64_t pooling;         /* An enum pooling. */
    bool shuffle;
    uint64_t shuffle_rows;
    uint64_t on_error; /* An on_error. */
    double max_error_rate;
    bool is_sampled; /* No key. Training will read the rows again, and report the wrong ones. */
    /* No key. Unless it is NULL, [the dense columns, then the fields]: the inputs that a file need
     * not have, and that are empty in every row. */
    const bool *unread;
};

static inline bool job_reads_input(const struct job_data *data, size_t input)
{
    return data->unread == NULL || !data->unread[input];
}

struct job_layer {
    const char *name;
    uint64_t type; /* A layer_type. */
    struct conf_strings inputs;
    uint64_t units, from, heads;
    double length;
    uint64_t activation; /* A layer_activation. */
    uint64_t init;       /* A layer_init. */
    bool batch_norm;
    double dropout;
};

struct job_model {
    uint64_t type; /* A model_type. */
    uint64_t task; /* A model_task. */
    uint64_t dim;
    struct conf_integers hidden, bottom_hidden;
    uint64_t cross_layers, experts, blocks, heads;
    struct conf_strings query, item; /* The inputs of the two towers of retrieval. */
    const char *item_id;             /* NULL until it is decided. */
    double temperature;
    bool batch_norm;
    double dropout, sparse_l2, dense_l2;
    double output_bias, label_center, label_scale;
    struct conf_options tasks;
    struct conf_records layers; /* Of struct job_layer. If there are any, no preset applies. */
};

struct job_build_strategy {
    bool fuse_ops;
    bool reuse_buffers;
    bool fuse_all_reduce;
    uint64_t reduce;         /* A reduce_strategy. */
    uint64_t gradient_scale; /* A gradient_scale. */
};

struct job_train {
    uint64_t mode; /* A train_mode. */
    uint64_t epochs;
    uint64_t batch_size;
    uint64_t virtual_workers; /* 0 until it is decided. */
    uint64_t threads;         /* 0 if the job leaves it to the trainer. With GPUs, their count. */
    uint64_t device;          /* A device_type. */
    struct conf_integers devices; /* With DEVICE_CUDA, each worker's GPU. */
    uint64_t precision;           /* A train_precision. */
    bool tf32;
    uint64_t dense_sync; /* A dense_sync. */
    bool debug;
    struct job_build_strategy build_strategy;
    bool prefetch;
    double clip_norm; /* 0 for none. */
    uint64_t geo_steps;
    uint64_t geo_rows;
    const char *eval_every; /* As given; the next two say what it means. */
    bool eval_each_epoch;
    uint64_t eval_steps;
    const char *eval_group;  /* A column, or NULL. */
    uint64_t eval_metric;    /* An eval_metric. */
    uint64_t early_stopping; /* 0 for never. */
    struct conf_path log_dir;
    struct optimizer dense_optimizer;
    struct optimizer sparse_optimizer;
};

struct job_table {
    struct conf_options init_from;
    uint64_t admit_after, admit_ids;
    uint64_t ttl, max_rows; /* 0 if not given. */
    uint64_t precision;     /* An enum precision. */
    uint64_t memory;        /* In bytes; 0 if not given. */
};

enum wire_precision {
    WIRE_FP32,
    WIRE_BF16
};

struct job_cluster {
    struct conf_strings pservers; /* HOST:PORT each; empty to run embedded. */
    uint64_t trainers;
    uint64_t replicas;
    uint64_t rpc_deadline_ms, failover_after_ms;
    uint64_t wire_precision; /* A wire_precision. */
    struct conf_path secret_file;
};

struct job_checkpoint {
    /* Each path is NULL if not given. `local` is ready to open on this machine; `written` is the
     * text as given, which servers resolve under their own root. */
    struct conf_path dir;
    struct conf_path init_from;
    struct conf_interval every;
    uint64_t keep;
    uint64_t full_every;
    uint64_t copies; /* 0 for the default. */
};

struct job {
    const char *path; /* Of the job file. */
    const char *name;
    bool is_named; /* By the user, and not after its file. */
    uint64_t seed;
    struct job_data data;
    struct job_model model;
    struct job_train train;
    struct job_table table;
    struct job_cluster cluster;
    struct job_checkpoint checkpoint;
    uint64_t written_key; /* Under --fresh, as a manifest's. Otherwise 0. */
    struct conf *conf;    /* Owns the strings and lists above. */
};

/* Reads `path`, then applies each "key.path=value" of `overrides`. A failure is STATUS_INVALID,
 * with file, line and cause. job_fini is safe after a failure too. */
MUST_USE enum status job_load(struct job *job, const char *path, const char *const *overrides,
                              size_t override_count, struct error *err);
void job_fini(struct job *job);

/* Where `key` got its value, to put before a message about it: "job.yaml:12" or "--set"; the job
 * file's path if the key has its default. */
static inline const char *job_origin(const struct job *job, const char *key)
{
    const char *origin = conf_origin(job->conf, key);
    return origin == NULL ? job->path : origin;
}

/* What a change to a key means for a run that resumes. */
enum key_effect {
    EFFECT_LOCAL,    /* May differ between ranks and between runs: addresses, paths, limits. */
    EFFECT_SCHEDULE, /* The same on all ranks, free between runs: epochs, threads. */
    EFFECT_UPDATES,  /* Changes the updates, not the batches: the optimizers. */
    EFFECT_BATCHES,  /* Changes what a place in the data means: seed, batch size, trainers. */
    EFFECT_MODEL,    /* Changes what the weights mean: the columns' roles, the model. */
};

/* Appends "key.path=value\n" for each key that is not EFFECT_LOCAL, defaults included, in a fixed
 * order and a canonical spelling with no newline in a value. Checkpoints store this text. */
void job_describe(const struct job *job, struct buffer *out);
/* Appends the value of one of those lines. */
void job_describe_key(const struct job *job, const struct conf_key *key, struct buffer *out);
/* EFFECT_LOCAL for a key that this build does not know. */
enum key_effect job_key_effect(const char *key);
