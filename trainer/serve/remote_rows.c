#include "trainer/serve/remote_rows.h"

#include "common/base/clock.h"
#include "common/base/thread.h"
#include "common/client/session_copies.h"
#include "trainer/model/saved_model.h"

#include <stdlib.h>

enum {
    CHECK_PATIENCE_MS = 2000,
    READ_PATIENCE_MS = 5000,
    WAIT_SLICE_MS = 50
};

/* What one read needs. There are as many as have ever run at once. */
struct fetch {
    struct fetch *next;
    struct call *call;
    struct buffer places, ids, values; /* Of the rows that the cache lacks, table after table. */
    struct rows rows[];
};

struct remote_rows {
    struct table_spec specs[TABLES_MAX];
    struct parameters parameters;
    struct store store;
    atomic_bool is_away;
    uint64_t patience_ms; /* With a silent server, if the others can do without it; else 0. */
    struct monitor monitor;
    struct fetch *idle;
};

/* The reader's own schema has no optimizer's state, so the copy holds the weights alone. */
static void make_schema(struct remote_rows *remote, const struct model_reader *reader)
{
    size_t tables = reader->setup.parameters.sparse_tables;
    for (size_t t = 0; t < tables; t++) {
        remote->specs[t] = reader->setup.parameters.schema.tables[t];
        remote->specs[t].precision = reader->manifest.schema.tables[t].precision;
    }
    struct schema schema = {remote->specs, tables};
    remote->parameters =
        (struct parameters){.schema = schema, .stored = schema, .sparse_tables = tables};
}

static enum status load(struct remote_rows *remote, const struct job *place,
                        const struct manifest *manifest, const char *dir, const _Atomic bool *stop,
                        struct error *err)
{
    struct session *session = &remote->store.session;
    TRY(store_open(&remote->store, place, &remote->parameters, err));
    session->stop = stop;
    TRY(saved_model_join(session, place, err));
    return session_load_checkpoint(session, dir, manifest, manifest->step, (struct bytes){0}, err);
}

