/* docs/job.md is generated from this table; test/unit/test_job.c says how. */
#include "trainer/job/job_keys.h"

#include "common/base/budget.h"
#include "common/table/schema.h"
#include "common/wire/placement.h"
#include "trainer/job/job.h"

/* A key is named as its member of struct job is. */
#define KEY(member, type_, effect)                                                                 \
    .path = #member, .type = (type_), .tag = (effect), .offset = offsetof(struct job, member)
/* In the order of the enum that they stand for. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* For a key that trainer/data/infer/defaults.c decides. Its `fallback` holds until then. */
#define DECIDED(section) "[decided](defaults.md#" section ")"

#define RATE_DECIDED(otherwise) DECIDED("batch-size-and-rates") ", or else " otherwise

/* clang-format off */
#define OPTIMIZER_KEYS(kind, default_type, what)                                                   \
    {KEY(train.kind.type, CONF_CHOICE, EFFECT_UPDATES), .fallback = (default_type),                \
     .choices = WORDS("sgd", "adagrad", "adam", "ftrl", "rowwise_adagrad"),                        \
     .help = "The update rule for " what "."},                                                     \
    {KEY(train.kind.lr, CONF_FLOAT, EFFECT_UPDATES), .low_open = true, .high = 1e9,                \
     .fallback_help = RATE_DECIDED("0.1 for `sgd`, 0.001 for `adam` and 0.05 for the others"),     \
     .help = "The learning rate."},                                                                \
    {KEY(train.kind.epsilon, CONF_FLOAT, EFFECT_UPDATES), .fallback = "1e-8",                      \
     .low = 1e-30, .high = 1, .help = "Adagrad and Adam add it to the divisor."},                  \
    {KEY(train.kind.beta1, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0.9",                         \
     .high = 1, .high_open = true, .help = "Adam's decay of the mean gradient."},                  \
    {KEY(train.kind.beta2, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0.999",                       \
     .high = 1, .high_open = true, .help = "Adam's decay of the mean squared gradient."},          \
    {KEY(train.kind.initial_accumulator, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0",             \
     .fallback_help = RATE_DECIDED("`0`"),                                                         \
     .high = 1e9, .help = "The initial sum of squared gradients, in Adagrad and FTRL."},           \
    {KEY(train.kind.l1, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 1e9,                 \
     .help = "FTRL's L1 penalty."},                                                                \
    {KEY(train.kind.l2, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 1e9,                 \
     .help = "FTRL's L2 penalty."},                                                                \
    {KEY(train.kind.warmup_steps, CONF_INTEGER, EFFECT_UPDATES), .fallback = "0",                  \
     .fallback_help = RATE_DECIDED("`0`"),                                                         \
     .help = "The rate climbs from 0 to `lr` over this many of the job's first steps."},           \
    {KEY(train.kind.decay, CONF_CHOICE, EFFECT_UPDATES), .fallback = "none",                       \
     .fallback_help = RATE_DECIDED("`none`"),                                                      \
     .choices = WORDS("none", "linear", "cosine"),                                                 \
     .help = "How the rate then falls to `final_lr`."},                                            \
    {KEY(train.kind.decay_steps, CONF_INTEGER, EFFECT_UPDATES), .fallback = "0",                   \
     .fallback_help = RATE_DECIDED("`0`"),                                                         \
     .help = "The number of steps that the decay takes."},                                         \
    {KEY(train.kind.final_lr, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 1e9,           \
     .fallback_help = RATE_DECIDED("`0`"),                                                         \
     .help = "The rate after the decay."}

#define LAYER_KEY(member, type_, effect)                                                           \
    .path = #member, .type = (type_), .tag = (effect), .offset = offsetof(struct job_layer, member)

static const struct conf_key layer_keys[] = {
    {LAYER_KEY(name, CONF_STRING, EFFECT_MODEL), .fallback_help = "required",
     .help = "The layer's name, made of letters, digits and `_`."},
    {LAYER_KEY(type, CONF_CHOICE, EFFECT_MODEL), .fallback_help = "required",
     .choices = WORDS("embedding", "linear", "dense", "fc", "concat", "add", "multiply", "dot",
                      "fm", "slice", "softmax", "mix", "layer_norm", "normalize", "entries",
                      "positions", "attention", "sum", "last"),
     .help = "What the layer computes."},
    {LAYER_KEY(inputs, CONF_NAMES, EFFECT_MODEL),
     .fallback_help = "all fields or columns, or the layer before",
     .help = "What the layer reads: fields for `embedding`, `entries` and `linear`, columns for "
             "`dense`, and earlier layers for the other types."},
    {LAYER_KEY(units, CONF_INTEGER, EFFECT_MODEL), .min = 1, .max = JOB_HIDDEN_WIDTH_MAX,
     .fallback_help = "none",
     .help = "The width of an `fc` or a `slice`, which need it. A `linear` layer has a column for "
             "each label, or with `units: 1` a single one."},
    {LAYER_KEY(from, CONF_INTEGER, EFFECT_MODEL), .max = 1 << 24, .fallback_help = "`0`",
     .help = "The first column of a `slice`, from 0."},
    {LAYER_KEY(heads, CONF_INTEGER, EFFECT_MODEL), .min = 1, .max = 64, .fallback_help = "`1`",
     .help = "The number of heads in `attention`."},
    {LAYER_KEY(length, CONF_FLOAT, EFFECT_MODEL), .low = 1e-3, .high = 1e3, .fallback_help = "`1`",
     .help = "The length of the vectors that `normalize` gives."},
    {LAYER_KEY(activation, CONF_CHOICE, EFFECT_MODEL),
     .choices = WORDS("none", "relu", "sigmoid"),
     .fallback_help = "`none`", .help = "The activation of an `fc`, after any batch norm."},
    {LAYER_KEY(init, CONF_CHOICE, EFFECT_MODEL), .choices = WORDS("uniform", "zeros"),
     .fallback_help = "`uniform`", .help = "The initial weights and bias of an `fc`."},
    {LAYER_KEY(batch_norm, CONF_BOOL, EFFECT_MODEL), .fallback_help = "`false`",
     .help = "Normalizes the layer's outputs."},
    {LAYER_KEY(dropout, CONF_FLOAT, EFFECT_UPDATES), .high = 0.99, .fallback_help = "`0`",
     .help = "The share of the layer's outputs that training zeroes."},
};

static const struct conf_shape layer_shape = {layer_keys, COUNT_OF(layer_keys), 2,
                                              sizeof(struct job_layer)};

const struct conf_key job_keys[] = {
    {KEY(name, CONF_STRING, EFFECT_LOCAL), .fallback_help = "the file's stem",
     .help = "The job's name on its servers, of at most 200 bytes."},
    {KEY(seed, CONF_INTEGER, EFFECT_BATCHES), .fallback = "1",
     .help = "The seed of the initial weights and the shuffle."},

    {KEY(data.format, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "auto",
     .choices = WORDS("tsv", "csv", "auto", "parquet", "arrow", "jsonl", "libsvm", "libfm", "libffm", "multislot", "slot",
                      "slot_reversed", "vw"),
     .help = "The [file format](formats.md). `auto` detects it."},
    {KEY(data.train, CONF_PATHS, EFFECT_LOCAL), .fallback_help = "required",
     .help = "Files, globs or folders to train on. `-` is standard input."},
    {KEY(data.watch, CONF_BOOL, EFFECT_LOCAL), .fallback = "false",
     .help = "Trains on files [as they appear](data.md#continuous-training), until it is stopped."},
    {.path = "data.watch_settle", .type = CONF_DURATION, .tag = EFFECT_LOCAL,
     .offset = offsetof(struct job, data.watch_settle_ms), .fallback = "5s",
     .min = 1, .max = UINT64_C(24) * 3600 * 1000,
     .help = "How long a new file must stay unchanged before `data.watch` takes it."},
    {KEY(data.eval, CONF_PATHS, EFFECT_LOCAL),
     .help = "Files, globs or folders to evaluate on."},
    {KEY(data.eval_fraction, CONF_FLOAT, EFFECT_BATCHES), .fallback = "0", .high = 1,
     .high_open = true,
     .help = "The share of the training rows to hold out for evaluation, in place of `data.eval`."},
    {KEY(data.items, CONF_PATHS, EFFECT_LOCAL),
     .fallback_help = "the items of the training and eval rows",
     .help = "For retrieval, files with a row for each [candidate](retrieval.md#evaluation)."},
    {KEY(data.pipe_command, CONF_STRING, EFFECT_UPDATES),
     .help = "A shell command that gets each file on its standard input, and prints its rows."},
    {KEY(data.delimiter, CONF_STRING, EFFECT_SCHEDULE),
     .fallback_help = "detected",
     .help = "The text between two cells."},
    {KEY(data.escape, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "quote",
     .choices = WORDS("quote", "backslash"),
     .help = "How a quote is escaped inside a quoted cell: by a second quote, or by a backslash."},
    {KEY(data.encoding, CONF_STRING, EFFECT_SCHEDULE), .fallback_help = "UTF-8",
     .help = "The encoding of files that have no byte order mark. It may be any name in `iconv "
             "-l`."},
    {KEY(data.columns, CONF_NAMES, EFFECT_UPDATES), .fallback_help = "each file's header",
     .help = "Names all the columns of files that have no header, or MultiSlot's slots."},
    {.path = "data.label", .type = CONF_STRINGS, .tag = EFFECT_MODEL,
     .offset = offsetof(struct job, data.labels), .fallback = "label",
     .help = "The [column to predict](data.md#values). A list gives [several "
             "labels](models.md#several-labels)."},
    {KEY(data.positive, CONF_STRINGS, EFFECT_UPDATES),
     .help = "The labels that count as 1. All others count as 0."},
    {KEY(data.negative, CONF_STRINGS, EFFECT_UPDATES),
     .help = "Numeric labels that count as 0. A label that lies between two numbers of "
             "`data.positive` is an error unless it is listed here."},
    {KEY(data.positive_from, CONF_STRING, EFFECT_UPDATES),
     .help = "Labels of at least this number count as 1. It takes the place of `data.positive`."},
    {KEY(data.keep_negatives, CONF_FLOAT, EFFECT_UPDATES), .fallback = "1", .low = 1e-4, .high = 1,
     .help = "Trains on this [share of the negative rows](training.md#fewer-negatives). Scores "
             "stay calibrated."},
    {KEY(data.weight, CONF_STRING, EFFECT_UPDATES),
     .help = "The column with each row's weight."},
    {KEY(data.dense, CONF_NAMES, EFFECT_MODEL),
     .help = "Columns read as numbers, or as lists of numbers of one length."},
    {KEY(data.sparse, CONF_NAMES, EFFECT_MODEL),
     .help = "Columns read as categories. Each distinct value gets an embedding."},
    {KEY(data.exclude, CONF_NAMES, EFFECT_UPDATES),
     .help = "Columns that are left out when the roles are inferred."},
    {KEY(data.lists, CONF_NAMES, EFFECT_MODEL), .fallback_help = "found in the first rows",
     .help = "The sparse fields whose cells are [lists](data.md#lists), such as `[1, 2]`."},
    {KEY(data.ids, CONF_CHOICE, EFFECT_MODEL), .fallback = "canonical",
     .choices = WORDS("literal", "canonical"),
     .help = "`canonical` gives [one id](data.md#ids) to all spellings of a value. `literal` "
             "hashes its bytes, as version 1 checkpoints did."},
    {KEY(data.fields, CONF_OPTIONS, EFFECT_MODEL),
     .help = "[Options of sparse fields](data.md#field-options)."},
    {KEY(data.dense_transform, CONF_CHOICE, EFFECT_MODEL), .fallback = "log1p",
     .choices = WORDS("none", "log1p", "quantile"), .fallback_help = DECIDED("numbers"),
     .help = "How dense columns are scaled. `quantile` is a piecewise linear encoding, and the only "
             "one that tells a missing number from 0. `log1p` is sign(x) * ln(1 + abs(x))."},
    {KEY(data.numbers, CONF_OPTIONS, EFFECT_MODEL), .fallback_help = DECIDED("numbers"),
     .help = "Under `quantile`, each dense column's `knots` and `center`."},
    {KEY(data.value_transform, CONF_CHOICE, EFFECT_MODEL), .fallback = "none",
     .choices = WORDS("none", "log"), .fallback_help = DECIDED("lists-and-values"),
     .help = "`log` turns a sparse entry's value x beyond ±1 into sign(x) * (1 + ln abs(x))."},
    {KEY(data.pooling, CONF_CHOICE, EFFECT_MODEL), .fallback = "sum",
     .choices = WORDS("sum", "mean", "sqrt"), .fallback_help = DECIDED("lists-and-values"),
     .help = "How a list's embeddings are combined, unless its field has its own `pooling`."},
    {KEY(data.shuffle, CONF_BOOL, EFFECT_BATCHES), .fallback = "true",
     .help = "Shuffles the rows anew for each epoch."},
    {KEY(data.shuffle_rows, CONF_INTEGER, EFFECT_BATCHES), .fallback = "524288",
     .min = 1, .max = 1 << 24,
     .help = "The most rows that are held in memory for shuffling."},
    {KEY(data.on_error, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "fail",
     .choices = WORDS("fail", "skip"),
     .help = "Whether a malformed row stops the job, or is counted and dropped."},
    {KEY(data.max_error_rate, CONF_FLOAT, EFFECT_SCHEDULE), .fallback = "0.01", .high = 1,
     .help = "Under `skip`, the share of malformed rows above which the job fails."},

    {KEY(model.type, CONF_CHOICE, EFFECT_MODEL), .fallback = "deepfm",
     .choices = WORDS("lr", "fm", "dnn", "deepfm", "wide_deep", "dcn_v2", "dlrm", "mmoe",
                      "two_tower", "sasrec"),
     .help = "The [preset](models.md#presets)."},
    {KEY(model.task, CONF_CHOICE, EFFECT_MODEL), .fallback = "binary",
     .choices = WORDS("binary", "regression"),
     .help = "`regression` takes any number as the label, and minimizes the squared error."},
    {KEY(model.tasks, CONF_OPTIONS, EFFECT_MODEL),
     .help = "Options for each of [several labels](models.md#several-labels): `task`, `weight`, "
             "`positive`, `negative`, `positive_from`, `output_bias`, `label_center` and "
             "`label_scale`."},
    {KEY(model.output_bias, CONF_FLOAT, EFFECT_MODEL), .fallback = "0", .low = -100, .high = 100,
     .fallback_help = DECIDED("labels"),
     .help = "An offset to the initial value of the output's bias."},
    {KEY(model.label_center, CONF_FLOAT, EFFECT_MODEL), .fallback = "0", .low = -1e39, .high = 1e39,
     .fallback_help = DECIDED("labels"),
     .help = "In regression, the score is this plus `label_scale` times the model's output."},
    {KEY(model.label_scale, CONF_FLOAT, EFFECT_MODEL), .fallback = "1",
     .low = LABEL_SCALE_MIN, .high = LABEL_SCALE_MAX, .fallback_help = DECIDED("labels"),
     .help = "In regression, the label is divided by this for training."},
    {KEY(model.dim, CONF_INTEGER, EFFECT_MODEL), .fallback = "10", .min = 1, .max = JOB_DIM_MAX,
     .fallback_help = "`10`; in retrieval `64`",
     .help = "The size of an embedding. `lr` has no embeddings."},
    {KEY(model.hidden, CONF_INTEGERS, EFFECT_MODEL), .fallback = "[64, 32]",
     .min = 1, .max = JOB_HIDDEN_WIDTH_MAX,
     .fallback_help = "`[64, 32]`; in retrieval `[]`",
     .help = "The widths of up to 16 hidden layers. `lr` and `fm` have none."},
    {KEY(model.bottom_hidden, CONF_INTEGERS, EFFECT_MODEL), .fallback = "[64]",
     .min = 1, .max = JOB_HIDDEN_WIDTH_MAX,
     .help = "For `dlrm`, the widths of up to 16 hidden layers that read the dense columns."},
    {KEY(model.cross_layers, CONF_INTEGER, EFFECT_MODEL), .fallback = "2",
     .min = 1, .max = JOB_HIDDEN_LAYERS_MAX,
     .help = "For `dcn_v2`, the number of cross layers."},
    {KEY(model.experts, CONF_INTEGER, EFFECT_MODEL), .fallback = "4", .min = 1, .max = 64,
     .help = "For `mmoe`, the number of experts."},
    {KEY(model.query, CONF_NAMES, EFFECT_MODEL),
     .help = "For retrieval, the inputs of the query's tower. `sasrec` takes the first as the "
             "history."},
    {KEY(model.item, CONF_NAMES, EFFECT_MODEL),
     .help = "For retrieval, the inputs of the item's tower."},
    {KEY(model.item_id, CONF_STRING, EFFECT_MODEL),
     .fallback_help = "[decided](retrieval.md#the-job)",
     .help = "For retrieval, the sparse column that identifies an item."},
    {KEY(model.temperature, CONF_FLOAT, EFFECT_MODEL), .fallback = "0.1", .low = 1e-3, .high = 1e3,
     .help = "For `two_tower`, a pair's score is its cosine divided by this."},
    {KEY(model.blocks, CONF_INTEGER, EFFECT_MODEL), .fallback = "1",
     .min = 1, .max = JOB_HIDDEN_LAYERS_MAX,
     .help = "For `sasrec`, the number of self-attention blocks."},
    {KEY(model.heads, CONF_INTEGER, EFFECT_MODEL), .fallback = "1", .min = 1, .max = 64,
     .help = "For `sasrec`, the number of attention heads. It must divide the history's dim."},
    {KEY(model.batch_norm, CONF_BOOL, EFFECT_MODEL), .fallback = "false",
     .help = "Normalizes each hidden layer before its ReLU."},
    {KEY(model.dropout, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 0.99,
     .fallback_help = "`0`; for `sasrec` `0.2`",
     .help = "The share of each hidden layer's outputs that training zeroes."},
    {KEY(model.sparse_l2, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 1e9,
     .help = "The L2 [penalty](models.md#regularization) on the weights of the ids in a batch."},
    {KEY(model.dense_l2, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 1e9,
     .help = "The L2 [penalty](models.md#regularization) on the weights of the dense layers."},
    {KEY(model.layers, CONF_RECORDS, EFFECT_MODEL), .shape = &layer_shape, .max = JOB_LAYERS_MAX,
     .help = "[A graph of your own](models.md#layers), in place of a preset."},

    {KEY(train.mode, CONF_CHOICE, EFFECT_BATCHES), .fallback = "sync",
     .choices = WORDS("async", "sync", "geo"),
     .help = "[How the workers' gradients are combined](modes.md)."},
    {KEY(train.epochs, CONF_INTEGER, EFFECT_SCHEDULE), .fallback = "1",
     .min = 1, .max = JOB_EPOCHS_MAX,
     .help = "The number of passes over the training data."},
    {KEY(train.batch_size, CONF_INTEGER, EFFECT_BATCHES), .fallback = "512",
     .min = 1, .max = JOB_BATCH_SIZE_MAX, .takes_auto = true,
     .fallback_help = "[`auto`](defaults.md#batch-size-and-rates)",
     .help = "The number of rows in one update of the model."},
    {KEY(train.virtual_workers, CONF_INTEGER, EFFECT_BATCHES), .min = 1, .max = JOB_WORKERS_MAX,
     .fallback_help = "one for each 256 rows of a batch; in retrieval 512",
     .help = "In sync mode, the number of [slices](modes.md#virtual-workers) in a batch."},
    {KEY(train.threads, CONF_INTEGER, EFFECT_LOCAL), .min = 1, .max = JOB_THREADS_MAX,
     .fallback_help = "one for each core; [fewer with `cuda`](gpu.md#threads)",
     .help = "The number of threads in each trainer. In sync mode it does not affect the model."},
    {KEY(train.device, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "cpu",
     .choices = WORDS("cpu", "cuda"),
     .help = "Where the dense network runs."},
    {KEY(train.devices, CONF_INTEGERS, EFFECT_LOCAL), .fallback = "[0]", .max = JOB_THREADS_MAX - 1,
     .help = "With `cuda`, the GPUs to use. The slices of a batch, or outside sync mode the "
             "threads, are divided among them."},
    {KEY(train.precision, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "fp32",
     .choices = WORDS("fp32", "bf16"),
     .help = "`bf16` [rounds the inputs](training.md#bf16) of training's matrix products."},
    {KEY(train.tf32, CONF_BOOL, EFFECT_SCHEDULE), .fallback = "false",
     .help = "With `cuda`, lets matrix products round their inputs to TF32."},
    {KEY(train.dense_sync, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "servers",
     .choices = WORDS("servers", "nccl"),
     .help = "With `cuda` in sync mode, whether the servers or NCCL [sum the dense "
             "gradients](gpu.md#the-dense-parameters) across trainers."},
    {KEY(train.debug, CONF_BOOL, EFFECT_LOCAL), .fallback = "false",
     .help = "Logs the time that each op and each stage took, when training ends."},
    {KEY(train.build_strategy.fuse_ops, CONF_BOOL, EFFECT_LOCAL), .fallback = "true",
     .help = "Runs a layer's ReLU in the kernel that adds its bias."},
    {KEY(train.build_strategy.reuse_buffers, CONF_BOOL, EFFECT_LOCAL), .fallback = "true",
     .help = "Computes a concatenation's inputs, and their gradients, in its own buffers."},
    {KEY(train.build_strategy.fuse_all_reduce, CONF_BOOL, EFFECT_SCHEDULE), .fallback = "true",
     .help = "On GPUs in sync mode, sums all dense gradients in one collective, not one for each "
             "variable."},
    {KEY(train.build_strategy.reduce, CONF_CHOICE, EFFECT_SCHEDULE), .fallback = "all_reduce",
     .choices = WORDS("all_reduce", "reduce"),
     .help = "On GPUs in sync mode, whether every GPU gets a dense parameter's summed gradient, or "
             "only the one that owns it."},
    {KEY(train.build_strategy.gradient_scale, CONF_CHOICE, EFFECT_UPDATES), .fallback = "mean",
     .choices = WORDS("mean", "sum"),
     .help = "In sync mode, a step's gradient is the mean over its rows. `sum` multiplies it by "
             "the number of virtual workers."},
    {KEY(train.prefetch, CONF_BOOL, EFFECT_LOCAL), .fallback = "true",
     .help = "In async mode on servers or GPUs, fetches the next batch's rows while this one "
             "is computed. That is faster, but the rows are one batch staler."},
    {KEY(train.clip_norm, CONF_FLOAT, EFFECT_UPDATES), .fallback = "0", .high = 1e9,
     .help = "Each worker scales its mean gradient down to this norm. 0 turns clipping off."},
    {KEY(train.geo_steps, CONF_INTEGER, EFFECT_UPDATES), .fallback = "20", .min = 1, .max = 1 << 20,
     .help = "In geo mode, the number of steps between exchanges with the servers."},
    {KEY(train.geo_rows, CONF_INTEGER, EFFECT_SCHEDULE), .fallback = "1000000", .min = 1,
     .help = "In geo mode, the most rows in a trainer's local copy."},
    {KEY(train.eval_every, CONF_STRING, EFFECT_SCHEDULE),
     .fallback_help = "at the end; with early stopping, `epoch`",
     .help = "How often to evaluate: `epoch`, or a number of steps. Training waits meanwhile."},
    {KEY(train.eval_group, CONF_STRING, EFFECT_SCHEDULE),
     .help = "The column, such as the user, whose groups of rows give `group_auc`."},
    {KEY(train.early_stopping, CONF_INTEGER, EFFECT_SCHEDULE), .fallback = "0",
     .help = "Stops after this many evaluations in a row that do not beat the best, and keeps the "
             "best checkpoint. 0 never stops."},
    {KEY(train.eval_metric, CONF_CHOICE, EFFECT_UPDATES), .fallback = "auc",
     .choices = WORDS("auc", "logloss", "group_auc", "recall_at_10", "ndcg_at_10", "recall_at_50",
                      "ndcg_at_50"),
     .fallback_help = "`auc`; in retrieval `ndcg_at_50`",
     .help = "The measure for early stopping. Regression always uses the RMSE."},
    {KEY(train.log_dir, CONF_PATH, EFFECT_LOCAL),
     .help = "A folder in which rank 0 writes TensorBoard event files."},
    OPTIMIZER_KEYS(dense_optimizer, "adam", "the dense network"),
    OPTIMIZER_KEYS(sparse_optimizer, "adagrad", "the rows of the tables"),

    {KEY(table.init_from, CONF_OPTIONS, EFFECT_UPDATES),
     .help = "[Pretrained embeddings](exports.md#pretrained-embeddings) for sparse fields."},
    {KEY(table.admit_after, CONF_INTEGER, EFFECT_UPDATES), .fallback = "1",
     .min = 1, .max = ADMIT_AFTER_MAX,
     .help = "An id [gets a row](tables.md#admission) once it has occurred in this many steps."},
    {KEY(table.admit_ids, CONF_INTEGER, EFFECT_UPDATES), .fallback = "10000000",
     .min = PARTITION_COUNT,
     .help = "For each table, the most ids that are counted toward admission at one time."},
    {KEY(table.ttl, CONF_INTEGER, EFFECT_UPDATES), .min = 1, .max = TTL_MAX, .fallback_help = "none",
     .help = "A row [expires](tables.md#expiry) after this many steps with no gradient."},
    {KEY(table.max_rows, CONF_INTEGER, EFFECT_UPDATES), .min = PARTITION_COUNT,
     .fallback_help = "none",
     .help = "Each table [evicts](tables.md#eviction) its oldest rows to stay within this many."},
    {KEY(table.precision, CONF_CHOICE, EFFECT_UPDATES), .fallback = "fp32",
     .choices = WORDS("fp32", "fp16", "bf16"),
     .help = "How the rows' [weights are held](tables.md#precision) in memory."},
    {KEY(table.memory, CONF_SIZE, EFFECT_LOCAL), .min = BUDGET_BYTES_MIN,
     .fallback_help = "90% of the cgroup's limit, or of the RAM",
     .help = "The [memory limit](tables.md#the-memory-limit) of a trainer that holds its own "
             "tables."},

    {KEY(cluster.pservers, CONF_STRINGS, EFFECT_LOCAL),
     .help = "HOST:PORT of each server, in the same order for all trainers. With none, the tables "
             "live in the trainer."},
    {KEY(cluster.trainers, CONF_INTEGER, EFFECT_SCHEDULE), .fallback = "1",
     .min = 1, .max = JOB_TRAINERS_MAX,
     .help = "The number of trainer processes that the job [starts with](replicas.md#elastic-trainers)."},
    {KEY(cluster.replicas, CONF_INTEGER, EFFECT_LOCAL), .fallback = "1", .min = 1, .max = REPLICAS_MAX,
     .help = "In sync mode, the number of [servers that hold each row](replicas.md)."},
    {.path = "cluster.failover_after", .type = CONF_DURATION, .tag = EFFECT_LOCAL,
     .offset = offsetof(struct job, cluster.failover_after_ms), .fallback = "5s",
     .min = 100, .max = UINT64_C(24) * 3600 * 1000,
     .help = "How long a server or trainer may stay silent before others take over. It is capped "
             "at half of `rpc_deadline`."},
    {.path = "cluster.rpc_deadline", .type = CONF_DURATION, .tag = EFFECT_LOCAL,
     .offset = offsetof(struct job, cluster.rpc_deadline_ms), .fallback = "180s",
     .min = 100, .max = UINT64_C(7) * 24 * 3600 * 1000,
     .help = "How long a peer may stay silent before the job fails."},
    {KEY(cluster.wire_precision, CONF_CHOICE, EFFECT_UPDATES), .fallback = "fp32",
     .choices = WORDS("fp32", "bf16"),
     .help = "The precision in which weights and gradients [travel](modes.md#fewer-bytes). Geo "
             "mode refuses `bf16`."},
    {KEY(cluster.secret_file, CONF_PATH, EFFECT_LOCAL),
     .help = "A file with the servers' secret. With it, connections use TLS."},

    {KEY(checkpoint.dir, CONF_PATH, EFFECT_LOCAL),
     .help = "Where checkpoints go. With none, nothing is saved."},
    {KEY(checkpoint.every, CONF_INTERVAL, EFFECT_SCHEDULE), .fallback = "10m",
     .help = "The time or the number of steps between checkpoints. One is always saved at the end."},
    {KEY(checkpoint.keep, CONF_INTEGER, EFFECT_LOCAL), .fallback = "3", .min = 1, .max = 1000000,
     .help = "How many of the newest checkpoints are kept."},
    {KEY(checkpoint.full_every, CONF_INTEGER, EFFECT_LOCAL), .fallback = "1", .min = 1, .max = 1000,
     .fallback_help = "`1`; under `data.watch`, [by size](checkpoints.md#incremental-checkpoints)",
     .help = "One in this many checkpoints is full. The others write only the rows that have "
             "changed."},
    {KEY(checkpoint.copies, CONF_INTEGER, EFFECT_LOCAL), .min = 1, .max = 16,
     .fallback_help = "2, where the servers have disks of their own",
     .help = "How many disks hold each share of a checkpoint."},
    {KEY(checkpoint.init_from, CONF_PATH, EFFECT_LOCAL),
     .help = "Starts from the model in this folder, while `checkpoint.dir` holds no checkpoint."},
};
/* clang-format on */

const size_t job_key_count = COUNT_OF(job_keys);
