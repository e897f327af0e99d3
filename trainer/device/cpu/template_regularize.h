/* template_regularize.h: dropout, batch norm, L2 and clipping. A part of template.h.
 *
 * The loops over columns are plain C with no sums across columns, which the compiler vectorizes. */

/* A loop of a fixed count is vectorized at -O2 as well. */
INLINE void drop_out_step(const float *x, struct dropout dropout, uint32_t row, float *y,
                          bool accumulate, size_t at, size_t count)
{
    float factors[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++) {
        factors[lane] = dropout_factor(dropout, row, (uint32_t)at + lane);
    }
    vec value = vec_load_part(x + at, count) * vec_load(factors);
    vec_store_part(y + at, accumulate ? vec_load_part(y + at, count) + value : value, count);
}

static void drop_out(struct matrix x, struct dropout dropout, struct matrix y, bool accumulate)
{
    for (uint32_t row = 0; row < y.rows; row++) {
        FOR_VECTORS(y.columns, drop_out_step, row_of(x, row), dropout, row, row_of(y, row),
                    accumulate);
    }
}

/* Two passes, since the mean of the squares less the square of the mean can cancel. */
static void moments(struct matrix x, float *restrict mean, float *restrict variance)
{
    sum_rows(x, NULL, mean);
    for (size_t i = 0; i < x.columns; i++) {
        mean[i] /= (float)x.rows;
        variance[i] = 0;
    }
    for (size_t row = 0; row < x.rows; row++) {
        const float *values = row_of(x, row);
        for (size_t i = 0; i < x.columns; i++) {
            variance[i] += (values[i] - mean[i]) * (values[i] - mean[i]);
        }
    }
    for (size_t i = 0; i < x.columns; i++) {
        variance[i] /= (float)x.rows;
    }
}

/* Stale updates can take a running variance a little below 0. */
static void inverse_deviations(const struct norm *norm, size_t columns, float *restrict inverses)
{
    for (size_t i = 0; i < columns; i++) {
        inverses[i] = 1 / sqrtf((norm->variance[i] < 0 ? 0 : norm->variance[i]) + NORM_EPSILON);
    }
}

INLINE void normalize_step(const float *x, const struct norm *norm, const float *inverses, float *y,
                           size_t at, size_t count)
{
    vec deviation = vec_load_part(x + at, count) - vec_load_part(norm->mean + at, count);
    vec value =
        vec_fma(deviation * vec_load_part(inverses + at, count),
                vec_load_part(norm->scale + at, count), vec_load_part(norm->shift + at, count));
    vec_store_part(y + at, norm->relu ? vec_relu(value) : value, count);
}

static void normalize(struct matrix x, const struct norm *norm, struct matrix y, float *scratch)
{
    inverse_deviations(norm, x.columns, scratch);
    for (size_t row = 0; row < x.rows; row++) {
        FOR_VECTORS(x.columns, normalize_step, row_of(x, row), norm, scratch, row_of(y, row));
    }
}

/* With u = (x - mean) * inverse: dshift = sum(dy), dscale = sum(dy * u), and
 * dx = scale * inverse * (dy - (dshift + u * dscale) / rows). */
static void normalize_backward(struct matrix x, const struct norm *norm, struct matrix dy,
                               struct matrix dx, bool accumulate, float *scratch)
{
    const float *inverses = scratch;
    inverse_deviations(norm, x.columns, scratch);
    sum_rows(dy, NULL, norm->dshift);
    memset(norm->dscale, 0, x.columns * sizeof(float));
    for (size_t row = 0; row < x.rows; row++) {
        float *restrict dscale = norm->dscale;
        for (size_t i = 0; i < x.columns; i++) {
            dscale[i] += row_of(dy, row)[i] * ((row_of(x, row)[i] - norm->mean[i]) * inverses[i]);
        }
    }
    float share = 1 / (float)x.rows;
    for (size_t row = 0; row < x.rows; row++) {
        float *restrict to = row_of(dx, row);
        for (size_t i = 0; i < dx.columns; i++) {
            float unit = (row_of(x, row)[i] - norm->mean[i]) * inverses[i];
            float centered =
                row_of(dy, row)[i] - (norm->dshift[i] + unit * norm->dscale[i]) * share;
            float value = norm->scale[i] * inverses[i] * centered;
            to[i] = accumulate ? to[i] + value : value;
        }
    }
}

static void scale_floats(const float *from, float scale, float *to, size_t count, bool accumulate)
{
    move_floats(to, from, count, scale, accumulate);
}

/* In doubles, where the square of any float fits. */
static double sum_squares(const float *values, size_t count)
{
    double sums[SUM_LANES] = {0};
    size_t at = 0;
    for (; at + SUM_LANES <= count; at += SUM_LANES) {
        for (size_t lane = 0; lane < SUM_LANES; lane++) {
            sums[lane] += (double)values[at + lane] * values[at + lane];
        }
    }
    double sum = 0;
    for (; at < count; at++) {
        sum += (double)values[at] * values[at];
    }
    for (size_t lane = 0; lane < SUM_LANES; lane++) {
        sum += sums[lane];
    }
    return sum;
}

static void decay_rows(const struct lookup *lookup, const float *weights, size_t rows,
                       float strength)
{
    const struct batch_field *field = &lookup->field;
    for (size_t row = 0; row < rows; row++) {
        float scale = weights == NULL ? strength : strength * weights[row];
        for (size_t entry = batch_first_entry(field, row);
             entry < batch_first_entry(field, row + 1); entry++) {
            size_t at = field->slots[entry] * lookup->width;
            move_floats(lookup->gradients + at, lookup->rows + at, lookup->dim,
                        scale * fabsf(entry_value(field, entry)), true);
        }
    }
}
