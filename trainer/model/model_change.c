#include "trainer/model/model_change.h"

#include "common/base/log.h"
#include "common/base/name_index.h"
#include "common/base/text.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/field_meaning.h"
#include "trainer/job/stored.h"
#include "trainer/model/label_change.h"
#include "trainer/model/model_fit.h"
#include "trainer/model/variable_moves.h"

#include <stdlib.h>

#define RETIRED_KEY "retired_spaces"

enum {
    SEED_DIGITS = 16
};

static enum status read_retired(struct model_change *change, struct bytes settings,
                                struct error *err)
{
    struct bytes text = {0};
    settings_find(settings, RETIRED_KEY, &text);
    for (size_t at = 0; at + SEED_DIGITS <= text.size; at += SEED_DIGITS + 1) {
        char digits[SEED_DIGITS + 1] = "";
        memcpy(digits, (const char *)text.data + at, SEED_DIGITS);
        buffer_append(&change->retired, &(uint64_t){strtoull(digits, NULL, 16)}, sizeof(uint64_t));
    }
    return change->retired.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void model_change_describe(const struct model_change *change, struct buffer *out)
{
    const uint64_t *seeds = (const void *)change->retired.data;
    size_t count = change->retired.size / sizeof *seeds;
    for (size_t i = 0; i < count; i++) {
        buffer_printf(out, "%s%016" PRIx64 "%s", i == 0 ? RETIRED_KEY "=" : "", seeds[i],
                      i + 1 < count ? " " : "\n");
    }
}

/* Appends the side's spaces, and sorts. There is always room for one, so `data` is not NULL. */
static enum status add_seeds(const struct model_side *side, struct buffer *seeds, struct error *err)
{
    for (size_t i = 0; i < side->features->field_count; i++) {
        buffer_append(seeds, &(uint64_t){field_seed(side->features, i)}, sizeof(uint64_t));
    }
    if (seeds->failed || !buffer_reserve(seeds, sizeof(uint64_t))) {
        return FAIL_NO_MEMORY(err);
    }
    qsort(seeds->data, seeds->size / sizeof(uint64_t), sizeof(uint64_t), compare_uint64);
    return STATUS_OK;
}

static bool has_seed(const struct buffer *seeds, uint64_t seed)
{
    return bsearch(&seed, seeds->data, seeds->size / sizeof seed, sizeof seed, compare_uint64) !=
           NULL;
}

/* Finds out how each new field starts, and brings `retired` up to date. */
static enum status classify_new_fields(struct model_change *change, struct error *err)
{
    struct buffer *used = &change->retired;
    TRY(add_seeds(&change->old, used, err));
    const struct pretrained_field *sources = change->setup->pretrained.fields;
    for (size_t i = 0; i < change->now.features->field_count; i++) {
        enum input_state *state = &change->now.inputs[i].state;
        if (*state != INPUT_KEPT && has_seed(used, field_seed(change->now.features, i))) {
            *state = INPUT_SHARED;
        } else if (*state != INPUT_KEPT) {
            *state = sources != NULL && sources[i].file != NULL ? INPUT_PRETRAINED : INPUT_ZERO;
        }
    }
    struct buffer live = {0};
    enum status status = add_seeds(&change->now, &live, err);
    uint64_t *seeds = (void *)used->data;
    size_t count = 0;
    for (size_t i = 0; status == STATUS_OK && i < used->size / sizeof *seeds; i++) {
        if (!has_seed(&live, seeds[i]) && (count == 0 || seeds[count - 1] != seeds[i])) {
            seeds[count++] = seeds[i];
        }
    }
    used->size = count * sizeof *seeds;
    buffer_fini(&live);
    return status;
}

static enum status begin_side(struct model_change *change, struct model_side *side,
                              const struct features *features, const struct model *model,
                              struct error *err)
{
    size_t fields = features->field_count;
    size_t count = fields + features->dense_count;
    *side =
        (struct model_side){.features = features,
                            .model = model,
                            .inputs = arena_alloc(&change->arena, count * sizeof *side->inputs)};
    if (side->inputs == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        const char *name =
            i < fields ? features->fields[i].name : features->dense_names[i - fields];
        side->inputs[i] = (struct input){name, INPUT_NONZERO};
    }
    return STATUS_OK;
}

/* Marks the inputs that both have. Sets places[i] to the old place of now[i]. */
static enum status match_inputs(struct input *old, size_t old_count, struct input *now,
                                size_t count, size_t *places, struct error *err)
{
    struct name_index names;
    TRY(name_index_init(&names, &exact_names, old_count, err));
    for (size_t i = 0; i < old_count; i++) {
        name_index_add(&names, text_bytes(old[i].name), i);
    }
    for (size_t i = 0; i < count; i++) {
        struct name_entry found = name_index_find(&names, text_bytes(now[i].name));
        if (found.count > 0) {
            now[i].state = old[found.first].state = INPUT_KEPT;
        }
        places[i] = found.first;
    }
    name_index_fini(&names);
    return STATUS_OK;
}

static enum status trace_columns(struct model_change *change, struct error *err)
{
    struct model_side *now = &change->now;
    TRY(columns_init(&change->old.columns, model_graph(change->old.model), change->old.inputs,
                     err));
    TRY(columns_init(&now->columns, model_graph(now->model), now->inputs, err));
    if (!now->columns.has_dead_product) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < now->features->field_count; i++) {
        if (now->inputs[i].state == INPUT_ZERO) {
            now->inputs[i].state = INPUT_NONZERO;
        }
    }
    columns_fini(&now->columns);
    return columns_init(&now->columns, model_graph(now->model), now->inputs, err);
}

