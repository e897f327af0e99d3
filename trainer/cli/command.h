/* command.h: a parsed command line, and what the subcommands share. The main thread only. */
#pragma once

#include "trainer/job/job.h"

struct serve_flags {
    const char *listen, *metrics, *secret_file, *tls_cert, *tls_key, *row_cache, *threads;
    const char *max_connections, *max_body, *max_rows, *client_timeout;
    bool insecure, remote_rows;
    bool is_pinned; /* --checkpoint was given. */
};

/* Each text is NULL if its flag was not given. */
struct invocation {
    struct job job; /* Loaded, for the commands that take --conf. */
    const char *conf, *rank, *input, *output, *format, *checkpoint, *pservers, *trainers;
    const char *by, *layer, *operand;
    struct conf_strings overrides, keep;
    bool json, fresh, resume, graph, importance;
    struct serve_flags serve;
    bool trains;
    const _Atomic bool *stop; /* Set by SIGTERM or SIGINT. */
};

/* Refuses an --output that is the job file, one of its data files or inputs, or in a checkpoint. */
MUST_USE enum status check_output(const struct invocation *invocation, struct error *err);

/* Reads a flag's number, with inclusive bounds. Leaves `value` alone if `text` is NULL. */
MUST_USE enum status flag_integer(const char *flag, const char *text, uint64_t min, uint64_t max,
                                  uint64_t *value, struct error *err);

struct checkpoint_selector;
struct saved_model;
struct setup;

/* Reads --checkpoint. */
MUST_USE enum status flag_selector(const struct invocation *invocation,
                                   struct checkpoint_selector *selector, struct error *err);

/* Opens the checkpoint that --checkpoint picks. Close the model afterwards, whatever the result. */
MUST_USE enum status open_chosen_model(const struct invocation *invocation,
                                       const struct setup *setup, struct saved_model *model,
                                       struct error *err);

/* For a job whose trainers are all on this machine, before any thread starts. NCCL listens for its
 * peers, and left to itself prefers an outside network. A user's NCCL_SOCKET_IFNAME stands. */
void keep_nccl_on_loopback(const struct job *job);
/* Before any thread starts. Left to itself, NCCL writes its log to stdout, where --json goes. */
void keep_nccl_off_stdout(const struct job *job);
