/* libsherd: opening and closing a client, and asking where its job stands. */
#include "common/library/sherd_private.h"

#include "common/base/budget.h"
#include "common/base/text.h"
#include "common/client/embedded.h"
#include "common/client/remote.h"
#include "common/client/session_catalog.h"
#include "common/client/session_verify.h"
#include "common/library/sherd_start.h"
#include "common/library/sherd_status.h"
#include "common/shard/ledger.h"

#include <stdlib.h>

enum {
    DEFAULT_DEADLINE_MS = 180000
};

#define DENSE_SIZE_MAX ((size_t)1 << 40)

static double beta_or(double given, double fallback)
{
    return given == 0 ? fallback : given == -1 ? 0 : given;
}

static struct optimizer optimizer_of(const struct sherd_var *var)
{
    return (struct optimizer){.type = var->optimizer,
                              .lr = var->lr,
                              .epsilon = var->epsilon == 0 ? 1e-8 : var->epsilon,
                              .beta1 = beta_or(var->beta1, 0.9),
                              .beta2 = beta_or(var->beta2, 0.999),
                              .initial_accumulator = var->initial_accumulator,
                              .l1 = var->l1,
                              .l2 = var->l2,
                              .warmup_steps = var->warmup_steps,
                              .decay_steps = var->decay_steps,
                              .decay = var->decay,
                              .final_lr = var->final_lr};
}

static enum status add_var(sherd_client *client, size_t t, const struct sherd_var *var,
                           uint64_t seed, struct error *err)
{
    struct table_spec *spec = &client->tables[t];
    bool is_dense = var->dense_size > 0;
    *spec = (struct table_spec){.dim = is_dense ? DENSE_BLOCK_FLOATS : var->dim,
                                .init_range = var->init_range,
                                .seed = seed,
                                .dense = is_dense,
                                .precision = var->precision,
                                .ttl = var->ttl,
                                .max_rows = var->max_rows,
                                .admit_after = var->admit_after > 1 ? var->admit_after : 0,
                                .optimizer = optimizer_of(var)};
    spec->random_dim = var->init_range > 0 ? spec->dim : 0;
    if (!TEXT_COPY(spec->name, var->name) || is_dense == (var->dim > 0) ||
        var->dense_size > DENSE_SIZE_MAX) {
        return FAIL(err, STATUS_INVALID,
                    "variable %zu needs a name of under %d bytes, and either dim or dense_size", t,
                    TABLE_NAME_BYTES);
    }
    if (var->optimizer != SHERD_FTRL && (var->l1 != 0 || var->l2 != 0)) {
        return FAIL(err, STATUS_INVALID, "'%s': l1 and l2 belong to ftrl", spec->name);
    }
    if (var->first_count > 0 && (is_dense || var->first_ids == NULL || var->first_values == NULL)) {
        return FAIL(err, STATUS_INVALID, "'%s': first rows need a table, ids and values",
                    spec->name);
    }
    if (!is_dense) {
        return STATUS_OK;
    }
    buffer_printf(&client->settings, "%s.dense_size=%zu\n", spec->name, var->dense_size);
    return dense_layout_add(&client->layouts[t], spec->name, 0, var->dense_size, err);
}

static enum status check_options(const struct sherd_options *options, struct error *err)
{
    bool has_servers = options->servers != NULL || options->server_count == 0;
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
    if (options->server_count == 0 && options->trainers > 1) {
        return FAIL(err, STATUS_INVALID, "several trainers need servers");
    }
    if (options->memory_bytes != 0 && options->server_count > 0) {
        return FAIL(err, STATUS_INVALID,
                    "a limit of memory is for embedded tables; give each server --memory");
    }
    if (options->memory_bytes != 0 && options->memory_bytes < BUDGET_BYTES_MIN) {
        return FAIL(err, STATUS_INVALID, "the limit of memory must be at least %s",
                    text_size(BUDGET_BYTES_MIN).text);
    }
    if (options->resume && options->load != NULL) {
        return FAIL(err, STATUS_INVALID, "set `resume` or `load`, and not both");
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
    struct rows first_rows[TABLES_MAX] = {{0}};
    client->schema.tables = client->tables;
    client->schema.count = options->var_count;
    for (size_t t = 0; t < options->var_count; t++) {
        struct sherd_var var = {0};
        memcpy(&var, (const char *)options->vars + t * var_size, var_size);
        TRY(add_var(client, t, &var, options->seed, err));
        first_rows[t] = (struct rows){var.first_ids, (float *)var.first_values, var.first_count};
        schema_add_counts(&client->schema, t, var.admit_ids);
    }
    if (client->settings.failed) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(schema_check(&client->schema, err));

    uint64_t deadline_ms = options->deadline_ms == 0 ? DEFAULT_DEADLINE_MS : options->deadline_ms;
    client->is_embedded = options->server_count == 0;
    if (client->is_embedded) {
        TRY(embedded_create(options->memory_bytes, &client->link, err));
    } else {
        TRY(remote_create(options->servers, options->server_count, options->secret_file,
                          deadline_ms, &client->link, err));
    }
    client->link->schema = &client->schema;
    struct session *session = &client->session;
    TRY(session_init(session, client->link, err));
    session->keep = options->keep;
    session->full_every = options->full_every;
    session->stop = &client->closing;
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
    TRY(sherd_start(client, options->load, first_rows, err));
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
    pthread_mutex_init(&opened->session_lock, NULL);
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
        buffer_fini(&handle->repeats);
        buffer_fini(&handle->numbers);
        buffer_fini(&handle->distinct_values);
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
    pthread_mutex_destroy(&client->session_lock);
    monitor_fini(&client->monitor);
    free(client);
}

uint64_t sherd_first_sequence(const sherd_client *client, size_t worker)
{
    return worker < client->session.join.workers ? client->session.marks[worker] : 0;
}

void sherd_last_checkpoint(sherd_client *client, struct sherd_checkpoint *checkpoint)
{
    const struct manifest *saved = &client->session.last_save;
    pthread_mutex_lock(&client->session_lock);
    *checkpoint = saved->save_id == 0 ? client->loaded
                                      : (struct sherd_checkpoint){client->session.join.dir,
                                                                  saved->step, saved->save_id};
    pthread_mutex_unlock(&client->session_lock);
}

enum sherd_status sherd_verify_checkpoint(sherd_client *client,
                                          const struct sherd_checkpoint *checkpoint,
                                          struct sherd_error *err)
{
    struct error cause;
    struct manifest manifest = {0};
    const char *dir;
    pthread_mutex_lock(&client->session_lock);
    enum status status = sherd_locate(client, checkpoint, &manifest, &dir, &cause);
    if (status == STATUS_OK) {
        status = session_verify(&client->session, dir, &manifest, &cause);
    }
    pthread_mutex_unlock(&client->session_lock);
    manifest_fini(&manifest);
    return sherd_report(status, &cause, err);
}

enum sherd_status sherd_get_counts(sherd_client *client, uint64_t *steps, uint64_t *rows,
                                   struct sherd_error *err)
{
    struct error cause;
    struct job_state state = {0};
    pthread_mutex_lock(&client->session_lock);
    enum status status = session_state(&client->session, &state, &cause);
    pthread_mutex_unlock(&client->session_lock);
    *steps = state.step;
    *rows = state.rows;
    return sherd_report(status, &cause, err);
}
