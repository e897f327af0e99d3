/* sherd.h: libsherd, which keeps a program's parameters on sherd's servers or in its own process.
 * docs/library.md is an overview.
 *
 * Any thread may make calls on a client. A sherd_async_* function returns a handle at once, and
 * its outcome comes from sherd_handle_wait or sherd_wait. `timeout_ms` runs from the call; 0 means
 * no limit but the client's deadline on silence. A call that timed out may still take effect.
 * Dropped connections are made again, and nothing is applied twice. */
#ifndef SHERD_H
#define SHERD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHERD_API __attribute__((visibility("default")))

typedef struct sherd_client sherd_client;
typedef struct sherd_handle sherd_handle;

enum sherd_status {
    SHERD_OK = 0,
    SHERD_INVALID = 1,     /* A wrong argument, or a clash with what the servers hold. */
    SHERD_NOT_FINITE = 2,  /* The gradient was refused. */
    SHERD_TIMEOUT = 3,     /* The call's own time ran out. */
    SHERD_UNAVAILABLE = 4, /* A server or another trainer stayed away past the deadline. */
    SHERD_STALE = 5,       /* A server lost its rows: close, and open again with `resume`. */
    SHERD_FAILED = 6       /* Memory, a disk or the protocol failed. */
};

/* Filled when a function fails. A NULL pointer to it is allowed. */
struct sherd_error {
    char message[1024];
};

enum sherd_optimizer {
    SHERD_SGD = 0,
    SHERD_ADAGRAD = 1,
    SHERD_ADAM = 2,
    SHERD_FTRL = 3,
    SHERD_ROWWISE_ADAGRAD = 4
};

enum sherd_decay {
    SHERD_NO_DECAY = 0,
    SHERD_LINEAR_DECAY = 1,
    SHERD_COSINE_DECAY = 2
};

enum sherd_precision {
    SHERD_FP32 = 0,
    SHERD_FP16 = 1,
    SHERD_BF16 = 2
};

/* A variable: a lookup table, or a dense array. In this struct and in sherd_options, a field left
 * at zero has its default, and later releases only add fields at the end. */
struct sherd_var {
    const char *name;  /* Letters, digits and '_'. */
    size_t dim;        /* Floats in a table's row; 0 for a dense variable. */
    size_t dense_size; /* Floats in a dense variable; 0 for a table. */
    double init_range; /* First values are uniform in ±init_range, keyed by seed, name and id. */
    enum sherd_optimizer optimizer;
    double lr;
    /* For a table. Each is as the job file's key of the same name under `table`. */
    uint64_t admit_after, ttl, max_rows;
    enum sherd_precision precision;
    uint64_t admit_ids;
    /* Each is as the job file's key of the same name under `train.sparse_optimizer`. The defaults
     * of the first three are 1e-8, 0.9 and 0.999; for a beta of 0, give -1. */
    double epsilon, beta1, beta2;
    double initial_accumulator, l1, l2;
    uint64_t warmup_steps, decay_steps;
    enum sherd_decay decay;
    double final_lr;
    /* Rows that a table has from the start, unless the job goes on from a checkpoint. Rank 0 reads
     * them while it opens the job. */
    const uint64_t *first_ids;
    size_t first_count;
    const float *first_values; /* [first_count][dim] */
};

#define SHERD_NEWEST UINT64_MAX

/* Names a checkpoint. */
struct sherd_checkpoint {
    const char *dir; /* NULL means the job's checkpoint_dir. */
    uint64_t step;   /* Or SHERD_NEWEST. */
    /* Unless it is 0, only the save with this id will do. That is also looked for in the job's
     * checkpoint_dir, so the checkpoint may have been moved there. */
    uint64_t id;
};

