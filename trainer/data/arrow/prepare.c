#include "trainer/data/arrow/prepare.h"

#include "trainer/data/arrow/buffers.h"
#include "trainer/data/arrow/value_text.h"
#include "trainer/data/parse/id_text.h"

#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    CACHED_ENTRIES_MAX = 1024, /* The ids of a larger dictionary leave the cache between runs. */
    MASK_ROWS = 56             /* Their bits fit a uint64_t, wherever in a byte they start. */
};

/* A column's values in one batch. A row's place in an array is the row plus its `shift`. */
struct leaf {
    const struct ArrowArray *array;
    int64_t shift;
    struct {
        const void *bits;
        int64_t shift;
    } validity[ARROW_DEPTH_MAX + 1]; /* Of the arrays on the way that have nulls. */
    size_t validity_count;
};

static void find_leaf(const struct arrow_column *column, const struct ArrowArray *array,
                      struct leaf *leaf)
{
    leaf->shift = 0;
    leaf->validity_count = 0;
    for (size_t depth = 0;; array = array->children[column->steps[depth++].size]) {
        leaf->array = array;
        leaf->shift += array->offset;
        if (array->null_count != 0 && array->n_buffers > 0 && array->buffers[0] != NULL) {
            leaf->validity[leaf->validity_count].bits = array->buffers[0];
            leaf->validity[leaf->validity_count++].shift = leaf->shift;
        }
        if (depth == column->depth) {
            return;
        }
    }
}

static void fill(const struct arrow_run *run, const void *value, size_t size)
{
    for (int64_t i = 0; i < run->count; i++) {
        memcpy(run->out + (size_t)i * run->stride, value, size);
    }
}

/* Nulls come at random, so the loops below take no branch for them. They give every row a value,
 * and this then overwrites those of the nulls. */
static inline void fill_nulls(const struct arrow_run *run, const struct leaf *leaf,
                              const void *value, size_t size)
{
    for (size_t level = 0; level < leaf->validity_count; level++) {
        const uint8_t *bits = leaf->validity[level].bits;
        int64_t first = run->first + leaf->validity[level].shift;
        for (int64_t done = 0; done < run->count; done += MASK_ROWS) {
            int64_t at = first + done;
            int64_t count = MIN_OF(MASK_ROWS, run->count - done);
            uint64_t valid = 0;
            memcpy(&valid, bits + at / 8, (size_t)(at % 8 + count + 7) / 8);
            uint64_t nulls = ~(valid >> at % 8) & ((UINT64_C(1) << count) - 1);
            for (; nulls != 0; nulls &= nulls - 1) {
                memcpy(run->out + (size_t)(done + __builtin_ctzll(nulls)) * run->stride, value,
                       size);
            }
        }
    }
}

/* A null's index may be anything. */
static bool is_null(const struct leaf *leaf, int64_t row)
{
    for (size_t i = 0; i < leaf->validity_count; i++) {
        if (!arrow_bit(leaf->validity[i].bits, row + leaf->validity[i].shift)) {
            return true;
        }
    }
    return false;
}

/* By way of a double, as text is read. The sum turns -0 into 0. */
static inline float number_at(const struct arrow_column *column, const struct ArrowArray *values,
                              int64_t at)
{
    if (column->type == TYPE_BOOLEAN) {
        return arrow_bit(values->buffers[1], at);
    }
    if (column->type == TYPE_SIGNED) {
        return (float)(double)arrow_signed(values->buffers[1], column->width, at);
    }
    if (column->type == TYPE_UNSIGNED) {
        return (float)(double)arrow_unsigned(values->buffers[1], column->width, at);
    }
    float number = (float)arrow_value_real(column, values, at);
    return number + 0.0F;
}

static enum status look_up_numbers(const struct arrow_run *run, const struct leaf *leaf)
{
    const struct ArrowArray *entries = leaf->array->dictionary;
    for (int64_t i = 0; i < run->count; i++) {
        uint64_t index = arrow_index(run->column, leaf->array, run->first + i + leaf->shift);
        if (index >= (uint64_t)entries->length) {
            if (!is_null(leaf, run->first + i)) {
                return STATUS_CORRUPT;
            }
            continue;
        }
        int64_t at = entries->offset + (int64_t)index;
        float number = arrow_is_null(entries, at) ? NAN : number_at(run->column, entries, at);
        memcpy(run->out + (size_t)i * run->stride, &number, sizeof number);
    }
    return STATUS_OK;
}

enum status arrow_prepare_numbers(const struct arrow_run *run)
{
    if (run->column == NULL || run->column->type == TYPE_NULL) {
        fill(run, &(float){NAN}, sizeof(float));
        return STATUS_OK;
    }
    struct leaf leaf;
    find_leaf(run->column, run->batch, &leaf);
    const struct arrow_run rows = *run; /* A copy, which the stores cannot alias. */
    if (leaf.array->dictionary != NULL) {
        TRY(look_up_numbers(run, &leaf));
    } else if (run->column->type == TYPE_SIGNED && run->column->width == sizeof(int64_t)) {
        const int64_t *values = (const int64_t *)leaf.array->buffers[1] + rows.first + leaf.shift;
        for (int64_t i = 0; i < rows.count; i++) {
            memcpy(rows.out + (size_t)i * rows.stride, &(float){(float)(double)values[i]},
                   sizeof(float));
        }
    } else {
        for (int64_t i = 0; i < rows.count; i++) {
            float number = number_at(rows.column, leaf.array, rows.first + i + leaf.shift);
            memcpy(rows.out + (size_t)i * rows.stride, &number, sizeof number);
        }
    }
    fill_nulls(run, &leaf, &(float){NAN}, sizeof(float));
    return STATUS_OK;
}

