#include "common/checkpoint/manifest.h"

#include "common/base/record.h"
#include "common/base/text.h"
#include "common/checkpoint/migration.h"

#include <string.h>

static const char magic[8] = {'S', 'H', 'E', 'R', 'D', 'C', 'K', 'P'};

/* The same in every version, so that damage can be told from a newer format. */
struct envelope {
    char magic[8];
    uint64_t checksum; /* Of everything after it. */
    uint64_t version;
};

static const struct record_field fields[] = {
    RECORD_FIELD(struct manifest, save_id, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, step, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, saved_at_us, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, finished, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, cause, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, run.id, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, run.fresh, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, written_key, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, name, RECORD_BYTES),
    RECORD_FIELD(struct manifest, shards, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, trainers, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, workers, RECORD_INTEGER),
    RECORD_FIELD(struct manifest, marks, RECORD_BYTES),
    RECORD_FIELD(struct manifest, files, RECORD_BYTES),
    RECORD_FIELD(struct manifest, bases, RECORD_BYTES),
    RECORD_FIELD(struct manifest, partitions, RECORD_BYTES),
    RECORD_FIELD(struct manifest, servers, RECORD_BYTES),
    RECORD_FIELD(struct manifest, tables, RECORD_BYTES),
    RECORD_FIELD(struct manifest, settings, RECORD_BYTES),
    RECORD_FIELD(struct manifest, checksums, RECORD_BYTES),
    RECORD_FIELD(struct manifest, round, RECORD_BYTES),
    RECORD_FIELD(struct manifest, taken, RECORD_BYTES),
    RECORD_FIELD_AS("standing.evaluated_step", struct manifest, validation.evaluated_step,
                    RECORD_INTEGER),
    RECORD_FIELD_AS("standing.best_step", struct manifest, validation.best_step, RECORD_INTEGER),
    RECORD_FIELD_AS("standing.best_score", struct manifest, validation.best_score, RECORD_FLOAT),
    RECORD_FIELD_AS("standing.evaluations_since", struct manifest, validation.evaluations_since,
                    RECORD_INTEGER),
    {0},
};

static uint64_t checksum_of(const struct buffer *encoded)
{
    size_t start = offsetof(struct envelope, version);
    return hash_bytes(encoded->data + start, encoded->size - start, 0);
}

void manifest_encode(const struct manifest *manifest, struct buffer *out)
{
    struct envelope envelope = {.version = CHECKPOINT_VERSION};
    memcpy(envelope.magic, magic, sizeof magic);
    buffer_clear(out);
    buffer_append(out, &envelope, sizeof envelope);
    record_encode(fields, manifest, out);
    if (!out->failed) {
        ((struct envelope *)out->data)->checksum = checksum_of(out);
    }
}

bool manifest_has_magic(struct bytes input)
{
    return input.size >= sizeof magic && memcmp(input.data, magic, sizeof magic) == 0;
}

size_t partitions_share_of(struct bytes partitions, size_t shards, size_t partition)
{
    if (partitions.size == 0) {
        return shard_of_partition(partition, shards);
    }
    uint16_t share;
    memcpy(&share, (const uint8_t *)partitions.data + partition * sizeof share, sizeof share);
    return share;
}

bool partitions_are_valid(struct bytes partitions, uint64_t shards)
{
    bool are_valid =
        shards >= 1 && shards <= SERVERS_MAX &&
        (partitions.size == 0 || partitions.size == PARTITION_COUNT * sizeof(uint16_t));
    for (size_t partition = 0; are_valid && partition < PARTITION_COUNT; partition++) {
        are_valid = partitions_share_of(partitions, shards, partition) < shards;
    }
    return are_valid;
}

static bool sizes_agree(const struct manifest *manifest)
{
    return partitions_are_valid(manifest->partitions, manifest->shards) &&
           manifest->trainers >= 1 && manifest->trainers <= MANIFEST_BYTES_MAX &&
           manifest->workers >= 1 && manifest->workers <= MANIFEST_BYTES_MAX &&
           manifest->marks.size == manifest->trainers * manifest->workers * sizeof(uint64_t) &&
           manifest->files.size ==
               manifest->shards * manifest->schema.count * sizeof(struct file_entry);
}

static bool bases_are_in_order(const struct manifest *manifest)
{
    struct base_entry before = {0};
    size_t length = 1;
    for (size_t i = 0; i < manifest_base_count(manifest); i++) {
        struct base_entry base = manifest_base(manifest, i);
        length = base.share == before.share ? length + 1 : 2;
        if (base.share >= manifest->shards * manifest->schema.count || base.share < before.share ||
            (base.share == before.share && base.step < before.step) || base.step > manifest->step ||
            length > CHAIN_LENGTH_MAX) {
            return false;
        }
        before = base;
    }
    return manifest->bases.size % sizeof before == 0;
}

