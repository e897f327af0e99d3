/* template_lookup.h: from a table's rows to a batch's rows, and back. A part of template.h. */

/* Every row has one entry, of value 1. */
static bool is_plain(const struct batch_field *field)
{
    return field->offsets == NULL && field->values == NULL;
}

static float entry_value(const struct batch_field *field, size_t entry)
{
    return field->values == NULL ? 1 : field->values[entry];
}

/* Adds each entry's floats, times its value, to its row of y; or the other way round. */
static void pool(const struct lookup *lookup, struct matrix y, size_t first, size_t end,
                 bool backward)
{
    const struct batch_field *field = &lookup->field;
    for (size_t row = first; row < end; row++) {
        for (size_t entry = batch_first_entry(field, row);
             entry < batch_first_entry(field, row + 1); entry++) {
            size_t at = field->slots[entry] * lookup->width;
            move_floats(backward ? lookup->gradients + at : row_of(y, row),
                        backward ? row_of(y, row) : lookup->rows + at, lookup->dim,
                        entry_value(field, entry), true);
        }
    }
}

static void embed_band(struct lookup lookup, struct matrix y, size_t first, size_t end)
{
    if (!is_plain(&lookup.field)) {
        for (size_t row = first; row < end; row++) {
            memset(row_of(y, row), 0, lookup.dim * sizeof(float));
        }
        pool(&lookup, y, first, end, false);
        return;
    }
    for (size_t row = first; row < end; row++) {
        const float *embedding = lookup.rows + lookup.field.slots[row] * lookup.width;
        move_floats(row_of(y, row), embedding, lookup.dim, 1, false);
    }
}

static void embed_backward_band(struct lookup lookup, struct matrix dy, size_t first, size_t end)
{
    if (!is_plain(&lookup.field)) {
        pool(&lookup, dy, first, end, true);
        return;
    }
    for (size_t row = first; row < end; row++) {
        float *gradient = lookup.gradients + lookup.field.slots[row] * lookup.width;
        move_floats(gradient, row_of(dy, row), lookup.dim, 1, true);
    }
}

INLINE void embed_bands(const struct lookup *lookups, size_t count, struct matrix y, bool backward)
{
    for (size_t first = 0; first < y.rows; first += BAND_ROWS) {
        size_t end = MIN_OF(first + BAND_ROWS, y.rows);
        struct matrix part = y;
        for (size_t i = 0; i < count; part.data += lookups[i++].dim) {
            (backward ? embed_backward_band : embed_band)(lookups[i], part, first, end);
        }
    }
}

static void embed(const struct lookup *lookups, size_t count, struct matrix y)
{
    embed_bands(lookups, count, y, false);
}

static void embed_backward(const struct lookup *lookups, size_t count, struct matrix dy)
{
    embed_bands(lookups, count, dy, true);
}

/* Fields are added one by one, so a row's sum is the same on the plain and the pooled path. */
static void linear(const struct lookup *lookups, size_t count, struct matrix y)
{
    for (size_t row = 0; row < y.rows; row++) {
        *row_of(y, row) = 0;
        if (y.columns > 1) {
            memset(row_of(y, row), 0, y.columns * sizeof(float));
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct lookup lookup = lookups[i];
        if (!is_plain(&lookup.field) || lookup.dim > 1) {
            pool(&lookups[i], y, 0, y.rows, false);
            continue;
        }
        _Pragma("GCC unroll 4") for (size_t row = 0; row < y.rows; row++)
        {
            *row_of(y, row) += lookup.rows[lookup.field.slots[row] * lookup.width];
        }
    }
}

static void linear_backward(const struct lookup *lookups, size_t count, struct matrix dy)
{
    for (size_t i = 0; i < count; i++) {
        struct lookup lookup = lookups[i];
        if (!is_plain(&lookup.field) || lookup.dim > 1) {
            pool(&lookups[i], dy, 0, dy.rows, true);
            continue;
        }
        _Pragma("GCC unroll 4") for (size_t row = 0; row < dy.rows; row++)
        {
            lookup.gradients[lookup.field.slots[row] * lookup.width] += *row_of(dy, row);
        }
    }
}

static void gather(const struct lookup *lookup, struct matrix y, bool backward)
{
    for (size_t entry = 0; entry < y.rows; entry++) {
        size_t at = lookup->field.slots[entry] * lookup->width;
        if (backward) {
            move_floats(lookup->gradients + at, row_of(y, entry), lookup->dim, 1, true);
        } else {
            move_floats(row_of(y, entry), lookup->rows + at, lookup->dim, 1, false);
        }
    }
}
