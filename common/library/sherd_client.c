/* libsherd: opening and closing a client. */
#include "common/library/sherd_private.h"

#include "common/base/text.h"
#include "common/client/remote.h"
#include "common/client/session_synchronize.h"
#include "common/library/sherd_status.h"
#include "common/shard/ledger.h"

#include <stdlib.h>

enum {
    DEFAULT_DEADLINE_MS = 180000
};

#define DENSE_SIZE_MAX ((size_t)1 << 40)

static enum status add_var(sherd_client *client, size_t t, const struct sherd_var *var,
                           uint64_t seed, struct error *err)
{
    struct table_spec *spec = &client->tables[t];
    bool is_dense = var->dense_size > 0;
    *spec = (struct table_spec){
        .dim = is_dense ? DENSE_BLOCK_FLOATS : var->dim,
        .init_range = var->init_range,
        .seed = seed,
        .dense = is_dense,
        .precision = var->precision,
        .ttl = var->ttl,
        .max_rows = var->max_rows,
        .admit_after = var->admit_after > 1 ? var->admit_after : 0,
        .optimizer = {var->optimizer, var->lr, .epsilon = 1e-8, .beta1 = 0.9, .beta2 = 0.999}};
    spec->random_dim = var->init_range > 0 ? spec->dim : 0;
    if (!TEXT_COPY(spec->name, var->name) || is_dense == (var->dim > 0) ||
        var->dense_size > DENSE_SIZE_MAX) {
        return FAIL(err, STATUS_INVALID,
                    "variable %zu needs a name of under %d bytes, and either dim or dense_size", t,
                    TABLE_NAME_BYTES);
    }
    if (!is_dense) {
        return STATUS_OK;
    }
    buffer_printf(&client->settings, "%s.dense_size=%zu\n", spec->name, var->dense_size);
    return dense_layout_add(&client->layouts[t], spec->name, 0, var->dense_size, err);
}

static enum status plan(void *context, const struct manifest *manifest, bool is_warm_start,
                        uint64_t *marks, struct error *err)
{
    (void)is_warm_start;
    const struct join_request *join = &((sherd_client *)context)->session.join;
    if (join->fresh) {
        return FAIL(err, STATUS_INVALID,
                    "%s holds a checkpoint; set `resume`, or use another directory", join->dir);
    }
    struct buffer changes = {0};
    size_t changed = settings_compare(manifest->settings, join->settings, NULL, &changes);
    error_set(err, "the checkpoint differs in %s", buffer_text(&changes));
    buffer_fini(&changes);
    /* With other workers, the sequence numbers mean nothing, and start again. */
    if (manifest->trainers == join->trainers && manifest->workers == join->workers) {
        memcpy(marks, manifest->marks.data, manifest->marks.size);
    }
    return changed > 0 ? STATUS_INVALID : STATUS_OK;
}

static enum status check_options(const struct sherd_options *options, struct error *err)
{
    bool has_servers = options->servers != NULL;
    for (size_t i = 0; has_servers && i < options->server_count; i++) {
        has_servers = options->servers[i] != NULL;
    }
    if (options->job == NULL || options->job[0] == '\0' || !has_servers || options->vars == NULL) {
        return FAIL(err, STATUS_INVALID, "the options need a job, servers and vars");
    }
    if (options->var_count > TABLES_MAX || options->workers > WORKERS_MAX) {
        return FAIL(err, STATUS_INVALID, "a job has at most %d variables, and a trainer %d workers",
                    TABLES_MAX, WORKERS_MAX);
    }
    if (options->full_every > CHAIN_LENGTH_MAX) {
        return FAIL(err, STATUS_INVALID, "full_every is at most %d", CHAIN_LENGTH_MAX);
    }
    return STATUS_OK;
}

