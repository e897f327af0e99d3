#include "trainer/eval/importance.h"

#include "trainer/data/parse/slot_routes.h"
#include "trainer/data/permuted_rows.h"
#include "trainer/eval/tally.h"

#include <math.h>
#include <stdlib.h>

struct study {
    struct importance *importance;
    const struct scorer *scorer;
    struct permuted_rows *rows;
    /* For each dense column and then each field: which of the inputs it belongs to. A cross belongs
     * to none. */
    size_t *owners;
    bool *is_permuted;
    size_t count;
};

static enum status next_batch(void *rows, size_t thread, struct batch *batch, struct error *err)
{
    return permuted_rows_next(rows, thread, batch, err);
}

static enum status add_batch(void *tally, const struct batch *batch,
                             const struct program_output *output, struct error *err)
{
    return tally_add(tally, batch, output, 0, batch->rows, err);
}

static enum status score(const struct study *study, struct head_measures *heads, struct error *err)
{
    struct tally tally;
    TRY(tally_init(&tally, study->scorer->setup->features, false, err));
    permuted_rows_start(study->rows, study->is_permuted);
    enum status status = scorer_run_batches(
        study->scorer, (struct batch_source){study->rows, next_batch}, add_batch, &tally, err);
    if (status == STATUS_OK) {
        tally_finish(&tally, heads);
        study->importance->head_count = tally.head_count;
    }
    tally_fini(&tally);
    return status;
}

static enum status add_owner(struct study *study, struct name_index *names, struct bytes name,
                             size_t place, struct error *err)
{
    struct importance *importance = study->importance;
    study->owners[place] = name_index_add(names, name, importance->count);
    if (study->owners[place] < importance->count) {
        return STATUS_OK;
    }
    struct input_importance *input = &importance->inputs[importance->count++];
    input->name = arena_printf(&importance->arena, "%.*s", (int)name.size, (const char *)name.data);
    input->heads = arena_alloc(&importance->arena, importance->head_count * sizeof *input->heads);
    return input->name == NULL || input->heads == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status find_owners(struct study *study, struct name_index *names, struct error *err)
{
    const struct features *features = study->scorer->setup->features;
    const char *const *dense = features->dense_names;
    for (size_t i = 0, vector_end = 0; i < features->dense_count; i++) {
        size_t parts = routes_count_parts(dense + i, features->dense_count - i);
        vector_end = parts > 1 ? i + parts : vector_end;
        struct bytes name = i < vector_end ? routes_slot_of(dense[i]) : text_bytes(dense[i]);
        TRY(add_owner(study, names, name, i, err));
    }
    for (size_t i = 0; i < features->field_count; i++) {
        size_t place = features->dense_count + i;
        study->owners[place] = SIZE_MAX;
        if (recipe_of(features)->rules[i].crossed_count == 0) {
            TRY(add_owner(study, names, text_bytes(features->fields[i].name), place, err));
        }
    }
    return STATUS_OK;
}

static double harm_of(const struct study *study, const struct head_measures *heads)
{
    const struct features *features = study->scorer->setup->features;
    double harm = 0;
    for (size_t i = 0; i < features->label_count; i++) {
        const struct head_measures *before = &study->importance->baseline[i];
        enum measure loss = head_loss(before);
        double rise = (heads[i].values[loss] - before->values[loss]) / head_constant_loss(before);
        harm += isfinite(rise) ? features->labels[i].weight * rise : 0;
    }
    return harm;
}

static int compare_inputs(const void *left, const void *right)
{
    const struct input_importance *a = left;
    const struct input_importance *b = right;
    if (a->harm != b->harm) {
        return a->harm > b->harm ? -1 : 1;
    }
    return strcmp(a->name, b->name);
}

static enum status run_study(struct study *study, struct error *err)
{
    struct importance *importance = study->importance;
    importance->rows = permuted_rows_count(study->rows);
    TRY(score(study, importance->baseline, err));
    struct name_index names;
    TRY(name_index_init(&names, &exact_names, study->count, err));
    enum status status = find_owners(study, &names, err);
    name_index_fini(&names);
    TRY(status);
    for (size_t owner = 0; owner < importance->count; owner++) {
        for (size_t i = 0; i < study->count; i++) {
            study->is_permuted[i] = study->owners[i] == owner;
        }
        struct input_importance *input = &importance->inputs[owner];
        TRY(score(study, input->heads, err));
        input->harm = harm_of(study, input->heads);
    }
    qsort(importance->inputs, importance->count, sizeof *importance->inputs, compare_inputs);
    return STATUS_OK;
}

enum status importance_measure(struct importance *importance, const struct scorer *scorer,
                               const struct dataset *dataset, struct error *err)
{
    const struct features *features = scorer->setup->features;
    size_t count = features->dense_count + features->field_count;
    struct study study = {.importance = importance,
                          .scorer = scorer,
                          .owners = arena_alloc(&importance->arena, count * sizeof(size_t)),
                          .is_permuted = arena_alloc(&importance->arena, count * sizeof(bool)),
                          .count = count};
    importance->inputs = arena_alloc(&importance->arena, count * sizeof *importance->inputs);
    if (study.owners == NULL || study.is_permuted == NULL || importance->inputs == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(permuted_rows_create(dataset, features, scorer->threads,
                             scorer->setup->job->train.batch_size, scorer->stop, &study.rows, err));
    enum status status = run_study(&study, err);
    permuted_rows_destroy(study.rows);
    return status;
}

void importance_fini(struct importance *importance)
{
    arena_fini(&importance->arena);
}
