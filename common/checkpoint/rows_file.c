#include "common/checkpoint/rows_file.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/table/table.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ROWS_FILE_VERSION = 1, /* An increment may build on the files of an older checkpoint. */
    BLOCK_BYTES_MAX = 1 << 20,
    FLUSH_BYTES = 32 << 20,
    THRESHOLDS_BYTES = PARTITION_COUNT * sizeof(struct deletion_threshold)
};

_Static_assert(sizeof(struct row) + (3 * TABLE_DIM_MAX + 1) * sizeof(float) <= BLOCK_BYTES_MAX,
               "the widest row fits in a block");

struct file_header {
    char magic[8];
    uint64_t version, save_id, shard, row_bytes;
};

struct block_header {
    uint64_t bytes, checksum;
};

static struct file_header header_of(const struct rows_file *file, uint64_t save_id, size_t shard)
{
    struct file_header header = {"", ROWS_FILE_VERSION, save_id, shard, file->row_bytes};
    memcpy(header.magic, file->is_increment ? "SHERDINC" : "SHERDROW", sizeof header.magic);
    return header;
}

/* Sets up all but the descriptors, and returns the header that the file has. */
static struct file_header begin(struct rows_file *file, const struct table_spec *spec,
                                uint64_t save_id, size_t shard, bool is_increment)
{
    *file = (struct rows_file){.folder.fd = -1,
                               .name = rows_name(save_id),
                               .fd = -1,
                               .row_bytes = table_row_bytes(spec),
                               .is_increment = is_increment};
    struct file_header header = header_of(file, save_id, shard);
    file->so_far.bytes = sizeof header;
    file->so_far.checksum = hash_bytes(&header, sizeof header, 0);
    return header;
}

static struct base_entry entry_of(const struct rows_key *key)
{
    return manifest_chain_file(key->manifest, key->shard, key->table, key->index);
}

static enum status fail_io(const struct rows_file *file, const char *verb, struct error *err)
{
    return FAIL_ERRNO(err, STATUS_IO, "cannot %s %s/%s", verb, file->folder.path, file->name.text);
}

static enum status write_block(struct rows_file *file, const void *block, size_t size,
                               struct error *err)
{
    struct block_header header = {size, hash_bytes(block, size, file->so_far.checksum)};
    if (!file_write_all(file->fd, &header, sizeof header) ||
        !file_write_all(file->fd, block, size)) {
        return fail_io(file, "write", err);
    }
    file->so_far.bytes += sizeof header + size;
    file->so_far.checksum = header.checksum;
    return STATUS_OK;
}

enum status rows_file_create(struct rows_file *file, const struct folder *step,
                             const struct table_spec *spec, uint64_t save_id, size_t shard,
                             const struct deletion_threshold *thresholds, struct error *err)
{
    struct file_header header = begin(file, spec, save_id, shard, thresholds != NULL);
    TRY(folder_enter(&file->folder, step, share_name(spec->name, shard).text, true, err));
    TRY(folder_open_file(&file->folder, file->name.text, O_WRONLY | O_CREAT | O_EXCL, &file->fd,
                         err));
    if (!file_write_all(file->fd, &header, sizeof header)) {
        return fail_io(file, "write", err);
    }
    if (thresholds == NULL) {
        return STATUS_OK;
    }
    bool are_all_alike =
        memcmp(thresholds, thresholds + 1, THRESHOLDS_BYTES - sizeof *thresholds) == 0;
    return write_block(file, thresholds, are_all_alike ? sizeof *thresholds : THRESHOLDS_BYTES,
                       err);
}

enum status rows_file_append(struct rows_file *file, struct bytes rows, struct error *err)
{
    size_t block_bytes_max = BLOCK_BYTES_MAX / file->row_bytes * file->row_bytes;
    for (size_t done = 0; done < rows.size; done += block_bytes_max) {
        size_t size = MIN_OF(rows.size - done, block_bytes_max);
        TRY(write_block(file, (const uint8_t *)rows.data + done, size, err));
        file->so_far.rows += size / file->row_bytes;
    }
    if (file->so_far.bytes - file->flushed_bytes >= FLUSH_BYTES) {
        /* Starts the write-back, and drops the pages that have reached the disk, so that a large
         * save does not fill the machine's memory with cache. */
        posix_fadvise(file->fd, 0, (off_t)file->so_far.bytes, POSIX_FADV_DONTNEED);
        file->flushed_bytes = file->so_far.bytes;
    }
    return STATUS_OK;
}

