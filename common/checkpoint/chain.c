#include "common/checkpoint/chain.h"

#include "common/base/text.h"
#include "common/table/table.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Open addressing. A slot of 0 is free, so the id 0 has a flag. */
struct id_set {
    uint64_t *slots;
    size_t capacity, count;
    bool has_zero;
};

struct reading {
    const struct chain *chain;
    size_t length;
    bool drops_repeats;
    struct id_set seen;
    /* For each file, what the later ones delete of it, as seen from the manifest's step. */
    struct deletion_threshold (*thresholds)[PARTITION_COUNT];
    struct buffer block;
    uint64_t rows_given;
};

/* Returns whether the id was there. It needs a free slot, if `adds`. */
static bool id_set_meet(struct id_set *set, uint64_t id, bool adds)
{
    if (id == 0) {
        bool had_zero = set->has_zero;
        set->has_zero |= adds;
        return had_zero;
    }
    size_t slot = hash_mix(id) % set->capacity;
    while (set->slots[slot] != 0 && set->slots[slot] != id) {
        slot = slot + 1 == set->capacity ? 0 : slot + 1;
    }
    bool was_there = set->slots[slot] == id;
    if (adds && !was_there) {
        set->slots[slot] = id;
        set->count++;
    }
    return was_there;
}

static bool id_set_make_room(struct id_set *set, size_t more)
{
    size_t capacity = (set->count + more) / 4 * 5 + 8;
    if (capacity <= set->capacity) {
        return true;
    }
    struct id_set larger = {calloc(capacity, sizeof *set->slots), capacity, 0, set->has_zero};
    if (larger.slots == NULL) {
        return false;
    }
    for (size_t slot = 0; slot < set->capacity; slot++) {
        id_set_meet(&larger, set->slots[slot], set->slots[slot] != 0);
    }
    free(set->slots);
    *set = larger;
    return true;
}

static enum status name_base(enum status status, const struct rows_key *key, struct error *err)
{
    if (status == STATUS_CORRUPT &&
        key->index + 1 < manifest_chain_length(key->manifest, key->shard, key->table)) {
        error_prefix(err, "the base from step-%" PRIu64,
                     manifest_chain_file(key->manifest, key->shard, key->table, key->index).step);
    }
    return status;
}

/* Adds the thresholds of increment `index`, in the block, to those of the ones after it. */
static void raise_thresholds(struct reading *reading, size_t index)
{
    const struct chain *chain = reading->chain;
    uint64_t step = manifest_chain_file(chain->manifest, chain->shard, chain->table, index).step;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        struct deletion_threshold own =
            ((const struct deletion_threshold *)reading->block.data)[partition];
        struct deletion_threshold later = reading->thresholds[index][partition];
        own.age += own.age == 0 ? 0 : chain->manifest->step - step;
        bool is_higher = own.age != 0 && (later.age == 0 || own.age < later.age ||
                                          (own.age == later.age && own.id > later.id));
        reading->thresholds[index - 1][partition] = is_higher ? own : later;
    }
}

/* Leaves in the block the rows of file `index` that still count. */
static void sift(struct reading *reading, size_t index, size_t row_bytes)
{
    struct buffer *block = &reading->block;
    size_t kept = 0;
    for (size_t at = 0; at < block->size; at += row_bytes) {
        const struct row *row = (const struct row *)(block->data + at);
        struct deletion_threshold threshold =
            reading->thresholds[index][partition_of_hash(hash_mix(row->id))];
        if (!threshold_covers(threshold, reading->chain->manifest->step, row->id, row->step) &&
            !(reading->drops_repeats && id_set_meet(&reading->seen, row->id, index > 0))) {
            memmove(block->data + kept, row, row_bytes);
            kept += row_bytes;
        }
    }
    block->size = kept;
}

