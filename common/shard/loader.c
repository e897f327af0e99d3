#include "common/shard/loader.h"

#include "common/base/clock.h"
#include "common/checkpoint/chain.h"
#include "common/checkpoint/previous.h"
#include "common/checkpoint/share_copy.h"
#include "common/shard/admission.h"
#include "common/shard/copy_stream.h"
#include "common/shard/memory_limit.h"
#include "common/table/eviction.h"

#include <inttypes.h>
#include <string.h>

struct loader {
    struct shard *shard;
    const struct load_request *request;
    uint64_t generation;
    struct partition_set partitions;
    struct manifest manifest;
    struct folder dir;
    size_t table; /* Of the job: the one being loaded. */
    const struct table_spec *stored;
    struct buffer owned;
    struct {
        bool is_needed;
        struct share_copy own;
    } shares[SERVERS_MAX];
    struct peer_set peers;
    struct copy_stream stream;
};

/* Needs the lock. */
static enum status check_still_wanted(const struct loader *loader, struct error *err)
{
    const struct ledger *ledger = &loader->shard->ledger;
    if (ledger->phase == PHASE_FAILED && ledger->failure == STATUS_NO_MEMORY) {
        *err = ledger->cause;
        return ledger->failure;
    }
    if (ledger->generation != loader->generation || ledger->phase >= PHASE_FINISHED) {
        return FAIL(err, STATUS_STALE, "the load was called off");
    }
    return STATUS_OK;
}

/* Between these two the tables stay. At any other time, a reader's may be dropped. */
static enum status pin_tables(const struct loader *loader, struct error *err)
{
    shard_lock(loader->shard);
    enum status status = check_still_wanted(loader, err);
    loader->shard->reading += status == STATUS_OK;
    shard_unlock(loader->shard);
    return status;
}

static void unpin_tables(const struct loader *loader)
{
    shard_lock(loader->shard);
    shard_end_reading(loader->shard);
    shard_unlock(loader->shard);
}

static bool is_owned(const struct loader *loader, size_t partition)
{
    return partition_set_has(&loader->partitions, partition);
}

/* Keeps the rows of a block that this server owns now, in this job's form. */
static enum status restore_block(struct loader *loader, struct bytes block, struct error *err)
{
    size_t t = loader->table;
    const struct table_spec *stored = loader->stored;
    const struct table_spec *spec = &loader->shard->schema.tables[t];
    size_t stored_bytes = table_row_bytes(stored);
    size_t row_bytes = table_row_bytes(spec);
    bool keeps_state = stored->optimizer.type == spec->optimizer.type;
    /* Rows keep their age when the job's count of steps starts again. */
    uint32_t step_shift = (uint32_t)(loader->request->step - loader->manifest.step);
    if (!buffer_reserve(&loader->owned, block.size / stored_bytes * row_bytes)) {
        return FAIL_NO_MEMORY(err);
    }
    size_t count = 0;
    for (size_t at = 0; at < block.size; at += stored_bytes) {
        const struct row *source = (const struct row *)((const uint8_t *)block.data + at);
        if (!is_owned(loader, partition_of_hash(hash_mix(source->id)))) {
            continue;
        }
        struct row *row = (struct row *)(loader->owned.data + count++ * row_bytes);
        memcpy(row, source, keeps_state ? row_bytes : sizeof *row + spec->dim * sizeof(float));
        row->step += step_shift;
        if (!keeps_state) {
            optimizer_first_state(&spec->optimizer, spec->dim, row->values + spec->dim);
        }
    }
    return shard_restore(loader->shard, t, loader->owned.data, count, err);
}

static enum status load_block(void *context, struct bytes block, struct error *err)
{
    struct loader *loader = context;
    TRY(pin_tables(loader, err));
    enum status status = restore_block(loader, block, err);
    unpin_tables(loader);
    return status;
}

static enum status limit_table(struct loader *loader, size_t t, struct error *err)
{
    TRY(pin_tables(loader, err));
    enum status status = table_apply_limits(loader->shard->tables[t], loader->request->step, err);
    unpin_tables(loader);
    return status;
}

static enum status check_fetch_wanted(void *context, struct error *err)
{
    const struct loader *loader = context;
    shard_lock(loader->shard);
    enum status status = check_still_wanted(loader, err);
    shard_unlock(loader->shard);
    return status;
}

static enum status open_file(void *context, struct rows_file *file, const struct rows_key *key,
                             struct error *err)
{
    struct loader *loader = context;
    return copy_stream_open(&loader->stream, file, &loader->dir, key, err);
}

/* Reads this disk's copy, and other servers' as far as that is missing or damaged. */
static enum status load_share(struct loader *loader, size_t share, struct error *err)
{
    const struct manifest *manifest = &loader->manifest;
    struct share_copy own = loader->shares[share].own;
    struct chain chain = {.manifest = manifest,
                          .table = (size_t)(loader->stored - manifest->schema.tables),
                          .shard = share,
                          .context = loader,
                          .open = open_file,
                          .visit = load_block};
    loader->stream.own_identity = own.identity;
    loader->stream.has_fetched = false;
    TRY(chain_replay(&chain, err));
    if (own.state == COPY_WHOLE && loader->stream.has_fetched) {
        share_copy_mark(&loader->dir, manifest, share, true);
    }
    return STATUS_OK;
}

