#include "trainer/data/share.h"

#include "common/base/hash.h"

/* An epoch lasts as long as its longest lane. Past this much above the mean, fewer lanes are
 * better. */
#define IMBALANCE_MAX 1.15

enum {
    LANES_MAX = 256,
    LANE_BLOCKS_MIN = 4, /* So that a lane mixes several, and skips little to reach its first. */
    WINDOW_BLOCKS = 64,  /* A window with so many needs no more rows to be a fair sample. */
    WINDOW_BLOCKS_MIN = 8,
    LANE_WINDOW_ROWS_MIN = 4096,
    WINDOW_BYTES_PER_ROW = 256,
    WINDOW_BYTES_MIN = 4 << 20,
    OPEN_COLUMNS_MAX = 256 /* An open row group holds a page of each column. */
};

size_t share_first_worker(const struct share *share, size_t lane)
{
    return lane * share->all_workers / share->lanes;
}

size_t share_rows_before(const struct share *share, size_t worker)
{
    return worker * share->turn_rows / share->all_workers;
}

uint64_t share_window_bytes(size_t rows)
{
    return MAX_OF(rows * WINDOW_BYTES_PER_ROW, WINDOW_BYTES_MIN);
}

uint64_t share_key(const struct share *share, uint64_t epoch, uint64_t stream)
{
    uint64_t key = hash_draw(hash_name("shuffle"), share->dataset->job->seed);
    return hash_draw(hash_draw(key, epoch), stream);
}

uint64_t share_of_turns(uint64_t rows, size_t turn_rows, size_t first, size_t end)
{
    uint64_t rest = rows % turn_rows;
    return rows / turn_rows * (end - first) + MIN_OF(rest, end) - MIN_OF(rest, first);
}

static size_t count_blocks(const struct share *share)
{
    return share->blocks.size / sizeof(struct piece);
}

/* The rows, or else the files, that go to the lanes before this one. */
static uint64_t weight_before(const struct share *share, size_t lane)
{
    size_t worker = share_first_worker(share, lane);
    return share->kind == SHARE_BLOCKS
               ? share_of_turns(share->rows, share->turn_rows, 0, share_rows_before(share, worker))
               : worker * count_blocks(share) / share->all_workers;
}

/* ---- The plan. ---- */

/* Returns the rows of the largest. */
static uint64_t list_blocks(struct share *share)
{
    uint64_t largest = 1;
    for (uint32_t i = 0; i < share->dataset->file_count; i++) {
        const struct data_file *file = &share->dataset->files[i];
        const struct file_index *index = &share->index->files[i];
        const uint64_t *starts = file->layout->block_starts;
        uint64_t first = 0;
        for (uint32_t block = 0; first < index->rows; block++) {
            uint64_t end = starts != NULL    ? starts[block + 1]
                           : file->is_stream ? index->rows
                                             : MIN_OF(first + index->block_rows, index->rows);
            struct piece piece = {.file = i,
                                  .block = block,
                                  .rows = dataset_rows_in_part(share->dataset, i, first, end)};
            buffer_append(&share->blocks, &piece, sizeof piece);
            share->rows += piece.rows;
            largest = MAX_OF(largest, piece.rows);
            first = end;
        }
    }
    return largest;
}

/* Also finds the size of a row. */
static bool fits_one_window(struct share *share)
{
    uint64_t bytes = 0;
    uint64_t rows = 0;
    for (size_t i = 0; i < share->index->file_count; i++) {
        bytes += share->index->files[i].plain_bytes;
        rows += share->index->files[i].rows;
    }
    share->row_bytes = bytes / MAX_OF(rows, 1) + 1;
    return share->rows <= share->window_rows && bytes <= share_window_bytes(share->window_rows);
}

static size_t count_cursors(const struct share *share)
{
    ASSERT(share->lanes > 0);
    size_t most = OPEN_FILES_MAX;
    for (size_t i = 0; i < share->dataset->file_count; i++) {
        const struct layout *layout = share->dataset->files[i].layout;
        if (layout->block_starts != NULL) {
            most = MIN_OF(most, OPEN_COLUMNS_MAX / layout_place_count(layout));
        }
    }
    return MAX_OF(most / share->lanes, LANE_BLOCKS_MIN + 1);
}

