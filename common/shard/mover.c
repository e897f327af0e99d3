#include "common/shard/mover.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/shard/admission.h"
#include "common/shard/handover.h"
#include "common/table/eviction.h"
#include "common/table/partitions.h"

#include <stdlib.h>

enum {
    /* A gentle pass rests so many times as long as it works, while the job trains. */
    REST_FACTOR = 4,
    REST_MS_MAX = 200,
    IDLE_POLL_MS = 1
};

struct pull {
    struct shard *shard;
    const struct request *request;
    const struct pull_request *order;
    struct placement now;
    struct intake intake; /* As the pass before left it. */
    bool is_joining;      /* The server is no member yet. */
    uint64_t first_step;  /* The lowest at which this pass has found a source. */
    uint64_t last_step;
    struct buffer block;
};

/* Needs the lock. */
static enum status check_version(const struct shard *shard, uint64_t version, struct error *err)
{
    if (version == 0 || shard->ownership.version != version ||
        shard->ledger.phase >= PHASE_FINISHED) {
        return FAIL(err, STATUS_MOVED, "the move was called off");
    }
    return STATUS_OK;
}

/* Needs the lock. */
static enum status check_pull(const struct pull *pull, struct error *err)
{
    struct shard *shard = pull->shard;
    const _Atomic bool *stop = pull->request->message->stop;
    TRY(check_version(shard, pull->order->version, err));
    if ((stop != NULL && *stop) || !shard->ownership.intake.has_begun ||
        (!pull->is_joining && shard->ledger.phase != PHASE_RUNNING)) {
        return FAIL(err, STATUS_MOVED, "the move was called off");
    }
    return STATUS_OK;
}

static enum status check_wanted(void *context, struct error *err)
{
    struct pull *pull = context;
    shard_lock(pull->shard);
    enum status status = check_pull(pull, err);
    shard_unlock(pull->shard);
    return status;
}

/* Until unpin_tables, they stay. */
static enum status pin_tables(struct pull *pull, struct error *err)
{
    shard_lock(pull->shard);
    enum status status = check_pull(pull, err);
    if (status == STATUS_OK && pull->shard->tables[pull->shard->schema.count - 1] == NULL) {
        status = FAIL(err, STATUS_PROTOCOL, "a move has gone on after its first pass failed");
    }
    pull->shard->reading += status == STATUS_OK;
    shard_unlock(pull->shard);
    return status;
}

static void unpin_tables(struct shard *shard)
{
    shard_lock(shard);
    shard_end_reading(shard);
    shard_unlock(shard);
}

/* A move must leave the job room to go on, so it stops well before the limit. */
static enum status check_room(const struct shard *shard, uint64_t bytes, struct error *err)
{
    struct budget *budget = shard->host.budget;
    if (budget != NULL && budget_claim(budget, bytes, PRESSURE_EVICT) != PRESSURE_NONE) {
        return FAIL(err, STATUS_NO_MEMORY,
                    "its partitions do not fit in its memory limit of %s; raise --memory, or list "
                    "more servers",
                    text_size(budget->limit_bytes).text);
    }
    return STATUS_OK;
}

static enum status create_tables(struct pull *pull, struct error *err)
{
    struct shard *shard = pull->shard;
    pthread_mutex_lock(&shard->disk_lock);
    enum status status = shard_take_directory(shard, err);
    shard_lock(shard);
    if (status == STATUS_OK && (status = check_pull(pull, err)) == STATUS_OK) {
        status = shard_create_tables(shard, err);
    }
    shard_unlock(shard);
    pthread_mutex_unlock(&shard->disk_lock);
    return status;
}

/* Needs the lock. */
static enum status begin_pass(struct pull *pull, struct error *err)
{
    struct shard *shard = pull->shard;
    struct ownership *ownership = &shard->ownership;
    TRY(shard_admit(shard, pull->request, err));
    TRY(ownership_begin_pass(ownership, pull->order, &pull->now, err));
    pull->is_joining = ownership_is_out(ownership);
    pull->intake = ownership->intake;
    return check_pull(pull, err);
}

static enum status restore(struct pull *pull, size_t t, struct bytes rows, struct error *err)
{
    struct shard *shard = pull->shard;
    size_t row_bytes = table_row_bytes(&shard->schema.tables[t]);
    if (rows.size % row_bytes != 0) {
        return FAIL(err, STATUS_PROTOCOL, "another server sent a part of a row");
    }
    /* A message's fields are not aligned. */
    buffer_clear(&pull->block);
    buffer_append(&pull->block, rows.data, rows.size);
    if (pull->block.failed) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(check_room(shard, rows.size, err));
    TRY(pin_tables(pull, err));
    enum status status =
        table_restore(shard->tables[t], pull->block.data, rows.size / row_bytes, err);
    unpin_tables(shard);
    return status;
}

