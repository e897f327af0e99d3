#include "trainer/data/infer/census.h"

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/thread.h"
#include "trainer/data/feed.h"
#include "trainer/data/parse/batch_storage.h"
#include "trainer/data/parse/recipe.h"

#include <math.h>
#include <stdlib.h>

enum {
    BATCH_ROWS = 512,
    PLACES_FIRST = 64,
    PLACES_MAX = 1 << 18, /* Filled at most half. */
    STOP_CHECK_MS = 5
};

/* The counting has a thread of its own, so that the caller's can cancel a blocked read. */
struct counting {
    struct census *census;
    const struct features *features;
    const struct census *trained;
    struct unseen *unseen;
    struct feed *feed;
    struct batch *batch;
    enum status status;
    struct error *err;
    _Atomic bool is_done;
};

static bool keeps(const struct census_field *field, uint64_t hash)
{
    return hash == 0 || __builtin_clzll(hash) >= field->level;
}

/* Where the hash is, or would go. */
static size_t place_of(const struct census_field *field, uint64_t hash)
{
    size_t at = hash & (field->places - 1);
    while (field->hashes[at] != 0 && field->hashes[at] != hash) {
        at = (at + 1) & (field->places - 1);
    }
    return at;
}

static void insert(struct census_field *field, uint64_t hash)
{
    if (hash == 0 || !keeps(field, hash)) {
        return;
    }
    size_t at = place_of(field, hash);
    field->kept += field->hashes[at] == 0;
    field->hashes[at] = hash;
}

static bool make_room(struct census_field *field)
{
    struct census_field old = *field;
    size_t places = MIN_OF(MAX_OF(2 * old.places, PLACES_FIRST), PLACES_MAX);
    uint64_t *hashes = calloc(places, sizeof *hashes);
    if (hashes == NULL) {
        return false;
    }
    field->hashes = hashes;
    field->places = places;
    field->kept = 0;
    field->level += places == old.places;
    for (size_t i = 0; i < old.places; i++) {
        insert(field, old.hashes[i]);
    }
    free(old.hashes);
    return true;
}

static bool count_field(const struct counting *counting, size_t index)
{
    const struct recipe *recipe = recipe_of(counting->features);
    const struct batch_field *entries = &counting->batch->fields[index];
    const uint64_t *ids = counting->batch->tables[recipe->features.fields[index].table].ids;
    struct census_field *field = &counting->census->fields[index];
    uint64_t missing_id;
    bool may_miss = unseen_find_missing_id(counting->features, index, &missing_id);
    for (size_t row = 0, entry = 0; row < counting->batch->rows; row++) {
        bool is_empty = true;
        for (size_t end = entries->offsets == NULL ? row + 1 : entries->offsets[row + 1];
             entry < end; entry++) {
            uint64_t id = ids[entries->slots[entry]];
            if (may_miss && id == missing_id) {
                field->has_missing = true;
                continue;
            }
            if (2 * field->kept >= field->places && !make_room(field)) {
                return false;
            }
            is_empty = false;
            field->has_zero |= hash_mix(id) == 0;
            insert(field, hash_mix(id));
        }
        field->empty_rows += is_empty;
    }
    return true;
}

enum id_state census_find(const struct census *census, size_t field, uint64_t id)
{
    uint64_t missing_id;
    bool is_missing =
        unseen_find_missing_id(census->features, field, &missing_id) && id == missing_id;
    uint64_t hash = hash_mix(id);
    bool is_seen = false;
    size_t index = field;
    do {
        const struct census_field *member = &census->fields[index];
        if (is_missing) {
            is_seen |= member->has_missing;
        } else if (!keeps(member, hash)) {
            return ID_UNKNOWN; /* Even if another has it, or the sample would favour seen ids. */
        } else if (hash == 0) {
            is_seen |= member->has_zero;
        } else {
            is_seen = is_seen || (member->kept > 0 && member->hashes[place_of(member, hash)] != 0);
        }
        index = member->next_in_space;
    } while (index != field);
    return is_seen ? ID_SEEN : ID_UNSEEN;
}

