/* template_rowwise.h: the sigmoid, the softmax, normalizing and mixing. A part of template.h. */

/* The same elements as one row, if they lie together. */
static struct matrix flattened(struct matrix matrix)
{
    size_t count = matrix.rows * matrix.columns;
    return matrix.stride == matrix.columns ? (struct matrix){matrix.data, 1, count, count} : matrix;
}

INLINE void sigmoid_step(const float *x, float *y, size_t at, size_t count)
{
    vec zero = {0};
    vec logit = vec_load_part(x + at, count);
    vec odds = exp_of_negative(vec_if_less(logit, zero, logit, -logit));
    vec_store_part(y + at, vec_if_less(logit, zero, odds, vec_splat(1)) / (odds + 1), count);
}

static void sigmoid(const struct call_matrices *on)
{
    for (size_t row = 0; row < on->y.rows; row++) {
        FOR_VECTORS(on->y.columns, sigmoid_step, row_of(on->x, row), row_of(on->y, row));
    }
}

INLINE void sigmoid_backward_step(const float *y, const float *dy, float *dx, size_t at,
                                  size_t count)
{
    vec value = vec_load_part(y + at, count);
    vec term = vec_load_part(dy + at, count) * value * (1 - value);
    vec_store_part(dx + at, vec_load_part(dx + at, count) + term, count);
}

static void sigmoid_backward(const struct call_matrices *on)
{
    for (size_t row = 0; row < on->y.rows; row++) {
        FOR_VECTORS(on->y.columns, sigmoid_backward_step, row_of(on->y, row), row_of(on->dy, row),
                    row_of(on->dx, row));
    }
}

/* The terms of one softmax: a row, or a segment of a column. */
struct terms {
    float *data;
    size_t count, step;
};

static struct terms terms_of(struct matrix matrix, struct segments segments, size_t row)
{
    if (segments.field == NULL) {
        return (struct terms){row_of(matrix, row), matrix.columns, 1};
    }
    size_t first = batch_first_entry(segments.field, row);
    return (struct terms){row_of(matrix, first), batch_first_entry(segments.field, row + 1) - first,
                          matrix.stride};
}

/* Each has few terms, so the exponentials of all are taken in one pass. */
static void softmax(const struct call_matrices *on, struct segments segments)
{
    for (size_t row = 0; row < segments.rows; row++) {
        struct terms x = terms_of(on->x, segments, row);
        struct terms y = terms_of(on->y, segments, row);
        float largest = -INFINITY;
        for (size_t i = 0; i < x.count; i++) {
            largest = MAX_OF(largest, x.data[i * x.step]);
        }
        for (size_t i = 0; i < x.count; i++) {
            y.data[i * y.step] = x.data[i * x.step] - largest;
        }
    }
    struct matrix all = flattened(on->y);
    for (size_t row = 0; row < all.rows; row++) {
        FOR_VECTORS(all.columns, exp_step, row_of(all, row), 0);
    }
    for (size_t row = 0; row < segments.rows; row++) {
        struct terms y = terms_of(on->y, segments, row);
        float sum = 0;
        for (size_t i = 0; i < y.count; i++) {
            sum += y.data[i * y.step];
        }
        float inverse = 1 / sum;
        for (size_t i = 0; i < y.count; i++) {
            y.data[i * y.step] *= inverse;
        }
    }
}

static void softmax_backward(const struct call_matrices *on, struct segments segments)
{
    for (size_t row = 0; row < segments.rows; row++) {
        struct terms y = terms_of(on->y, segments, row);
        struct terms dy = terms_of(on->dy, segments, row);
        struct terms dx = terms_of(on->dx, segments, row);
        float mean = 0;
        for (size_t i = 0; i < y.count; i++) {
            mean += y.data[i * y.step] * dy.data[i * dy.step];
        }
        for (size_t i = 0; i < y.count; i++) {
            dx.data[i * dx.step] += y.data[i * y.step] * (dy.data[i * dy.step] - mean);
        }
    }
}

INLINE void subtract_step(const float *x, float amount, float *y, size_t at, size_t count)
{
    vec_store_part(y + at, vec_load_part(x + at, count) - amount, count);
}