static enum status compare(struct model_change *change, struct error *err)
{
    struct model_side *old = &change->old;
    struct model_side *now = &change->now;
    TRY(begin_side(change, old, change->old_features, change->old_model, err));
    TRY(begin_side(change, now, change->setup->features, change->setup->model, err));
    size_t old_fields = old->features->field_count;
    size_t fields = now->features->field_count;
    size_t *places =
        arena_alloc(&change->arena, (fields + now->features->dense_count) * sizeof *places);
    if (places == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(match_inputs(old->inputs, old_fields, now->inputs, fields, places, err));
    TRY(match_inputs(old->inputs + old_fields, old->features->dense_count, now->inputs + fields,
                     now->features->dense_count, places + fields, err));
    TRY(model_fit_check_settings(change, places, err));
    TRY(classify_new_fields(change, err));
    TRY(trace_columns(change, err));
    TRY(variable_moves_find(change, err));
    return model_fit_check_rows(change, places, err);
}

enum status model_change_init(struct model_change *change, const struct setup *setup,
                              struct bytes settings, struct error *err)
{
    *change = (struct model_change){.setup = setup};
    TRY(read_retired(change, settings, err));
    if (job_has_stored_model(setup->job, settings)) {
        return STATUS_OK;
    }
    enum status status = job_from_settings(&change->old_job, settings, err);
    if (status != STATUS_OK) {
        return status == STATUS_END ? STATUS_OK : status;
    }
    TRY(features_create(&change->old_job, &change->old_features, err));
    TRY(model_create(&change->old_job, change->old_features, &change->old_model, err));
    return compare(change, err);
}

void model_change_fini(struct model_change *change)
{
    columns_fini(&change->old.columns);
    columns_fini(&change->now.columns);
    model_destroy(change->old_model);
    features_destroy(change->old_features);
    job_fini(&change->old_job);
    buffer_fini(&change->moves);
    buffer_fini(&change->retired);
    arena_fini(&change->arena);
    *change = (struct model_change){0};
}

static void log_unmatched(const char *what, const struct input *inputs, size_t count, bool warns)
{
    struct buffer names = {0};
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].state != INPUT_KEPT) {
            buffer_printf(&names, "%s%s", names.size > 0 ? ", " : "", inputs[i].name);
        }
    }
    if (names.size > 0 && warns) {
        log_warning("the job leaves out %s of the checkpoint, so scores change: %s", what,
                    buffer_text(&names));
    } else if (names.size > 0) {
        log_info("new %s: %s", what, buffer_text(&names));
    }
    buffer_fini(&names);
}

void model_change_log(const struct model_change *change)
{
    if (change->now.inputs == NULL) {
        return;
    }
    const struct model_side *sides[] = {&change->now, &change->old};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        const struct features *features = sides[i]->features;
        log_unmatched("fields", sides[i]->inputs, features->field_count, i == 1);
        log_unmatched("dense columns", sides[i]->inputs + features->field_count,
                      features->dense_count, i == 1);
    }
    const struct input *unweighted = change->now.columns.unweighted;
    if (unweighted != NULL) {
        log_warning("the new input '%s' changes the scores from the start: %s", unweighted->name,
                    unweighted->state == INPUT_PRETRAINED
                        ? "the model adds up its pretrained rows"
                        : "it is paired in a term that could not learn from 0");
    } else if (change->affected_variable != NULL || !label_change_keeps_heads(change)) {
        log_warning(
            "the model differs from the checkpoint's at %s, so scores change from the start",
            change->affected_variable != NULL ? change->affected_variable : "its output");
    }
    label_change_log(&change->setup->job->data, &change->old_job.data);
}
