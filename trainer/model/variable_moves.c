#include "trainer/model/variable_moves.h"

#include "common/base/name_index.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/graph/preset.h"
#include "trainer/model/label_change.h"
#include "trainer/model/model_fit.h"

#include <stdlib.h>

static bool is_identity(const size_t *places, size_t count, size_t old_count)
{
    bool is_same = count == old_count;
    for (size_t i = 0; is_same && i < count; i++) {
        is_same = places[i] == i;
    }
    return is_same;
}

static enum status fail_misfit(const struct model_variable *old, const struct model_variable *now,
                               struct error *err)
{
    if (old->rows == now->rows && old->columns == now->columns) {
        return FAIL(err, STATUS_INVALID, MISFIT ", as %.200s now reads or feeds other layers",
                    now->name);
    }
    return FAIL(err, STATUS_INVALID,
                MISFIT ", as shapes have changed: %.200s (%zux%zu, now %zux%zu)", now->name,
                old->rows, old->columns, now->rows, now->columns);
}

static bool formulas_agree(const struct column *old, const struct column *now, size_t count,
                           const size_t *places)
{
    for (size_t i = 0; old != NULL && now != NULL && i < count; i++) {
        if (places[i] != SIZE_MAX && old[places[i]].formula != now[i].formula) {
            return false;
        }
    }
    return true;
}

static enum status match_variable(struct model_change *change, size_t index, size_t old_index,
                                  struct error *err)
{
    const struct model_variable *now = &model_parameters(change->now.model)->variables[index];
    const struct model_variable *old = &model_parameters(change->old.model)->variables[old_index];
    struct axes axes = change->now.columns.variables[index];
    struct axes old_axes = change->old.columns.variables[old_index];
    size_t *rows = arena_alloc(&change->arena, (now->rows + now->columns) * sizeof *rows);
    if (rows == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t *columns = rows + now->rows;
    /* Only an output of one unit is ever renamed. */
    bool is_renamed = strcmp(old->name, now->name) != 0;
    enum status status = is_renamed ? STATUS_OK
                                    : columns_match(old_axes.columns, old->columns, axes.columns,
                                                    now->columns, columns, err);
    if (status == STATUS_OK && axes.rows != NULL && old_axes.rows != NULL) {
        status = columns_match(old_axes.rows, old->rows, axes.rows, now->rows, rows, err);
    } else {
        for (size_t row = 0; row < now->rows; row++) {
            rows[row] = row < old->rows ? row : SIZE_MAX;
        }
    }
    if (status != STATUS_OK) {
        return status == STATUS_END ? fail_misfit(old, now, err) : status;
    }
    if (!formulas_agree(old_axes.rows, axes.rows, now->rows, rows)) {
        change->affected_variable = now->name;
    }
    if (is_renamed || !is_identity(rows, now->rows, old->rows) ||
        !is_identity(columns, now->columns, old->columns)) {
        struct variable_move move = {index, old, rows, columns, true};
        buffer_append(&change->moves, &move, sizeof move);
    }
    return STATUS_OK;
}

/* A preset's output is named after its label only if there are several. NULL if out of memory. */
static const char *former_name(struct model_change *change, const char *name)
{
    const struct features *old = change->old.features;
    const struct features *now = change->now.features;
    if (!label_change_renames_outputs(change)) {
        return name;
    }
    for (size_t i = 0; i < now->label_count; i++) {
        struct layer_name layer = preset_output_name(now, i);
        size_t size = strlen(layer.text);
        size_t place = label_change_old_place(change, i);
        if (place < old->label_count && strncmp(name, layer.text, size) == 0 && name[size] == '.') {
            return arena_printf(&change->arena, "%s%s", preset_output_name(old, place).text,
                                name + size);
        }
    }
    return name;
}

static struct bytes layer_of(const char *variable)
{
    return (struct bytes){variable, strcspn(variable, ".")};
}

/* What has become of one of the old model's variables. */
struct old_variable {
    bool is_kept;
    bool keeps_layer; /* Set in a layer's first variable. */
};

struct old_variables {
    struct name_index names, layers;
    struct old_variable *states;
};

static enum status find_variable(struct model_change *change, struct old_variables *old,
                                 size_t index, struct error *err)
{
    const char *name =
        former_name(change, model_parameters(change->now.model)->variables[index].name);
    if (name == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct name_entry layer = name_index_find(&old->layers, layer_of(name));
    if (layer.count > 0) {
        old->states[layer.first].keeps_layer = true;
    }
    struct name_entry found = name_index_find(&old->names, text_bytes(name));
    if (found.count > 0) {
        old->states[found.first].is_kept = true;
        return match_variable(change, index, found.first, err);
    }
    struct variable_move move = {.variable = index, .is_in_old_layer = layer.count > 0};
    buffer_append(&change->moves, &move, sizeof move);
    return STATUS_OK;
}

static enum status find_variables(struct model_change *change, struct old_variables *old,
                                  struct error *err)
{
    const struct model_variable *variables = model_parameters(change->old.model)->variables;
    size_t count = model_parameters(change->old.model)->variable_count;
    TRY(name_index_init(&old->names, &exact_names, count, err));
    TRY(name_index_init(&old->layers, &exact_names, count, err));
    for (size_t i = 0; i < count; i++) {
        name_index_add(&old->names, text_bytes(variables[i].name), i);
        name_index_add(&old->layers, layer_of(variables[i].name), i);
    }
    for (size_t i = 0; i < model_parameters(change->now.model)->variable_count; i++) {
        TRY(find_variable(change, old, i, err));
    }
    /* A layer that stays may have lost an input that the job still has. */
    for (size_t i = 0; i < count; i++) {
        const struct column *rows = change->old.columns.variables[i].rows;
        size_t layer = name_index_find(&old->layers, layer_of(variables[i].name)).first;
        if (!old->states[i].is_kept && old->states[layer].keeps_layer &&
            (rows == NULL || rows->unmatched == NULL)) {
            change->affected_variable = variables[i].name;
        }
    }
    return change->moves.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status variable_moves_find(struct model_change *change, struct error *err)
{
    size_t count = model_parameters(change->old.model)->variable_count;
    struct old_variables old = {.states = calloc(count + 1, sizeof *old.states)};
    enum status status =
        old.states == NULL ? FAIL_NO_MEMORY(err) : find_variables(change, &old, err);
    name_index_fini(&old.layers);
    name_index_fini(&old.names);
    free(old.states);
    return status;
}
