#include "trainer/data/infer/unseen.h"

#include "common/base/hash.h"
#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/recipe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum status unseen_init(struct unseen *unseen, const struct features *features, struct error *err)
{
    *unseen = (struct unseen){
        .features = features,
        .fields = memory_aligned(features->field_count, sizeof(struct unseen_field)),
        .dense_is_filled = memory_aligned(features->dense_count, sizeof(bool)),
        .table_starts = memory_aligned(features->table_count, sizeof(size_t))};
    return unseen->fields != NULL && unseen->dense_is_filled != NULL && unseen->table_starts != NULL
               ? STATUS_OK
               : FAIL_NO_MEMORY(err);
}

void unseen_fini(struct unseen *unseen)
{
    free(unseen->fields);
    free(unseen->dense_is_filled);
    free(unseen->table_starts);
    buffer_fini(&unseen->states);
    *unseen = (struct unseen){0};
}

enum status unseen_start(struct unseen *unseen, const struct batch *batch, struct error *err)
{
    size_t ids = 0;
    for (size_t table = 0; table < unseen->features->table_count; table++) {
        unseen->table_starts[table] = ids;
        ids += batch->tables[table].count;
    }
    return buffer_reserve(&unseen->states, ids + 1) ? STATUS_OK : FAIL_NO_MEMORY(err);
}

uint8_t *unseen_states(const struct unseen *unseen, size_t table)
{
    return unseen->states.data + unseen->table_starts[table];
}

void unseen_take_marks(const struct rows *rows, size_t width, uint8_t *states)
{
    for (size_t i = 0; i < rows->count; i++) {
        /* By a mask, since a branch here cannot be predicted. */
        float *first = &rows->values[i * width];
        bool is_absent = isnan(*first);
        uint32_t bits;
        memcpy(&bits, first, sizeof bits);
        bits &= (uint32_t)is_absent - 1;
        memcpy(first, &bits, sizeof bits);
        states[i] = (uint8_t)(is_absent * ID_UNSEEN);
    }
}

bool unseen_find_missing_id(const struct features *features, size_t field, uint64_t *id)
{
    const struct recipe *recipe = recipe_of(features);
    *id = hash_bytes("", 0, recipe->seeds[field]);
    return !recipe->rules[field].is_numeric;
}

static void add_field(struct unseen *unseen, const struct batch *batch, size_t field, size_t first,
                      size_t end)
{
    const struct batch_field *entries = &batch->fields[field];
    size_t table = unseen->features->fields[field].table;
    const uint64_t *ids = batch->tables[table].ids;
    const uint8_t *states = unseen_states(unseen, table);
    uint64_t missing_id;
    bool may_miss = unseen_find_missing_id(unseen->features, field, &missing_id);
    struct unseen_field counts = unseen->fields[field];
    size_t end_entry = entries->offsets == NULL ? end : entries->offsets[end];
    for (size_t i = entries->offsets == NULL ? first : entries->offsets[first]; i < end_entry;
         i++) {
        uint32_t slot = entries->slots[i];
        if (may_miss && ids[slot] == missing_id) {
            counts.missing++;
            counts.missing_unseen += states[slot] == ID_UNSEEN;
        } else {
            counts.values++;
            counts.values_unseen += states[slot] == ID_UNSEEN;
            counts.values_unknown += states[slot] == ID_UNKNOWN;
        }
    }
    unseen->fields[field] = counts;
}

static void add_rows(struct unseen *unseen, const struct batch *batch, size_t first, size_t end)
{
    const struct features *features = unseen->features;
    unseen->rows += end - first;
    for (size_t field = 0; field < features->field_count; field++) {
        add_field(unseen, batch, field, first, end);
    }
    const float *dense = ((const struct batch_storage *)batch)->dense;
    for (size_t i = 0; i < features->dense_count; i++) {
        for (size_t row = first; row < end && !unseen->dense_is_filled[i]; row++) {
            unseen->dense_is_filled[i] = fabsf(dense[row * features->dense_count + i]) > 0;
        }
    }
}

void unseen_add(struct unseen *unseen, const struct batch *batch)
{
    for (size_t first = 0, end = 0; first < batch->rows; first = ++end) {
        while (end < batch->rows && !batch_row_is_skipped(batch, end)) {
            end++;
        }
        add_rows(unseen, batch, first, end);
    }
}

void unseen_merge(struct unseen *total, const struct unseen *part)
{
    total->rows += part->rows;
    for (size_t i = 0; i < total->features->field_count; i++) {
        struct unseen_field *sum = &total->fields[i];
        sum->missing += part->fields[i].missing;
        sum->missing_unseen += part->fields[i].missing_unseen;
        sum->values += part->fields[i].values;
        sum->values_unseen += part->fields[i].values_unseen;
        sum->values_unknown += part->fields[i].values_unknown;
    }
    for (size_t i = 0; i < total->features->dense_count; i++) {
        total->dense_is_filled[i] |= part->dense_is_filled[i];
    }
}

double unseen_share(const struct unseen_field *field)
{
    double values = (double)field->values;
    double known = values - (double)field->values_unknown;
    if (field->values + field->missing == 0 || (values > 0 && known == 0)) {
        return NAN;
    }
    double unseen = values > 0 ? (double)field->values_unseen * (values / known) : 0;
    return (unseen + (double)field->missing_unseen) / (values + (double)field->missing);
}

void unseen_list(const struct unseen *unseen, struct buffer *list)
{
    const struct job_data *data = &recipe_of(unseen->features)->job->data;
    for (size_t i = 0; i < unseen->features->field_count; i++) {
        if (!job_reads_input(data, unseen->features->dense_count + i)) {
            continue;
        }
        double share = unseen_share(&unseen->fields[i]);
        const char *name = unseen->features->fields[i].name;
        buffer_append(list, &share, sizeof share);
        buffer_append(list, name, strlen(name) + 1);
    }
}

bool unseen_list_next(struct bytes *list, const char **name, double *share)
{
    if (list->size <= sizeof *share) {
        return false;
    }
    *name = (const char *)list->data + sizeof *share;
    size_t size = sizeof *share + strnlen(*name, list->size - sizeof *share) + 1;
    if (size > list->size) {
        return false;
    }
    memcpy(share, list->data, sizeof *share);
    *list = (struct bytes){(const char *)list->data + size, list->size - size};
    return true;
}
