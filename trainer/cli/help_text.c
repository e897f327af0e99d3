#include "trainer/cli/help_text.h"

#include "trainer/cli/command.h"

/* clang-format off */
#define FLAG(name, value, member, help) {name, value, help, offsetof(struct invocation, member), false}
#define LIST(name, value, member, help) {name, value, help, offsetof(struct invocation, member), true}
#define FLAGS(...) ((const struct flag[]){__VA_ARGS__, {0}})

#define JSON_FLAG FLAG("--json", NULL, json, "Print results as one JSON object a line.")
#define JOB_FLAGS                                                                                  \
    FLAG("--conf", "JOB", conf, "The job's YAML file."),                                           \
    LIST("--set", "KEY=VALUE", overrides, "Change one of the job's keys. It may be repeated."),    \
    JSON_FLAG
#define RESTART_FLAGS                                                                              \
    FLAG("--fresh", NULL, fresh,                                                                   \
         "Train a new model. The old one moves to the folder 'previous' of checkpoint.dir."),      \
    FLAG("--resume", NULL, resume,                                                                 \
         "Resume from the newest checkpoint even though the settings or the data have changed.")
#define CHECKPOINT_FLAG                                                                            \
    FLAG("--checkpoint", "WHICH", checkpoint,                                                      \
         "The checkpoint to read: 'best', 'latest', 'previous' or a step's number. The default "   \
         "is the best after early stopping, and otherwise the latest.")
#define ROW_FLAGS                                                                                  \
    FLAG("--input", "FILE", input, "The rows to read: a file, a glob, a folder, or - for standard input."), \
    LIST("--keep", "COLUMN", keep, "Copy this column to the start of each output row. It may be repeated.")