enum status remote_rows_open(const struct job *place, const struct model_reader *reader,
                             const char *dir, const _Atomic bool *stop, struct remote_rows **out,
                             struct error *err)
{
    struct remote_rows *remote = calloc(1, sizeof *remote);
    if (remote == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    monitor_init(&remote->monitor);
    make_schema(remote, reader);
    remote->patience_ms = place->cluster.replicas > 1 ? place->cluster.failover_after_ms : 0;
    enum status status = load(remote, place, &reader->manifest, dir, stop, err);
    if (status != STATUS_OK) {
        remote_rows_close(remote);
        return status;
    }
    *out = remote;
    return STATUS_OK;
}

static void destroy_fetch(struct fetch *fetch)
{
    call_destroy(fetch->call);
    buffer_fini(&fetch->places);
    buffer_fini(&fetch->ids);
    buffer_fini(&fetch->values);
    free(fetch);
}

static void drop_copy(struct remote_rows *remote)
{
    session_finish(&remote->store.session);
    remote->store.session.joined = false;
}

void remote_rows_close(struct remote_rows *remote)
{
    if (remote == NULL) {
        return;
    }
    for (struct fetch *fetch; (fetch = remote->idle) != NULL;) {
        remote->idle = fetch->next;
        destroy_fetch(fetch);
    }
    drop_copy(remote);
    store_close(&remote->store);
    monitor_fini(&remote->monitor);
    free(remote);
}

/* NULL if out of memory. */
static struct fetch *borrow_fetch(struct remote_rows *remote)
{
    monitor_lock(&remote->monitor);
    struct fetch *fetch = remote->idle;
    if (fetch != NULL) {
        remote->idle = fetch->next;
    }
    monitor_unlock(&remote->monitor);
    if (fetch != NULL) {
        return fetch;
    }
    fetch = calloc(1, sizeof *fetch + remote->parameters.sparse_tables * sizeof *fetch->rows);
    if (fetch != NULL && (fetch->call = call_create(remote->store.link, false)) == NULL) {
        free(fetch);
        return NULL;
    }
    return fetch;
}

static bool make_room(const struct remote_rows *remote, struct fetch *fetch,
                      const struct rows *rows)
{
    size_t count = 1;
    size_t floats = 1;
    for (size_t t = 0; t < remote->parameters.sparse_tables; t++) {
        count += rows[t].count;
        floats += rows[t].count * remote->specs[t].dim;
    }
    return buffer_reserve(&fetch->places, count * sizeof(size_t)) &&
           buffer_reserve(&fetch->ids, count * sizeof(uint64_t)) &&
           buffer_reserve(&fetch->values, floats * sizeof(float));
}

/* Leaves the rows that the cache lacks in fetch->rows, and returns their count. */
static size_t read_cache(const struct remote_rows *remote, struct fetch *fetch,
                         struct row_cache *cache, const struct rows *rows)
{
    size_t *places = (void *)fetch->places.data;
    uint64_t *ids = (void *)fetch->ids.data;
    float *values = (void *)fetch->values.data;
    size_t total = 0;
    for (size_t t = 0; t < remote->parameters.sparse_tables; t++) {
        size_t count = row_cache_read(cache, t, &rows[t], places + total);
        for (size_t i = total; i < total + count; i++) {
            ids[i] = rows[t].ids[places[i]];
        }
        fetch->rows[t] = (struct rows){ids + total, values, count};
        values += count * remote->specs[t].dim;
        total += count;
    }
    return total;
}

static enum status ask_servers(struct remote_rows *remote, struct fetch *fetch, struct error *err)
{
    if (remote->is_away) {
        return FAIL(err, STATUS_UNAVAILABLE,
                    "the servers do not hold the model's rows at the moment; try again");
    }
    struct message prefetch = {.type = MESSAGE_PREFETCH, .prefetch.kind = READ_MARKED};
    call_start(fetch->call, &prefetch, fetch->rows);
    uint64_t due_ms = clock_ms() + READ_PATIENCE_MS;
    enum status status;
    do {
        status = call_wait(fetch->call, WAIT_SLICE_MS, err);
    } while (status == STATUS_AGAIN && !remote->is_away && clock_ms() < due_ms);
    if (status == STATUS_OK) {
        return STATUS_OK;
    }
    remote->is_away = true;
    return FAIL_WRAP(err, STATUS_UNAVAILABLE, "cannot read the model's rows%s",
                     status == STATUS_AGAIN ? ", for want of an answer" : "");
}

static enum status read_rows(struct remote_rows *remote, struct fetch *fetch,
                             struct row_cache *cache, const struct rows *rows, struct error *err)
{
    if (!make_room(remote, fetch, rows)) {
        return FAIL_NO_MEMORY(err);
    }
    if (read_cache(remote, fetch, cache, rows) == 0) {
        return STATUS_OK;
    }
    TRY(ask_servers(remote, fetch, err));
    const size_t *place = (const void *)fetch->places.data;
    for (size_t t = 0; t < remote->parameters.sparse_tables; t++) {
        size_t dim = remote->specs[t].dim;
        const struct rows *fetched = &fetch->rows[t];
        for (size_t i = 0; i < fetched->count; i++) {
            copy_floats(rows[t].values + *place++ * dim, fetched->values + i * dim, dim);
        }
        row_cache_write(cache, t, fetched);
    }
    return STATUS_OK;
}

enum status remote_rows_read(struct remote_rows *remote, struct row_cache *cache,
                             const struct rows *rows, struct error *err)
{
    struct fetch *fetch = borrow_fetch(remote);
    if (fetch == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status = read_rows(remote, fetch, cache, rows, err);
    if (status != STATUS_OK) {
        destroy_fetch(fetch); /* Its call may still be waiting to be sent. */
        return status;
    }
    monitor_lock(&remote->monitor);
    fetch->next = remote->idle;
    remote->idle = fetch;
    monitor_unlock(&remote->monitor);
    return STATUS_OK;
}

/* A reader's job never begins to run, which session_state would take for a restart. */
static enum status find_copy(struct session *session, struct error *err)
{
    TRY(session_call(session, &(struct message){.type = MESSAGE_STATE}, err));
    for (size_t i = 0; i < session->call->reply_count; i++) {
        const struct job_state *state = &session->call->replies[i]->state;
        if (state->generation != session->link->generation || state->phase >= PHASE_FINISHED) {
            return FAIL(err, STATUS_STALE, "a server has restarted");
        }
    }
    return STATUS_OK;
}

enum status remote_rows_check(struct remote_rows *remote, const _Atomic bool *stop,
                              struct error *err)
{
    struct session *session = &remote->store.session;
    if (!session->joined) {
        return FAIL(err, STATUS_STALE, "the copy has been dropped");
    }
    session->stop = stop;
    session->patience_ms = CHECK_PATIENCE_MS;
    enum status status = find_copy(session, err);
    if (status == STATUS_UNAVAILABLE) {
        remote->is_away = true;
        session->patience_ms = remote->patience_ms;
        status = find_copy(session, err);
    }
    if (status == STATUS_CANCELLED) {
        return status;
    }
    remote->is_away = status != STATUS_OK;
    if (status != STATUS_OK) {
        drop_copy(remote); /* The other servers need its memory for the next. */
    }
    return status;
}

bool remote_rows_are_away(const struct remote_rows *remote)
{
    return remote->is_away;
}
