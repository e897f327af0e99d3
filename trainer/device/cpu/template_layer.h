/* template_layer.h: what surrounds a layer's products. A part of template.h. */

INLINE void dot_step(const float *x, const float *weights, vec *sum, size_t at, size_t count)
{
    *sum = vec_fma(vec_load_part(x + at, count), vec_load_part(weights + at, count), *sum);
}

INLINE float dot_product(const float *x, const float *weights, size_t count)
{
    struct lane_sums sums = {0};
    size_t whole = count / SUM_LANES * SUM_LANES;
    for (size_t at = 0; at < whole; at += SUM_LANES) {
        UNROLL
        for (size_t i = 0; i < SUM_VECTORS; i++) {
            dot_step(x, weights, &sums.parts[i], at + i * LANES, LANES);
        }
    }
    UNROLL
    for (size_t i = 0; i < SUM_VECTORS; i++) {
        size_t at = whole + i * LANES;
        if (at < count) {
            dot_step(x, weights, &sums.parts[i], at, MIN_OF(count - at, LANES));
        }
    }
    return lane_sums_total(&sums);
}

INLINE float sum_floats(const float *x, size_t count)
{
    struct lane_sums sums = {0};
    for (size_t first = 0; first < count; first += SUM_LANES) {
        UNROLL
        for (size_t i = 0; i < SUM_VECTORS; i++) {
            size_t at = first + i * LANES;
            if (at < count) {
                sums.parts[i] += vec_load_part(x + at, MIN_OF(count - at, LANES));
            }
        }
    }
    return lane_sums_total(&sums);
}

static void dot(struct matrix x, const float *weights, float bias, bool relu, struct matrix y)
{
    for (size_t row = 0; row < x.rows; row++) {
        float value = dot_product(row_of(x, row), weights, x.columns) + bias;
        *row_of(y, row) = relu ? vec_relu(vec_splat(value))[0] : value;
    }
}

/* Four sums take turns, so that an addition need not wait for the one before. */
INLINE void sum_rows_step(struct matrix x, struct operand factors, float *sums, size_t at,
                          size_t count)
{
    vec parts[4] = {{0}};
    size_t row = 0;
    for (; row + 4 <= x.rows; row += 4) {
        UNROLL
        for (size_t i = 0; i < 4; i++) {
            vec factor = vec_splat(factors.data[(row + i) * factors.row_step]);
            parts[i] = vec_fma(vec_load_part(row_of(x, row + i) + at, count), factor, parts[i]);
        }
    }
    for (; row < x.rows; row++) {
        vec factor = vec_splat(factors.data[row * factors.row_step]);
        parts[0] = vec_fma(vec_load_part(row_of(x, row) + at, count), factor, parts[0]);
    }
    vec sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    vec_store_part(sums + at, vec_load_part(sums + at, count) + sum, count);
}

static void sum_rows(struct matrix x, const struct matrix *factors, float *sums)
{
    static const float one = 1;
    memset(sums, 0, x.columns * sizeof *sums);
    for (size_t first = 0; first < x.rows; first += BAND_ROWS) {
        struct matrix band = {row_of(x, first), MIN_OF(x.rows - first, BAND_ROWS), x.columns,
                              x.stride};
        struct operand scale = {.data = &one};
        if (factors != NULL) {
            scale = (struct operand){.data = row_of(*factors, first), .row_step = factors->stride};
        }
        FOR_VECTORS(x.columns, sum_rows_step, band, scale, sums);
    }
}

INLINE void outer_step(vec factor, const float *weights, float *y, bool accumulate, size_t at,
                       size_t count)
{
    vec start = accumulate ? vec_load_part(y + at, count) : (vec){0};
    vec sum = vec_fma(factor, vec_load_part(weights + at, count), start);
    vec_store_part(y + at, finish_sum(sum, false), count);
}

static void outer(struct matrix factors, const float *weights, struct matrix y, bool accumulate)
{
    for (size_t row = 0; row < y.rows; row++) {
        FOR_VECTORS(y.columns, outer_step, vec_load_splat(row_of(factors, row)), weights,
                    row_of(y, row), accumulate);
    }
}

INLINE void relu_backward_step(const float *y, float *dy, size_t at, size_t count)
{
    vec zero = {0};
    vec kept = vec_if_less(zero, vec_load_part(y + at, count), vec_load_part(dy + at, count), zero);
    vec_store_part(dy + at, kept, count);
}

static void relu_backward(struct matrix y, struct matrix dy)
{
    for (size_t row = 0; row < y.rows; row++) {
        FOR_VECTORS(y.columns, relu_backward_step, row_of(y, row), row_of(dy, row));
    }
}

static void copy(struct matrix x, struct matrix y, bool accumulate)
{
    if (x.stride == x.columns && y.stride == y.columns) {
        x.columns *= x.rows;
        x.rows = 1;
    }
    for (size_t row = 0; row < x.rows; row++) {
        if (accumulate) {
            move_floats(row_of(y, row), row_of(x, row), x.columns, 1, true);
        } else {
            memcpy(row_of(y, row), row_of(x, row), x.columns * sizeof(float));
        }
    }
}

INLINE void multiply_step(const float *x, const float *factor, float *y, bool accumulate, size_t at,
                          size_t count)
{
    vec product = vec_load_part(x + at, count) * vec_load_part(factor + at, count);
    vec_store_part(y + at, accumulate ? vec_load_part(y + at, count) + product : product, count);
}

static void multiply(struct matrix x, struct matrix factor, struct matrix y, bool accumulate)
{
    for (size_t row = 0; row < y.rows; row++) {
        FOR_VECTORS(y.columns, multiply_step, row_of(x, row), row_of(factor, row), row_of(y, row),
                    accumulate);
    }
}