struct sherd_options {
    const char *job;
    const char *const *servers; /* HOST:PORT each, in the same order for every trainer. */
    /* With 0, the variables are embedded: they lie in this process, which is the only trainer. A
     * call then does its work before it returns, and has no timeout. */
    size_t server_count;
    const struct sherd_var *vars; /* Calls name a variable by its index here. */
    size_t var_count;
    uint64_t seed;
    size_t rank;
    size_t trainers;      /* Default 1. */
    size_t workers;       /* Streams of sends from each trainer. Default 1. */
    int sync;             /* If not 0, gradients wait for the batch barrier, and are averaged. */
    uint64_t deadline_ms; /* How long a peer may stay silent. Default 180,000. */
    const char *checkpoint_dir; /* On the servers, under their root; embedded, any path. */
    size_t keep;                /* Checkpoints to keep. Default all. */
    /* If not 0, goes on from what the servers still hold, or else from the newest checkpoint.
     * Otherwise the job starts empty, and checkpoint_dir must hold no checkpoint. */
    int resume;
    const char *secret_file; /* The servers' secret, for TLS. Default none, and plain text. */
    /* One checkpoint in so many is full, and the others write only the rows that have changed.
     * Default 1, and at most 1,000. */
    size_t full_every;
    /* In place of `resume`: the job goes on from this checkpoint, at its step. It must have every
     * variable. If checkpoint_dir has a later checkpoint, or has others and not this one, the job
     * can be read, but rank 0's sends and saves are refused, since they would replace those. */
    const struct sherd_checkpoint *load;
    uint64_t memory_bytes; /* Embedded: as the job file's `table.memory`. */
};

/* Rows to fetch. `values` must stay in place until the wait, which fills it. */
struct sherd_rows {
    size_t var;
    const uint64_t *ids;
    size_t count;
    float *values; /* [count][dim] */
};

/* For a table, one row for each id; the rows of an id that repeats are summed into one update. For
 * a dense variable, dense_size values and no ids. It is copied before the call returns. */
struct sherd_gradient {
    size_t var;
    const uint64_t *ids;
    size_t count;
    const float *values;
};

/* sherd_client_open for callers without the inline function. The sizes are those of the two
 * structs as the caller knows them. */
SHERD_API enum sherd_status sherd_client_open_sized(const struct sherd_options *options,
                                                    size_t options_size, size_t var_size,
                                                    sherd_client **client, struct sherd_error *err);

/* Waits until every server is up and rank 0 has opened the job. `options` is copied. */
static inline enum sherd_status sherd_client_open(const struct sherd_options *options,
                                                  sherd_client **client, struct sherd_error *err)
{
    return sherd_client_open_sized(options, sizeof *options, sizeof *options->vars, client, err);
}

/* No other call may be running; unwaited handles are dropped. The servers free the job once every
 * trainer has completed and closed. */
SHERD_API void sherd_client_close(sherd_client *client);

/* The worker's first sequence number that had not been applied when the client opened. */
SHERD_API uint64_t sherd_first_sequence(const sherd_client *client, size_t worker);

/* Fetches rows of several tables, each named at most once. An id with no row reads as its first
 * value. The rows hold every send whose wait has returned. */
SHERD_API sherd_handle *sherd_async_prefetch_var(sherd_client *client,
                                                 const struct sherd_rows *rows, size_t count,
                                                 uint64_t timeout_ms);
/* The same for scoring: an id with no row reads as zeros. */
SHERD_API sherd_handle *sherd_async_lookup_var(sherd_client *client, const struct sherd_rows *rows,
                                               size_t count, uint64_t timeout_ms);
/* Fetches a dense variable into values[dense_size], which the wait fills. */
SHERD_API sherd_handle *sherd_async_get_var(sherd_client *client, size_t var, float *values,
                                            uint64_t timeout_ms);
/* Sends a batch's gradients, naming each variable at most once. A worker's sequence numbers must
 * rise; one that does not is taken for a retry, and succeeds without effect. */
SHERD_API sherd_handle *sherd_async_send_var(sherd_client *client, size_t worker, uint64_t sequence,
                                             const struct sherd_gradient *gradients, size_t count,
                                             uint64_t timeout_ms);

/* Sync mode: this trainer has sent the step's gradients. It ends when the step has been applied;
 * the next step begins once it has been waited for. Wait for the sends first, or a crash in
 * between could leave some servers with part of the step. */
SHERD_API sherd_handle *sherd_async_send_batch_barrier(sherd_client *client, uint64_t timeout_ms);
/* Sync mode: this trainer has read the step's parameters. It ends when all trainers have. The
 * batch barrier implies it. */
