/* template_gemm.h: matrix products. A part of template.h and of template_bf16.h, which define
 * ADD_TERMS(a, b, sums) for their kind of word.
 *
 * A block of b is packed into panels that stay in the L2 cache. A strip of a is read in place
 * and stays in L1 while it meets each panel; their product, one tile of c, is summed in
 * registers. Every element of c adds its terms one by one in order of depth, so no blocking
 * changes its bits. */
#include "trainer/device/cpu/template_pack.h"

enum {
    TILE_ROWS = 6,
    /* The sums, one row of the panel and one element of a must fit in 32 or 16 registers. */
    TILE_VECTORS = LANES == 16 ? 4 : 2,
    TILE_COLUMNS = TILE_VECTORS * LANES,
    LONE_VECTORS = 8,
    BLOCK_DEPTH_MAX = 288,
    /* A strip of a transposed `a` takes a cache line for each step of depth. */
    BLOCK_DEPTH_MAX_TRANSPOSED = 128
};

/* TILE_ROWS rows of a product, within one block of depth and columns. */
struct strip {
    const float *a[TILE_ROWS];
    const float *start[TILE_ROWS]; /* What the sums start from; NULL for zeros. */
    float *c[TILE_ROWS];
    size_t a_step, depth;
    bool relu, partial;
};

/* Both ways turn -0 into 0. That sign is all that a term with a factor of 0 can change, so a kernel
 * that skips such terms ends with the same bits. */
INLINE vec finish_sum(vec sum, bool relu)
{
    return relu ? vec_relu(sum) : sum + 0.0F;
}

/* panel is [depth][vectors * LANES]. The last vector has `last_lanes` columns of c. The loops
 * name TILE_VECTORS too, because Clang unrolls them before it knows `vectors`. */