static enum status count_unseen(const struct counting *counting)
{
    const struct batch *batch = counting->batch;
    TRY(unseen_start(counting->unseen, batch, counting->err));
    for (size_t field = 0; field < counting->features->field_count; field++) {
        const struct batch_field *entries = &batch->fields[field];
        size_t table = counting->features->fields[field].table;
        uint8_t *states = unseen_states(counting->unseen, table);
        size_t count = entries->offsets == NULL ? batch->rows : entries->offsets[batch->rows];
        for (const uint32_t *slot = entries->slots; slot < entries->slots + count; slot++) {
            states[*slot] =
                (uint8_t)census_find(counting->trained, field, batch->tables[table].ids[*slot]);
        }
    }
    unseen_add(counting->unseen, batch);
    return STATUS_OK;
}

static enum status count_batch(const struct counting *counting)
{
    const struct batch *batch = counting->batch;
    struct census *census = counting->census;
    const float *dense = batch_storage_of(counting->batch)->dense;
    const float *label = batch->labels;
    for (size_t row = 0; row < batch->rows; row++, census->rows++) {
        for (size_t i = 0; i < counting->features->label_count; i++, label++) {
            census->labels[i].rows += isnan(*label) ? 0 : 1;
            census->labels[i].sum += isnan(*label) ? 0 : *label;
        }
        for (size_t i = 0; i < counting->features->dense_count; i++, dense++) {
            struct census_column *column = &census->columns[i];
            column->lowest = census->rows == 0 ? *dense : fminf(column->lowest, *dense);
            column->highest = census->rows == 0 ? *dense : fmaxf(column->highest, *dense);
            column->zero_rows += *dense == 0 || isnan(*dense);
        }
    }
    for (size_t field = 0; field < census->field_count; field++) {
        if (!count_field(counting, field)) {
            return FAIL_NO_MEMORY(counting->err);
        }
    }
    return counting->trained == NULL || batch->rows == 0 ? STATUS_OK : count_unseen(counting);
}

static void *count_batches(void *argument)
{
    struct counting *counting = argument;
    enum status status = STATUS_OK;
    while (status == STATUS_OK) {
        status = feed_next(counting->feed, 0, counting->batch, counting->err);
        status = status == STATUS_OK ? count_batch(counting) : status;
    }
    counting->census->skipped_rows = feed_skipped_rows(counting->feed);
    counting->status = status == STATUS_END ? STATUS_OK : status;
    counting->is_done = true;
    return NULL;
}

static enum status run(struct counting *counting, const struct dataset *dataset,
                       const _Atomic bool *stop, struct error *err)
{
    struct feed_options options = {.workers = 1, .batch_size = BATCH_ROWS, .epochs = 1};
    TRY(feed_create(dataset, counting->features, &options, &counting->feed, err));
    struct thread thread = {0};
    TRY(thread_start(&thread, "sherd-census", count_batches, counting, err));
    while (!counting->is_done && !*stop) {
        clock_sleep_ms(STOP_CHECK_MS);
    }
    feed_cancel(counting->feed);
    thread_join(&thread);
    return counting->status;
}

static void link_spaces(struct census *census)
{
    for (size_t field = 0; field < census->field_count; field++) {
        size_t *after_leader =
            &census->fields[recipe_of(census->features)->rules[field].leader].next_in_space;
        census->fields[field].next_in_space = *after_leader;
        *after_leader = field;
    }
}

enum status census_take(struct census *census, const struct dataset *dataset,
                        const struct features *features, const struct census *trained,
                        struct unseen *unseen, const _Atomic bool *stop, struct error *err)
{
    *census = (struct census){
        .features = features,
        .columns = memory_aligned(features->dense_count, sizeof(struct census_column)),
        .fields = memory_aligned(features->field_count, sizeof(struct census_field)),
        .field_count = features->field_count};
    struct counting counting = {.census = census,
                                .features = features,
                                .trained = trained,
                                .unseen = unseen,
                                .batch = batch_create(features, BATCH_ROWS),
                                .err = err};
    bool allocated = census->columns != NULL && census->fields != NULL && counting.batch != NULL;
    if (allocated) {
        link_spaces(census);
    }
    enum status status = allocated ? run(&counting, dataset, stop, err) : FAIL_NO_MEMORY(err);
    feed_destroy(counting.feed);
    batch_destroy(counting.batch);
    return status;
}

void census_fini(struct census *census)
{
    for (size_t i = 0; census->fields != NULL && i < census->field_count; i++) {
        free(census->fields[i].hashes);
    }
    free(census->fields);
    free(census->columns);
    *census = (struct census){0};
}

uint64_t census_distinct(const struct census_field *field)
{
    return ((uint64_t)field->kept << field->level) + field->has_zero;
}