static enum status pull_table(struct pull *pull, struct peer *peer, struct message *request,
                              struct error *err)
{
    struct partitions_request *asked = &request->partitions;
    for (bool is_over = false; !is_over;) {
        const struct message *reply;
        uint64_t start_us = clock_wall_us();
        TRY(peer_call(peer, request, (struct cancel){check_wanted, pull}, &reply, err));
        TRY(restore(pull, asked->table_index, reply->partitions_reply.rows, err));
        uint64_t step = reply->partitions_reply.step;
        if (pull->order->is_gentle && step > pull->last_step && pull->last_step != 0) {
            clock_sleep_ms(MIN_OF(REST_FACTOR * (clock_wall_us() - start_us) / 1000, REST_MS_MAX));
        }
        pull->first_step = MIN_OF(pull->first_step, step);
        pull->last_step = step;
        asked->cursor = reply->partitions_reply.cursor;
        is_over = reply->partitions_reply.is_over != 0;
    }
    return STATUS_OK;
}

static enum status take_ledger(struct pull *pull, struct peer *peer, struct message *request,
                               struct error *err)
{
    const struct message *reply;
    request->partitions.wants_ledger = true;
    TRY(peer_call(peer, request, (struct cancel){check_wanted, pull}, &reply, err));
    shard_lock(pull->shard);
    enum status status = check_pull(pull, err);
    if (status == STATUS_OK) {
        status = handover_read(pull->shard, reply->partitions_reply.rows, err);
    }
    shard_unlock(pull->shard);
    pull->is_joining = false;
    return status;
}

static enum status pull_from(struct pull *pull, size_t source, struct error *err)
{
    struct shard *shard = pull->shard;
    struct partition_set others = partition_set_less(
        pull->intake.partitions,
        (struct partition_set[]){placement_partitions(&pull->now, source, true)});
    struct partition_set partitions = partition_set_less(pull->intake.partitions, &others);
    if (partition_set_count(&partitions) == 0) {
        return STATUS_OK;
    }
    struct message request = {.type = MESSAGE_READ_PARTITIONS,
                              .partitions = {.version = pull->order->version,
                                             .partitions = {&partitions, sizeof partitions},
                                             .takes_all = pull->order->is_first,
                                             .since = pull->intake.since}};
    TEXT_COPY(request.partitions.name, shard->job.name);
    TEXT_COPY(request.partitions.dir, shard->job.dir);
    struct peer *peer;
    TRY(peer_dial(shard->host.dialer, placement_address(&pull->now, source),
                  pull->order->deadline_ms, &peer, err));
    enum status status = STATUS_OK;
    for (size_t t = 0; status == STATUS_OK && t < shard->schema.count; t++) {
        request.partitions.table_index = t;
        request.partitions.cursor = 0;
        status = pull_table(pull, peer, &request, err);
    }
    if (status == STATUS_OK && pull->order->is_last && pull->is_joining) {
        status = take_ledger(pull, peer, &request, err);
    }
    peer_close(peer);
    return status;
}

/* Rows that a source has evicted since they were copied are the coldest here too. */
static enum status apply_limits(struct pull *pull, struct error *err)
{
    struct shard *shard = pull->shard;
    TRY(pin_tables(pull, err));
    enum status status = STATUS_OK;
    for (size_t t = 0; status == STATUS_OK && t < shard->schema.count; t++) {
        status = table_apply_limits(shard->tables[t], pull->last_step, err);
    }
    unpin_tables(shard);
    return status;
}

static enum status run_pass(struct pull *pull, struct error *err)
{
    struct shard *shard = pull->shard;
    shard_lock(shard);
    enum status status = begin_pass(pull, err);
    size_t slot = shard->ownership.slot;
    shard_unlock(shard);
    TRY(status);
    if (pull->order->is_first) {
        TRY(check_room(shard, pull->order->expected_bytes, err));
    }
    if (pull->order->is_first && pull->is_joining) {
        TRY(create_tables(pull, err));
    }
    /* Each server begins with another source. */
    for (size_t i = 0; i < pull->now.slots; i++) {
        TRY(pull_from(pull, (slot + i) % pull->now.slots, err));
    }
    if (pull->order->is_last && pull->first_step != UINT64_MAX) {
        TRY(apply_limits(pull, err));
    }
    shard_lock(shard);
    if ((status = check_pull(pull, err)) == STATUS_OK) {
        shard->ownership.intake.since = pull->first_step;
        shard->ownership.intake.is_exact = pull->order->is_last != 0;
    }
    shard_unlock(shard);
    return status;
}

