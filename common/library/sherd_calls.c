/* libsherd: the calls and their handles. */
#include "common/library/sherd_private.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/client/session_save.h"
#include "common/library/sherd_status.h"
#include "common/table/table.h"

#include <stdlib.h>

#define ROW_COUNT_MAX ((size_t)1 << 40)

/* A table of which the servers were asked for each id once. */
struct repeated_rows {
    struct rows asked; /* The caller's. */
    size_t dim;
    const uint32_t *numbers; /* For each of those, its row in `distinct`. */
    const float *distinct;
};

static sherd_handle *take_handle(sherd_client *client, uint64_t type, uint64_t timeout_ms)
{
    monitor_lock(&client->monitor);
    sherd_handle *handle = TAILQ_FIRST(&client->spare);
    if (handle != NULL) {
        TAILQ_REMOVE(&client->spare, handle, queue);
    } else if ((handle = calloc(1, sizeof *handle)) != NULL &&
               (handle->call = call_create(client->link, false)) == NULL) {
        free(handle);
        handle = NULL;
    }
    client->lost_a_call |= handle == NULL;
    monitor_unlock(&client->monitor);
    if (handle != NULL) {
        handle->client = client;
        handle->type = type;
        handle->started_ms = clock_ms();
        handle->timeout_ms = timeout_ms == 0 ? WAIT_FOREVER : timeout_ms;
        handle->dense_values = NULL;
        buffer_clear(&handle->repeats);
        handle->refusal = STATUS_OK;
    }
    return handle;
}

/* Starts the request, unless the handle was refused, and makes it one that sherd_wait sees. */
static sherd_handle *issue(sherd_handle *handle, const struct message *request,
                           const struct rows *rows)
{
    sherd_client *client = handle->client;
    if (handle->refusal == STATUS_OK && request != NULL) {
        call_start(handle->call, request, rows);
        /* An embedded link reads at the wait, by when `rows` and the caller's ids may be gone. */
        if (client->is_embedded) {
            handle->refusal = call_wait(handle->call, WAIT_FOREVER, &handle->cause);
        }
    }
    monitor_lock(&client->monitor);
    handle->is_open = true;
    TAILQ_INSERT_TAIL(&client->open, handle, queue);
    monitor_unlock(&client->monitor);
    return handle;
}

/* Puts one variable's part into `rows`, which has an entry for each and starts zeroed. */
static enum status add_part(const sherd_client *client, size_t var, bool may_be_dense,
                            struct rows part, struct rows *rows, struct error *err)
{
    if (var >= client->schema.count || client->tables[var].counts_for != 0) {
        return FAIL(err, STATUS_INVALID, "there is no variable %zu", var);
    }
    const struct table_spec *spec = &client->tables[var];
    if (rows[var].count > 0 || (spec->dense && !may_be_dense)) {
        return FAIL(err, STATUS_INVALID, "'%s' is %s", spec->name,
                    rows[var].count > 0 ? "named twice" : "dense; use sherd_async_get_var");
    }
    if (spec->dense) {
        part = dense_rows(&client->layouts[var], part.values);
    }
    if (part.count > ROW_COUNT_MAX || (part.count > 0 && (!part.ids || !part.values))) {
        return FAIL(err, STATUS_INVALID, "the ids or values for '%s' are missing", spec->name);
    }
    rows[var] = part;
    return STATUS_OK;
}

/* Pads each dense variable in `rows` to whole blocks, and copies its values if `fill`. */
static enum status pad_dense(sherd_handle *handle, struct rows *rows, bool fill, struct error *err)
{
    const sherd_client *client = handle->client;
    size_t blocks = 0;
    for (size_t t = 0; t < client->schema.count; t++) {
        blocks += client->tables[t].dense ? rows[t].count : 0;
    }
    buffer_clear(&handle->blocks);
    float *padded = buffer_extend(&handle->blocks, blocks * sizeof(float[DENSE_BLOCK_FLOATS]));
    if (padded == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t t = 0; t < client->schema.count; t++) {
        if (client->tables[t].dense && rows[t].count > 0) {
            if (fill) {
                dense_to_blocks(&client->layouts[t], rows[t].values, padded);
            }
            rows[t].values = padded;
            padded += rows[t].count * DENSE_BLOCK_FLOATS;
        }
    }
    return STATUS_OK;
}

