/* Damages the newest checkpoint in FOLDER, in place, and reads it in every way. Checksums are
 * mended afterwards, except in the target `raw`, so that the damage reaches the code behind them.
 * Each case must be read into sound rows or refused. Run it under the sanitizers for long hunts:
 *
 *     fuzz_checkpoint raw|manifest|rows|chains FIRST_SEED CASES FOLDER
 */
#include "common/base/text.h"
#include "common/checkpoint/chain.h"
#include "common/checkpoint/directory.h"
#include "common/client/session_copies.h"
#include "trainer/model/model_reader.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    FILE_HEADER_BYTES = 40,
    BLOCK_HEADER_BYTES = 16,
    ENVELOPE_BYTES = 24,
    FILE_BYTES_MAX = 1 << 20
};

static uint64_t seed, draws, accepted;
static struct folder dir;
static struct manifest original;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "seed %" PRIu64 ": %s\n", seed, what);
        abort();
    }
}

static uint64_t below(uint64_t limit)
{
    return hash_draw(seed, draws++) % limit;
}

static uint64_t word_at(const uint8_t *data)
{
    return integer_at((struct bytes){data, sizeof(uint64_t)}, 0);
}

static uint64_t other_word(uint64_t word)
{
    const uint64_t choices[] = {0,        1,          word + 1,   word - 1,   word * 2,
                                below(9), UINT32_MAX, 1ULL << 63, UINT64_MAX, below(UINT64_MAX)};
    return choices[below(COUNT_OF(choices))];
}

/* Changes a bit, a byte or a word. */
static void mutate(uint8_t *data, size_t size)
{
    size_t at = below(size);
    uint64_t kind = below(3);
    if (kind == 0 && at / 4 * 4 + sizeof(uint64_t) <= size) {
        uint64_t word = other_word(word_at(data + at / 4 * 4));
        memcpy(data + at / 4 * 4, &word, sizeof word);
    } else {
        data[at] ^= (uint8_t)(kind == 1 ? 1 + below(255) : 1U << below(8));
    }
}

/* Floors may take most of an increment's bytes, so its two ends get more than their share. */
static void mutate_file(struct buffer *file)
{
    size_t span = below(3) == 0 ? file->size : MIN_OF(file->size, 1 + below(600));
    mutate(below(4) == 0 ? file->data : file->data + file->size - span, span);
    if (below(8) == 0) {
        file->size -= below(span);
    }
}

static void read_whole(const char *path, struct buffer *bytes)
{
    FILE *file = fopen(path, "rb");
    require(file != NULL && buffer_reserve(bytes, FILE_BYTES_MAX), path);
    bytes->size = fread(bytes->data, 1, FILE_BYTES_MAX, file);
    fclose(file);
}

static void write_whole(const char *path, struct bytes bytes)
{
    remove(path);
    FILE *file = fopen(path, "wb");
    require(file != NULL && fwrite(bytes.data, 1, bytes.size, file) == bytes.size, path);
    fclose(file);
}

/* Mends the checksums as far as the lengths lead, and gives the file's new entry. */
static struct file_entry seal_rows(struct buffer *file, struct file_entry entry)
{
    entry.bytes = file->size;
    entry.checksum = hash_bytes(file->data, MIN_OF(file->size, FILE_HEADER_BYTES), 0);
    for (size_t at = FILE_HEADER_BYTES; at + BLOCK_HEADER_BYTES <= file->size;) {
        size_t size = MIN_OF(word_at(file->data + at), file->size - at - BLOCK_HEADER_BYTES);
        entry.checksum = hash_bytes(file->data + at + BLOCK_HEADER_BYTES, size, entry.checksum);
        memcpy(file->data + at + sizeof(uint64_t), &entry.checksum, sizeof entry.checksum);
        at += BLOCK_HEADER_BYTES + size;
    }
    return entry;
}

static void seal_manifest(struct buffer *manifest)
{
    uint64_t checksum = hash_bytes(manifest->data + 16, manifest->size - 16, 0);
    memcpy(manifest->data + 8, &checksum, sizeof checksum);
}

static void mutate_chains(struct buffer *manifest)
{
    uint8_t *bases =
        manifest->data + ((const uint8_t *)original.bases.data - original.encoded.data);
    size_t count = manifest_base_count(&original);
    require(count > 0, "the checkpoint is not incremental");
    uint8_t *entry = bases + below(count) * sizeof(struct base_entry);
    if (below(4) == 0) {
        /* Another file takes this one's place in its chain. */
        struct base_entry other = manifest_base(&original, below(count));
        other.share = word_at(entry);
        memcpy(entry, &other, sizeof other);
    } else {
        uint8_t *field = entry + below(sizeof(struct base_entry) / 8) * 8;
        uint64_t word = other_word(word_at(field));
        memcpy(field, &word, sizeof word);
    }
}

static bool is_accepted(enum status status, const struct error *err)
{
    bool is_refusal =
        status == STATUS_CORRUPT || status == STATUS_INVALID || status == STATUS_NO_MEMORY;
    require(status == STATUS_OK || (is_refusal && err->message[0] != '\0'), err->message);
    return status == STATUS_OK;
}

static bool verifies(const struct manifest *manifest)
{
    struct buffer damage = {0};
    for (size_t shard = 0; shard < manifest->shards; shard++) {
        for (size_t t = 0; t < manifest->schema.count; t++) {
            struct error err;
            require(chain_verify(&dir, manifest, t, shard, NULL, &damage, &err) == STATUS_OK,
                    err.message);
        }
    }
    bool is_whole = damage.size == 0;
    buffer_fini(&damage);
    return is_whole;
}

