#include "trainer/eval/breakdown.h"

#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/id_text.h"

#include <stdlib.h>

enum status breakdown_init(struct breakdown *breakdown, const struct setup *setup,
                           const char *column, struct error *err)
{
    *breakdown = (struct breakdown){.setup = setup, .column = column};
    breakdown->segments = arena_alloc(&breakdown->arena, SEGMENTS_MAX * sizeof(struct segment));
    return breakdown->segments == NULL
               ? FAIL_NO_MEMORY(err)
               : name_index_init(&breakdown->values, &exact_names, SEGMENTS_MAX, err);
}

void breakdown_fini(struct breakdown *breakdown)
{
    for (size_t i = 0; i < breakdown->count; i++) {
        tally_fini(&breakdown->segments[i].tally);
    }
    name_index_fini(&breakdown->values);
    arena_fini(&breakdown->arena);
}

static bool has_groups(const struct breakdown *breakdown)
{
    return breakdown->setup->job->train.eval_group != NULL;
}

static enum status add_segment(struct breakdown *breakdown, struct bytes value, struct error *err)
{
    if (breakdown->count == SEGMENTS_MAX) {
        return FAIL(err, STATUS_INVALID,
                    "--by: column '%.200s' has more than %d values; choose a coarser one, or name "
                    "it in train.eval_group for the mean of their AUCs",
                    breakdown->column, SEGMENTS_MAX);
    }
    struct segment *segment = &breakdown->segments[breakdown->count++];
    TRY(tally_init(&segment->tally, breakdown->setup->features, has_groups(breakdown), err));
    char *copy = arena_alloc(&breakdown->arena, value.size);
    segment->heads =
        arena_alloc(&breakdown->arena, segment->tally.head_count * sizeof *segment->heads);
    if (copy == NULL || segment->heads == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    segment->value = (struct bytes){memcpy(copy, value.data, value.size), value.size};
    name_index_add(&breakdown->values, segment->value, breakdown->count - 1);
    return STATUS_OK;
}

enum status breakdown_add(struct breakdown *breakdown, const struct batch *batch,
                          const struct program_output *output, struct error *err)
{
    for (size_t row = 0; row < batch->rows; row++) {
        struct id_spelling room;
        struct bytes value = batch_kept_text(batch, row, has_groups(breakdown));
        value = value_is_missing(value) ? text_bytes("") : id_text_canonical(value, &room);
        struct name_entry found = name_index_find(&breakdown->values, value);
        size_t index = found.count > 0 ? found.first : breakdown->count;
        if (found.count == 0) {
            TRY(add_segment(breakdown, value, err));
        }
        TRY(tally_add(&breakdown->segments[index].tally, batch, output, row, row + 1, err));
    }
    return STATUS_OK;
}

static int compare_segments(const void *left, const void *right)
{
    const struct segment *a = left;
    const struct segment *b = right;
    if (a->tally.rows != b->tally.rows) {
        return a->tally.rows > b->tally.rows ? -1 : 1;
    }
    int order = memcmp(a->value.data, b->value.data, MIN_OF(a->value.size, b->value.size));
    return order != 0 ? order : (a->value.size > b->value.size) - (a->value.size < b->value.size);
}

void breakdown_finish(struct breakdown *breakdown)
{
    for (size_t i = 0; i < breakdown->count; i++) {
        tally_finish(&breakdown->segments[i].tally, breakdown->segments[i].heads);
    }
    qsort(breakdown->segments, breakdown->count, sizeof *breakdown->segments, compare_segments);
}
