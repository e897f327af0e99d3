#include "common/base/budget.h"
#include "common/base/cpu.h"
#include "common/base/file.h"
#include "common/conf/scalar.h"
#include "trainer/cli/subcommands.h"
#include "trainer/serve/model_server.h"

#define DEFAULT_LISTEN "127.0.0.1:6166"

enum {
    DEFAULT_CONNECTIONS = 1024,
    DEFAULT_BODY_BYTES = 16 << 20,
    DEFAULT_ROWS = 10000,
    DEFAULT_PATIENCE_MS = 10000,
    CONNECTIONS_MAX = 1 << 20,
    BODY_BYTES_MAX = 256 << 20,
    ROWS_MAX = 1 << 24,
    PATIENCE_MS_MAX = 3600000
};

/* Leaves `value` alone if `text` is NULL. */
static enum status flag_amount(const char *flag, const char *text,
                               enum status (*parse)(const char *, uint64_t *, struct error *),
                               uint64_t max, const char *max_text, uint64_t *value,
                               struct error *err)
{
    if (text != NULL && parse(text, value, err) != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "%s", flag);
    }
    if (text != NULL && (*value == 0 || *value > max)) {
        return FAIL(err, STATUS_INVALID, "%s must be above 0, and at most %s", flag, max_text);
    }
    return STATUS_OK;
}

static enum status read_limits(const struct serve_flags *flags,
                               struct model_server_options *options, struct error *err)
{
    TRY(flag_integer("--threads", flags->threads, 1, JOB_THREADS_MAX, &options->threads, err));
    TRY(flag_integer("--max-connections", flags->max_connections, 1, CONNECTIONS_MAX,
                     &options->connections_max, err));
    TRY(flag_integer("--max-rows", flags->max_rows, 1, ROWS_MAX, &options->rows_max, err));
    TRY(flag_amount("--max-body", flags->max_body, scalar_size_bytes, BODY_BYTES_MAX,
                    scalar_format_size(BODY_BYTES_MAX).text, &options->body_bytes_max, err));
    TRY(flag_amount("--client-timeout", flags->client_timeout, scalar_duration_ms, PATIENCE_MS_MAX,
                    scalar_format_duration(PATIENCE_MS_MAX).text, &options->patience_ms, err));
    if (flags->row_cache != NULL && !flags->remote_rows) {
        return FAIL(err, STATUS_INVALID, "--row-cache is for --remote-rows");
    }
    uint64_t memory_bytes = budget_machine_bytes("");
    return flag_amount("--row-cache", flags->row_cache, scalar_size_bytes, memory_bytes,
                       "the memory that there is", &options->model.cache_bytes, err);
}

/* With no job file, the model is named after its directory. */
static enum status name_model(struct job *job, const char *dir, struct error *err)
{
    char path[PATH_MAX];
    if (!path_resolve(NULL, dir, path)) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot use the path '%s'", dir);
    }
    const char *name = strrchr(path, '/') + 1;
    job->path = dir;
    job->name = conf_copy(job->conf, name, strlen(name));
    return job->name == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status command_serve(struct invocation *invocation, struct error *err)
{
    const struct serve_flags *flags = &invocation->serve;
    struct model_server_options options = {
        .model = {.job = &invocation->job,
                  .is_pinned = flags->is_pinned,
                  .has_remote_rows = flags->remote_rows,
                  .stop = invocation->stop},
        .access = {.listen = flags->listen != NULL ? flags->listen : DEFAULT_LISTEN,
                   .secret_file = flags->secret_file,
                   .certificate_file = flags->tls_cert,
                   .key_file = flags->tls_key,
                   .insecure = flags->insecure},
        .metrics = flags->metrics,
        .threads = cpu_count(),
        .connections_max = DEFAULT_CONNECTIONS,
        .body_bytes_max = DEFAULT_BODY_BYTES,
        .rows_max = DEFAULT_ROWS,
        .patience_ms = DEFAULT_PATIENCE_MS,
        .prints_json = invocation->json};
    TRY(read_limits(flags, &options, err));
    if (invocation->operand != NULL) {
        TRY(name_model(&invocation->job, invocation->operand, err));
    }
    TRY(flag_selector(invocation, &options.model.selector, err));
    return model_server_run(&options, err);
}
