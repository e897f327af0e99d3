/* template_sparse.h: products that skip the zeros of a. A part of template.h and of
 * template_bf16.h, after template_gemm.h.
 *
 * Behind a ReLU, half or more of the activations and of their gradients are 0. Here a panel of b
 * stays in the L1 cache, and a row of c in registers adds just the rows of the panel that its row
 * of a has a factor for. Each multiply-add takes a load, so a term costs a little more than in
 * gemm. The terms are added in the same order. */

enum {
    SPARSE_DEPTH = 64, /* The bits of a mask. */
    SPARSE_VECTORS_MIN = (SPARSE_COLUMNS_MIN + LANES_MAX - 1) / LANES_MAX,
    /* The panel must fit in the L1 cache, and the sums in registers. */
    SPARSE_VECTORS_MAX = LANES == 16 ? 9 : 13
};

INLINE void mark_row_step(const float *a, uint64_t *mask, size_t at, size_t count)
{
    *mask |= (uint64_t)vec_nonzero(vec_load_part(a + at, count)) << at;
}

/* For a transposed `a`, whose rows lie side by side: each lane makes one row's mask. */
INLINE void mark_rows_step(struct operand a, size_t depth, uint64_t *masks, size_t at, size_t count)
{
    vec_bits halves[2] = {{0}};
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        for (size_t k = half * 32; k < MIN_OF(depth, half * 32 + 32); k++) {
            vec_bits words = (vec_bits)vec_load_part(a.data + k * a.column_step + at, count);
            halves[half] |= (vec_bits)(words != 0) & (1U << k % 32);
        }
    }
    for (size_t lane = 0; lane < LANES; lane++) {
        masks[at + lane] = halves[0][lane] | (uint64_t)halves[1][lane] << 32;
    }
}

/* Sets bit k of masks[i] if a[i][k] is not 0. */
static void mark_terms(struct operand a, size_t rows, size_t depth, uint64_t *masks)
{
    if (a.column_step != 1) {
        FOR_VECTORS(rows, mark_rows_step, a, depth, masks);
        return;
    }
    for (size_t row = 0; row < rows; row++) {
        uint64_t mask = 0;
        FOR_VECTORS(depth, mark_row_step, a.data + row * a.row_step, &mask);
        masks[row] = mask;
    }
}

/* panel is [p.depth][vectors * LANES]. */
INLINE void add_marked_terms(struct product p, const uint64_t *masks, const float *panel,
                             size_t vectors)
{
    size_t last_lanes = p.c.columns - (vectors - 1) * LANES;
    for (size_t row = 0; row < p.c.rows; row++) {
        if (masks[row] == 0 && p.accumulate && p.partial) {
            continue;
        }
        const float *a = p.a.data + row * p.a.row_step;
        float *c = row_of(p.c, row);
        const float *start = p.accumulate ? c : p.bias;
        vec sums[SPARSE_VECTORS_MAX];
        UNROLL
        for (size_t j = 0; j < SPARSE_VECTORS_MAX && j < vectors; j++) {
            size_t lanes = j + 1 < vectors ? LANES : last_lanes;
            sums[j] = start == NULL ? (vec){0} : vec_load_part(start + j * LANES, lanes);
        }
        for (uint64_t mask = masks[row]; mask != 0; mask &= mask - 1) {
            size_t k = (unsigned)__builtin_ctzll(mask);
            vec factor = vec_load_splat(a + k * p.a.column_step);
            const float *b = panel + k * vectors * LANES;
            /* Or the compiler gives each load an index of its own, which costs instructions. */
            __asm__("" : "+r"(b));
            UNROLL
            for (size_t j = 0; j < SPARSE_VECTORS_MAX && j < vectors; j++) {
                sums[j] = ADD_TERMS(factor, vec_load(b + j * LANES), sums[j]);
            }
        }
        if (!p.partial) {
            UNROLL
            for (size_t j = 0; j < SPARSE_VECTORS_MAX && j < vectors; j++) {
                sums[j] = finish_sum(sums[j], p.relu);
            }
        }
        UNROLL
        for (size_t j = 0; j < SPARSE_VECTORS_MAX && j < vectors; j++) {
            size_t lanes = j + 1 < vectors ? LANES : last_lanes;
            vec_store_part(c + j * LANES, sums[j], lanes);
        }
    }
}

static __attribute__((noinline)) void multiply_marked(const struct product *block,
                                                      const uint64_t *masks, const float *panel)
{
    /* Unrolled, this is a switch with a loop for each width. */
    UNROLL
    for (size_t vectors = SPARSE_VECTORS_MIN; vectors <= SPARSE_VECTORS_MAX; vectors++) {
        if ((block->c.columns + LANES - 1) / LANES == vectors) {
            add_marked_terms(*block, masks, panel, vectors);
        }
    }
}

static void gemm_sparse(const struct product *product, float *scratch)
{
    ASSERT(product->c.rows <= SPARSE_ROWS_MAX && product->c.columns >= SPARSE_COLUMNS_MIN);
    uint64_t masks[SPARSE_ROWS_MAX];
    size_t block_depth = round_up(even_block(product->depth, SPARSE_DEPTH), 4);
    size_t vectors = (product->c.columns + LANES - 1) / LANES;
    size_t panels = (vectors + SPARSE_VECTORS_MAX - 1) / SPARSE_VECTORS_MAX;
    for (size_t k = 0; k == 0 || k < product->depth; k += block_depth) {
        struct product terms = product_terms(*product, k, block_depth);
        mark_terms(terms.a, terms.c.rows, terms.depth, masks);
        /* Their widths differ by one vector at most, so none is below the least. */
        for (size_t panel = 0; panel < panels; panel++) {
            size_t first = vectors * panel / panels * LANES;
            size_t end = vectors * (panel + 1) / panels * LANES;
            struct product block = product_columns(terms, first, end - first);
            pack_panel(&block, scratch);
            multiply_marked(&block, masks, scratch);
        }
    }
}