enum status shard_pull(struct shard *shard, const struct request *request, struct reply *reply,
                       struct error *err)
{
    struct pull *pull = calloc(1, sizeof *pull);
    if (pull == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    pull->shard = shard;
    pull->request = request;
    pull->order = &request->message->pull;
    pull->first_step = UINT64_MAX;
    pthread_mutex_lock(&shard->move_lock);
    uint64_t start_ms = clock_ms();
    enum status status = run_pass(pull, err);
    pthread_mutex_unlock(&shard->move_lock);
    reply->message.pull_reply.duration_ms = clock_ms() - start_ms;
    buffer_fini(&pull->block);
    free(pull);
    return status;
}

/* Needs all three locks. */
static void shed(struct shard *shard)
{
    struct ownership *ownership = &shard->ownership;
    ownership->is_shedding = true;
    while (shard->reading > 0 || shard->ledger.applying > 0) {
        monitor_wait_ms(&shard->monitor, IDLE_POLL_MS);
    }
    struct partition_set owned = ownership->owned;
    bool is_out = ownership_is_out(ownership);
    ownership->has_surplus = false;
    shard->last_save_id = 0;
    if (is_out) {
        shard_drop_tables(shard);
        shard_release_directory(shard);
    }
    shard->ledger.applying++;
    shard_unlock(shard);
    for (size_t t = 0; t < shard->schema.count && shard->tables[t] != NULL; t++) {
        table_keep_partitions(shard->tables[t], &owned);
    }
    shard_lock(shard);
    ledger_end_apply(&shard->ledger);
    ownership->is_shedding = false;
    shard->ledger.changed = true;
}

enum status shard_shed(struct shard *shard, const struct request *request, struct error *err)
{
    pthread_mutex_lock(&shard->move_lock);
    pthread_mutex_lock(&shard->disk_lock);
    shard_lock(shard);
    enum status status = shard_admit(shard, request, err);
    if (status == STATUS_OK) {
        status = check_version(shard, request->message->pull.version, err);
    }
    if (status == STATUS_OK && shard->ownership.has_surplus) {
        shed(shard);
    }
    shard_unlock(shard);
    pthread_mutex_unlock(&shard->disk_lock);
    pthread_mutex_unlock(&shard->move_lock);
    return status;
}

/* Needs the lock. */
static enum status check_source(const struct shard *shard, const struct partitions_request *request,
                                struct partition_set *partitions, struct error *err)
{
    const struct ownership *ownership = &shard->ownership;
    if (request->partitions.size != sizeof *partitions ||
        request->table_index >= shard->schema.count) {
        return FAIL(err, STATUS_PROTOCOL, "a table or a set of partitions is out of range");
    }
    memcpy(partitions, request->partitions.data, sizeof *partitions);
    TRY(check_version(shard, request->version, err));
    if (shard->ledger.phase != PHASE_RUNNING || ownership->has_surplus || ownership->is_shedding ||
        !partition_set_is_within(*partitions, &ownership->owned) ||
        (request->wants_ledger && !ownership_is_sealed(ownership, &shard->ledger))) {
        return FAIL(err, STATUS_MOVED, "it cannot give those partitions now");
    }
    return STATUS_OK;
}

enum status shard_read_partitions(struct shard *shard, const struct partitions_request *request,
                                  struct reply *reply, struct error *err)
{
    struct row_walk walk = {
        .takes_all = request->takes_all != 0, .since = request->since, .cursor = request->cursor};
    buffer_clear(&reply->storage);
    shard_lock(shard);
    enum status status = check_source(shard, request, &walk.partitions, err);
    uint64_t step = shard->ledger.step;
    if (status == STATUS_OK && request->wants_ledger) {
        handover_write(shard, &reply->storage);
    }
    shard->reading += status == STATUS_OK;
    shard_unlock(shard);
    TRY(status);
    if (!request->wants_ledger) {
        status =
            table_walk_rows(shard->tables[request->table_index], &walk, step, &reply->storage, err);
    }
    unpin_tables(shard);
    reply->message.partitions_reply.rows = buffer_bytes(&reply->storage);
    reply->message.partitions_reply.cursor = walk.cursor;
    reply->message.partitions_reply.step = step;
    reply->message.partitions_reply.is_over = status == STATUS_END;
    return reply->storage.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
