#include "trainer/data/reader.h"

#include "common/base/hash.h"
#include "common/base/log.h"
#include "trainer/data/checksums.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW_ROWS_MIN = 8192, /* So that threads hand over seldom, however small the shuffle. */
    /* A window ends at the first whole batch past this many bytes for each row that it could hold,
     * so that long rows shrink the shuffle and do not swell the memory. */
    WINDOW_BYTES_PER_ROW = 1024
};

void window_fini(struct window *window)
{
    buffer_fini(&window->text);
    buffer_fini(&window->rows);
}

enum status reader_init(struct reader *reader, const struct dataset *dataset,
                        const struct feed_options *options, struct error *err)
{
    const struct job_data *data = &dataset->job->data;
    *reader = (struct reader){.dataset = dataset, .batch_size = options->turn_rows};
    if (options->training && data->shuffle) {
        reader->shuffle_rows = round_up(data->shuffle_rows, options->turn_rows);
    }
    reader->window_rows =
        round_up(WINDOW_ROWS_MIN, MAX_OF(reader->shuffle_rows, options->turn_rows));
    TRY(share_init(&reader->share, dataset, 0, 1, err));
    reader->order = memory_aligned(reader->share.file_count, sizeof reader->order[0]);
    return reader->order == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void reader_fini(struct reader *reader)
{
    row_file_fini(&reader->file);
    share_fini(&reader->share);
    buffer_fini(&reader->new_checksums);
    free(reader->order);
}

/* Stream 0 orders the files, alike on all ranks; stream 1 + rank orders that rank's rows. */
static uint64_t shuffle_key(const struct reader *reader, uint64_t stream)
{
    uint64_t key = hash_draw(hash_name("shuffle"), reader->dataset->job->seed);
    return hash_draw(hash_draw(key, reader->epoch), stream);
}

/* From 0 to `top`, which is below 2^32. */
static size_t draw_up_to(uint64_t key, uint64_t index, size_t top)
{
    return (size_t)((hash_draw(key, index) >> 32) * (top + 1) >> 32);
}

/* The epoch's file, if it is among this rank's. */
static void choose_one_file(struct reader *reader)
{
    const struct dataset *dataset = reader->dataset;
    const struct share *share = &reader->share;
    uint64_t file = reader->epoch - dataset->first_epoch;
    while (reader->files_done < share->file_count && share->files[reader->files_done] < file) {
        reader->bytes_done += dataset->files[share->files[reader->files_done++]].size;
    }
    reader->files_end = reader->files_done;
    if (reader->files_done < share->file_count) {
        reader->order[reader->files_done] = share->files[reader->files_done];
        reader->files_end += share->files[reader->files_done] == file;
    }
}

void reader_start_epoch(struct reader *reader, uint64_t epoch)
{
    reader->epoch = epoch;
    reader->files_done = 0;
    reader->bytes_done = 0;
    reader->stride_place = 0;
    reader->rows_kept = 0;
    if (reader->dataset->is_round) {
        choose_one_file(reader);
        return;
    }
    reader->files_end = reader->share.file_count;
    uint64_t key = shuffle_key(reader, 0);
    for (size_t i = 0; i < reader->share.file_count; i++) {
        size_t other = reader->shuffle_rows > 0 ? draw_up_to(key, i, i) : i;
        reader->order[i] = reader->order[other];
        reader->order[other] = reader->share.files[i];
    }
}

static void shuffle_window(const struct reader *reader, struct window *window)
{
    uint64_t key = shuffle_key(reader, 1 + reader->rank);
    for (size_t first = 0; first < window->row_count; first += reader->shuffle_rows) {
        struct window_row *rows = (struct window_row *)(void *)window->rows.data + first;
        size_t count = MIN_OF(reader->shuffle_rows, window->row_count - first);
        for (size_t i = 1; i < count; i++) {
            size_t other = draw_up_to(key, window->first_row + first + i, i);
            struct window_row row = rows[i];
            rows[i] = rows[other];
            rows[other] = row;
        }
    }
}

/* STATUS_END if it is not to be read. */
static enum status open_file(struct reader *reader, const struct data_file *file,
                             const atomic_bool *stop, struct error *err)
{
    struct source_name name = {reader->dataset->job, file->path, file->size, stop, NULL};
    if (checksums_are_taken(reader->dataset)) {
        reader->checksum = checksums_get(reader->dataset, file->first_block);
        name.checksum = &reader->checksum;
    }
    reader->block = 0;
    if (file->layout == NULL) {
        return STATUS_END;
    }
    enum status status = row_file_open(&reader->file, &name, file->layout, err);
    if (status != STATUS_OK && reader->dataset->is_round &&
        !source_is_as_listed(file->path, file->size)) {
        if (reader->dataset->is_inherited) {
            return FAIL(err, STATUS_STALE, "%s was removed or changed before its turn", file->path);
        }
        log_warning("%s was removed or changed before its turn, and is left out", file->path);
        return STATUS_END;
    }
    return status;
}

static void note_checksum(struct reader *reader)
{
    const struct data_checksum *checksum = &reader->checksum;
    if (checksum->bytes == 0) {
        return;
    }
    if (checksum->bytes > checksums_get(reader->dataset, checksum->file).bytes) {
        buffer_append(&reader->new_checksums, checksum, sizeof *checksum);
    }
    checksums_put(reader->dataset, checksum);
}

/* Goes to the open file's next block that is this rank's. STATUS_END if there is none. */
static enum status enter_block(struct reader *reader, const struct data_file *file,
                               struct error *err)
{
    const struct layout *layout = file->layout;
    const uint32_t *owners = reader->share.block_owners;
    while (reader->block < layout->block_count && owners != NULL &&
           owners[file->first_block + reader->block] != reader->rank) {
        reader->block++;
    }
    if (reader->block == layout->block_count) {
        return STATUS_END;
    }
    /* Opening the file has begun the first block's checksum. */
    if (reader->block > 0 && checksums_are_taken(reader->dataset)) {
        reader->checksum = checksums_get(reader->dataset, file->first_block + reader->block);
    }
    reader->rows_in_file = layout->block_starts == NULL ? 0 : layout->block_starts[reader->block];
    reader->is_in_block = true;
    return row_file_seek(&reader->file, reader->block, err);
}

static enum status next_in_file(struct reader *reader, const struct data_file *file,
                                struct record *record, struct error *err)
{
    for (;; reader->block++) {
        if (!reader->is_in_block) {
            TRY(enter_block(reader, file, err));
        }
        enum status status = row_file_next(&reader->file, record, err);
        if (status != STATUS_END) {
            return status;
        }
        reader->is_in_block = false;
        note_checksum(reader);
    }
}

/* The next record of the epoch's files, whoever keeps it. */
static enum status next_record(struct reader *reader, const atomic_bool *stop,
                               struct record *record, struct error *err)
{
    for (; reader->files_done < reader->files_end; reader->files_done++) {
        const struct data_file *file = &reader->dataset->files[reader->order[reader->files_done]];
        enum status status =
            reader->file.format == NULL ? open_file(reader, file, stop, err) : STATUS_OK;
        if (status == STATUS_OK) {
            status = next_in_file(reader, file, record, err);
        }
        if (status != STATUS_END) {
            return status;
        }
        row_file_close(&reader->file);
        reader->bytes_done += file->size;
    }
    return STATUS_END;
}

/* A row is held out by its place in its file: not by the seed, and not by its text, which would put
 * all equal rows on one side. */
static bool is_in_part(struct reader *reader, uint32_t file)
{
    const struct dataset *dataset = reader->dataset;
    if (dataset->part == PART_ALL) {
        return true;
    }
    uint64_t draw = hash_draw(hash_draw(0, file), reader->rows_in_file++);
    bool is_held_out = (double)(draw >> 11) * 0x1p-53 < dataset->job->data.eval_fraction;
    return is_held_out == (dataset->part == PART_HELD_OUT);
}

static bool is_ours(struct reader *reader)
{
    size_t run = reader->stride_place++ / SHARE_RUN_RECORDS;
    if (reader->stride_place == reader->share.stride * SHARE_RUN_RECORDS) {
        reader->stride_place = 0;
    }
    return run == reader->share.offset;
}

static enum status add_row(struct window *window, const struct record *record, uint32_t file,
                           struct error *err)
{
    struct buffer *text = &window->text;
    size_t needed = text->size + record->size + CELLS_PADDING_BYTES;
    struct window_row *row = buffer_extend(&window->rows, sizeof *row);
    if (row == NULL || (needed > text->capacity && !buffer_reserve(text, needed))) {
        return FAIL_NO_MEMORY(err);
    }
    *row = (struct window_row){text->size, record->line, (uint32_t)record->size, file};
    memcpy(text->data + text->size, record->text, record->size);
    text->size += record->size;
    window->row_count++;
    return STATUS_OK;
}

static bool is_full(const struct reader *reader, const struct window *window)
{
    return window->row_count == reader->window_rows ||
           (window->text.size > reader->window_rows * WINDOW_BYTES_PER_ROW &&
            window->row_count % reader->batch_size == 0);
}

static double share_read(const struct reader *reader)
{
    double in_file = reader->is_in_block ? row_file_position(&reader->file) : 0;
    if (reader->share.bytes == 0) {
        return (double)reader->files_done / (double)MAX_OF(reader->share.file_count, 1);
    }
    /* A command may print more than its file holds. */
    if (reader->files_done < reader->files_end) {
        uint64_t size = reader->dataset->files[reader->order[reader->files_done]].size;
        in_file = MIN_OF(in_file, (double)size);
    }
    return ((double)reader->bytes_done + in_file) / (double)reader->share.bytes;
}

enum status reader_fill(struct reader *reader, struct window *window, const atomic_bool *stop,
                        struct error *err)
{
    buffer_clear(&window->text);
    buffer_clear(&window->rows);
    *window = (struct window){.text = window->text,
                              .rows = window->rows,
                              .epoch = reader->epoch,
                              .first_row = reader->rows_kept,
                              .read_before = share_read(reader)};
    while (!is_full(reader, window)) {
        if (atomic_load_explicit(stop, memory_order_relaxed)) {
            return STATUS_CANCELLED;
        }
        struct record record;
        enum status status = next_record(reader, stop, &record, err);
        if (status == STATUS_END) {
            window->ends_epoch = true;
            break;
        }
        TRY(status);
        uint32_t file = reader->order[reader->files_done];
        if (is_in_part(reader, file) && is_ours(reader)) {
            TRY(add_row(window, &record, file, err));
        }
    }
    reader->rows_kept += window->row_count;
    window->read_after = share_read(reader);
    if (reader->shuffle_rows > 0) {
        shuffle_window(reader, window);
    }
    note_checksum(reader);
    return reader->new_checksums.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
