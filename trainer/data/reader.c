#include "trainer/data/reader.h"

#include <stdlib.h>

enum {
    WINDOW_ROWS_MIN = 8192, /* So that threads hand over seldom, however small the shuffle. */
    RUN_ROWS = 64           /* What one of several cursors reads at a time. */
};

enum status reader_init(struct reader *reader, struct share *share, size_t lane,
                        const struct features *features, const atomic_bool *stop, struct error *err)
{
    size_t first = share_rows_before(share, share_first_worker(share, lane));
    size_t end = share_rows_before(share, share_first_worker(share, lane + 1));
    size_t turns = round_up(share->window_rows, share->turn_rows) / share->turn_rows;
    *reader =
        (struct reader){.share = share,
                        .lane = lane,
                        .turn_rows = end - first,
                        .shuffle_rows = share->is_shuffled ? turns * (end - first) : 0,
                        .epoch_rows = share_of_turns(share->rows, share->turn_rows, first, end),
                        .cursors = memory_aligned(share->cursors, sizeof *reader->cursors)};
    reader->window_rows =
        share->kind == SHARE_BLOCKS
            ? reader->shuffle_rows
            : round_up(WINDOW_ROWS_MIN, MAX_OF(reader->shuffle_rows, reader->turn_rows));
    if (reader->cursors == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < share->cursors; i++) {
        reader->cursors[i].cursor =
            (struct cursor){.share = share, .stop = stop, .new_checksums = &reader->new_checksums};
    }
    const struct dataset *dataset = share->dataset;
    if (features == NULL || !share->is_shuffled || share->has_small_blocks || dataset->is_round ||
        !dataset->with_labels || features->label_count == 0) {
        return STATUS_OK;
    }
    return label_runs_create(dataset, features, reader->window_rows, share->lanes == 1,
                             &reader->label_runs, err);
}

void reader_fini(struct reader *reader)
{
    for (size_t i = 0; reader->cursors != NULL && i < reader->share->cursors; i++) {
        cursor_fini(&reader->cursors[i].cursor);
    }
    free(reader->cursors);
    label_runs_destroy(reader->label_runs);
    buffer_fini(&reader->new_checksums);
    buffer_fini(&reader->pieces);
}

static size_t count_pieces(const struct reader *reader)
{
    return reader->pieces.size / sizeof(struct piece);
}

enum status reader_start_epoch(struct reader *reader, uint64_t epoch, struct error *err)
{
    const struct dataset *dataset = reader->share->dataset;
    TRY(share_deal(reader->share, epoch, reader->lane, &reader->pieces, err));
    reader->epoch = epoch;
    reader->planned_rows = 0;
    reader->rows_read = reader->pieces_done = reader->bytes = reader->bytes_done = 0;
    for (size_t i = 0; i < reader->share->cursors; i++) {
        reader->cursors[i].next_piece = reader->cursors[i].rows_read = 0;
    }
    const struct piece *pieces = (const void *)reader->pieces.data;
    for (size_t i = 0; i < count_pieces(reader); i++) {
        reader->cursors[pieces[i].cursor].weight += pieces[i].rows;
        reader->bytes += dataset->files[pieces[i].file].size;
    }
    /* Progress goes through a whole round. */
    for (size_t i = 0; dataset->is_round && i < dataset->file_count; i++) {
        reader->bytes += i == pieces[0].file ? 0 : dataset->files[i].size;
        reader->bytes_done += i < pieces[0].file ? dataset->files[i].size : 0;
    }
    if (reader->label_runs != NULL) {
        label_runs_forget(reader->label_runs);
    }
    return STATUS_OK;
}

/* The one that is furthest behind, so that all end together. NULL once they have. */
static struct reader_cursor *choose_cursor(const struct reader *reader)
{
    struct reader_cursor *chosen = NULL;
    for (size_t i = 0; i < reader->share->cursors; i++) {
        struct reader_cursor *other = &reader->cursors[i];
        if (other->weight > 0 &&
            (chosen == NULL || (double)other->rows_read * (double)chosen->weight <
                                   (double)chosen->rows_read * (double)other->weight)) {
            chosen = other;
        }
    }
    return chosen;
}

/* NULL if the cursor has no more. */
static const struct piece *take_piece(const struct reader *reader, struct reader_cursor *own)
{
    const struct piece *pieces = (const void *)reader->pieces.data;
    while (own->next_piece < count_pieces(reader) &&
           pieces[own->next_piece].cursor != own - reader->cursors) {
        own->next_piece++;
    }
    if (own->next_piece == count_pieces(reader)) {
        own->weight = 0;
        return NULL;
    }
    return &pieces[own->next_piece++];
}

static void count_done(struct reader *reader, uint32_t file)
{
    reader->pieces_done++;
    reader->bytes_done += reader->share->dataset->files[file].size;
}