static enum status create_sums(sherd_handle *handle, struct error *err)
{
    if (handle->sums == NULL) {
        handle->sums = calloc(handle->client->schema.count, sizeof *handle->sums);
    }
    return handle->sums == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* Leaves each table in `rows` with distinct ids. An optimizer would take a step for each repeat. */
static enum status sum_repeats(sherd_handle *handle, struct rows *rows, struct error *err)
{
    const struct schema *schema = &handle->client->schema;
    TRY(create_sums(handle, err));
    for (size_t t = 0; t < schema->count; t++) {
        if (!schema->tables[t].dense && rows[t].count > 1) {
            TRY(tree_sum_reset(&handle->sums[t], schema->tables[t].dim, rows[t].count, err));
            TRY(tree_sum_add(&handle->sums[t], 0, &rows[t], NULL, err));
            if (handle->sums[t].count < rows[t].count) {
                TRY(tree_sum_result(&handle->sums[t], &rows[t], err));
            }
        }
    }
    return STATUS_OK;
}

/* Leaves each table in `rows` with distinct ids, so that a hot row crosses the network once. */
static enum status drop_repeats(sherd_handle *handle, struct rows *rows, struct error *err)
{
    const struct schema *schema = &handle->client->schema;
    TRY(create_sums(handle, err));
    size_t ids = 0;
    size_t floats = 0;
    for (size_t t = 0; t < schema->count; t++) {
        ids += rows[t].count;
        floats += rows[t].count * schema->tables[t].dim;
    }
    buffer_clear(&handle->numbers);
    buffer_clear(&handle->distinct_values);
    uint32_t *numbers = buffer_extend(&handle->numbers, ids * sizeof *numbers);
    float *values = buffer_extend(&handle->distinct_values, floats * sizeof *values);
    if (numbers == NULL || values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t t = 0; t < schema->count; t++) {
        struct tree_sum *sum = &handle->sums[t];
        if (rows[t].count < 2) {
            continue;
        }
        TRY(tree_sum_reset(sum, 0, rows[t].count, err));
        TRY(tree_sum_add(sum, 0, &rows[t], numbers, err));
        if (sum->count < rows[t].count) {
            struct repeated_rows repeated = {rows[t], schema->tables[t].dim, numbers, values};
            buffer_append(&handle->repeats, &repeated, sizeof repeated);
            rows[t] = (struct rows){tree_sum_ids(sum), values, sum->count};
            numbers += repeated.asked.count;
            values += sum->count * repeated.dim;
        }
    }
    return handle->repeats.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static void fill_repeats(const sherd_handle *handle)
{
    const struct repeated_rows *tables = (const struct repeated_rows *)handle->repeats.data;
    for (size_t t = 0; t < handle->repeats.size / sizeof *tables; t++) {
        const struct repeated_rows table = tables[t];
        for (size_t i = 0; i < table.asked.count; i++) {
            copy_floats(table.asked.values + i * table.dim,
                        table.distinct + table.numbers[i] * table.dim, table.dim);
        }
    }
}

static sherd_handle *fetch_rows(sherd_client *client, enum table_read kind,
                                const struct sherd_rows *rows, size_t count, uint64_t timeout_ms)
{
    sherd_handle *handle = take_handle(client, MESSAGE_PREFETCH, timeout_ms);
    if (handle == NULL) {
        return NULL;
    }
    struct rows parts[TABLES_MAX] = {{0}};
    for (size_t i = 0; i < count && handle->refusal == STATUS_OK; i++) {
        struct rows part = {rows[i].ids, rows[i].values, rows[i].count};
        handle->refusal = add_part(client, rows[i].var, false, part, parts, &handle->cause);
    }
    if (handle->refusal == STATUS_OK && !client->is_embedded) {
        handle->refusal = drop_repeats(handle, parts, &handle->cause);
    }
    return issue(handle, &(struct message){.type = MESSAGE_PREFETCH, .prefetch.kind = kind}, parts);
}

sherd_handle *sherd_async_prefetch_var(sherd_client *client, const struct sherd_rows *rows,
                                       size_t count, uint64_t timeout_ms)
{
    return fetch_rows(client, READ_TRAINING, rows, count, timeout_ms);
}

sherd_handle *sherd_async_lookup_var(sherd_client *client, const struct sherd_rows *rows,
                                     size_t count, uint64_t timeout_ms)
{
    return fetch_rows(client, READ_SERVING, rows, count, timeout_ms);
}

sherd_handle *sherd_async_get_var(sherd_client *client, size_t var, float *values,
                                  uint64_t timeout_ms)
{
    sherd_handle *handle = take_handle(client, MESSAGE_PREFETCH, timeout_ms);
    if (handle == NULL) {
        return NULL;
    }
    struct rows parts[TABLES_MAX] = {{0}};
    handle->refusal =
        add_part(client, var, true, (struct rows){.values = values}, parts, &handle->cause);
    if (handle->refusal == STATUS_OK) {
        handle->refusal =
            client->tables[var].dense
                ? pad_dense(handle, parts, false, &handle->cause)
                : FAIL(&handle->cause, STATUS_INVALID,
                       "'%s' is a table; use sherd_async_prefetch_var", client->tables[var].name);
    }
    handle->dense_var = var;
    handle->dense_values = values;
    return issue(
        handle, &(struct message){.type = MESSAGE_PREFETCH, .prefetch.kind = READ_TRAINING}, parts);
}

static enum status check_no_clash(const sherd_client *client, struct error *err)
{
    if (client->clash.message[0] != '\0') {
        return FAIL(err, STATUS_INVALID, "%s", client->clash.message);
    }
    return STATUS_OK;
}

sherd_handle *sherd_async_send_var(sherd_client *client, size_t worker, uint64_t sequence,
                                   const struct sherd_gradient *gradients, size_t count,
                                   uint64_t timeout_ms)
{
    sherd_handle *handle = take_handle(client, MESSAGE_SEND, timeout_ms);
    if (handle == NULL) {
        return NULL;
    }
    struct rows parts[TABLES_MAX] = {{0}};
    handle->refusal = check_no_clash(client, &handle->cause);
    for (size_t i = 0; i < count && handle->refusal == STATUS_OK; i++) {
        struct rows part = {gradients[i].ids, (float *)gradients[i].values, gradients[i].count};
        handle->refusal = add_part(client, gradients[i].var, true, part, parts, &handle->cause);
    }
    if (handle->refusal == STATUS_OK) {
        handle->refusal = pad_dense(handle, parts, true, &handle->cause);
    }
    if (handle->refusal == STATUS_OK) {
        handle->refusal = sum_repeats(handle, parts, &handle->cause);
    }
    if (handle->refusal == STATUS_OK) {
        handle->refusal = rows_check_sound(&client->schema, WRITE_GRADIENT, parts, &handle->cause);
    }
    struct message send = {.type = MESSAGE_SEND,
                           .send = {.kind = WRITE_GRADIENT,
                                    .worker = worker,
                                    .sequence = sequence,
                                    .steps = 1,
                                    .weight = 1}};
    return issue(handle, &send, parts);
}

static sherd_handle *send_signal(sherd_client *client, uint64_t type, uint64_t timeout_ms)
{
    sherd_handle *handle = take_handle(client, type, timeout_ms);
    monitor_lock(&client->monitor);
    struct message request = {.type = type, .barrier.step = client->step};
    monitor_unlock(&client->monitor);
    return handle == NULL ? NULL : issue(handle, &request, NULL);
}

sherd_handle *sherd_async_send_batch_barrier(sherd_client *client, uint64_t timeout_ms)
{
    return send_signal(client, MESSAGE_BATCH_BARRIER, timeout_ms);
}

sherd_handle *sherd_async_send_fetch_barrier(sherd_client *client, uint64_t timeout_ms)
{
    return send_signal(client, MESSAGE_FETCH_BARRIER, timeout_ms);
}

sherd_handle *sherd_async_send_complete(sherd_client *client, uint64_t timeout_ms)
{
    return send_signal(client, MESSAGE_COMPLETE, timeout_ms);
}

enum sherd_status sherd_send_complete(sherd_client *client, uint64_t timeout_ms,
                                      struct sherd_error *err)
{
    return sherd_handle_wait(sherd_async_send_complete(client, timeout_ms), err);
}

/* A save is several calls in a row, so it has a thread. One save answers all who asked before. */
static void *run_saver(void *argument)
{
    sherd_client *client = argument;
    monitor_lock(&client->monitor);
    while (!client->closing) {
        uint64_t wanted = client->saves_wanted;
        if (wanted == client->saves_done) {
            monitor_wait(&client->monitor);
            continue;
        }
        monitor_unlock(&client->monitor);
        struct saved saved;
        struct error cause = {""};
        pthread_mutex_lock(&client->session_lock);
        enum status status = session_save(&client->session, REASON_ON_THE_WAY, &saved, &cause);
        pthread_mutex_unlock(&client->session_lock);
        monitor_lock(&client->monitor);
        client->saves_done = wanted;
        client->save_status = status;
        client->save_cause = cause;
        monitor_notify(&client->monitor);
    }
    monitor_unlock(&client->monitor);
    return NULL;
}

sherd_handle *sherd_async_checkpoint_notify(sherd_client *client, uint64_t timeout_ms)
{
    sherd_handle *handle = take_handle(client, MESSAGE_SAVE, timeout_ms);
    if (handle == NULL) {
        return NULL;
    }
    monitor_lock(&client->monitor);
    if (client->session.join.rank != 0 || client->session.join.dir[0] == '\0') {
        handle->refusal =
            FAIL(&handle->cause, STATUS_INVALID, "only rank 0 saves, and it needs checkpoint_dir");
    } else {
        handle->refusal = check_no_clash(client, &handle->cause);
    }
    if (handle->refusal == STATUS_OK && !client->saver.running) {
        handle->refusal =
            thread_start(&client->saver, "sherd-save", run_saver, client, &handle->cause);
    }
    if (handle->refusal == STATUS_OK) {
        handle->save_ticket = ++client->saves_wanted;
        monitor_notify(&client->monitor);
    }
    monitor_unlock(&client->monitor);
    return issue(handle, NULL, NULL);
}

static uint64_t time_left_ms(const sherd_handle *handle)
{
    return handle->timeout_ms - MIN_OF(handle->timeout_ms, clock_ms() - handle->started_ms);
}

static enum status wait_for_save(sherd_handle *handle, uint64_t wait_ms, struct error *err)
{
    sherd_client *client = handle->client;
    uint64_t start_ms = clock_ms();
    monitor_lock(&client->monitor);
    for (uint64_t waited_ms = 0; client->saves_done < handle->save_ticket && waited_ms < wait_ms;
         waited_ms = clock_ms() - start_ms) {
        monitor_wait_ms(&client->monitor, MIN_OF(wait_ms - waited_ms, UINT32_MAX));
    }
    *err = client->save_cause;
    enum status status = client->saves_done < handle->save_ticket
                             ? FAIL(err, STATUS_AGAIN, "the save")
                             : client->save_status;
    monitor_unlock(&client->monitor);
    return status;
}

/* STATUS_AGAIN if the time ran out. Any other outcome is the same when it is asked for again. */
static enum status wait_for_outcome(sherd_handle *handle, uint64_t wait_ms, struct error *err)
{
    if (handle->refusal != STATUS_OK) {
        *err = handle->cause;
        return handle->refusal;
    }
    if (handle->type == MESSAGE_SAVE) {
        return wait_for_save(handle, wait_ms, err);
    }
    return call_wait(handle->call, wait_ms, err);
}

int sherd_handle_poll(sherd_handle *handle, uint64_t wait_ms)
{
    struct error unused;
    return handle == NULL ||
           wait_for_outcome(handle, MIN_OF(wait_ms, time_left_ms(handle)), &unused) !=
               STATUS_AGAIN ||
           time_left_ms(handle) == 0;
}

/* The handle has been taken off the open queue. */
static enum status finish_handle(sherd_handle *handle, struct error *err)
{
    sherd_client *client = handle->client;
    enum status status = wait_for_outcome(handle, time_left_ms(handle), err);
    if (status == STATUS_AGAIN) {
        bool is_barrier =
            handle->type == MESSAGE_BATCH_BARRIER || handle->type == MESSAGE_FETCH_BARRIER;
        status = FAIL(err, STATUS_TIMEOUT, "%s: no answer within %s%s", err->message,
                      text_duration(handle->timeout_ms).text,
                      is_barrier ? "; has every trainer come to this step?" : "");
    }
    if (status == STATUS_OK) {
        fill_repeats(handle);
    }
    if (status == STATUS_OK && handle->dense_values != NULL) {
        dense_from_blocks(&client->layouts[handle->dense_var], (const float *)handle->blocks.data,
                          handle->dense_values);
    }
    monitor_lock(&client->monitor);
    if (status == STATUS_OK && handle->type == MESSAGE_BATCH_BARRIER) {
        client->step = MAX_OF(client->step, handle->call->replies[0]->step_reply.step);
    }
    TAILQ_INSERT_TAIL(&client->spare, handle, queue);
    monitor_unlock(&client->monitor);
    return status;
}

/* Needs the lock. */
static void claim(sherd_handle *handle)
{
    handle->is_open = false;
    TAILQ_REMOVE(&handle->client->open, handle, queue);
}

enum sherd_status sherd_handle_wait(sherd_handle *handle, struct sherd_error *err)
{
    struct error cause;
    if (handle == NULL) {
        return sherd_report(FAIL_NO_MEMORY(&cause), &cause, err);
    }
    monitor_lock(&handle->client->monitor);
    bool was_open = handle->is_open;
    if (was_open) {
        claim(handle);
    }
    monitor_unlock(&handle->client->monitor);
    enum status status = was_open
                             ? finish_handle(handle, &cause)
                             : FAIL(&cause, STATUS_INVALID, "this handle was waited for before");
    return sherd_report(status, &cause, err);
}

enum sherd_status sherd_wait(sherd_client *client, struct sherd_error *err)
{
    struct error first;
    monitor_lock(&client->monitor);
    enum status result = client->lost_a_call ? FAIL_NO_MEMORY(&first) : STATUS_OK;
    client->lost_a_call = false;
    sherd_handle *handle;
    while ((handle = TAILQ_FIRST(&client->open)) != NULL) {
        claim(handle);
        monitor_unlock(&client->monitor);
        struct error cause;
        enum status status = finish_handle(handle, &cause);
        if (result == STATUS_OK && status != STATUS_OK) {
            result = status;
            first = cause;
        }
        monitor_lock(&client->monitor);
    }
    monitor_unlock(&client->monitor);
    return sherd_report(result, &first, err);
}
