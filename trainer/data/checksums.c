#include "trainer/data/checksums.h"

#include "common/base/log.h"
#include "common/base/record.h"
#include "common/wire/message.h"
#include "trainer/data/dataset_files.h"
#include "trainer/data/format/file_format.h"
#include "trainer/data/input/stall.h"

#include <stdlib.h>

struct stored_record {
    uint64_t edits;
    struct bytes digests;   /* A uint64_t for each file. */
    struct bytes checksums; /* A list of struct data_checksum. */
};

static const struct record_field fields[] = {
    RECORD_FIELD(struct stored_record, edits, RECORD_INTEGER),
    RECORD_FIELD(struct stored_record, digests, RECORD_BYTES),
    RECORD_FIELD(struct stored_record, checksums, RECORD_BYTES),
    {0},
};

/* For all datasets' checksums. It is taken about once for each block that is read. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_all(struct dataset *dataset)
{
    for (size_t i = 0; i < dataset->block_count; i++) {
        dataset->checksums[i] = (struct data_checksum){.file = i};
    }
}

enum status checksums_start(struct dataset *dataset, struct error *err)
{
    dataset->checksums = memory_aligned(dataset->block_count, sizeof *dataset->checksums);
    if (dataset->checksums == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    forget_all(dataset);
    return STATUS_OK;
}

bool checksums_are_taken(const struct dataset *dataset)
{
    return dataset != NULL && dataset->checksums != NULL;
}

struct data_checksum checksums_get(const struct dataset *dataset, size_t block)
{
    pthread_mutex_lock(&lock);
    struct data_checksum checksum = dataset->checksums[block];
    pthread_mutex_unlock(&lock);
    return checksum;
}

bool checksums_put(const struct dataset *dataset, const struct data_checksum *checksum)
{
    pthread_mutex_lock(&lock);
    uint64_t known = dataset->checksums[checksum->file].bytes;
    if (checksum->bytes >= known) {
        dataset->checksums[checksum->file] = *checksum;
    }
    pthread_mutex_unlock(&lock);
    return checksum->bytes > known;
}

void checksums_list(const struct dataset *dataset, struct buffer *out)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dataset->block_count; i++) {
        if (dataset->checksums[i].bytes > 0) {
            buffer_append(out, &dataset->checksums[i], sizeof dataset->checksums[i]);
        }
    }
    pthread_mutex_unlock(&lock);
}

static const struct data_file *file_of_block(const struct dataset *dataset, size_t block)
{
    size_t file = 0;
    for (size_t end = dataset->file_count; file + 1 < end;) {
        size_t middle = (file + end) / 2;
        *(dataset->files[middle].first_block <= block ? &file : &end) = middle;
    }
    return &dataset->files[file];
}

void checksums_merge(const struct dataset *dataset, struct bytes list)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < data_checksum_count(list); i++) {
        struct data_checksum other = data_checksum_at(list, i);
        if (other.file < dataset->block_count &&
            other.bytes <= file_of_block(dataset, other.file)->size &&
            other.bytes > dataset->checksums[other.file].bytes) {
            dataset->checksums[other.file] = other;
        }
    }
    pthread_mutex_unlock(&lock);
}

void checksums_encode(const struct dataset *dataset, struct buffer *out)
{
    struct buffer digests = {0};
    struct buffer list = {0};
    for (size_t i = 0; i < dataset->file_count; i++) {
        buffer_append(&digests, &dataset->files[i].digest, sizeof(uint64_t));
    }
    checksums_list(dataset, &list);
    struct stored_record record = {dataset->edits, buffer_bytes(&digests), buffer_bytes(&list)};
    record_encode(fields, &record, out);
    out->failed |= digests.failed || list.failed;
    buffer_fini(&digests);
    buffer_fini(&list);
}

struct comparison {
    struct dataset *dataset;
    const char *changed;
};

static enum status find_edit(void *context, struct error *err)
{
    struct comparison *comparison = context;
    struct dataset *dataset = comparison->dataset;
    bool has_said = false;
    struct row_file rows = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0;
         i < dataset->block_count && comparison->changed == NULL && status == STATUS_OK; i++) {
        const struct data_file *file = file_of_block(dataset, i);
        struct data_checksum *checksum = &dataset->checksums[i];
        if (checksum->bytes == 0 || checksum->time_ns == file->time_ns) {
            continue;
        }
        if (!has_said) {
            log_info("reading the data files that have a new time, to see whether they differ");
            has_said = true;
        }
        struct source_name name = {dataset->job, file->path, file->size, NULL, checksum};
        bool is_same = true;
        status = row_file_verify(&rows, &name, file->layout, i - file->first_block, &is_same, err);
        comparison->changed = is_same ? NULL : file->path;
    }
    row_file_fini(&rows);
    return status;
}

enum status checksums_compare(struct dataset *dataset, struct bytes *stored, const char **changed,
                              struct error *err)
{
    struct stored_record record = {0};
    if (stored->size > 0 && record_decode(fields, stored, &record, err) != STATUS_OK) {
        return FAIL(err, STATUS_CORRUPT, "its record of the data files is damaged");
    }
    forget_all(dataset);
    dataset_set_edits(dataset, 0);
    size_t count = record.digests.size / sizeof(uint64_t);
    size_t same = 0;
    while (same < MIN_OF(count, dataset->file_count) &&
           dataset->files[same].digest == integer_at(record.digests, same)) {
        same++;
    }
    /* The identity shows this difference by itself. */
    if (same < MAX_OF(count, dataset->file_count)) {
        *changed = count == dataset->file_count ? dataset->files[same].path : NULL;
        return STATUS_OK;
    }
    checksums_merge(dataset, record.checksums);
    struct comparison comparison = {.dataset = dataset};
    TRY(stall_run(find_edit, &comparison, err));
    *changed = comparison.changed;
    if (*changed != NULL) {
        forget_all(dataset);
    }
    dataset_set_edits(dataset, record.edits + (*changed != NULL));
    return STATUS_OK;
}