/* Reads up to `count` rows, or finds that the cursor has no more. */
static enum status advance(struct reader *reader, struct reader_cursor *own, size_t count,
                           struct window *window, struct error *err)
{
    struct cursor *cursor = &own->cursor;
    if (!cursor->is_in_piece) {
        const struct piece *piece = take_piece(reader, own);
        if (piece == NULL) {
            cursor_close(cursor);
            return STATUS_OK;
        }
        TRY(cursor_enter(cursor, piece, err));
    }
    size_t before = window->row_count;
    if (cursor->is_in_piece) {
        TRY(cursor_read(cursor, count, window, err));
    }
    own->rows_read += window->row_count - before;
    if (!cursor->is_in_piece) {
        count_done(reader, cursor->piece.file);
    }
    return STATUS_OK;
}

static double share_read(const struct reader *reader)
{
    if (reader->share->index != NULL) {
        return reader->epoch_rows == 0 ? 1 : (double)reader->rows_read / (double)reader->epoch_rows;
    }
    if (reader->bytes == 0) {
        return (double)reader->pieces_done / (double)MAX_OF(count_pieces(reader), 1);
    }
    double bytes = (double)reader->bytes_done;
    for (size_t i = 0; i < reader->share->cursors; i++) {
        const struct cursor *cursor = &reader->cursors[i].cursor;
        if (cursor->is_in_piece) {
            /* A command may print more than its file holds. */
            double position = row_file_position(&cursor->file);
            bytes += MIN_OF(position, (double)cursor->file.name.size);
        }
    }
    return bytes / (double)reader->bytes;
}

/* Windows of blocks are made alike in size: a small last one would end the epoch on few blocks.
 * They go by the job's turns, so that all lanes need a new one on the same turn. */
static size_t rows_wanted(const struct reader *reader)
{
    const struct share *share = reader->share;
    if (share->kind != SHARE_BLOCKS) {
        return reader->window_rows;
    }
    uint64_t turns = round_up(share->rows, share->turn_rows) / share->turn_rows;
    uint64_t left = turns * reader->turn_rows - reader->rows_read;
    if (left <= reader->window_rows) {
        return reader->window_rows;
    }
    uint64_t windows = round_up(left, reader->window_rows) / reader->window_rows;
    return round_up(round_up(left, windows) / windows, reader->turn_rows);
}

static bool is_before(const struct piece *a, const struct piece *b)
{
    return a->file != b->file ? a->file < b->file : a->block < b->block;
}

/* Puts the blocks that the next window will hold whole in the files' order, so that it opens each
 * file once. It is Shell's sort, since qsort allocates. */
static void sort_blocks(struct reader *reader, size_t window_rows)
{
    const struct reader_cursor *own = reader->cursors;
    struct piece *pieces = (struct piece *)(void *)reader->pieces.data + own->next_piece;
    uint64_t rows = own->cursor.is_in_piece ? own->cursor.piece.rows : 0;
    size_t count = 0;
    while (own->next_piece + count < count_pieces(reader) &&
           (rows += pieces[count].rows) <= window_rows) {
        count++;
    }
    for (size_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t i = gap; i < count; i++) {
            struct piece piece = pieces[i];
            size_t at = i;
            for (; at >= gap && is_before(&piece, &pieces[at - gap]); at -= gap) {
                pieces[at] = pieces[at - gap];
            }
            pieces[at] = piece;
        }
    }
}

/* Returns the next window's rows. Long rows may cut a window of blocks short, and the next then has
 * only the rest of it. So the counts of rows alone say where the planned ones start. */
static size_t plan_window(struct reader *reader)
{
    if (reader->share->kind != SHARE_BLOCKS || reader->planned_rows <= reader->rows_read) {
        size_t wanted = rows_wanted(reader);
        reader->planned_rows = reader->rows_read + wanted;
        if (reader->share->has_small_blocks && reader->rows_read < reader->epoch_rows) {
            sort_blocks(reader, wanted);
        }
    }
    return reader->planned_rows - reader->rows_read;
}

/* Of a window that has `rows` so far. */
static size_t run_rows(const struct reader *reader, size_t rows)
{
    return MIN_OF(reader->turn_rows - rows % reader->turn_rows, RUN_ROWS);
}

/* Moves the cursors as reading a window would, and opens no file. The lane has rows beyond it. */
static void pass_window(struct reader *reader)
{
    size_t wanted = plan_window(reader);
    for (size_t rows = 0; rows < wanted;) {
        struct reader_cursor *own = choose_cursor(reader);
        ASSERT(own != NULL);
        struct cursor *cursor = &own->cursor;
        const struct piece *piece = cursor->is_in_piece ? &cursor->piece : take_piece(reader, own);
        if (piece == NULL) {
            continue;
        }
        size_t count = reader->share->cursors == 1 ? wanted - rows : run_rows(reader, rows);
        count = MIN_OF(count, piece->rows);
        cursor->piece = *piece;
        cursor->piece.skipped_rows += count;
        cursor->piece.rows -= count;
        cursor->is_in_piece = cursor->piece.rows > 0;
        own->rows_read += count;
        rows += count;
        if (!cursor->is_in_piece) {
            count_done(reader, cursor->piece.file);
        }
    }
    reader->rows_read += wanted;
}

