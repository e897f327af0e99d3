#include "trainer/data/parse/entries.h"

#include "common/base/hash.h"
#include "trainer/data/parse/id_text.h"
#include "trainer/data/parse/list_text.h"
#include "trainer/data/parse/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* Keeps a float's sign, exponent and first three binary digits: 8 buckets to a doubling. */
    LOG_BUCKET_SHIFT = 20,
    /* struct unique takes up to 170 bytes for each entry, and is fast only within the caches. */
    SHORT_SPACE_ENTRIES_MAX = 1 << 16
};

static uint64_t *ids_of(const struct entry_list *list)
{
    return (uint64_t *)(void *)list->ids.data;
}

static float *values_of(const struct entry_list *list)
{
    return (float *)(void *)list->values.data;
}

static size_t count_of(const struct entry_list *list)
{
    return list->ids.size / sizeof(uint64_t);
}

static float value_at(const struct entry_list *list, size_t index)
{
    return index < list->values.size / sizeof(float) ? values_of(list)[index] : 1;
}

static void truncate_list(struct entry_list *list, size_t count)
{
    list->ids.size = count * sizeof(uint64_t);
    list->values.size = MIN_OF(list->values.size, count * sizeof(float));
}

/* Gives every entry its place in `values`. */
static enum status store_values(struct entry_list *list, struct error *err)
{
    size_t stored = list->values.size / sizeof(float);
    if (buffer_extend(&list->values, (count_of(list) - stored) * sizeof(float)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = stored; i < count_of(list); i++) {
        values_of(list)[i] = 1;
    }
    return STATUS_OK;
}

bool entries_init(struct entries *entries, const struct recipe *recipe)
{
    *entries = (struct entries){
        .recipe = recipe,
        .lists = memory_aligned(recipe->features.field_count, sizeof(struct entry_list))};
    return entries->lists != NULL;
}

void entries_fini(struct entries *entries)
{
    for (size_t i = 0; entries->lists != NULL && i < entries->recipe->features.field_count; i++) {
        buffer_fini(&entries->lists[i].ids);
        buffer_fini(&entries->lists[i].values);
    }
    free(entries->lists);
    buffer_fini(&entries->space_ids);
    id_set_fini(&entries->long_space);
}

void entries_start_batch(struct entries *entries)
{
    for (size_t i = 0; i < entries->recipe->features.field_count; i++) {
        buffer_clear(&entries->lists[i].ids);
        buffer_clear(&entries->lists[i].values);
        entries->lists[i].in_row = 0;
    }
    entries->in_row = entries->in_batch = 0;
}

void entries_start_row(struct entries *entries)
{
    for (struct entry_list *list = entries->lists; entries->in_row > 0; list++) {
        truncate_list(list, count_of(list) - list->in_row);
        entries->in_row -= list->in_row;
        list->in_row = 0;
    }
}

static enum status add(struct entries *entries, size_t field, uint64_t id, float value,
                       struct error *err)
{
    if (entries->in_row >= ROW_VALUES_MAX) {
        return FAIL(err, STATUS_INVALID, "the row has more than the limit of %d values",
                    ROW_VALUES_MAX);
    }
    if (!isfinite(value)) {
        return FAIL(err, STATUS_INVALID, "a product of values is too large for a float");
    }
    struct entry_list *list = &entries->lists[field];
    uint64_t *place = buffer_extend(&list->ids, sizeof id);
    if (place == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *place = id;
    list->in_row++;
    entries->in_row++;
    if (value != 1) {
        TRY(store_values(list, err));
        values_of(list)[count_of(list) - 1] = value;
    }
    return STATUS_OK;
}

enum status entries_add_id(struct entries *entries, size_t field, uint64_t id, struct error *err)
{
    return add(entries, field, id, 1, err);
}

enum status entries_replace(struct entries *entries, size_t field, const struct entries *donor,
                            struct error *err)
{
    struct entry_list *list = &entries->lists[field];
    truncate_list(list, count_of(list) - list->in_row);
    entries->in_row -= list->in_row;
    list->in_row = 0;
    const struct entry_list *given = &donor->lists[field];
    for (size_t i = count_of(given) - given->in_row; i < count_of(given); i++) {
        TRY(add(entries, field, ids_of(given)[i], value_at(given, i), err));
    }
    return STATUS_OK;
}

static size_t find_bucket(const struct field_rule *rule, float number)
{
    if (rule->bound_count == 0) {
        uint32_t bits;
        memcpy(&bits, &number, sizeof bits);
        return bits >> LOG_BUCKET_SHIFT;
    }
    size_t bucket = 0;
    for (size_t end = rule->bound_count; bucket < end;) {
        size_t middle = (bucket + end) / 2;
        if (number >= rule->bounds[middle]) {
            bucket = middle + 1;
        } else {
            end = middle;
        }
    }
    return bucket;
}

enum status entries_add_bucket(struct entries *entries, size_t field, float number, float scale,
                               struct error *err)
{
    uint64_t seed = entries->recipe->seeds[field];
    size_t bucket = find_bucket(&entries->recipe->rules[field], number);
    if (entries->watch != NULL) {
        char text[64];
        snprintf(text, sizeof text, "%g, in bucket %zu", (double)number, bucket);
        entries->watch(entries->watch_context, field, text_bytes(isnan(number) ? "" : text), scale);
    }
    uint64_t id = isnan(number) ? hash_bytes("", 0, seed) : hash_draw(seed, bucket);
    return add(entries, field, id, scale, err);
}

static enum status add_value(struct entries *entries, size_t field, struct bytes text, float scale,
                             enum decimal_mark mark, struct error *err)
{
    const struct field_rule *rule = &entries->recipe->rules[field];
    struct bytes token = text;
    struct bytes suffix;
    float number;
    if (rule->is_valued && line_cut_last(token, ':', &text, &suffix)) {
        TRY(line_value(token, suffix, &number, err));
        scale *= number;
    }
    if (rule->has_buckets) {
        TRY(value_number(text, mark, &number, err));
        return entries_add_bucket(entries, field, number, scale, err);
    }
    if (entries->watch != NULL) {
        entries->watch(entries->watch_context, field, text, scale);
    }
    uint64_t id;
    if (rule->is_numeric) {
        TRY(value_id(text, &id, err));
    } else {
        id = id_of_text(entries->recipe->job, text, entries->recipe->seeds[field]);
    }
    return add(entries, field, id, scale, err);
}

static struct bytes trim(struct bytes text)
{
    const char *start = text.data;
    const char *end = start + text.size;
    while (start < end && *start == ' ') {
        start++;
    }
    while (start < end && end[-1] == ' ') {
        end--;
    }
    return (struct bytes){start, (size_t)(end - start)};
}

/* Closes the list. */
static enum status add_items(struct entries *entries, size_t field, struct list_reader *list,
                             float scale, struct error *err)
{
    enum status status = STATUS_OK;
    for (struct bytes item; status == STATUS_OK && list_next(list, &item);) {
        if (item.size > 0) {
            status = add_value(entries, field, item, scale, DECIMAL_POINT, err);
        }
    }
    return list_close(list, status, err);
}

enum status entries_add_list(struct entries *entries, size_t field, struct bytes text,
                             struct error *err)
{
    struct list_reader list;
    if (list_open(&list, text, ',')) {
        return add_items(entries, field, &list, 1, err);
    }
    return text.size == 0 ? STATUS_OK
                          : entries_add_text(entries, field, text, 1, DECIMAL_POINT, err);
}

enum status entries_add_text(struct entries *entries, size_t field, struct bytes text, float scale,
                             enum decimal_mark mark, struct error *err)
{
    char split = entries->recipe->rules[field].split;
    /* In a line format a missing value is left out, so "null" there is a word like any other. */
    if (entries->recipe->format == NULL && value_is_missing(text)) {
        text.size = 0;
    }
    if (split == 0) {
        return add_value(entries, field, text, scale, mark, err);
    }
    struct list_reader list;
    if (entries->recipe->rules[field].has_brackets && list_open(&list, text, split)) {
        return add_items(entries, field, &list, scale, err);
    }
    while (text.size > 0) {
        struct bytes part;
        line_cut(text, split, &part, &text);
        part = trim(part);
        if (part.size > 0) {
            TRY(add_value(entries, field, part, scale, mark, err));
        }
    }
    return STATUS_OK;
}

/* Adds every choice of one entry from each crossed field. Entries that lack the fields still to
 * come wait at the end of the list, and each field replaces them with longer ones. */
static enum status add_cross(struct entries *entries, size_t field, struct error *err)
{
    const struct field_rule *rule = &entries->recipe->rules[field];
    struct entry_list *list = &entries->lists[field];
    size_t base = count_of(list);
    TRY(add(entries, field, entries->recipe->seeds[field], 1, err));
    for (size_t i = 0; i < rule->crossed_count; i++) {
        const struct entry_list *other = &entries->lists[rule->crossed[i]];
        size_t partial_end = count_of(list);
        for (size_t at = count_of(other) - other->in_row; at < count_of(other); at++) {
            for (size_t j = base; j < partial_end; j++) {
                TRY(add(entries, field, hash_draw(ids_of(list)[j], ids_of(other)[at]),
                        value_at(list, j) * value_at(other, at), err));
            }
        }
        size_t count = count_of(list) - partial_end;
        memmove(ids_of(list) + base, ids_of(list) + partial_end, count * sizeof(uint64_t));
        if (list->values.size > 0) {
            TRY(store_values(list, err));
            memmove(values_of(list) + base, values_of(list) + partial_end, count * sizeof(float));
        }
        truncate_list(list, base + count);
        list->in_row -= (uint32_t)(partial_end - base);
        entries->in_row -= partial_end - base;
    }
    return STATUS_OK;
}

/* Beyond 1 and -1, the open row's values grow only by their logarithm. */
static void compress_values(struct entry_list *list)
{
    size_t stored = list->values.size / sizeof(float);
    for (size_t i = count_of(list) - list->in_row; i < stored; i++) {
        float *value = &values_of(list)[i];
        float excess = fabsf(*value) - 1;
        if (excess > 0) {
            number_log1p(&excess, 1);
            *value = copysignf(1 + excess, *value);
        }
    }
}

/* Under `sqrt`, an entry with a small value counts as a part of one. So a vector of unit length
 * stays as it is. */
static enum status pool(struct entry_list *list, enum pooling pooling, struct error *err)
{
    TRY(store_values(list, err));
    size_t count = list->in_row;
    float *values = values_of(list) + count_of(list) - count;
    float divisor = (float)count;
    if (pooling == POOLING_SQRT) {
        float length = 0;
        for (size_t i = 0; i < count; i++) {
            length += MIN_OF(values[i] * values[i], 1);
        }
        divisor = sqrtf(MAX_OF(length, 1));
    }
    for (size_t i = 0; i < count; i++) {
        values[i] /= divisor;
    }
    return STATUS_OK;
}

/* Drops all but the open row's last `most` entries. */
static enum status keep_last(struct entries *entries, struct entry_list *list, size_t most,
                             struct error *err)
{
    if (most == 0 || list->in_row <= most) {
        return STATUS_OK;
    }
    size_t first = count_of(list) - list->in_row;
    size_t dropped = list->in_row - most;
    memmove(ids_of(list) + first, ids_of(list) + first + dropped, most * sizeof(uint64_t));
    if (list->values.size > 0) {
        TRY(store_values(list, err));
        memmove(values_of(list) + first, values_of(list) + first + dropped, most * sizeof(float));
    }
    truncate_list(list, first + most);
    list->in_row = (uint32_t)most;
    entries->in_row -= dropped;
    return STATUS_OK;
}

enum status entries_end_row(struct entries *entries, struct batch_storage *storage,
                            struct error *err)
{
    const struct field_rule *rules = entries->recipe->rules;
    size_t fields = entries->recipe->features.field_count;
    const struct feature_field *limits = entries->recipe->features.fields;
    for (size_t field = 0; field < fields; field++) {
        TRY(keep_last(entries, &entries->lists[field], limits[field].max_length, err));
    }
    for (size_t field = 0; field < fields; field++) {
        if (rules[field].crossed_count > 0) {
            TRY(add_cross(entries, field, err));
            TRY(keep_last(entries, &entries->lists[field], limits[field].max_length, err));
        }
    }
    if (entries->in_batch + entries->in_row > JOB_BATCH_CELLS_MAX) {
        return FAIL(err, STATUS_NO_MEMORY, "a batch has over %d values; lower train.batch_size",
                    JOB_BATCH_CELLS_MAX);
    }
    bool compresses =
        !entries->keeps_raw_values && entries->recipe->job->data.value_transform == VALUES_LOG;
    for (size_t field = 0; field < fields; field++) {
        struct entry_list *list = &entries->lists[field];
        if (compresses && list->values.size > 0) {
            compress_values(list);
        }
        if (!entries->keeps_raw_values && rules[field].pooling != POOLING_SUM && list->in_row > 1) {
            TRY(pool(list, rules[field].pooling, err));
        }
        batch_offsets(storage, field)[storage->batch.rows + 1] = (uint32_t)count_of(list);
        entries->in_batch += list->in_row;
        entries->in_row -= list->in_row;
        list->in_row = 0;
    }
    return STATUS_OK;
}

/* Leaves out the arrays that say nothing, so that the kernels take their fast path. */
static void describe_field(const struct entry_list *list, struct batch_storage *storage,
                           size_t field, size_t start)
{
    const uint32_t *offsets = batch_offsets(storage, field);
    float *values = (float *)(void *)storage->values.data + start;
    bool any_list = false;
    bool any_value = false;
    for (size_t row = 0; row <= storage->batch.rows; row++) {
        any_list |= offsets[row] != row;
    }
    for (size_t i = 0; list->values.size > 0 && i < count_of(list); i++) {
        values[i] = value_at(list, i);
        any_value |= values[i] != 1;
    }
    storage->fields[field] = (struct batch_field){.offsets = any_list ? offsets : NULL,
                                                  .slots = batch_slots(storage) + start,
                                                  .values = any_value ? values : NULL};
}

/* Fields that share their ids: those from `first` to `end` in the recipe's order. */
struct space {
    size_t first, end;
    size_t entry_count;
    uint32_t *slots; /* [entry_count] */
    uint64_t *ids;   /* Its table's, with the count so far. */
    size_t id_count;
};

/* Both of these give the same slots. False if out of memory. */
static bool number_short_space(struct entries *entries, struct unique *unique, struct space *space)
{
    buffer_clear(&entries->space_ids);
    for (size_t i = space->first; i < space->end; i++) {
        const struct buffer *ids = &entries->lists[entries->recipe->order[i]].ids;
        buffer_append(&entries->space_ids, ids->data, ids->size);
    }
    if (entries->space_ids.failed || !unique_reserve(unique, space->entry_count)) {
        return false;
    }
    space->id_count =
        unique_add_field(unique, (const uint64_t *)(void *)entries->space_ids.data,
                         space->entry_count, space->slots, space->ids, space->id_count);
    return true;
}

static bool number_long_space(struct entries *entries, struct space *space)
{
    id_set_start(&entries->long_space, space->ids, space->id_count);
    uint32_t *slots = space->slots;
    for (size_t i = space->first; i < space->end; i++) {
        const struct entry_list *list = &entries->lists[entries->recipe->order[i]];
        if (!id_set_add(&entries->long_space, ids_of(list), count_of(list), slots)) {
            return false;
        }
        slots += count_of(list);
    }
    space->id_count = entries->long_space.count;
    return true;
}

enum status entries_finish(struct entries *entries, struct unique *unique,
                           struct batch_storage *storage, struct error *err)
{
    const struct recipe *recipe = entries->recipe;
    if (!batch_reserve(storage, entries->in_batch)) {
        return FAIL_NO_MEMORY(err);
    }
    size_t count = recipe->features.field_count;
    size_t start = 0;
    struct space space = {.slots = batch_slots(storage)};
    for (size_t i = 0; i < count; i++) {
        size_t field = recipe->order[i];
        const struct entry_list *list = &entries->lists[field];
        size_t table = recipe->features.fields[field].table;
        if (i == 0 || table != recipe->features.fields[recipe->order[i - 1]].table) {
            space.ids = batch_ids(storage) + start;
            space.id_count = 0;
        }
        describe_field(list, storage, field, start);
        start += count_of(list);
        space.entry_count += count_of(list);
        space.end = i + 1;
        if (i + 1 < count &&
            recipe->rules[recipe->order[i + 1]].leader == recipe->rules[field].leader) {
            continue;
        }
        if (space.entry_count > SHORT_SPACE_ENTRIES_MAX
                ? !number_long_space(entries, &space)
                : !number_short_space(entries, unique, &space)) {
            return FAIL_NO_MEMORY(err);
        }
        storage->tables[table] = (struct batch_table){space.ids, space.id_count};
        space.first = space.end;
        space.slots += space.entry_count;
        space.entry_count = 0;
    }
    return STATUS_OK;
}