enum status rows_file_finish(struct rows_file *file, struct error *err)
{
    int fd = file->fd;
    file->fd = -1;
    return file_sync_close(fd) ? folder_sync(&file->folder, err) : fail_io(file, "sync", err);
}

static enum status fail_damaged(const struct rows_file *file, const char *cause, struct error *err)
{
    return FAIL(err, STATUS_CORRUPT, "%s/%s is damaged near byte %" PRIu64 ": %s",
                file->folder.path, file->name.text, file->so_far.bytes, cause);
}

static enum status read_exactly(struct rows_file *file, void *data, size_t size, struct error *err)
{
    size_t got;
    if (file->fd < 0) {
        TRY(file->source.read(file->source.context, data, size, &got, err));
    } else if (!file_read_some(file->fd, data, size, &got)) {
        return fail_io(file, "read", err);
    }
    return got == size ? STATUS_OK : fail_damaged(file, "it is cut short", err);
}

static enum status open_for_reading(struct rows_file *file, const struct folder *dir, uint64_t step,
                                    const char *share, struct error *err)
{
    struct folder step_folder = {.fd = -1};
    enum status status = dir->fd < 0
                             ? STATUS_END
                             : folder_enter(&step_folder, dir, step_name(step).text, false, err);
    if (status == STATUS_OK) {
        status = folder_enter(&file->folder, &step_folder, share, false, err);
    }
    folder_close(&step_folder);
    if (status == STATUS_OK) {
        status = folder_open_file(&file->folder, file->name.text, O_RDONLY, &file->fd, err);
    }
    return status;
}

/* Checks the copy that has just been opened at `offset`. */
static enum status check_start(struct rows_file *file, uint64_t offset, uint64_t size,
                               struct error *err)
{
    if (size != file->expected.bytes) {
        return FAIL(err, STATUS_CORRUPT,
                    "%s/%s is damaged: it has %" PRIu64 " bytes, and should have %" PRIu64,
                    file->folder.path, file->name.text, size, file->expected.bytes);
    }
    if (offset > 0) {
        return STATUS_OK;
    }
    struct file_header expected = header_of(file, entry_of(&file->key).save_id, file->key.shard);
    struct file_header header;
    TRY(read_exactly(file, &header, sizeof header, err));
    if (memcmp(&header, &expected, sizeof header) != 0) {
        return fail_damaged(file, "its header is not the one that the manifest names", err);
    }
    return STATUS_OK;
}

static struct file_name share_of(const struct rows_key *key)
{
    return share_name(key->manifest->schema.tables[key->table].name, key->shard);
}

static enum status open_next_copy(struct rows_file *file, uint64_t offset, struct error *err)
{
    uint64_t size;
    const char *server;
    TRY(file->source.next(file->source.context, offset, &size, &server, err));
    rows_file_close(file);
    snprintf(file->folder.path, sizeof file->folder.path, "%s%s%s%s/%s/%s",
             server == NULL ? "" : "server ", server == NULL ? "" : server,
             server == NULL ? "" : ": ", file->source.dir, step_name(file->key.manifest->step).text,
             share_of(&file->key).text);
    return check_start(file, offset, size, err);
}

static bool another_copy_may_do(enum status failure)
{
    return failure == STATUS_CORRUPT || failure == STATUS_IO || failure == STATUS_UNAVAILABLE;
}

/* After a copy has failed, or with STATUS_END is missing. If no other will do, a copy that is out
 * of reach is the one to tell of: it may be whole, so the checkpoint is not to be passed over. */
