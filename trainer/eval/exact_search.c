#include "trainer/eval/exact_search.h"

#include "trainer/device/cpu/multiply.h"

#include <math.h>
#include <stdlib.h>

enum {
    TILE_ROWS = 96, /* A tile of scores stays in the core's own cache. */
    RUN_ITEMS = 32  /* So many scores are compared with a row's threshold at once. */
};

struct row_state {
    float own;                /* NAN until the row's item has been among the best. */
    float best[SEARCH_DEPTH]; /* Of the other candidates, falling. */
};

struct search_scratch {
    float multiply[MULTIPLY_SCRATCH_FLOATS];
    float scores[TILE_ROWS][SEARCH_BLOCK_ITEMS];
};

enum status search_index_init(struct search_index *index, const uint64_t *ids, size_t count,
                              size_t dim, size_t bytes_max, struct error *err)
{
    size_t blocks_max = bytes_max / (SEARCH_BLOCK_ITEMS * dim * sizeof(float));
    size_t held = MIN_OF(count, blocks_max * SEARCH_BLOCK_ITEMS);
    float *blocks = memory_aligned(round_up(held, SEARCH_BLOCK_ITEMS), dim * sizeof(float));
    *index = (struct search_index){ids, count, held, dim, blocks};
    return blocks == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void search_index_fini(struct search_index *index)
{
    free(index->blocks);
}

void search_index_set(struct search_index *index, size_t first, size_t count, const float *vectors)
{
    for (size_t item = first; item < first + count; item++) {
        size_t place = item % SEARCH_BLOCK_ITEMS;
        float *column = index->blocks + (item - place) * index->dim + place;
        for (size_t i = 0; i < index->dim; i++) {
            column[i * SEARCH_BLOCK_ITEMS] = *vectors++;
        }
    }
}

void searcher_fini(struct searcher *searcher)
{
    free(searcher->scratch);
    free(searcher->block);
    buffer_fini(&searcher->rows);
}

static size_t history_length(const struct search_queries *queries, size_t row)
{
    return queries->history_starts[row + 1] - queries->history_starts[row];
}

/* For a score that beats the last of the best. */
static void offer(struct row_state *state, const struct search_queries *queries, size_t row,
                  uint64_t id, float score)
{
    if (id == queries->items[row]) {
        state->own = score;
        return;
    }
    size_t length = history_length(queries, row);
    if (length > 0 && bsearch(&id, queries->histories + queries->history_starts[row], length,
                              sizeof id, compare_uint64) != NULL) {
        return;
    }
    score = isnan(score) ? INFINITY : score;
    size_t at = SEARCH_DEPTH - 1;
    for (; at > 0 && state->best[at - 1] < score; at--) {
        state->best[at] = state->best[at - 1];
    }
    state->best[at] = score;
}

static void scan_row(struct row_state *state, const struct search_queries *queries, size_t row,
                     const float *scores, const uint64_t *ids, size_t count)
{
    const float *threshold = &state->best[SEARCH_DEPTH - 1];
    for (size_t first = 0; first < count; first += RUN_ITEMS) {
        int beaten = 0;
        for (size_t i = 0; i < RUN_ITEMS; i++) {
            beaten += scores[first + i] <= *threshold;
        }
        for (size_t i = first; beaten < RUN_ITEMS && i < MIN_OF(first + RUN_ITEMS, count); i++) {
            if (!(scores[i] <= *threshold)) {
                offer(state, queries, row, ids[i], scores[i]);
            }
        }
    }
}

static void start_row(struct row_state *state, const struct search_queries *queries, size_t row)
{
    state->own = NAN;
    for (size_t i = 0; i < SEARCH_DEPTH; i++) {
        state->best[i] = -INFINITY;
    }
    if (history_length(queries, row) > 1) {
        qsort(queries->histories + queries->history_starts[row], history_length(queries, row),
              sizeof(uint64_t), compare_uint64);
    }
}

static float rank_of(const struct row_state *state)
{
    for (size_t i = 0; i < SEARCH_DEPTH; i++) {
        if (state->own > state->best[i]) {
            return (float)(i + 1);
        }
    }
    return INFINITY;
}

/* The vectors of the block that starts at `first`. */
static enum status find_block(const struct search_index *index, struct searcher *searcher,
                              size_t first, const float **block, struct error *err)
{
    if (first < index->held) {
        *block = index->blocks + first * index->dim;
        return STATUS_OK;
    }
    if (searcher->block == NULL) {
        searcher->block = memory_aligned(SEARCH_BLOCK_ITEMS, index->dim * sizeof(float));
    }
    if (searcher->block == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    const float *vectors;
    size_t count = MIN_OF(index->count - first, SEARCH_BLOCK_ITEMS);
    TRY(searcher->compute(searcher->context, first, count, &vectors, err));
    search_index_set(&(struct search_index){.dim = index->dim, .blocks = searcher->block}, 0, count,
                     vectors);
    *block = searcher->block;
    return STATUS_OK;
}

static void scan_block(const struct search_index *index, const struct search_queries *queries,
                       struct searcher *searcher, size_t first, const float *block)
{
    struct search_scratch *scratch = searcher->scratch;
    struct row_state *states = (void *)searcher->rows.data;
    size_t tile_rows = even_block(queries->rows, TILE_ROWS);
    for (size_t top = 0; top < queries->rows; top += tile_rows) {
        size_t rows = MIN_OF(queries->rows - top, tile_rows);
        /* The last block is whole too, so that equal vectors get equal bits. */
        struct product product = {
            .a = {queries->vectors + top * index->dim, index->dim, 1},
            .b = {block, SEARCH_BLOCK_ITEMS, 1},
            .depth = index->dim,
            .c = {scratch->scores[0], rows, SEARCH_BLOCK_ITEMS, SEARCH_BLOCK_ITEMS}};
        multiply_matrices(cpu_kernels_for(cpu_level()), NULL, &product, scratch->multiply);
        for (size_t i = 0; i < rows; i++) {
            scan_row(&states[top + i], queries, top + i, scratch->scores[i], index->ids + first,
                     MIN_OF(index->count - first, SEARCH_BLOCK_ITEMS));
        }
    }
}

enum status search_ranks(const struct search_index *index, const struct search_queries *queries,
                         struct searcher *searcher, const _Atomic bool *stop, float *ranks,
                         struct error *err)
{
    if (searcher->scratch == NULL) {
        searcher->scratch = memory_aligned(1, sizeof *searcher->scratch);
    }
    if (searcher->scratch == NULL ||
        !buffer_reserve(&searcher->rows, queries->rows * sizeof(struct row_state))) {
        return FAIL_NO_MEMORY(err);
    }
    struct row_state *states = (void *)searcher->rows.data;
    for (size_t row = 0; row < queries->rows; row++) {
        start_row(&states[row], queries, row);
    }
    for (size_t first = 0; first < index->count; first += SEARCH_BLOCK_ITEMS) {
        if (*stop) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        const float *block;
        TRY(find_block(index, searcher, first, &block, err));
        scan_block(index, queries, searcher, first, block);
    }
    for (size_t row = 0; row < queries->rows; row++) {
        ranks[row] = rank_of(&states[row]);
    }
    return STATUS_OK;
}