/* In passes over a band of rows, so that the roots of several are under way at once. */
INLINE void normalize_band(const struct call_matrices *on, size_t first, size_t columns,
                           float length, float epsilon, bool centers)
{
    struct matrix x = on->x;
    struct matrix y = on->y;
    struct matrix saved = on->saved;
    size_t end = MIN_OF(first + BAND_ROWS, x.rows);
    for (size_t row = first; row < end; row++) {
        float mean = centers ? sum_floats(row_of(x, row), columns) / (float)columns : 0;
        FOR_VECTORS(columns, subtract_step, row_of(x, row), mean, row_of(y, row));
    }
    for (size_t row = first; row < end; row++) {
        *row_of(saved, row) =
            1 / sqrtf(dot_product(row_of(y, row), row_of(y, row), columns) + epsilon);
    }
    for (size_t row = first; row < end; row++) {
        move_floats(row_of(y, row), row_of(y, row), columns, length * *row_of(saved, row), false);
    }
}

static void normalize_rows(const struct call_matrices *on, float length, float epsilon,
                           bool centers)
{
    for (size_t first = 0; first < on->x.rows; first += BAND_ROWS) {
        normalize_band(on, first, on->x.columns, length, epsilon, centers);
    }
}

/* dx += scale * (dy - mean - along * y) */
INLINE void normalize_backward_step(const float *y, const float *dy, const float factors[3],
                                    float *dx, size_t at, size_t count)
{
    vec term =
        vec_load_part(dy + at, count) - factors[0] - factors[1] * vec_load_part(y + at, count);
    vec_store_part(dx + at, vec_load_part(dx + at, count) + factors[2] * term, count);
}

static void normalize_rows_backward(const struct call_matrices *on, float length, bool centers)
{
    size_t columns = on->x.columns;
    for (size_t row = 0; row < on->x.rows; row++) {
        const float *y = row_of(on->y, row);
        const float *dy = row_of(on->dy, row);
        const float factors[] = {centers ? sum_floats(dy, columns) / (float)columns : 0,
                                 dot_product(y, dy, columns) / (length * length),
                                 length * *row_of(on->saved, row)};
        FOR_VECTORS(columns, normalize_backward_step, y, dy, factors, row_of(on->dx, row));
    }
}

/* Two sums take turns, so that an addition need not wait for the one before. */
INLINE void weighted_sum_step(struct matrix vectors, const float *weights, float *y,
                              bool accumulate, size_t at, size_t count)
{
    vec even = accumulate ? vec_load_part(y + at, count) : (vec){0};
    vec odd = {0};
    for (size_t i = 0; i < vectors.rows; i += 2) {
        even = vec_fma(vec_load_part(row_of(vectors, i) + at, count),
                       vec_splat(weights == NULL ? 1 : weights[i]), even);
        if (i + 1 < vectors.rows) {
            odd = vec_fma(vec_load_part(row_of(vectors, i + 1) + at, count),
                          vec_splat(weights == NULL ? 1 : weights[i + 1]), odd);
        }
    }
    vec_store_part(y + at, even + odd, count);
}

/* y = the sum of the vectors, each times its weight or 1; or y += that. */
INLINE void weighted_sum(struct matrix vectors, const float *weights, float *y, bool accumulate)
{
    FOR_VECTORS(vectors.columns, weighted_sum_step, vectors, weights, y, accumulate);
}

static void mix(const struct call_matrices *on)
{
    size_t dim = on->y.columns;
    for (size_t row = 0; row < on->y.rows; row++) {
        struct matrix vectors = {row_of(on->x, row), on->factor.columns, dim, dim};
        weighted_sum(vectors, row_of(on->factor, row), row_of(on->y, row), false);
    }
}

static void mix_backward(const struct call_matrices *on)
{
    size_t dim = on->y.columns;
    for (size_t row = 0; row < on->y.rows; row++) {
        const float *dy = row_of(on->dy, row);
        for (size_t i = 0; i < on->factor.columns; i++) {
            row_of(on->dfactor, row)[i] += dot_product(dy, row_of(on->x, row) + i * dim, dim);
            move_floats(row_of(on->dx, row) + i * dim, dy, dim, row_of(on->factor, row)[i], true);
        }
    }
}

static void row_dots(const struct call_matrices *on)
{
    for (size_t row = 0; row < on->y.rows; row++) {
        *row_of(on->y, row) =
            dot_product(row_of(on->x, row), row_of(on->factor, row), on->x.columns);
    }
}