static enum status give_way(struct rows_file *file, uint64_t offset, enum status failure,
                            struct error *err)
{
    while (file->source.next != NULL && (failure == STATUS_END || another_copy_may_do(failure))) {
        struct error cause;
        enum status status = open_next_copy(file, offset, &cause);
        if (status == STATUS_END) {
            break;
        }
        if (status == STATUS_OK) {
            if (failure != STATUS_END) {
                log_warning("%s; reading another copy", err->message);
            }
            return STATUS_OK;
        }
        if (failure == STATUS_END || status == STATUS_UNAVAILABLE || !another_copy_may_do(status)) {
            failure = status;
            *err = cause;
        }
    }
    return failure == STATUS_END ? STATUS_CORRUPT : failure;
}

static enum status open_own_copy(struct rows_file *file, const struct folder *dir,
                                 struct error *err)
{
    const struct rows_key *key = &file->key;
    uint64_t step = key->manifest->step;
    enum status status = open_for_reading(file, dir, step, share_of(key).text, err);
    if (status == STATUS_END) {
        error_set(err,
                  "%s/%s/%s/%s is missing; if the servers have disks of their own, "
                  "cluster.pservers must list one that has a copy",
                  dir->path, step_name(step).text, share_of(key).text, file->name.text);
    }
    TRY(status);
    struct stat info;
    if (fstat(file->fd, &info) != 0) {
        return fail_io(file, "read", err);
    }
    return check_start(file, 0, (uint64_t)info.st_size, err);
}

enum status rows_file_open_any(struct rows_file *file, const struct folder *dir,
                               struct rows_source source, const struct rows_key *key,
                               struct error *err)
{
    struct base_entry entry = entry_of(key);
    begin(file, &key->manifest->schema.tables[key->table], entry.save_id, key->shard,
          key->index > 0);
    file->expected = entry.file;
    file->key = *key;
    file->source = source;
    enum status status = open_own_copy(file, dir, err);
    return status == STATUS_OK ? STATUS_OK : give_way(file, 0, status, err);
}

enum status rows_file_open(struct rows_file *file, const struct folder *dir,
                           const struct rows_key *key, struct error *err)
{
    return rows_file_open_any(file, dir, (struct rows_source){0}, key, err);
}

static bool rows_are_finite(const struct rows_file *file, const struct buffer *rows)
{
    size_t floats = (file->row_bytes - sizeof(struct row)) / sizeof(float);
    bool finite = true;
    for (size_t at = 0; finite && at < rows->size; at += file->row_bytes) {
        finite = floats_are_finite(((const struct row *)(rows->data + at))->values, floats);
    }
    return finite;
}

