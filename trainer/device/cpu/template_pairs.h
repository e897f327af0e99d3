/* template_pairs.h: the dot products of a row's vectors with each other, one by one or summed. A
 * part of template.h, after template_layer.h. */

static void dots(struct matrix x, size_t dim, struct matrix y)
{
    for (size_t row = 0; row < x.rows; row++) {
        const float *vectors = row_of(x, row);
        float *out = row_of(y, row);
        for (size_t left = dim; left < x.columns; left += dim) {
            for (size_t right = 0; right < left; right += dim) {
                *out++ = dot_product(vectors + left, vectors + right, dim);
            }
        }
    }
}

/* A vector's gradient is the sum of the others, each times the gradient of their pair. The pair of
 * i and j < i is number i * (i - 1) / 2 + j. Two sums run at once, one for each side of i. */
INLINE void dots_backward_step(const float *x, size_t vectors, size_t dim, const float *dy,
                               size_t i, float *dx, size_t at, size_t count)
{
    vec before = {0};
    vec after = {0};
    size_t pair = i * (i - 1) / 2;
    for (size_t j = 0; j < i; j++) {
        before = vec_fma(vec_splat(dy[pair + j]), vec_load_part(x + j * dim + at, count), before);
    }
    pair += 2 * i;
    for (size_t j = i + 1; j < vectors; pair += j++) {
        after = vec_fma(vec_splat(dy[pair]), vec_load_part(x + j * dim + at, count), after);
    }
    vec_store_part(dx + i * dim + at, before + after, count);
}

static void dots_backward(struct matrix x, size_t dim, struct matrix dy, struct matrix dx,
                          bool accumulate, float *scratch)
{
    size_t vectors = x.columns / dim;
    for (size_t row = 0; row < x.rows; row++) {
        /* By way of the scratch space, since dx may end in the middle of a vector. */
        for (size_t i = 0; i * dim < dx.columns; i++) {
            FOR_VECTORS(dim, dots_backward_step, row_of(x, row), vectors, dim, row_of(dy, row), i,
                        scratch);
        }
        move_floats(row_of(dx, row), scratch, dx.columns, 1, accumulate);
    }
}

/* Each vector meets the sum of those before it. That costs as little as the usual square of
 * the sum less the sum of squares, and cancels nothing. */
INLINE void pairs_step(const float *const *x, size_t columns, size_t dim, struct lane_sums *totals,
                       size_t at, size_t count)
{
    vec before[ROWS_AT_ONCE] = {{0}};
    vec products[ROWS_AT_ONCE] = {{0}};
    for (size_t column = at; column < columns; column += dim) {
        UNROLL
        for (size_t i = 0; i < ROWS_AT_ONCE; i++) {
            vec value = vec_load_part(x[i] + column, count);
            products[i] = vec_fma(value, before[i], products[i]);
            before[i] += value;
        }
    }
    UNROLL
    for (size_t i = 0; i < ROWS_AT_ONCE; i++) {
        totals[i].parts[at / LANES % SUM_VECTORS] += products[i];
    }
}

/* Past the end, the last row repeats. */
INLINE void take_rows(struct matrix x, size_t first, const float *rows[ROWS_AT_ONCE])
{
    for (size_t i = 0; i < ROWS_AT_ONCE; i++) {
        rows[i] = row_of(x, MIN_OF(first + i, x.rows - 1));
    }
}

static void pairs(struct matrix x, size_t dim, struct matrix y)
{
    for (size_t first = 0; first < x.rows; first += ROWS_AT_ONCE) {
        const float *rows[ROWS_AT_ONCE];
        take_rows(x, first, rows);
        struct lane_sums totals[ROWS_AT_ONCE] = {0};
        FOR_VECTORS(dim, pairs_step, rows, x.columns, dim, totals);
        for (size_t i = 0; i < ROWS_AT_ONCE && first + i < x.rows; i++) {
            *row_of(y, first + i) = lane_sums_total(&totals[i]);
        }
    }
}

INLINE void sum_vectors_step(const float *const *x, size_t columns, size_t dim, struct matrix sums,
                             size_t at, size_t count)
{
    vec totals[ROWS_AT_ONCE] = {{0}};
    for (size_t column = at; column < columns; column += dim) {
        UNROLL
        for (size_t i = 0; i < ROWS_AT_ONCE; i++) {
            totals[i] += vec_load_part(x[i] + column, count);
        }
    }
    UNROLL
    for (size_t i = 0; i < ROWS_AT_ONCE; i++) {
        for (size_t column = at; column < dim + LANES; column += dim) {
            vec_store_part(row_of(sums, i) + column, totals[i], count);
        }
    }
}

/* The sum of a row's vectors, written again and again, so that a whole register of it can be read
 * from any phase, whatever the dim. */
struct cycle {
    const float *sum; /* [dim + LANES] */
    size_t dim, phase, advance;
};

INLINE void pairs_backward_step(const float *x, struct cycle *cycle, vec dy, float *dx,
                                bool accumulate, size_t at, size_t count)
{
    vec others = vec_load(cycle->sum + cycle->phase) - vec_load_part(x + at, count);
    vec start = accumulate ? vec_load_part(dx + at, count) : (vec){0};
    vec_store_part(dx + at, vec_fma(dy, others, start), count);
    cycle->phase += cycle->advance;
    cycle->phase -= cycle->phase < cycle->dim ? 0 : cycle->dim;
}

/* A vector's gradient is dy times the sum of the other vectors. */
static void pairs_backward(struct matrix x, size_t dim, struct matrix dy, struct matrix dx,
                           bool accumulate, float *scratch)
{
    struct matrix sums = {scratch, ROWS_AT_ONCE, dim + LANES, dim + 2 * LANES};
    for (size_t first = 0; first < x.rows; first += ROWS_AT_ONCE) {
        const float *rows[ROWS_AT_ONCE];
        take_rows(x, first, rows);
        FOR_VECTORS(dim, sum_vectors_step, rows, x.columns, dim, sums);
        for (size_t i = 0; i < ROWS_AT_ONCE && first + i < x.rows; i++) {
            struct cycle cycle = {row_of(sums, i), dim, 0, LANES % dim};
            FOR_VECTORS(dx.columns, pairs_backward_step, rows[i], &cycle,
                        vec_splat(*row_of(dy, first + i)), row_of(dx, first + i), accumulate);
        }
    }
}
