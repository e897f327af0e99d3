#include "trainer/device/cpu/multiply.h"

enum {
    SAMPLES = 128,
    WORDS_AT = GEMM_SCRATCH_FLOATS, /* Places in the scratch space. */
    FLIPPED_AT = WORDS_AT + 2 * PART_WORDS
};

/* What gemm_sparse costs besides its terms, and what transposing c costs for one step of depth;
 * both as shares of gemm's time. */
#define SPARSE_OVERHEAD 0.3F
#define TRANSPOSE_COST 32.0F

/* The time of gemm_sparse as a share of gemm's, judged by a sample of a. */
static float sparse_cost(const struct product *p, bool in_pairs)
{
    if (p->c.columns < SPARSE_COLUMNS_MIN || p->depth == 0 || p->c.rows == 1) {
        return 1;
    }
    size_t found = 0;
    for (uint32_t i = 1; i <= SAMPLES; i++) {
        /* The multiples of these two fractions of 2^32 cover a square evenly. */
        uint64_t row = (uint32_t)(i * 0xc13fa9a9) * (uint64_t)p->c.rows >> 32;
        uint64_t k = (uint32_t)(i * 0x91e10da6) * (uint64_t)p->depth >> 32;
        found += p->a.data[row * p->a.row_step + k * p->a.column_step] != 0;
    }
    float share = (float)found / (float)SAMPLES;
    return SPARSE_OVERHEAD + (in_pairs ? share * (2 - share) : share);
}

static void multiply_part(const struct cpu_kernels *kernels, const struct bf16_kernels *bf16,
                          const struct product *part, bool sparse, float *scratch)
{
    if (bf16 == NULL) {
        (sparse ? kernels->gemm_sparse : kernels->gemm)(part, scratch);
        return;
    }
    size_t depth = round_up(even_block(part->depth, PART_SIDE_MAX), 2);
    for (size_t k = 0; k == 0 || k < part->depth; k += depth) {
        struct product p = product_terms(*part, k, depth);
        float *words = scratch + WORDS_AT;
        p.a = bf16->pair_up(p.a, p.c.rows, p.depth, words);
        p.b = transposed(bf16->pair_up(transposed(p.b), p.c.columns, p.depth, words + PART_WORDS));
        p.depth = (p.depth + 1) / 2;
        (sparse ? bf16->gemm_sparse : bf16->gemm)(&p, scratch);
    }
}

/* Only the zeros of a can be skipped. For those of b, the transpose of c is computed. */
static void choose_and_multiply(const struct cpu_kernels *kernels, const struct bf16_kernels *bf16,
                                const struct product *part, float *scratch)
{
    float cost = sparse_cost(part, bf16 != NULL);
    if (part->a.column_step != 1 && part->bias == NULL && !part->accumulate && !part->relu) {
        size_t stride = round_up(part->c.rows, LANES_MAX) | LANES_MAX;
        struct product flipped = {
            .a = transposed(part->b),
            .b = transposed(part->a),
            .depth = part->depth,
            .c = {scratch + FLIPPED_AT, part->c.columns, part->c.rows, stride}};
        float transposing = TRANSPOSE_COST / (float)(part->depth + 1);
        if (sparse_cost(&flipped, bf16 != NULL) + transposing < MIN_OF(cost, 1)) {
            multiply_part(kernels, bf16, &flipped, true, scratch);
            kernels->transpose(flipped.c, part->c);
            return;
        }
    }
    multiply_part(kernels, bf16, part, cost < 1, scratch);
}

void multiply_matrices(const struct cpu_kernels *kernels, const struct bf16_kernels *bf16,
                       const struct product *product, float *scratch)
{
    size_t rows = round_up(even_block(product->c.rows, PART_SIDE_MAX), LANES_MAX);
    size_t columns = round_up(even_block(product->c.columns, PART_SIDE_MAX), LANES_MAX);
    for (size_t row = 0; row < product->c.rows; row += rows) {
        for (size_t column = 0; column < product->c.columns; column += columns) {
            struct product part =
                product_columns(product_rows(*product, row, rows), column, columns);
            choose_and_multiply(kernels, bf16, &part, scratch);
        }
    }
}