SHERD_API sherd_handle *sherd_async_send_fetch_barrier(sherd_client *client, uint64_t timeout_ms);

/* Rank 0: server i saves its share of each variable under <checkpoint_dir>/step-<n>/<name>_<i>,
 * all at one consistent point, while training goes on. It ends when the checkpoint is whole. */
SHERD_API sherd_handle *sherd_async_checkpoint_notify(sherd_client *client, uint64_t timeout_ms);

/* These three wait for any save that is running, and have no timeout. */

/* The checkpoint in checkpoint_dir that this client last saved, or else took with `load`. All 0 if
 * there is none. `dir` lasts as long as the client. */
SHERD_API void sherd_last_checkpoint(sherd_client *client, struct sherd_checkpoint *checkpoint);
/* Reads every file of a checkpoint, and checks that `load` would take it. Changes nothing. */
SHERD_API enum sherd_status sherd_verify_checkpoint(sherd_client *client,
                                                    const struct sherd_checkpoint *checkpoint,
                                                    struct sherd_error *err);
/* The job's count of steps, and of rows in all its tables. Outside sync mode a send is a step. */
SHERD_API enum sherd_status sherd_get_counts(sherd_client *client, uint64_t *steps, uint64_t *rows,
                                             struct sherd_error *err);

/* This trainer will send no more; the barriers stop counting it. It may still read and save. */
SHERD_API sherd_handle *sherd_async_send_complete(sherd_client *client, uint64_t timeout_ms);
SHERD_API enum sherd_status sherd_send_complete(sherd_client *client, uint64_t timeout_ms,
                                                struct sherd_error *err);

/* Waits for one call and frees its handle. A NULL handle means that memory ran out. A failure
 * names the server and the cause. */
SHERD_API enum sherd_status sherd_handle_wait(sherd_handle *handle, struct sherd_error *err);
/* Waits for at most `wait_ms`, and returns 1 if sherd_handle_wait would now return at once, or
 * else 0. It may fill the call's values. No other wait may take the handle meanwhile. */
SHERD_API int sherd_handle_poll(sherd_handle *handle, uint64_t wait_ms);
/* Waits for every call that nobody is waiting for, and frees their handles. Returns the first
 * failure. */
SHERD_API enum sherd_status sherd_wait(sherd_client *client, struct sherd_error *err);

/* For a layer that sums bags of ids: it can fetch and send each id's row once. */

/* Lists the ids in order of first sight, in `distinct`, which has room for `count`. `numbers` gets
 * each id's place in that list. */
SHERD_API enum sherd_status sherd_distinct_ids(const uint64_t *ids, size_t count,
                                               uint64_t *distinct, size_t *distinct_count,
                                               uint32_t *numbers, struct sherd_error *err);
/* Bag b has the ids from bounds[b] to before bounds[b + 1]. For each, adds the bag's row of
 * gradients[bag_count][dim] to the row of `sums` that the id's number names. */
SHERD_API void sherd_add_bag_gradients(const float *gradients, size_t bag_count, size_t dim,
                                       const uint32_t *bounds, const uint32_t *numbers,
                                       float *sums);

/* Scoring, with no servers and no job file. examples/score.c uses it. */

typedef struct sherd_model sherd_model;

/* Reads a checkpoint of the trainer into memory. `path` is one step's folder, or the directory
 * that holds the steps: then it is the best after early stopping, and else the latest. */
SHERD_API enum sherd_status sherd_model_open(const char *path, sherd_model **model,
                                             struct sherd_error *err);
/* No other call on it may be running. NULL is allowed. */
SHERD_API void sherd_model_close(sherd_model *model);
/* Which checkpoint it is. */
SHERD_API uint64_t sherd_model_step(const sherd_model *model);

/* Fills scores[count] as `trainer predict` would. Each row is a line of text in the format that the
 * model was trained on, or CSV for Parquet and JSON Lines. For CSV and TSV, `header` is a line that
 * names their columns, or NULL for those of data.columns; for other formats it is NULL. A wrong row
 * fails the call with SHERD_INVALID and its index. Any number of threads may call at once. */