static enum status seek_blocks(struct reader *reader, uint64_t rows, struct error *err)
{
    for (uint64_t end;
         (end = reader->rows_read + rows_wanted(reader)) <= rows && end < reader->epoch_rows;) {
        pass_window(reader);
    }
    for (size_t i = 0; i < reader->share->cursors; i++) {
        struct cursor *cursor = &reader->cursors[i].cursor;
        struct piece piece = cursor->piece;
        if (cursor->is_in_piece) {
            TRY(cursor_enter(cursor, &piece, err));
        }
    }
    return STATUS_OK;
}

/* Finds the block with that row of the dataset, among the first files that know their blocks'
 * rows. If they end first, it is false, and `skipped_rows` says by how many rows. */
static bool find_row(const struct dataset *dataset, uint64_t row, struct piece *piece)
{
    *piece = (struct piece){.skipped_rows = row, .rows = 1};
    for (; piece->file < dataset->file_count; piece->file++) {
        const struct layout *layout = dataset->files[piece->file].layout;
        const uint64_t *starts = layout->block_starts;
        if (starts == NULL) {
            break;
        }
        for (piece->block = 0; piece->block < layout->block_count; piece->block++) {
            uint64_t rows = dataset_rows_in_part(dataset, piece->file, starts[piece->block],
                                                 starts[piece->block + 1]);
            if (piece->skipped_rows < rows) {
                return true;
            }
            piece->skipped_rows -= rows;
        }
    }
    return false;
}

/* With no shuffle, a window may start on any turn. */
static enum status seek_in_order(struct reader *reader, uint64_t rows, struct error *err)
{
    const struct dataset *dataset = reader->share->dataset;
    struct piece piece;
    while (rows > 0 && !find_row(dataset, rows, &piece)) {
        uint64_t known = rows - piece.skipped_rows;
        rows = (MAX_OF(known, 1) - 1) / reader->turn_rows * reader->turn_rows;
    }
    if (rows == 0) {
        return STATUS_OK;
    }
    for (uint32_t file = 0; file < piece.file; file++) {
        count_done(reader, file);
    }
    reader->cursors->next_piece = piece.file + 1;
    reader->rows_read = reader->cursors->rows_read = rows;
    return cursor_enter(&reader->cursors->cursor, &piece, err);
}

enum status reader_seek(struct reader *reader, uint64_t turn, struct error *err)
{
    const struct share *share = reader->share;
    uint64_t rows = MIN_OF(turn, UINT64_MAX / reader->turn_rows) * reader->turn_rows;
    if (share->kind == SHARE_BLOCKS) {
        return seek_blocks(reader, rows, err);
    }
    return share->is_shuffled || share->dataset->is_round ? STATUS_OK
                                                          : seek_in_order(reader, rows, err);
}

static enum status read_rows(struct reader *reader, struct window *window, struct error *err)
{
    const struct share *share = reader->share;
    uint64_t bytes_max = share_window_bytes(reader->window_rows);
    if (share->kind == SHARE_BLOCKS) {
        /* Its rows are already few enough, unless they are much longer than the others. */
        bytes_max = MAX_OF(bytes_max, 2 * share->row_bytes * reader->window_rows);
    }
    TRY(window_expect(window, share->row_bytes * MIN_OF(reader->window_rows, reader->epoch_rows),
                      err));
    size_t wanted = plan_window(reader);
    while (window->row_count < wanted) {
        struct reader_cursor *own = choose_cursor(reader);
        if (own == NULL) {
            window->ends_epoch = true;
            break;
        }
        TRY(advance(reader, own, run_rows(reader, window->row_count), window, err));
        if (window->plain_bytes > bytes_max && window->row_count % reader->turn_rows == 0) {
            break;
        }
    }
    return STATUS_OK;
}

enum status reader_fill(struct reader *reader, struct window *window, struct error *err)
{
    size_t pieces_done = reader->pieces_done;
    window_start(window, reader->epoch, reader->rows_read, share_read(reader));
    TRY(read_rows(reader, window, err));
    reader->rows_read += window->row_count;
    window->read_after = share_read(reader);
    if (reader->shuffle_rows > 0) {
        window_shuffle(window, reader->shuffle_rows,
                       share_key(reader->share, reader->epoch, 1 + reader->lane));
    }
    if (reader->label_runs != NULL) {
        /* With other lanes at other pieces, the labels of a lane's next piece may well differ. */
        if (reader->share->lanes > 1 && reader->pieces_done != pieces_done &&
            reader->share->cursors < count_pieces(reader)) {
            label_runs_forget(reader->label_runs);
        }
        TRY(label_runs_check(reader->label_runs, window, err));
    }
    for (size_t i = 0; i < reader->share->cursors; i++) {
        cursor_note_checksum(&reader->cursors[i].cursor);
    }
    return reader->new_checksums.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