static void plan_blocks(struct share *share, uint64_t block_rows)
{
    ASSERT(block_rows > 0);
    share->kind = SHARE_BLOCKS;
    uint64_t lanes = (share->rows / block_rows + LANE_BLOCKS_MIN / 2) / LANE_BLOCKS_MIN;
    share->lanes = MAX_OF(MIN_OF(lanes, MIN_OF(share->all_workers, LANES_MAX)), 1);
    size_t most = MAX_OF(share->window_rows, share->lanes * LANE_WINDOW_ROWS_MIN);
    most = MIN_OF(most, share_window_bytes(most) / share->row_bytes + 1);
    /* A smaller window is quicker to fill and to read from. */
    size_t enough = MAX_OF(share->window_rows / 4, share->lanes * WINDOW_BLOCKS * block_rows);
    share->window_rows = MIN_OF(most, enough);
    share->has_small_blocks = share->window_rows >= share->lanes * WINDOW_BLOCKS_MIN * block_rows;
    share->cursors = share->has_small_blocks ? 1 : count_cursors(share);
}

static bool is_balanced(const struct share *share)
{
    for (size_t lane = 0; lane < share->lanes; lane++) {
        uint64_t files = weight_before(share, lane + 1) - weight_before(share, lane);
        size_t workers = share_first_worker(share, lane + 1) - share_first_worker(share, lane);
        if ((double)(files * share->all_workers) >
            IMBALANCE_MAX * (double)(workers * count_blocks(share))) {
            return false;
        }
    }
    return true;
}

static void plan_streams(struct share *share)
{
    share->kind = SHARE_STREAMS;
    for (uint32_t i = 0; i < share->dataset->file_count; i++) {
        buffer_append(&share->blocks, &(struct piece){.file = i, .rows = 1}, sizeof(struct piece));
    }
    size_t lanes = count_blocks(share) / LANE_BLOCKS_MIN;
    share->lanes = MAX_OF(MIN_OF(lanes, MIN_OF(share->all_workers, LANES_MAX)), 1);
    while (!is_balanced(share)) {
        share->lanes--;
    }
    share->cursors = count_cursors(share);
}

enum status share_init(struct share *share, const struct dataset *dataset,
                       const struct feed_options *options, const atomic_bool *stop,
                       struct error *err)
{
    const struct job_data *data = &dataset->job->data;
    *share = (struct share){.dataset = dataset,
                            .is_shuffled = options->training && data->shuffle,
                            .all_workers = options->all_workers,
                            .turn_rows = options->turn_rows,
                            .lanes = 1,
                            .cursors = 1,
                            .window_rows = data->shuffle_rows,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .order_epoch = UINT64_MAX};
    if (!share->is_shuffled || dataset->is_round || dataset->file_count == 0 ||
        (dataset->file_count == 1 && dataset->files[0].is_stream)) {
        return STATUS_OK;
    }
    if (row_index_is_possible(dataset)) {
        TRY(row_index_get(dataset, stop, &share->index, err));
    }
    if (share->index == NULL || !share->index->is_complete) {
        row_index_release(share->index);
        share->index = NULL;
        plan_streams(share);
    } else {
        uint64_t block_rows = list_blocks(share);
        if (share->rows > 0 && !fits_one_window(share)) {
            plan_blocks(share, block_rows);
            TRY(row_index_copy_converted(share->index, dataset, stop, err));
        }
    }
    return share->blocks.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void share_fini(struct share *share)
{
    row_index_release(share->index);
    buffer_fini(&share->blocks);
    buffer_fini(&share->order);
}

/* ---- An epoch. ---- */

/* A random order in which every run is spread evenly over the data: two in a row come from its two
 * halves, four from its quarters, and so on. It is van der Corput's sequence, with Owen's
 * scrambling. */
static bool permute(struct share *share, uint64_t epoch)
{
    size_t count = count_blocks(share);
    if (!buffer_reserve(&share->order, 2 * count * sizeof(uint32_t))) {
        return false;
    }
    uint32_t *order = (void *)share->order.data;
    uint64_t key = share_key(share, epoch, 0);
    size_t size = 1;
    for (order[0] = 0; size < count; size *= 2) {
        for (size_t i = 0; i < size; i++) {
            order[i] = 2 * order[i] + (uint32_t)(hash_draw(key, size + i) >> 63);
            order[size + i] = order[i] ^ 1;
        }
    }
    for (size_t i = 0, kept = 0; i < size; i++) {
        order[kept] = order[i];
        kept += order[kept] < count;
    }
    share->order_epoch = epoch;
    return true;
}

/* Lanes take one run of the order each. A block in which one run ends is read by both lanes. */
static void cut_run(const struct share *share, size_t lane, struct buffer *pieces)
{
    const struct piece *blocks = (const void *)share->blocks.data;
    const uint32_t *order = (const void *)share->order.data;
    uint64_t first = weight_before(share, lane);
    uint64_t end = weight_before(share, lane + 1);
    for (uint64_t i = 0, before = 0; before < end; before += blocks[order[i++]].rows) {
        struct piece piece = blocks[order[i]];
        uint64_t after = before + piece.rows;
        if (MIN_OF(after, end) > MAX_OF(before, first)) {
            piece.skipped_rows = MAX_OF(before, first) - before;
            piece.rows = MIN_OF(after, end) - MAX_OF(before, first);
            piece.ends_block = after <= end;
            buffer_append(pieces, &piece, sizeof piece);
        }
    }
}

static void reverse(struct piece *pieces, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        struct piece piece = pieces[i];
        pieces[i] = pieces[count - 1 - i];
        pieces[count - 1 - i] = piece;
    }
}