/* Its length must be a multiple of `unit`. */
static enum status read_block_of_copy(struct rows_file *file, struct buffer *block, size_t unit,
                                      size_t size_max, struct error *err)
{
    struct block_header header;
    TRY(read_exactly(file, &header, sizeof header, err));
    if (header.bytes == 0 || header.bytes > size_max || header.bytes % unit != 0 ||
        file->so_far.bytes + sizeof header + header.bytes > file->expected.bytes) {
        return fail_damaged(file, "a block has a wrong length", err);
    }
    buffer_clear(block);
    if (buffer_extend(block, header.bytes) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(read_exactly(file, block->data, block->size, err));
    if (hash_bytes(block->data, block->size, file->so_far.checksum) != header.checksum) {
        return fail_damaged(file, "a block's checksum is wrong", err);
    }
    file->so_far.bytes += sizeof header + header.bytes;
    file->so_far.checksum = header.checksum;
    return STATUS_OK;
}

static enum status read_block(struct rows_file *file, struct buffer *block, size_t unit,
                              size_t size_max, struct error *err)
{
    enum status status;
    while ((status = read_block_of_copy(file, block, unit, size_max, err)) != STATUS_OK) {
        TRY(give_way(file, file->so_far.bytes, status, err));
    }
    return STATUS_OK;
}

enum status rows_file_read_thresholds(struct rows_file *file, struct buffer *thresholds,
                                      struct error *err)
{
    TRY(read_block(file, thresholds, sizeof(struct deletion_threshold), THRESHOLDS_BYTES, err));
    struct deletion_threshold first = *(const struct deletion_threshold *)thresholds->data;
    if (thresholds->size != sizeof first && thresholds->size != THRESHOLDS_BYTES) {
        return fail_damaged(file, "it has a wrong number of floors", err);
    }
    while (thresholds->size < THRESHOLDS_BYTES && !thresholds->failed) {
        buffer_append(thresholds, &first, sizeof first);
    }
    return thresholds->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status rows_file_read(struct rows_file *file, struct buffer *rows, struct error *err)
{
    if (file->so_far.bytes >= file->expected.bytes) {
        return memcmp(&file->so_far, &file->expected, sizeof file->expected) == 0
                   ? STATUS_END
                   : fail_damaged(file, "its checksum is not the manifest's", err);
    }
    TRY(read_block(file, rows, file->row_bytes, BLOCK_BYTES_MAX, err));
    if (!rows_are_finite(file, rows)) {
        return fail_damaged(file, "a row holds a value that is not finite", err);
    }
    file->so_far.rows += rows->size / file->row_bytes;
    return STATUS_OK;
}

static enum status copy_blocks(struct rows_file *file, struct rows_file *copy, struct buffer *block,
                               struct error *err)
{
    struct file_header header = header_of(file, entry_of(&file->key).save_id, file->key.shard);
    if (!file_write_all(copy->fd, &header, sizeof header)) {
        return fail_io(copy, "write", err);
    }
    if (file->is_increment) {
        TRY(read_block(file, block, sizeof(struct deletion_threshold), THRESHOLDS_BYTES, err));
        TRY(write_block(copy, block->data, block->size, err));
    }
    enum status status;
    while ((status = rows_file_read(file, block, err)) == STATUS_OK) {
        TRY(rows_file_append(copy, buffer_bytes(block), err));
    }
    return status == STATUS_END ? STATUS_OK : status;
}

enum status rows_file_copy(struct rows_file *file, const struct folder *folder,
                           struct file_name name, struct error *err)
{
    struct rows_file copy = {
        .folder = *folder, .name = name, .row_bytes = file->row_bytes, .so_far = file->so_far};
    TRY(folder_open_file(folder, name.text, O_WRONLY | O_CREAT | O_TRUNC, &copy.fd, err));
    struct buffer block = {0};
    enum status status = copy_blocks(file, &copy, &block, err);
    buffer_fini(&block);
    if (status != STATUS_OK) {
        close(copy.fd);
        return status;
    }
    return file_sync_close(copy.fd) ? STATUS_OK : fail_io(&copy, "sync", err);
}

void rows_file_close(struct rows_file *file)
{
    if (file->fd >= 0) {
        close(file->fd);
        file->fd = -1;
    }
    folder_close(&file->folder);
}

static enum status read_excerpt(const struct rows_file *file, uint64_t offset, size_t size_max,
                                struct buffer *bytes, uint64_t *size, struct error *err)
{
    if (!buffer_reserve(bytes, size_max)) {
        return FAIL_NO_MEMORY(err);
    }
    struct stat info;
    if (fstat(file->fd, &info) != 0 || lseek(file->fd, (off_t)offset, SEEK_SET) < 0 ||
        !file_read_some(file->fd, bytes->data, size_max, &bytes->size)) {
        return fail_io(file, "read", err);
    }
    *size = (uint64_t)info.st_size;
    return STATUS_OK;
}

enum status rows_file_excerpt(const struct folder *dir, const struct rows_place *place,
                              uint64_t offset, size_t size_max, struct buffer *bytes,
                              uint64_t *size, struct error *err)
{
    struct rows_file file = {.folder.fd = -1, .name = rows_name(place->save_id), .fd = -1};
    enum status status =
        open_for_reading(&file, dir, place->step, share_name(place->table, place->shard).text, err);
    status = status == STATUS_OK ? read_excerpt(&file, offset, size_max, bytes, size, err) : status;
    rows_file_close(&file);
    return status;
}