enum status manifest_decode(struct bytes input, struct manifest *manifest, struct error *err)
{
    *manifest = (struct manifest){0};
    if (input.size < sizeof(struct envelope) || !manifest_has_magic(input)) {
        return FAIL(err, STATUS_CORRUPT, "it is cut short, or is not a manifest");
    }
    buffer_append(&manifest->encoded, input.data, input.size);
    if (manifest->encoded.failed) {
        return FAIL_NO_MEMORY(err);
    }
    const struct envelope *envelope = (const struct envelope *)manifest->encoded.data;
    if (envelope->checksum != checksum_of(&manifest->encoded)) {
        return FAIL(err, STATUS_CORRUPT, "its checksum is wrong: it is damaged or cut short");
    }
    manifest->version = envelope->version;
    if (manifest->version < 1 || manifest->version > CHECKPOINT_VERSION) {
        return FAIL(err, STATUS_INVALID,
                    "it has format version %" PRIu64
                    ", and this build reads up to %d; upgrade sherd",
                    envelope->version, CHECKPOINT_VERSION);
    }
    struct bytes record = {envelope + 1, input.size - sizeof *envelope};
    if (record_decode(fields, &record, manifest, err) != STATUS_OK ||
        schema_decode(manifest->tables, &manifest->schema, err) != STATUS_OK) {
        return STATUS_CORRUPT;
    }
    if (record.size != 0 || !sizes_agree(manifest) || !bases_are_in_order(manifest)) {
        return FAIL(err, STATUS_CORRUPT, "its sizes do not agree");
    }
    if (manifest->version == 1) {
        migrate_settings(manifest->settings, &manifest->migrated);
        manifest->settings = buffer_bytes(&manifest->migrated);
    }
    return manifest->migrated.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void manifest_fini(struct manifest *manifest)
{
    schema_fini(&manifest->schema);
    buffer_fini(&manifest->encoded);
    buffer_fini(&manifest->migrated);
    *manifest = (struct manifest){0};
}

static struct file_entry own_file(const struct manifest *manifest, size_t share)
{
    struct file_entry entry;
    memcpy(&entry, (const uint8_t *)manifest->files.data + share * sizeof entry, sizeof entry);
    return entry;
}

size_t manifest_base_count(const struct manifest *manifest)
{
    return manifest->bases.size / sizeof(struct base_entry);
}

struct base_entry manifest_base(const struct manifest *manifest, size_t index)
{
    struct base_entry base;
    memcpy(&base, (const uint8_t *)manifest->bases.data + index * sizeof base, sizeof base);
    return base;
}

static size_t bases_before(const struct manifest *manifest, size_t share)
{
    size_t low = 0;
    for (size_t high = manifest_base_count(manifest); low < high;) {
        size_t middle = (low + high) / 2;
        if (manifest_base(manifest, middle).share < share) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

size_t manifest_chain_length(const struct manifest *manifest, size_t shard, size_t table)
{
    size_t share = shard * manifest->schema.count + table;
    return bases_before(manifest, share + 1) - bases_before(manifest, share) + 1;
}

struct base_entry manifest_chain_file(const struct manifest *manifest, size_t shard, size_t table,
                                      size_t index)
{
    size_t share = shard * manifest->schema.count + table;
    return index + 1 < manifest_chain_length(manifest, shard, table)
               ? manifest_base(manifest, bases_before(manifest, share) + index)
               : (struct base_entry){share, manifest->step, manifest->save_id,
                                     own_file(manifest, share), 0};
}

uint64_t manifest_share_rows(const struct manifest *manifest, size_t shard, size_t table)
{
    size_t length = manifest_chain_length(manifest, shard, table);
    return length == 1 ? manifest_chain_file(manifest, shard, table, 0).file.rows
                       : manifest_chain_file(manifest, shard, table, length - 2).rows_after;
}

uint64_t manifest_full_step(const struct manifest *manifest)
{
    uint64_t step = manifest->step;
    for (size_t i = 0; i < manifest_base_count(manifest); i++) {
        step = MIN_OF(step, manifest_base(manifest, i).step);
    }
    return step;
}

struct file_entry manifest_table_total(const struct manifest *manifest, size_t table)
{
    struct file_entry total = {0};
    for (size_t shard = 0; shard < manifest->shards; shard++) {
        total.rows += manifest_share_rows(manifest, shard, table);
        for (size_t i = manifest_chain_length(manifest, shard, table); i-- > 0;) {
            total.bytes += manifest_chain_file(manifest, shard, table, i).file.bytes;
        }
    }
    return total;
}

uint64_t manifest_own_bytes(const struct manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t share = 0; share < manifest->shards * manifest->schema.count; share++) {
        bytes += own_file(manifest, share).bytes;
    }
    return bytes;
}

uint64_t manifest_chain_bytes(const struct manifest *manifest)
{
    uint64_t bytes = manifest_own_bytes(manifest);
    for (size_t i = 0; i < manifest_base_count(manifest); i++) {
        bytes += manifest_base(manifest, i).file.bytes;
    }
    return bytes;
}

uint64_t manifest_lookup_rows(const struct manifest *manifest)
{
    uint64_t rows = 0;
    for (size_t t = 0; t < manifest->schema.count; t++) {
        rows += table_spec_is_lookup(&manifest->schema.tables[t])
                    ? manifest_table_total(manifest, t).rows
                    : 0;
    }
    return rows;
}