const struct usage trainer_usages[] = {
    {.name = "train",
     .summary = "Train a model, or resume it. This is the default.",
     .synopsis = "trainer [train] --conf JOB [OPTION]...",
     .description =
         "Trains the model that the job file describes. If checkpoint.dir holds an unfinished "
         "run, the same command resumes it. Ctrl-C and SIGTERM save a checkpoint first.\n"
         "The exit status is 0 when the job is done, 1 if it failed or was interrupted, 2 if the "
         "command, the job or the data is wrong, and 3 if training diverged.",
     .flags = FLAGS(
         JOB_FLAGS, RESTART_FLAGS,
         FLAG("--rank", "N", rank,
              "This trainer's number, from 0, in a job with several. Without it, the number comes "
              "from Slurm, Open MPI, Kubernetes or Paddle's launcher.")),
     .examples = "trainer --conf job.yaml\n"
                 "trainer --conf job.yaml --set train.epochs=3 --fresh"},

    {.name = "launch",
     .summary = "Train on a cluster that runs on this machine.",
     .synopsis = "trainer launch --conf JOB [--pservers N] [--trainers N] [OPTION]...",
     .description =
         "Starts servers and trainers on this machine, trains the job on them, and stops them. "
         "It restarts nothing, so the first failure that replicas do not cover ends the job. The "
         "servers share table.memory equally. The program pserver must be in the same folder as "
         "trainer.",
     .flags = FLAGS(
         JOB_FLAGS, RESTART_FLAGS,
         FLAG("--pservers", "N", pservers,
              "The number of servers. The default is as many as the job lists, and at least 1."),
         FLAG("--trainers", "N", trainers, "The number of trainers. The default is cluster.trainers.")),
     .examples = "trainer launch --conf job.yaml --pservers 2 --trainers 2"},

    {.name = "check",
     .summary = "Check a job, and show how its rows are read.",
     .synopsis = "trainer check --conf JOB [OPTION]...",
     .description =
         "Reads all of the job's data, compiles its model and asks each of its servers to answer. "
         "It prints the first rows, a summary of each column, and the settings that are decided "
         "from the data. It changes nothing, and a fault gives the exit status that it would give "
         "in training.",
     .flags = FLAGS(JOB_FLAGS, FLAG("--graph", NULL, graph, "Print only the model, as Graphviz DOT.")),
     .examples = "trainer check --conf job.yaml\n"
                 "trainer check --conf job.yaml --graph > model.dot"},

    {.name = "eval",
     .summary = "Measure a model on held-out rows.",
     .synopsis = "trainer eval --conf JOB [--input FILE] [OPTION]...",
     .description =
         "Scores labelled rows with a checkpoint, and prints the AUC, the logloss and the "
         "calibration. It gives the RMSE for regression, and recall and NDCG for retrieval.",
     .flags = FLAGS(
         JOB_FLAGS, CHECKPOINT_FLAG,
         FLAG("--input", "FILE", input, "Measure these rows in place of the job's eval rows."),
         FLAG("--by", "COLUMN", by, "Also measure the rows of each value of this column."),
         FLAG("--importance", NULL, importance,
              "Also measure how much worse the model does when each input is shuffled.")),
     .examples = "trainer eval --conf job.yaml\n"
                 "trainer eval --conf job.yaml --by device --importance"},

    {.name = "predict",
     .summary = "Write a score for each row of a file.",
     .synopsis = "trainer predict --conf JOB --input FILE [OPTION]...",
     .description =
         "Writes one line for each input row, in order, with a score for each of the model's "
         "labels. The rows need no label. Columns are separated by tabs, and a tab, line break or "
         "backslash in a kept column is written as \\t, \\n, \\r or \\\\.",
     .flags = FLAGS(
         JOB_FLAGS, CHECKPOINT_FLAG, ROW_FLAGS,
         FLAG("--output", "FILE", output,
              "Write to this file, which appears whole or not at all. A name that ends with "
              ".parquet gives Parquet.")),
     .examples = "trainer predict --conf job.yaml --input new.csv\n"
                 "trainer predict --conf job.yaml --input new.csv --keep user --output out.tsv"},

    {.name = "embed",
     .summary = "Write a vector for each row of a file.",
     .synopsis = "trainer embed --conf JOB --layer NAME --input FILE [OPTION]...",
     .description =
         "Writes each input row's vector, in order. The rows need only the columns that the "
         "vector depends on. Without --keep, a Parquet or text output starts with the item's id if "
         "the layer is 'item', and with the field's value if the layer is a field.",
     .flags = FLAGS(
         JOB_FLAGS, CHECKPOINT_FLAG,
         FLAG("--layer", "NAME", layer, "The tower 'query' or 'item', a layer, or a sparse field."),
         ROW_FLAGS,
         FLAG("--output", "FILE", output,
              "X.parquet gets the kept columns and the column 'vector'. X.npy gets a float32 "
              "array, with any kept columns in X.ids.tsv. X.tsv, like standard output, gets the "
              "kept columns and the numbers, separated by tabs.")),
     .examples = "trainer embed --conf job.yaml --layer item --input new.csv --output items.npy"},

    {.name = "serve",
     .summary = "Score rows over HTTP.",
     .synopsis = "trainer serve --conf JOB [--listen HOST:PORT] [OPTION]...\n"
                 "trainer serve DIR [--listen HOST:PORT] [OPTION]...",
     .description =
         "Scores the rows that are posted to /predict as JSON, and speaks the Open Inference "
         "Protocol. It switches to each new checkpoint of the job without a restart. By default "
         "it admits only its own user and root, on loopback. The second form follows a "
         "directory of checkpoints, and needs no job file.",
     .flags = FLAGS(
         JOB_FLAGS,
         FLAG("--checkpoint", "WHICH", checkpoint,
              "Serve only this checkpoint: 'best', 'latest', 'previous' or a step's number."),
         FLAG("--listen", "HOST:PORT", serve.listen,
              "The address to listen on. The default is 127.0.0.1:6166, and port 0 picks a free one."),
         FLAG("--secret-file", "FILE", serve.secret_file,
              "Admit only the clients that send this secret as a bearer token."),
         FLAG("--tls-cert", "FILE", serve.tls_cert,
              "Serve HTTPS with this PEM certificate and its chain. An address beyond loopback "
              "needs this and a secret."),
         FLAG("--tls-key", "FILE", serve.tls_key, "The certificate's PEM key, with no passphrase."),
         FLAG("--insecure", NULL, serve.insecure,
              "Allow any address even though there is no secret or no TLS."),
         FLAG("--metrics", "HOST:PORT", serve.metrics,
              "Open a second port for /metrics and the health checks. It answers everybody."),
         FLAG("--remote-rows", NULL, serve.remote_rows,
              "Leave the tables on the job's servers, and serve only one checkpoint."),
         FLAG("--row-cache", "SIZE", serve.row_cache,
              "The memory for cached remote rows. The default is 256MiB."),
         FLAG("--threads", "N", serve.threads,
              "The number of threads that score. The default is one for each core."),
         FLAG("--max-connections", "N", serve.max_connections,
              "The most connections at one time. The default is 1024."),
         FLAG("--max-rows", "N", serve.max_rows, "The most rows in a request. The default is 10000."),
         FLAG("--max-body", "SIZE", serve.max_body, "The largest request. The default is 16MiB."),
         FLAG("--client-timeout", "TIME", serve.client_timeout,
              "How long a client may take to begin its first request, to send a request, or to "
              "read a reply. The default is 10s.")),
     .examples = "trainer serve --conf job.yaml\n"
                 "trainer serve out --listen 127.0.0.1:8080"},

    {.name = "export",
     .summary = "Write a model as ONNX, safetensors or text.",
     .synopsis = "trainer export --conf JOB --format FORMAT --output PATH [OPTION]...\n"
                 "trainer export DIR --format FORMAT --output PATH [OPTION]...",
     .description =
         "Writes a checkpoint in another format. The first form reads it through the job's "
         "servers, if the job lists any. The second reads a directory of checkpoints, and needs "
         "no job file.",
     .flags = FLAGS(
         JOB_FLAGS, CHECKPOINT_FLAG,
         FLAG("--format", "FORMAT", format,
              "'onnx' is the whole model. 'safetensors' and 'text' are its weights. 'checkpoint' "
              "gathers the files of all servers into one new folder."),
         FLAG("--layer", "NAME", layer,
              "Make the ONNX model give the vector of this tower, layer or field."),
         FLAG("--output", "PATH", output, "Where to write. It appears whole or not at all.")),
     .examples = "trainer export --conf job.yaml --format onnx --output model.onnx\n"
                 "trainer export out --format safetensors --output model.safetensors"},

    {.name = "inspect",
     .summary = "Describe and verify the checkpoints in a directory.",
     .synopsis = "trainer inspect DIR [--json]",
     .description =
         "Describes each checkpoint in a local directory, or the one in a step-N folder, and "
         "verifies every checksum. It needs no job file.",
     .flags = FLAGS(JSON_FLAG),
     .examples = "trainer inspect out"},

    {.name = "checkpoints",
     .summary = "List, verify or prune a job's checkpoints.",
     .synopsis = "trainer checkpoints list|verify|prune --conf JOB [OPTION]...",
     .description =
         "Works on the checkpoints in checkpoint.dir, through the job's servers if it lists any.\n"
         "'list' shows each checkpoint, and any copy that is missing. 'verify' also reads every "
         "file, and exits with status 2 if one is damaged or there is no checkpoint. Both may run "
         "beside a job that trains.\n"
         "'prune' applies checkpoint.keep, and removes what interrupted saves have left. It "
         "refuses to run beside a job that trains.",
     .flags = FLAGS(
         JOB_FLAGS,
         FLAG("--checkpoint", "WHICH", checkpoint,
              "List or verify only 'best', 'latest' or a step, or the model in 'previous'.")),
     .examples = "trainer checkpoints list --conf job.yaml\n"
                 "trainer checkpoints prune --conf job.yaml --set checkpoint.keep=1"},

    {.name = "resize",
     .summary = "Move a running job to other servers.",
     .synopsis = "trainer resize --conf JOB [OPTION]...",
     .description =
         "Moves a job that is training in sync mode to the servers that cluster.pservers now "
         "lists, while it goes on training. The new servers must be running, and the list must "
         "name at least one server that the job has now.",
     .flags = FLAGS(JOB_FLAGS),
     .examples = "trainer resize --conf job.yaml --set 'cluster.pservers=[ps0:6164, ps1:6164]'"},

    {0},
};
/* clang-format on */