static enum status read_rows(struct reading *reading, struct rows_file *file, size_t index,
                             struct error *err)
{
    const struct chain *chain = reading->chain;
    /* Reserved by the file's size, which is known to be true; its count of rows is checked last. */
    if (reading->drops_repeats && index > 0 &&
        !id_set_make_room(&reading->seen, file->expected.bytes / file->row_bytes)) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status;
    while ((status = rows_file_read(file, &reading->block, err)) == STATUS_OK) {
        if (reading->length > 1) {
            sift(reading, index, file->row_bytes);
        }
        reading->rows_given += reading->block.size / file->row_bytes;
        if (reading->block.size > 0) {
            TRY(chain->visit(chain->context, buffer_bytes(&reading->block), err));
        }
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status read_file(struct reading *reading, size_t index, bool with_rows,
                             struct error *err)
{
    const struct chain *chain = reading->chain;
    struct rows_key key = {chain->manifest, chain->table, chain->shard, index};
    struct rows_file file = {.folder.fd = -1, .fd = -1};
    enum status status = chain->open(chain->context, &file, &key, err);
    if (status == STATUS_OK && index > 0 &&
        (status = rows_file_read_thresholds(&file, &reading->block, err)) == STATUS_OK) {
        raise_thresholds(reading, index);
    }
    status = status == STATUS_OK && with_rows ? read_rows(reading, &file, index, err) : status;
    rows_file_close(&file);
    return name_base(status, &key, err);
}

static enum status begin(struct reading *reading, const struct chain *chain, struct error *err)
{
    size_t length = manifest_chain_length(chain->manifest, chain->shard, chain->table);
    *reading = (struct reading){.chain = chain,
                                .length = length,
                                .thresholds = calloc(length, sizeof *reading->thresholds)};
    return reading->thresholds == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status end(struct reading *reading, enum status status)
{
    free(reading->thresholds);
    free(reading->seen.slots);
    buffer_fini(&reading->block);
    return status;
}

enum status chain_read(const struct chain *chain, struct error *err)
{
    const struct manifest *manifest = chain->manifest;
    struct reading reading;
    enum status status = begin(&reading, chain, err);
    reading.drops_repeats = true;
    for (size_t index = reading.length; status == STATUS_OK && index-- > 0;) {
        status = read_file(&reading, index, true, err);
    }
    uint64_t rows = manifest_share_rows(manifest, chain->shard, chain->table);
    if (status == STATUS_OK && reading.rows_given != rows) {
        status = FAIL(err, STATUS_CORRUPT,
                      "%s/%s is damaged: its files give %" PRIu64 " rows, and should give %" PRIu64,
                      step_name(manifest->step).text,
                      share_name(manifest->schema.tables[chain->table].name, chain->shard).text,
                      reading.rows_given, rows);
    }
    return end(&reading, status);
}

enum status chain_replay(const struct chain *chain, struct error *err)
{
    struct reading reading;
    enum status status = begin(&reading, chain, err);
    /* The thresholds come first, so that the visitor never holds a deleted row. */
    for (size_t index = reading.length - 1; status == STATUS_OK && index > 0; index--) {
        status = read_file(&reading, index, false, err);
    }
    for (size_t index = 0; status == STATUS_OK && index < reading.length; index++) {
        status = read_file(&reading, index, true, err);
    }
    return end(&reading, status);
}

enum status chain_verify_file(const struct folder *dir, const struct rows_key *key,
                              const _Atomic bool *stop, struct error *err)
{
    struct rows_file file;
    struct buffer block = {0};
    enum status status = rows_file_open(&file, dir, key, err);
    if (status == STATUS_OK && file.is_increment) {
        status = rows_file_read_thresholds(&file, &block, err);
    }
    while (status == STATUS_OK) {
        status = stop != NULL && *stop ? FAIL(err, STATUS_CANCELLED, "interrupted")
                                       : rows_file_read(&file, &block, err);
    }
    rows_file_close(&file);
    buffer_fini(&block);
    return status == STATUS_END ? STATUS_OK : name_base(status, key, err);
}

enum status chain_verify(const struct folder *dir, const struct manifest *manifest, size_t table,
                         size_t shard, const _Atomic bool *stop, struct buffer *damage,
                         struct error *err)
{
    for (size_t index = 0; index < manifest_chain_length(manifest, shard, table); index++) {
        enum status status =
            chain_verify_file(dir, &(struct rows_key){manifest, table, shard, index}, stop, err);
        if (status == STATUS_CORRUPT || status == STATUS_IO) {
            buffer_append(damage, err->message, strlen(err->message) + 1);
        } else {
            TRY(status);
        }
    }
    return damage->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* A file that is there already is this one: no other save has its id. */
static enum status link_file(const struct folder *dir, const struct rows_key *key,
                             const struct folder *share, struct error *err)
{
    struct rows_file file;
    enum status status = rows_file_open(&file, dir, key, err);
    if (status != STATUS_OK) {
        status = FAIL(err, status, "cannot build on %s/%s, of which %s is missing or damaged",
                      dir->path, step_name(key->manifest->step).text, file.name.text);
    } else if (linkat(file.folder.fd, file.name.text, share->fd, file.name.text, 0) != 0 &&
               errno != EEXIST) {
        status = FAIL_ERRNO(err, STATUS_IO, "cannot make a hard link to %s/%s", file.folder.path,
                            file.name.text);
    }
    rows_file_close(&file);
    return status;
}

enum status chain_link(const struct folder *dir, const struct manifest *base, size_t table,
                       size_t shard, const struct folder *step, struct error *err)
{
    struct folder share;
    enum status status = folder_enter(
        &share, step, share_name(base->schema.tables[table].name, shard).text, true, err);
    for (size_t i = 0; status == STATUS_OK && i < manifest_chain_length(base, shard, table); i++) {
        status = link_file(dir, &(struct rows_key){base, table, shard, i}, &share, err);
    }
    folder_close(&share);
    return status;
}
