/* batch.h: parsed rows, as the data side hands them to the model. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A worker's batch number: the epoch above, and its turn within the epoch below. It only grows,
 * so it also numbers the worker's sends, and a checkpoint's mark is a place in the data. */
enum {
    POSITION_TURN_BITS = 40
};

static inline uint64_t position_make(uint64_t epoch, uint64_t turn)
{
    return epoch << POSITION_TURN_BITS | turn;
}

static inline uint64_t position_epoch(uint64_t position)
{
    return position >> POSITION_TURN_BITS;
}

static inline uint64_t position_turn(uint64_t position)
{
    return position & ((UINT64_C(1) << POSITION_TURN_BITS) - 1);
}

/* One sparse field. Row r has the entries offsets[r] to offsets[r + 1]. */
struct batch_field {
    const uint32_t *offsets; /* [rows + 1]; NULL if every row has exactly one entry. */
    const uint32_t *slots;   /* [entries]: each entry's index in its table's `ids`. */
    const float *values;     /* [entries]; NULL if all are 1. */
};

/* The distinct ids that the batch has for one table. */
struct batch_table {
    const uint64_t *ids;
    size_t count;
};

struct batch {
    uint64_t position;
    uint64_t worker; /* Among all the job's. */
    size_t rows;     /* May be 0. */
    /* [rows][features.label_count], with NAN for a missing one; NULL if they were not asked for. */
    const float *labels;
    const float *weights;             /* [rows]; NULL if all are 1. */
    const float *dense;               /* [rows][features_dense_width], transformed. */
    const struct batch_field *fields; /* [features_batch_fields] */
    const struct batch_table *tables; /* [features.table_count] */
};

/* With `row` equal to the batch's rows, the count of entries. */
static inline size_t batch_first_entry(const struct batch_field *field, size_t row)
{
    return field->offsets == NULL ? row : field->offsets[row];
}

/* The sum of the rows' weights. */
static inline double batch_weight(const struct batch *batch)
{
    if (batch->weights == NULL) {
        return (double)batch->rows;
    }
    double weight = 0;
    for (size_t row = 0; row < batch->rows; row++) {
        weight += batch->weights[row];
    }
    return weight;
}
