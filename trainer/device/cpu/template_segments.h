/* template_segments.h: the kernels that work on each row's entries. A part of template.h. */

static struct matrix segment_of(struct matrix entries, struct segments segments, size_t row)
{
    size_t first = batch_first_entry(segments.field, row);
    entries.rows = batch_first_entry(segments.field, row + 1) - first;
    entries.data = row_of(entries, first);
    return entries;
}

static void broadcast(const struct call_matrices *on, struct segments segments, bool accumulate)
{
    for (size_t row = 0; row < segments.rows; row++) {
        struct matrix y = segment_of(on->y, segments, row);
        for (size_t i = 0; i < y.rows; i++) {
            move_floats(row_of(y, i), row_of(on->x, row), y.columns, 1, accumulate);
        }
    }
}

static void segment_sum(const struct call_matrices *on, struct segments segments, bool accumulate)
{
    for (size_t row = 0; row < segments.rows; row++) {
        weighted_sum(segment_of(on->x, segments, row), NULL, row_of(on->y, row), accumulate);
    }
}

static void segment_last(const struct call_matrices *on, struct segments segments, bool backward)
{
    for (size_t row = 0; row < segments.rows; row++) {
        struct matrix entries = segment_of(backward ? on->y : on->x, segments, row);
        if (entries.rows > 0 && backward) {
            move_floats(row_of(entries, entries.rows - 1), row_of(on->x, row), entries.columns, 1,
                        true);
        } else if (entries.rows > 0) {
            move_floats(row_of(on->y, row), row_of(entries, entries.rows - 1), entries.columns, 1,
                        false);
        } else if (!backward) {
            memset(row_of(on->y, row), 0, entries.columns * sizeof(float));
        }
    }
}

static void positions(struct matrix vectors, struct matrix y, struct segments segments,
                      bool backward)
{
    for (size_t row = 0; row < segments.rows; row++) {
        struct matrix entries = segment_of(y, segments, row);
        for (size_t i = 0; i < entries.rows; i++) {
            float *vector = row_of(vectors, entries.rows - 1 - i);
            if (backward) {
                move_floats(vector, row_of(entries, i), y.columns, 1, true);
            } else {
                move_floats(row_of(entries, i), vector, y.columns, 1, false);
            }
        }
    }
}

/* One head of one query. */
struct attending {
    size_t query, column; /* Its row and its first column, in x and y. */
    size_t first, count;  /* The entries that it reads. */
    float *weights;       /* [count] */
};

/* The head's part of the keys, or of the values that follow them. */
static struct matrix head_of(struct matrix entries, const struct attending *head, size_t dim,
                             bool values)
{
    float *data = row_of(entries, head->first) + head->column + (values ? entries.columns / 2 : 0);
    return (struct matrix){data, head->count, dim, entries.stride};
}

INLINE void attend_head(const struct call_matrices *on, const struct attention *attention,
                        const struct attending *head)
{
    size_t dim = attention->dim;
    const float *query = row_of(on->x, head->query) + head->column;
    struct matrix keys = head_of(on->factor, head, dim, false);
    for (size_t i = 0; i < head->count; i++) {
        head->weights[i] = attention->scale * dot_product(query, row_of(keys, i), dim);
    }
    if (head->count > 0) {
        exp_below_largest(head->weights, head->count);
        float inverse = 1 / sum_floats(head->weights, head->count);
        move_floats(head->weights, head->weights, head->count, inverse, false);
    }
    weighted_sum(head_of(on->factor, head, dim, true), head->weights,
                 row_of(on->y, head->query) + head->column, false);
}

INLINE void attend_head_backward(const struct call_matrices *on, const struct attention *attention,
                                 const struct attending *head, float *dscores)
{
    size_t dim = attention->dim;
    const float *query = row_of(on->x, head->query) + head->column;
    const float *dy = row_of(on->dy, head->query) + head->column;
    struct matrix values = head_of(on->factor, head, dim, true);
    struct matrix dkeys = head_of(on->dfactor, head, dim, false);
    struct matrix dvalues = head_of(on->dfactor, head, dim, true);
    float mean = dot_product(dy, row_of(on->y, head->query) + head->column, dim);
    for (size_t i = 0; i < head->count; i++) {
        dscores[i] =
            attention->scale * head->weights[i] * (dot_product(dy, row_of(values, i), dim) - mean);
    }
    for (size_t i = 0; i < head->count; i++) {
        move_floats(row_of(dkeys, i), query, dim, dscores[i], true);
        move_floats(row_of(dvalues, i), dy, dim, head->weights[i], true);
    }
    weighted_sum(head_of(on->factor, head, dim, false), dscores,
                 row_of(on->dx, head->query) + head->column, true);
}

/* Backward if it has scratch space. */
INLINE void attend_all(const struct call_matrices *on, const struct attention *attention,
                       float *scratch)
{
    size_t heads = on->x.columns / attention->dim;
    for (size_t row = 0; row < attention->segments.rows; row++) {
        size_t first = batch_first_entry(attention->segments.field, row);
        size_t end = batch_first_entry(attention->segments.field, row + 1);
        size_t queries = attention->is_causal ? end - first : 1;
        for (size_t i = 0; i < queries * heads; i++) {
            struct attending head = {.query = attention->is_causal ? first + i / heads : row,
                                     .column = i % heads * attention->dim,
                                     .first = first,
                                     .count = attention->is_causal ? i / heads + 1 : end - first};
            head.weights = row_of(on->saved, head.query) + i % heads * (on->saved.columns / heads);
            if (scratch == NULL) {
                attend_head(on, attention, &head);
            } else {
                attend_head_backward(on, attention, &head, scratch);
            }
        }
    }
}

static void attend(const struct call_matrices *on, const struct attention *attention)
{
    attend_all(on, attention, NULL);
}

static void attend_backward(const struct call_matrices *on, const struct attention *attention,
                            float *scratch)
{
    attend_all(on, attention, scratch);
}