/* A table that the checkpoint lacks starts afresh. */
static enum status load_table(struct loader *loader, size_t t, struct error *err)
{
    const struct table_spec *spec = &loader->shard->schema.tables[t];
    const struct table_spec *stored = schema_find(&loader->manifest.schema, spec->name);
    if (stored != NULL && stored->dim != spec->dim) {
        return FAIL(err, STATUS_INVALID,
                    "table '%s' has rows of %" PRIu64 " weights in the checkpoint, and of %" PRIu64
                    " in this job",
                    spec->name, stored->dim, spec->dim);
    }
    loader->table = t;
    loader->stored = stored;
    for (size_t share = 0; stored != NULL && share < loader->manifest.shards; share++) {
        if (loader->shares[share].is_needed) {
            TRY(load_share(loader, share, err));
        }
    }
    return STATUS_OK;
}

/* Those that have any of this server's partitions. */
static void choose_shares(struct loader *loader)
{
    const struct manifest *manifest = &loader->manifest;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        size_t share = partitions_share_of(manifest->partitions, manifest->shards, partition);
        if (is_owned(loader, partition) && !loader->shares[share].is_needed) {
            loader->shares[share].is_needed = true;
            loader->shares[share].own = share_copy_inspect(&loader->dir, manifest, share);
        }
    }
}

static enum status load_checkpoint(struct loader *loader, struct error *err)
{
    TRY(manifest_decode(loader->request->manifest, &loader->manifest, err));
    enum status status =
        folder_open(&loader->dir, loader->shard->host.root, loader->request->dir, false, err);
    if (status != STATUS_OK && status != STATUS_END) {
        return status;
    }
    previous_locate(&loader->dir, loader->shard->host.root, &loader->manifest);
    choose_shares(loader);
    uint64_t deadline_ms = loader->shard->job.deadline_ms;
    loader->peers = (struct peer_set){.dialer = loader->shard->host.dialer,
                                      .addresses = loader->request->from.addresses,
                                      .deadline_ms = deadline_ms,
                                      .patience_ms = 2 * deadline_ms,
                                      .cancel = {check_fetch_wanted, loader}};
    loader->stream = (struct copy_stream){.dir = loader->request->dir,
                                          .from = loader->request->from,
                                          .ask = copy_stream_ask_peers,
                                          .context = &loader->peers};
    /* An embedded shard is itself the one source, even of a copy that has been pruned since. */
    if (loader->request->from.addresses.size == 0) {
        loader->stream.from = (struct copy_sources){0};
    }
    /* The small dense tables come last in a schema. Read first, they are not pruned meanwhile. */
    for (size_t t = loader->shard->schema.count; t-- > 0;) {
        TRY(load_table(loader, t, err));
    }
    return STATUS_OK;
}

/* Needs both locks. */
static enum status replace_tables(struct loader *loader, struct error *err)
{
    struct shard *shard = loader->shard;
    loader->partitions = shard->ownership.owned;
    ownership_note_load(&shard->ownership);
    TRY(shard_create_tables(shard, err));
    shard_unlock(shard);
    enum status status = shard_take_directory(shard, err);
    if (status == STATUS_OK && loader->request->manifest.size > 0) {
        status = load_checkpoint(loader, err);
    }
    for (size_t t = 0; status == STATUS_OK && t < shard->schema.count; t++) {
        status = limit_table(loader, t, err);
    }
    shard_lock(shard);
    TRY(status);
    TRY(check_still_wanted(loader, err));
    shard->ledger.run_id = loader->request->run;
    shard->ledger.run_fresh = loader->request->fresh;
    ledger_end_load(&shard->ledger, loader->request->step, loader->request->marks);
    return STATUS_OK;
}

enum status shard_load(struct shard *shard, const struct request *request, struct error *err)
{
    const struct load_request *load = &request->message->load;
    uint64_t generation = request->message->generation;
    if (load->marks.size != 0 &&
        load->marks.size != shard->job.trainers * shard->job.workers * sizeof(uint64_t)) {
        return FAIL(err, STATUS_PROTOCOL, "a load has the wrong number of marks");
    }
    /* The new generation comes first: it calls off the save or load that has the disk. */
    shard_lock(shard);
    enum status status = shard_admit(shard, request, err);
    if (status == STATUS_OK) {
        status = ledger_begin_load(&shard->ledger, generation, clock_ms(), err);
    }
    shard_unlock(shard);
    TRY(status);

    struct loader loader = {
        .shard = shard, .request = load, .generation = generation, .dir.fd = -1};
    pthread_mutex_lock(&shard->disk_lock);
    shard_lock(shard);
    status = check_still_wanted(&loader, err);
    if (status == STATUS_OK && shard->ledger.phase == PHASE_LOADING) {
        status = replace_tables(&loader, err);
    }
    shard_unlock(shard);
    pthread_mutex_unlock(&shard->disk_lock);

    peer_set_fini(&loader.peers);
    manifest_fini(&loader.manifest);
    folder_close(&loader.dir);
    buffer_fini(&loader.owned);
    return status;
}