/* As a resume does. */
static bool loads(const struct manifest *manifest)
{
    struct parameters parameters = {.stored = original.schema};
    struct store store;
    struct error err = {""};
    require(store_open(&store, &(struct job){0}, &parameters, &err) == STATUS_OK, err.message);
    struct join_request *join = &store.session.join;
    join->trainers = join->workers = join->read_only = 1;
    join->deadline_ms = 1000000;
    require(session_join(&store.session, &err) == STATUS_OK, err.message);
    enum status status = session_load_checkpoint(&store.session, dir.path, manifest, manifest->step,
                                                 (struct bytes){0}, &err);
    store_close(&store);
    return is_accepted(status, &err);
}

static enum status count_rows(void *count, const struct row_block *block, struct error *err)
{
    (void)err;
    for (size_t i = 0; i < block->count; i++) {
        size_t floats = (block->row_bytes - sizeof(struct row)) / sizeof(float);
        require(floats_are_finite(row_block_at(block, i)->values, floats), "a row is not finite");
    }
    *(uint64_t *)count += block->count;
    return STATUS_OK;
}

/* As an export does. */
static bool streams(void)
{
    struct job place = {.checkpoint.dir = {dir.path, dir.path}};
    struct model_reader reader;
    struct error err = {""};
    enum status status = model_reader_open(
        &reader, &place, (struct checkpoint_selector){CHOOSE_STEP, original.step}, NULL, &err);
    for (size_t t = 0; status == STATUS_OK && t < reader.manifest.schema.count; t++) {
        uint64_t count = 0;
        status = model_reader_visit_table(&reader, t, count_rows, &count, &err);
        require(status != STATUS_OK || count == model_reader_row_count(&reader, t),
                "a wrong count");
    }
    model_reader_close(&reader);
    return is_accepted(status, &err);
}

static bool read_in_every_way(void)
{
    struct manifest manifest;
    struct error err = {""};
    bool is_whole =
        is_accepted(directory_read_manifest(&dir, original.step, &manifest, &err), &err);
    if (is_whole) {
        bool is_verified = verifies(&manifest);
        bool is_loaded = loads(&manifest);
        is_whole = streams();
        require(is_verified || !is_whole, "an export took what `verify` refuses");
        is_whole = is_whole && is_loaded;
    }
    manifest_fini(&manifest);
    return is_whole;
}

static void run_case(const char *target)
{
    size_t shard = below(original.shards);
    size_t table = below(original.schema.count);
    struct base_entry entry = manifest_chain_file(
        &original, shard, table, below(manifest_chain_length(&original, shard, table)));
    char rows_path[2 * PATH_MAX];
    char manifest_path[2 * PATH_MAX];
    snprintf(rows_path, sizeof rows_path, "%s/%s/%s/%s", dir.path, step_name(original.step).text,
             share_name(original.schema.tables[table].name, shard).text,
             rows_name(entry.save_id).text);
    snprintf(manifest_path, sizeof manifest_path, "%s/%s/" MANIFEST_NAME, dir.path,
             step_name(original.step).text);
    struct buffer old_rows = {0};
    struct buffer rows = {0};
    struct buffer manifest = {0};
    read_whole(rows_path, &old_rows);
    read_whole(rows_path, &rows);
    read_whole(manifest_path, &manifest);

    bool is_raw = strcmp(target, "raw") == 0;
    if (is_raw) {
        mutate_file(below(3) == 0 ? &manifest : &rows);
    } else if (strcmp(target, "manifest") == 0) {
        mutate(manifest.data + ENVELOPE_BYTES, manifest.size - ENVELOPE_BYTES);
    } else if (strcmp(target, "chains") == 0) {
        mutate_chains(&manifest);
    } else {
        require(strcmp(target, "rows") == 0, "there is no such target");
        mutate_file(&rows);
        struct file_entry sealed = seal_rows(&rows, entry.file);
        memcpy(memmem(manifest.data, manifest.size, &entry.file, sizeof sealed), &sealed,
               sizeof sealed);
    }
    if (!is_raw) {
        seal_manifest(&manifest);
    }
    write_whole(rows_path, buffer_bytes(&rows));
    write_whole(manifest_path, buffer_bytes(&manifest));
    bool is_whole = read_in_every_way();
    bool is_unchanged = bytes_equal(buffer_bytes(&rows), buffer_bytes(&old_rows)) &&
                        bytes_equal(buffer_bytes(&manifest), buffer_bytes(&original.encoded));
    require(is_whole == is_unchanged || (is_whole && !is_raw), "the checksums misjudged it");
    accepted += is_whole;

    write_whole(rows_path, buffer_bytes(&old_rows));
    write_whole(manifest_path, buffer_bytes(&original.encoded));
    buffer_fini(&old_rows);
    buffer_fini(&rows);
    buffer_fini(&manifest);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: fuzz_checkpoint TARGET FIRST_SEED CASES FOLDER\n");
        return 2;
    }
    struct buffer steps = {0};
    struct error err = {"there is no checkpoint"};
    require(folder_open(&dir, NULL, argv[4], false, &err) == STATUS_OK &&
                directory_steps(&dir, &steps, &err) == STATUS_OK && steps.size > 0 &&
                directory_read_manifest(&dir, word_at(steps.data + steps.size - sizeof(uint64_t)),
                                        &original, &err) == STATUS_OK,
            err.message);
    buffer_fini(&steps);
    seed = strtoull(argv[2], NULL, 10);
    for (uint64_t end = seed + strtoull(argv[3], NULL, 10); seed < end; seed++) {
        draws = 0;
        run_case(argv[1]);
    }
    printf("%" PRIu64 " accepted\n", accepted);
    return 0;
}
