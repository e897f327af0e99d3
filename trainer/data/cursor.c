#include "trainer/data/cursor.h"

#include "common/base/log.h"
#include "trainer/data/checksums.h"

static const struct data_file *file_of(const struct cursor *cursor)
{
    return &cursor->share->dataset->files[cursor->piece.file];
}

static bool is_in_plain_text(const struct cursor *cursor)
{
    const struct data_file *file = file_of(cursor);
    return cursor->share->kind == SHARE_BLOCKS && !file->is_stream &&
           file->layout->block_starts == NULL;
}

void cursor_fini(struct cursor *cursor)
{
    row_file_fini(&cursor->file);
}

void cursor_close(struct cursor *cursor)
{
    row_file_close(&cursor->file);
    cursor->checksum.bytes = 0;
}

void cursor_note_checksum(struct cursor *cursor)
{
    if (cursor->checksum.bytes > 0 && checksums_put(cursor->share->dataset, &cursor->checksum)) {
        buffer_append(cursor->new_checksums, &cursor->checksum, sizeof cursor->checksum);
    }
}

/* STATUS_END if it is not to be read. */
static enum status open_file(struct cursor *cursor, struct error *err)
{
    const struct dataset *dataset = cursor->share->dataset;
    const struct data_file *file = file_of(cursor);
    if (file->layout == NULL) {
        return STATUS_END;
    }
    struct source_name name = {dataset->job, file->path, file->size, cursor->stop, NULL};
    if (checksums_are_taken(dataset)) {
        cursor->checksum = checksums_get(dataset, file->first_block);
        name.checksum = &cursor->checksum;
    }
    enum status status = is_in_plain_text(cursor)
                             ? row_file_open_parts(&cursor->file, &name, file->layout, err)
                             : row_file_open(&cursor->file, &name, file->layout, err);
    if (status != STATUS_OK && dataset->is_round && !source_is_as_listed(file->path, file->size)) {
        if (dataset->is_inherited) {
            return FAIL(err, STATUS_STALE, "%s was removed or changed before its turn", file->path);
        }
        log_warning("%s was removed or changed before its turn, and is left out", file->path);
        return STATUS_END;
    }
    return status;
}

static enum status seek_block(struct cursor *cursor, struct error *err)
{
    const struct share *share = cursor->share;
    const struct data_file *file = file_of(cursor);
    size_t block = cursor->piece.block;
    if (is_in_plain_text(cursor)) {
        const struct file_index *index = &share->index->files[cursor->piece.file];
        const struct text_place *starts = (const void *)index->starts.data;
        struct text_part part = {starts[block], starts[block + 1].offset + index->copy_offset,
                                 .fd = index->is_converted ? share->index->copy : -1};
        part.start.offset += index->copy_offset;
        cursor->row = block * index->block_rows;
        records_seek_part(&cursor->file.records, &part);
        return STATUS_OK;
    }
    /* Opening a text file has begun its one checksum. */
    if (file_format_is_typed(file->layout->format) && checksums_are_taken(share->dataset)) {
        cursor->checksum = checksums_get(share->dataset, file->first_block + block);
    }
    cursor->row = file->layout->block_starts == NULL ? 0 : file->layout->block_starts[block];
    return row_file_seek(&cursor->file, block, err);
}

enum status cursor_enter(struct cursor *cursor, const struct piece *piece, struct error *err)
{
    if (piece->file != cursor->piece.file) {
        cursor_close(cursor);
    }
    cursor->piece = *piece;
    enum status status = cursor->file.format == NULL ? open_file(cursor, err) : STATUS_OK;
    if (status == STATUS_END) {
        cursor_close(cursor);
        return STATUS_OK;
    }
    TRY(status);
    cursor->is_in_piece = true;
    return seek_block(cursor, err);
}

/* The block's next row that is in the dataset's part. */
static inline enum status next_row(struct cursor *cursor, struct record *record, struct error *err)
{
    do {
        if (atomic_load_explicit(cursor->stop, memory_order_relaxed)) {
            return FAIL(err, STATUS_CANCELLED, "reading was cancelled");
        }
        TRY(row_file_next(&cursor->file, record, err));
    } while (!dataset_has_row(cursor->share->dataset, cursor->piece.file, cursor->row++));
    return STATUS_OK;
}

/* STATUS_END if the block ends first. With no window, the rows are dropped. */
static enum status take_rows(struct cursor *cursor, uint64_t count, struct window *window,
                             struct error *err)
{
    for (uint64_t i = 0; i < count; i++) {
        struct record record;
        TRY(next_row(cursor, &record, err));
        if (window != NULL) {
            TRY(window_add(window, &record, cursor->piece.file, err));
        }
    }
    return STATUS_OK;
}

static void leave_piece(struct cursor *cursor, bool closes)
{
    cursor_note_checksum(cursor);
    cursor->is_in_piece = false;
    if (closes) {
        cursor_close(cursor);
    }
}

static enum status read_whole_file(struct cursor *cursor, size_t count, struct window *window,
                                   struct error *err)
{
    for (size_t end = window->row_count + count;;) {
        enum status status = take_rows(cursor, end - window->row_count, window, err);
        if (status != STATUS_END) {
            return status;
        }
        if (++cursor->piece.block == file_of(cursor)->layout->block_count) {
            leave_piece(cursor, true);
            return STATUS_OK;
        }
        cursor_note_checksum(cursor);
        TRY(seek_block(cursor, err));
    }
}

/* STATUS_END if the block has other rows than were counted. */
static enum status read_counted(struct cursor *cursor, size_t count, struct window *window,
                                struct error *err)
{
    struct piece *piece = &cursor->piece;
    count = MIN_OF(count, piece->rows);
    TRY(take_rows(cursor, count, window, err));
    piece->rows -= count;
    if (piece->rows > 0) {
        return STATUS_OK;
    }
    enum status status = piece->ends_block ? take_rows(cursor, 1, NULL, err) : STATUS_END;
    if (status != STATUS_END) {
        return status == STATUS_OK ? STATUS_END : status;
    }
    leave_piece(cursor, !piece->ends_block || file_of(cursor)->is_stream);
    return STATUS_OK;
}

enum status cursor_read(struct cursor *cursor, size_t count, struct window *window,
                        struct error *err)
{
    enum status status = take_rows(cursor, cursor->piece.skipped_rows, NULL, err);
    cursor->piece.skipped_rows = 0;
    if (status == STATUS_OK) {
        status = cursor->share->kind == SHARE_BLOCKS ? read_counted(cursor, count, window, err)
                                                     : read_whole_file(cursor, count, window, err);
    }
    return status == STATUS_END ? source_fail_changed(file_of(cursor)->path, err) : status;
}