static enum status open_client(sherd_client *client, const struct sherd_options *options,
                               size_t var_size, struct error *err)
{
    TRY(check_options(options, err));
    client->schema.tables = client->tables;
    client->schema.count = options->var_count;
    for (size_t t = 0; t < options->var_count; t++) {
        struct sherd_var var = {0};
        memcpy(&var, (const char *)options->vars + t * var_size, var_size);
        TRY(add_var(client, t, &var, options->seed, err));
        schema_add_counts(&client->schema, t, var.admit_ids);
    }
    TRY(client->settings.failed ? FAIL_NO_MEMORY(err) : schema_check(&client->schema, err));

    uint64_t deadline_ms = options->deadline_ms == 0 ? DEFAULT_DEADLINE_MS : options->deadline_ms;
    TRY(remote_create(options->servers, options->server_count, options->secret_file, deadline_ms,
                      &client->link, err));
    client->link->schema = &client->schema;
    struct session *session = &client->session;
    TRY(session_init(session, client->link, err));
    session->keep = options->keep;
    session->full_every = options->full_every;
    session->stop = &client->closing;
    session->hooks = (struct session_hooks){.context = client, .plan = plan};
    session->join = (struct join_request){.rank = options->rank,
                                          .trainers = MAX_OF(options->trainers, 1),
                                          .workers = MAX_OF(options->workers, 1),
                                          .sync = options->sync != 0,
                                          .fresh = options->resume == 0,
                                          .deadline_ms = deadline_ms,
                                          .settings = buffer_bytes(&client->settings)};
    if (!TEXT_COPY(session->join.name, options->job) ||
        !TEXT_COPY(session->join.dir, options->checkpoint_dir)) {
        return FAIL(err, STATUS_INVALID, "the job's name or checkpoint_dir is too long");
    }
    session->name = session->join.name;
    session->may_go_on = true;
    TRY(session_join(session, err));
    TRY(session_synchronize(session, err));
    client->step = session->step;
    return STATUS_OK;
}

enum sherd_status sherd_client_open_sized(const struct sherd_options *options, size_t options_size,
                                          size_t var_size, sherd_client **client,
                                          struct sherd_error *err)
{
    struct error cause;
    if (options == NULL || client == NULL) {
        return sherd_report(FAIL(&cause, STATUS_INVALID, "an argument is NULL"), &cause, err);
    }
    *client = NULL;
    if (options_size > sizeof *options || var_size > sizeof *options->vars) {
        error_set(&cause, "the program was built against a newer libsherd than this one");
        return sherd_report(STATUS_INVALID, &cause, err);
    }
    struct sherd_options known = {0};
    memcpy(&known, options, options_size);
    sherd_client *opened = calloc(1, sizeof *opened);
    if (opened == NULL) {
        return sherd_report(FAIL_NO_MEMORY(&cause), &cause, err);
    }
    monitor_init(&opened->monitor);
    TAILQ_INIT(&opened->open);
    TAILQ_INIT(&opened->spare);
    enum status status = open_client(opened, &known, var_size, &cause);
    if (status == STATUS_OK) {
        *client = opened;
    } else {
        sherd_client_close(opened);
    }
    return sherd_report(status, &cause, err);
}

static void free_handles(struct handle_queue *handles)
{
    sherd_handle *next = TAILQ_FIRST(handles);
    for (sherd_handle *handle; (handle = next) != NULL; free(handle)) {
        next = TAILQ_NEXT(handle, queue);
        call_destroy(handle->call);
        buffer_fini(&handle->blocks);
        for (size_t t = 0; handle->sums != NULL && t < handle->client->schema.count; t++) {
            tree_sum_fini(&handle->sums[t]);
        }
        free(handle->sums);
    }
}

void sherd_client_close(sherd_client *client)
{
    if (client == NULL) {
        return;
    }
    monitor_lock(&client->monitor);
    client->closing = true;
    monitor_notify(&client->monitor);
    monitor_unlock(&client->monitor);
    thread_join(&client->saver);

    /* A save that was cut short must not leave the other trainers held. */
    struct session *session = &client->session;
    if (client->saves_wanted > 0) {
        call_start(session->call,
                   &(struct message){.type = MESSAGE_HOLD, .hold.hold_step = HOLD_NEVER}, NULL);
    }
    session_finish(session);
    session_fini(session);
    free_handles(&client->open);
    free_handles(&client->spare);
    link_destroy(client->link);
    for (size_t t = 0; t < COUNT_OF(client->layouts); t++) {
        dense_layout_fini(&client->layouts[t]);
    }
    buffer_fini(&client->settings);
    monitor_fini(&client->monitor);
    free(client);
}

uint64_t sherd_first_sequence(const sherd_client *client, size_t worker)
{
    return worker < client->session.join.workers ? client->session.marks[worker] : 0;
}