INLINE void multiply_tile(const struct strip *strip, const float *panel, size_t column,
                          size_t vectors, size_t last_lanes)
{
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < TILE_ROWS; i++) {
        UNROLL
        for (size_t j = 0; j < TILE_VECTORS && j < vectors; j++) {
            size_t lanes = j + 1 < vectors ? LANES : last_lanes;
            sums[i][j] = strip->start[0] == NULL
                             ? (vec){0}
                             : vec_load_part(strip->start[i] + column + j * LANES, lanes);
        }
    }
    _Pragma("GCC unroll 2") for (size_t k = 0, at = 0; k < strip->depth; k++, at += strip->a_step)
    {
        UNROLL
        for (size_t i = 0; i < TILE_ROWS; i++) {
            vec a = vec_load_splat(strip->a[i] + at);
            UNROLL
            for (size_t j = 0; j < TILE_VECTORS && j < vectors; j++) {
                sums[i][j] = ADD_TERMS(a, vec_load(panel + (k * vectors + j) * LANES), sums[i][j]);
            }
        }
    }
    if (!strip->partial) {
        bool relu = strip->relu;
        UNROLL
        for (size_t i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (size_t j = 0; j < TILE_VECTORS && j < vectors; j++) {
                sums[i][j] = finish_sum(sums[i][j], relu);
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < TILE_ROWS; i++) {
        float *c = strip->c[i] + column;
        UNROLL
        for (size_t j = 0; j < TILE_VECTORS && j < vectors; j++) {
            size_t lanes = j + 1 < vectors ? LANES : last_lanes;
            vec_store_part(c + j * LANES, sums[i][j], lanes);
        }
    }
}

/* Not inlined, so that the whole tiles' loop has the registers to itself. */
static __attribute__((noinline)) void multiply_edge(const struct strip *strip, const float *panel,
                                                    size_t column, size_t columns)
{
    size_t vectors = (columns + LANES - 1) / LANES;
    size_t last_lanes = columns - (vectors - 1) * LANES;
    if (vectors == 1) {
        multiply_tile(strip, panel, column, 1, last_lanes);
    } else if (vectors == TILE_VECTORS) {
        multiply_tile(strip, panel, column, TILE_VECTORS, last_lanes);
    } else if (TILE_VECTORS > 2 && vectors == 2) {
        multiply_tile(strip, panel, column, 2, last_lanes);
    } else if (TILE_VECTORS > 3) {
        multiply_tile(strip, panel, column, 3, last_lanes);
    }
}

static __attribute__((noinline)) void multiply_strip(const struct strip *strip, const float *panels,
                                                     size_t columns)
{
    size_t column = 0;
    for (; column + TILE_COLUMNS <= columns; column += TILE_COLUMNS) {
        multiply_tile(strip, panels + column * strip->depth, column, TILE_VECTORS, LANES);
    }
    if (column < columns) {
        multiply_edge(strip, panels + column * strip->depth, column, columns - column);
    }
}

static void multiply_block(const struct product *block, float *panels)
{
    struct matrix c = block->c;
    for (size_t column = 0; column < c.columns; column += TILE_COLUMNS) {
        struct product part = product_columns(*block, column, TILE_COLUMNS);
        pack_panel(&part, panels + column * block->depth);
    }
    struct strip strip = {.a_step = block->a.column_step,
                          .depth = block->depth,
                          .relu = block->relu,
                          .partial = block->partial};
    for (size_t first_row = 0; first_row < c.rows; first_row += TILE_ROWS) {
        for (size_t i = 0; i < TILE_ROWS; i++) {
            /* A short strip repeats its last row, which writes the same values again. */
            size_t row = MIN_OF(first_row + i, c.rows - 1);
            strip.a[i] = block->a.data + row * block->a.row_step;
            strip.c[i] = row_of(c, row);
            strip.start[i] = block->accumulate ? strip.c[i] : block->bias;
        }
        multiply_strip(&strip, panels, c.columns);
    }
}

/* Up to `vectors` of the one row of c, from `column` on. */
INLINE void multiply_lone_part(const struct product *p, size_t column, size_t vectors,
                               size_t last_lanes)
{
    const float *start = p->accumulate ? p->c.data : p->bias;
    vec sums[LONE_VECTORS];
    UNROLL
    for (size_t j = 0; j < LONE_VECTORS && j < vectors; j++) {
        size_t lanes = j + 1 < vectors ? LANES : last_lanes;
        sums[j] = start == NULL ? (vec){0} : vec_load_part(start + column + j * LANES, lanes);
    }
    const float *b = p->b.data + column;
    for (size_t k = 0; k < p->depth; k++) {
        vec a = vec_load_splat(p->a.data + k * p->a.column_step);
        UNROLL
        for (size_t j = 0; j < LONE_VECTORS && j < vectors; j++) {
            size_t lanes = j + 1 < vectors ? LANES : last_lanes;
            sums[j] =
                ADD_TERMS(a, vec_load_part(b + k * p->b.row_step + j * LANES, lanes), sums[j]);
        }
    }
    UNROLL
    for (size_t j = 0; j < LONE_VECTORS && j < vectors; j++) {
        vec_store_part(p->c.data + column + j * LANES,
                       p->partial ? sums[j] : finish_sum(sums[j], p->relu),
                       j + 1 < vectors ? LANES : last_lanes);
    }
}

/* One row, as in a request to a server, meets each element of b once: packing would not pay. */
static __attribute__((noinline)) void multiply_lone_row(const struct product *product)
{
    size_t column = 0;
    UNROLL
    for (size_t vectors = LONE_VECTORS; vectors > 0; vectors /= 2) {
        for (; column + vectors * LANES <= product->c.columns; column += vectors * LANES) {
            multiply_lone_part(product, column, vectors, LANES);
        }
    }
    if (column < product->c.columns) {
        multiply_lone_part(product, column, 1, product->c.columns - column);
    }
}

static void gemm(const struct product *product, float *scratch)
{
    if (product->c.rows == 1 && product->b.column_step == 1) {
        multiply_lone_row(product);
        return;
    }
    size_t columns = product->c.columns;
    size_t depth_max = product->a.column_step == 1 ? BLOCK_DEPTH_MAX : BLOCK_DEPTH_MAX_TRANSPOSED;
    size_t block_depth = even_block(product->depth, depth_max);
    size_t panels_max = GEMM_SCRATCH_FLOATS / (block_depth * TILE_COLUMNS);
    size_t panels = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    size_t block_columns = even_block(panels, panels_max) * TILE_COLUMNS;
    /* A product of no depth still writes its bias. */
    for (size_t k = 0; k == 0 || k < product->depth; k += block_depth) {
        struct product terms = product_terms(*product, k, block_depth);
        for (size_t column = 0; column < columns; column += block_columns) {
            struct product block = product_columns(terms, column, block_columns);
            multiply_block(&block, scratch);
        }
    }
}
