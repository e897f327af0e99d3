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
    struct row_state rows[TILE_ROWS];
};

enum status search_index_init(struct search_index *index, const uint64_t *ids, size_t count,
                              size_t dim, struct error *err)
{
    *index = (struct search_index){
        ids, count, dim, memory_aligned(round_up(count, SEARCH_BLOCK_ITEMS), dim * sizeof(float))};
    return index->blocks == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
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

struct search_scratch *search_scratch_create(void)
{
    return memory_aligned(1, sizeof(struct search_scratch));
}

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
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
                              sizeof id, compare_ids) != NULL) {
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
              sizeof(uint64_t), compare_ids);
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

enum status search_ranks(const struct search_index *index, const struct search_queries *queries,
                         struct search_scratch *scratch, const _Atomic bool *stop, float *ranks,
                         struct error *err)
{
    const struct cpu_kernels *kernels = cpu_kernels_for(cpu_level());
    size_t tile_rows = even_block(queries->rows, TILE_ROWS);
    for (size_t top = 0; top < queries->rows; top += tile_rows) {
        size_t rows = MIN_OF(queries->rows - top, tile_rows);
        for (size_t i = 0; i < rows; i++) {
            start_row(&scratch->rows[i], queries, top + i);
        }
        for (size_t first = 0; first < index->count; first += SEARCH_BLOCK_ITEMS) {
            if (*stop) {
                return FAIL(err, STATUS_CANCELLED, "interrupted");
            }
            /* The last block is whole too, so that equal vectors get equal bits. */
            struct product product = {
                .a = {queries->vectors + top * index->dim, index->dim, 1},
                .b = {index->blocks + first * index->dim, SEARCH_BLOCK_ITEMS, 1},
                .depth = index->dim,
                .c = {scratch->scores[0], rows, SEARCH_BLOCK_ITEMS, SEARCH_BLOCK_ITEMS}};
            multiply_matrices(kernels, NULL, &product, scratch->multiply);
            for (size_t i = 0; i < rows; i++) {
                scan_row(&scratch->rows[i], queries, top + i, scratch->scores[i],
                         index->ids + first, MIN_OF(index->count - first, SEARCH_BLOCK_ITEMS));
            }
        }
        for (size_t i = 0; i < rows; i++) {
            ranks[top + i] = rank_of(&scratch->rows[i]);
        }
    }
    return STATUS_OK;
}