/* The batch before is still held, so the same buffers have the same content. */
static bool has_same_entries(const struct ArrowArray *a, const struct ArrowArray *b)
{
    return a->length == b->length && a->offset == b->offset && a->n_buffers == b->n_buffers &&
           a->n_buffers > 0 &&
           memcmp((const void *)a->buffers, (const void *)b->buffers,
                  (size_t)a->n_buffers * sizeof(void *)) == 0;
}

bool arrow_id_cache_follow(struct arrow_id_cache *cache, const struct arrow_column *column,
                           const struct ArrowArray *batch)
{
    const struct ArrowArray *before = cache->dictionary;
    cache->dictionary = NULL;
    if (column == NULL || column->index_width == 0) {
        return true;
    }
    struct leaf leaf;
    find_leaf(column, batch, &leaf);
    cache->dictionary = leaf.array->dictionary;
    if (before != NULL && has_same_entries(before, cache->dictionary)) {
        return true;
    }
    buffer_clear(&cache->ids);
    size_t bytes;
    if (__builtin_mul_overflow(cache->dictionary->length + 1, sizeof(uint64_t), &bytes) ||
        buffer_extend(&cache->ids, bytes) == NULL) {
        return false;
    }
    memset(cache->ids.data, 0, bytes);
    return true;
}

struct hasher {
    const struct arrow_column *column;
    const struct job *job;
    uint64_t seed, missing_id;
    size_t longest;
};

__attribute__((noinline)) static uint64_t hash_value(struct hasher *hasher,
                                                     const struct ArrowArray *values, int64_t at)
{
    char room[VALUE_TEXT_BYTES_MAX];
    struct bytes text = arrow_value_text(hasher->column, values, at, room);
    if (hasher->column->named.kind == KIND_INTEGER && text.size > 0) {
        return XXH3_64bits_withSeed(text.data, text.size, hasher->seed); /* It is canonical. */
    }
    hasher->longest = MAX_OF(hasher->longest, text.size);
    return value_is_missing(text) ? hasher->missing_id
                                  : id_of_text(hasher->job, text, hasher->seed);
}

/* Flattened, so that XXH3's code for short inputs is inlined into the loop. */
__attribute__((flatten)) static void hash_strings(const struct arrow_run rows,
                                                  const struct leaf *leaf, struct hasher *hasher)
{
    int64_t first = rows.first + leaf->shift;
    const int32_t *offsets = (const int32_t *)leaf->array->buffers[1] + first;
    const char *bytes = leaf->array->buffers[2];
    uint64_t seed = hasher->seed;
    for (int64_t i = 0; i < rows.count; i++) {
        size_t size = (size_t)(offsets[i + 1] - offsets[i]);
        uint64_t id;
        if (size == 8 && !id_text_has_punctuation(bytes + offsets[i], 8)) {
            id = XXH3_64bits_withSeed(bytes + offsets[i], 8, seed);
        } else {
            id = size == 0 ? hasher->missing_id : hash_value(hasher, leaf->array, first + i);
        }
        memcpy(rows.out + (size_t)i * rows.stride, &id, sizeof id);
    }
}

static enum status look_up_ids(const struct arrow_run rows, const struct leaf *leaf,
                               struct hasher *hasher, uint64_t *ids)
{
    const struct ArrowArray *entries = leaf->array->dictionary;
    const void *indexes = leaf->array->buffers[1];
    uint64_t entry_count = (uint64_t)entries->length;
    int64_t first = rows.first + leaf->shift;
    bool is_usual = rows.column->index_width == sizeof(int32_t) && rows.column->index_is_signed;
    for (int64_t i = 0; is_usual && entry_count > CACHED_ENTRIES_MAX && i < rows.count; i++) {
        __builtin_prefetch(&ids[MIN_OF(((const uint32_t *)indexes)[first + i], entry_count)]);
    }
    for (int64_t i = 0; i < rows.count; i++) {
        uint64_t index = is_usual ? (uint64_t)((const int32_t *)indexes)[first + i]
                                  : arrow_index(rows.column, leaf->array, first + i);
        if (index >= entry_count) {
            if (!is_null(leaf, rows.first + i)) {
                return STATUS_CORRUPT;
            }
            continue;
        }
        if (ids[index] == 0) {
            ids[index] = hash_value(hasher, entries, entries->offset + (int64_t)index);
        }
        memcpy(rows.out + (size_t)i * rows.stride, &ids[index], sizeof *ids);
    }
    return STATUS_OK;
}

enum status arrow_prepare_ids(const struct arrow_run *run, const struct job *job, uint64_t seed,
                              size_t bytes_max, struct arrow_id_cache *cache)
{
    struct hasher hasher = {run->column, job, seed, id_of_text(job, text_bytes(""), seed), 0};
    if (run->column == NULL) {
        fill(run, &hasher.missing_id, sizeof(uint64_t));
        return STATUS_OK;
    }
    struct leaf leaf;
    find_leaf(run->column, run->batch, &leaf);
    if (cache->dictionary != NULL) {
        TRY(look_up_ids(*run, &leaf, &hasher, (uint64_t *)(void *)cache->ids.data));
    } else if (run->column->type == TYPE_BYTES && run->column->width == sizeof(int32_t)) {
        hash_strings(*run, &leaf, &hasher);
    } else {
        for (int64_t i = 0; i < run->count; i++) {
            uint64_t id = hash_value(&hasher, leaf.array, run->first + i + leaf.shift);
            memcpy(run->out + (size_t)i * run->stride, &id, sizeof id);
        }
    }
    fill_nulls(run, &leaf, &hasher.missing_id, sizeof(uint64_t));
    return hasher.longest > bytes_max ? STATUS_INVALID : STATUS_OK;
}