SHERD_API enum sherd_status sherd_model_score(sherd_model *model, const char *header,
                                              const char *const *rows, size_t count, float *scores,
                                              struct sherd_error *err);

/* As sherd_model_score, but fills vectors[count][dim] as `trainer embed` would. `layer` is "query",
 * "item", or the name of a layer or a field. The rows need only the columns that it depends on. */
SHERD_API enum sherd_status sherd_model_embed(sherd_model *model, const char *layer,
                                              const char *header, const char *const *rows,
                                              size_t count, float *vectors,
                                              struct sherd_error *err);
SHERD_API enum sherd_status sherd_model_layer_dim(sherd_model *model, const char *layer,
                                                  size_t *dim, struct sherd_error *err);

/* Of several labels, the call above gives the first one's score. This one fills
 * scores[count][labels], in the order of data.label. A model with no label has one score. */
SHERD_API enum sherd_status sherd_model_score_labels(sherd_model *model, const char *header,
                                                     const char *const *rows, size_t count,
                                                     float *scores, struct sherd_error *err);
SHERD_API size_t sherd_model_label_count(const sherd_model *model);
/* Valid until the model is closed. NULL past the last. */
SHERD_API const char *sherd_model_label_name(const sherd_model *model, size_t index);
/* Rows from a data frame. `stream` follows Arrow's C stream interface, and has the model's columns
 * by name, as a Parquet file would. Each call releases it, whatever the result. */

struct ArrowArrayStream;

enum sherd_on_error {
    SHERD_AS_TRAINED = 0, /* What the job's data.on_error said. */
    SHERD_FAIL = 1,
    SHERD_SKIP = 2 /* A wrong row's values are NaN. */
};

struct sherd_field_counts {
    const char *name; /* Valid until the model is closed. */
    /* Those that were read, and those that the model has no row for. Both are 0 for a cross. */
    uint64_t values, unseen;
};

/* The caller sets the first two, and the call the rest. */
struct sherd_run {
    enum sherd_on_error on_error;
    struct sherd_field_counts *fields; /* NULL, or room for sherd_model_field_count of them. */
    size_t skipped_rows;
    struct sherd_error first_skipped; /* Its index and its cause. */
};

SHERD_API size_t sherd_model_field_count(const sherd_model *model);

/* For a stream of `count` rows, fills values[count][labels] as sherd_model_score_labels does, or
 * with a `layer` values[count][dim] as sherd_model_embed does. With no `run`, a wrong row fails. */
SHERD_API enum sherd_status sherd_model_run_arrow(sherd_model *model, const char *layer,
                                                  struct ArrowArrayStream *stream, size_t count,
                                                  float *values, struct sherd_run *run,
                                                  struct sherd_error *err);

enum sherd_element {
    SHERD_FLOAT = 0,
    SHERD_INT64 = 1
};

struct sherd_tensor {
    char *name;
    enum sherd_element element;
    size_t rows, columns; /* With 0 columns, its shape is [rows]. */
    void *data;
};

/* Makes the inputs that the ONNX export of `layer`, or with NULL of the scores, takes for the rows.
 * If it succeeds, free them with sherd_tensors_free. */
SHERD_API enum sherd_status sherd_model_onnx_inputs(sherd_model *model, const char *layer,
                                                    struct ArrowArrayStream *stream,
                                                    struct sherd_tensor **tensors, size_t *count,
                                                    struct sherd_error *err);
SHERD_API void sherd_tensors_free(struct sherd_tensor *tensors, size_t count);

/* Where a job keeps its model. */
struct sherd_job_place {
    char checkpoint_dir[4096]; /* As an absolute path on this machine; "" if the job has none. */
    size_t server_count;       /* If there are servers, the checkpoints are on their disks. */
};

/* Reads and checks a job file as the trainer does. Each override is KEY=VALUE, as for --set. */
SHERD_API enum sherd_status sherd_job_locate(const char *path, const char *const *overrides,
                                             size_t count, struct sherd_job_place *place,
                                             struct sherd_error *err);

#ifdef __cplusplus
}
#endif

#endif