/* Each piece goes to the cursor with the least, so those that are open together are neighbours in
 * the order, and far apart in the data. */
static void assign_cursors(const struct share *share, struct piece *pieces, size_t count)
{
    size_t cursors = share->cursors;
    if (share->kind == SHARE_STREAMS) {
        /* With lengths unknown, a cursor with one file more than the rest could end alone. */
        size_t each = round_up(count, cursors) / cursors;
        cursors = round_up(count, each) / each;
    }
    uint64_t loads[OPEN_FILES_MAX] = {0};
    for (struct piece *piece = pieces; piece < pieces + count; piece++) {
        for (size_t i = 1; i < cursors; i++) {
            piece->cursor = loads[i] < loads[piece->cursor] ? (uint8_t)i : piece->cursor;
        }
        loads[piece->cursor] += piece->rows;
    }
}

static enum status deal_in_order(const struct dataset *dataset, uint64_t epoch,
                                 struct buffer *pieces, struct error *err)
{
    size_t first = dataset->is_round ? epoch - dataset->first_epoch : 0;
    for (size_t i = first; i < (dataset->is_round ? first + 1 : dataset->file_count); i++) {
        buffer_append(pieces, &(struct piece){.file = (uint32_t)i, .rows = 1},
                      sizeof(struct piece));
    }
    return pieces->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status share_deal(struct share *share, uint64_t epoch, size_t lane, struct buffer *pieces,
                       struct error *err)
{
    buffer_clear(pieces);
    if (share->kind == SHARE_IN_ORDER) {
        return deal_in_order(share->dataset, epoch, pieces, err);
    }
    pthread_mutex_lock(&share->lock);
    bool has_order = share->order_epoch == epoch || permute(share, epoch);
    if (has_order) {
        cut_run(share, lane, pieces);
    }
    pthread_mutex_unlock(&share->lock);
    if (!has_order || pieces->failed) {
        return FAIL_NO_MEMORY(err);
    }
    struct piece *own = (void *)pieces->data;
    size_t count = pieces->size / sizeof *own;
    if (count > 0) {
        /* Runs that start a power of two apart pass through the same parts of the data together.
         * So each lane starts at a place of its own, and wraps around. */
        size_t start = hash_draw(share_key(share, epoch, 1 + lane), UINT64_MAX) % count;
        reverse(own, start);
        reverse(own + start, count - start);
        reverse(own, count);
        assign_cursors(share, own, count);
    }
    return STATUS_OK;
}
