/* Columns that an op copies, adds or multiplies stand for the same thing, and form a class. A
 * column is labelled by the inputs in its class, or else by the layers that compute it. So the
 * outputs of a cross layer take the labels of the embeddings that they multiply. */
#include "trainer/graph/column_origins.h"

#include "common/base/hash.h"
#include "trainer/graph/core/op_type.h"

#include <stdlib.h>
#include <string.h>

struct member {
    size_t parent;
    uint64_t by_inputs; /* A sum over the class, in its root. */
    uint64_t by_layers; /* A sum over what this column is made from. */
};

struct labelling {
    struct columns *columns;
    const struct graph *graph;
    const struct input *inputs;
    struct member *members;
    size_t starts[GRAPH_OPS_MAX]; /* Of each value's columns. */
    size_t variable;              /* The next. They come in the order of their ops. */
};

static size_t root_of(const struct labelling *state, size_t column)
{
    struct member *members = state->members;
    while (members[column].parent != column) {
        column = members[column].parent = members[members[column].parent].parent;
    }
    return column;
}

static uint64_t label_of(const struct labelling *state, size_t column)
{
    const struct member *root = &state->members[root_of(state, column)];
    return root->by_inputs != 0 ? root->by_inputs : state->members[column].by_layers;
}

static void add_input(struct labelling *state, size_t column, uint64_t label,
                      const struct input *unmatched)
{
    size_t root = root_of(state, column);
    state->members[root].by_inputs += label;
    if (unmatched != NULL && unmatched->state != INPUT_KEPT) {
        state->columns->all[root].unmatched = unmatched;
    }
}

static const struct input *unmatched_of(const struct labelling *state, size_t column)
{
    return state->columns->all[root_of(state, column)].unmatched;
}

static void unite(struct labelling *state, size_t column, size_t other)
{
    size_t from = root_of(state, column);
    size_t into = root_of(state, other);
    if (from != into) {
        state->members[from].parent = into;
        add_input(state, into, state->members[from].by_inputs, state->columns->all[from].unmatched);
    }
}

static void note_unweighted(struct labelling *state, const struct input *input)
{
    const struct input **worst = &state->columns->unweighted;
    if (input != NULL && (*worst == NULL || input->state > (*worst)->state)) {
        *worst = input;
    }
}

static void label_inputs(struct labelling *state, const struct op *op, size_t column)
{
    const struct features *features = state->graph->features;
    for (size_t i = op->first_dense; i < op->first_dense + op->dense_count; i++) {
        const struct input *input = &state->inputs[features->field_count + i];
        for (size_t k = 0; k < features_dense_inputs(features, i); k++, column++) {
            /* Downward, since a field of the same name counts upward. */
            add_input(state, column, hash_draw(hash_name(input->name), 0 - k), input);
        }
    }
    for (size_t i = op->first_field; i < op->first_field + op->field_count; i++) {
        const struct input *input = &state->inputs[i];
        size_t dim = op->type->reads == READS_EMBEDDINGS
                         ? features->tables[features->fields[i].table].dim
                         : 0;
        for (size_t k = 1; k <= dim; k++, column++) {
            add_input(state, column, hash_draw(hash_name(input->name), k), input);
            state->columns->all[column].is_zero = input->state == INPUT_ZERO;
        }
        if (op->type->reads == READS_LINEAR_WEIGHTS && input->state >= INPUT_PRETRAINED) {
            note_unweighted(state, input);
        }
    }
}

/* A variable's columns are the op's. In a layer, its rows are the input's columns in turn. */
static void label_variables(struct labelling *state, const struct op *op, size_t column)
{
    const struct graph_variable *variables = (const void *)state->graph->variables.data;
    struct column *all = state->columns->all;
    bool is_layer = op->type->columns == COLUMNS_OF_LAYER;
    size_t rows = is_layer && op->input_count > 0 ? graph_columns(state->graph, op->inputs[0]) : 0;
    size_t first = state->variable;
    for (size_t row = 0; state->variable < first + op->variable_count; state->variable++) {
        const struct graph_variable *variable = &variables[state->variable];
        const struct column *input = row < rows ? all + state->starts[op->inputs[0]] + row : NULL;
        state->columns->variables[state->variable] = (struct axes){input, all + column};
        for (size_t i = 0; input != NULL && i < variable->rows; i++) {
            state->columns->has_dead_product |= input[i].is_zero && variable->init_range == 0;
        }
        row += variable->rows;
    }
    if (is_layer && op->variable_count > 0) {
        const char *name = variables[first].name;
        uint64_t layer = hash_bytes(name, strcspn(name, "."), 0);
        for (size_t i = 0; i < op->columns; i++) {
            state->members[column + i].by_layers = hash_draw(layer, i);
        }
    }
}

/* For the ops whose columns are their inputs'. */
static void label_copies(struct labelling *state, const struct op *op, size_t column)
{
    struct column *all = state->columns->all;
    enum column_rule rule = op->type->columns;
    bool is_dead = rule == COLUMNS_MULTIPLIED && op->columns > 0;
    for (size_t side = 0; side < op->input_count; side++) {
        size_t from = state->starts[op->inputs[side]];
        size_t count = graph_columns(state->graph, op->inputs[side]);
        for (size_t i = 0; i < count; i++) {
            bool *is_zero = &all[column + i].is_zero;
            bool factor = all[from + i].is_zero;
            if (side == 0 || rule == COLUMNS_JOINED) {
                *is_zero = factor;
            } else {
                *is_zero = rule == COLUMNS_ADDED ? *is_zero && factor : *is_zero || factor;
            }
            is_dead &= factor;
            state->members[column + i].by_layers += state->members[from + i].by_layers;
            unite(state, column + i, from + i);
        }
        column += rule == COLUMNS_JOINED ? count : 0;
    }
    state->columns->has_dead_product |= is_dead;
}

/* A vector is known by its first column. */
static void label_products(struct labelling *state, const struct op *op, size_t column)
{
    struct column *all = state->columns->all;
    size_t first = state->starts[op->inputs[0]];
    size_t end = first + graph_columns(state->graph, op->inputs[0]);
    bool is_dead = end - first > op->dim;
    for (size_t a = first; a < end; a += op->dim) {
        is_dead &= all[a].is_zero;
        if (op->type->columns == COLUMNS_PAIRS_SUMMED && !all[a].is_zero && end - first > op->dim) {
            note_unweighted(state, unmatched_of(state, a));
        }
        for (size_t b = first; op->type->columns == COLUMNS_OF_PAIRS && b < a;
             b += op->dim, column++) {
            const struct input *unmatched = unmatched_of(state, a);
            add_input(state, column, hash_mix(label_of(state, a) + label_of(state, b)),
                      unmatched != NULL ? unmatched : unmatched_of(state, b));
            all[column].is_zero = all[a].is_zero || all[b].is_zero;
        }
    }
    state->columns->has_dead_product |= is_dead;
}

/* These columns stay out of their inputs' classes, so a new reader leaves the old ones matched. */
static void label_followers(struct labelling *state, const struct op *op, size_t column)
{
    size_t from = state->starts[op->inputs[0]] + op->first_column;
    for (size_t i = 0; i < op->columns; i++) {
        uint64_t label = hash_draw(hash_name(op->type->name), label_of(state, from + i));
        add_input(state, column + i, label, unmatched_of(state, from + i));
        state->columns->all[column + i].is_zero = state->columns->all[from + i].is_zero;
    }
}

/* No weight stands between a new input and these columns, and none could follow a new order. */
static void label_mixtures(struct labelling *state, const struct op *op, size_t column)
{
    uint64_t label = hash_name(op->type->name);
    for (size_t side = 0; side < op->input_count; side++) {
        size_t from = state->starts[op->inputs[side]];
        for (size_t i = 0; i < graph_columns(state->graph, op->inputs[side]); i++) {
            label = hash_draw(label, label_of(state, from + i));
            note_unweighted(state, unmatched_of(state, from + i));
        }
    }
    for (size_t i = 0; i < op->columns; i++) {
        state->members[column + i].by_layers = hash_draw(label, i);
    }
}

static uint64_t sum_formulas(const struct labelling *state, size_t value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < graph_columns(state->graph, value); i++) {
        sum += state->columns->all[state->starts[value] + i].formula;
    }
    return sum;
}

/* The part of a formula that all of an op's columns share. */
static uint64_t op_formula(const struct labelling *state, const struct op *op)
{
    uint64_t formula = hash_draw(hash_name(op->type->name), op->dim);
    formula = hash_bytes(&op->amount, sizeof op->amount, formula + op->centers);
    if (op->type->columns != COLUMNS_OF_LAYER) {
        /* A follower's first input counts column by column. */
        for (size_t side = op->type->columns == COLUMNS_FOLLOW; side < op->input_count; side++) {
            formula = hash_draw(formula, sum_formulas(state, op->inputs[side]));
        }
        return formula;
    }
    if (op->variable_count == 0 || (op->no_bias && sum_formulas(state, op->inputs[0]) == 0)) {
        return 0;
    }
    const struct graph_variable *variables = (const void *)state->graph->variables.data;
    const char *name = variables[state->variable].name;
    return hash_bytes(name, strcspn(name, "."), formula);
}

static uint64_t column_formula(const struct labelling *state, const struct op *op, uint64_t shared,
                               size_t column, size_t index)
{
    const struct column *all = state->columns->all;
    const struct column *left = all + state->starts[op->inputs[0]];
    const struct column *right = all + state->starts[op->inputs[1]];
    switch (op->type->columns) {
    case COLUMNS_OF_FEATURES:
    case COLUMNS_OF_PAIRS:
        return unmatched_of(state, column) != NULL ? 0 : hash_mix(label_of(state, column) + 1);
    case COLUMNS_JOINED: {
        size_t count = graph_columns(state->graph, op->inputs[0]);
        uint64_t formula = index < count ? left[index].formula : right[index - count].formula;
        return op->variable_count > 0 ? hash_mix(formula + 1) : formula;
    }
    case COLUMNS_ADDED:
        return left[index].formula + right[index].formula;
    case COLUMNS_MULTIPLIED:
        return left[index].formula == 0 || right[index].formula == 0
                   ? 0
                   : hash_mix(left[index].formula) + hash_mix(right[index].formula);
    case COLUMNS_FOLLOW: {
        uint64_t formula = left[op->first_column + index].formula;
        bool is_copy = op->input_count == 1 && !op->type->changes_rows;
        return is_copy || formula == 0 ? formula : hash_draw(shared, formula);
    }
    default:
        return shared;
    }
}

static void set_formulas(struct labelling *state, const struct op *op, size_t column)
{
    uint64_t shared = op_formula(state, op);
    for (size_t i = 0; i < op->columns; i++) {
        uint64_t formula = column_formula(state, op, shared, column + i, i);
        state->columns->all[column + i].formula = op->relu ? hash_draw(formula, 0) : formula;
    }
}

static void label_op(struct labelling *state, const struct op *op, size_t column)
{
    switch (op->type->columns) {
    case COLUMNS_OF_FEATURES:
        label_inputs(state, op, column);
        break;
    case COLUMNS_JOINED:
    case COLUMNS_ADDED:
    case COLUMNS_MULTIPLIED:
        label_copies(state, op, column);
        break;
    case COLUMNS_OF_PAIRS:
    case COLUMNS_PAIRS_SUMMED:
        label_products(state, op, column);
        break;
    case COLUMNS_FOLLOW:
        label_followers(state, op, column);
        break;
    case COLUMNS_MIXED:
        label_mixtures(state, op, column);
        break;
    case COLUMNS_OF_LAYER:
        break;
    }
    set_formulas(state, op, column);
    label_variables(state, op, column);
}

enum status columns_init(struct columns *columns, const struct graph *graph,
                         const struct input *inputs, struct error *err)
{
    struct labelling state = {.columns = columns, .graph = graph, .inputs = inputs};
    size_t count = 0;
    for (size_t value = 0; value < graph_op_count(graph); value++) {
        state.starts[value] = count;
        count += graph_columns(graph, value);
    }
    size_t variables = graph->variables.size / sizeof(struct graph_variable);
    *columns = (struct columns){.all = calloc(count + 1, sizeof *columns->all),
                                .variables = calloc(variables + 1, sizeof *columns->variables)};
    state.members = calloc(count + 1, sizeof *state.members);
    if (columns->all == NULL || columns->variables == NULL || state.members == NULL) {
        free(state.members);
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        state.members[i].parent = i;
    }
    for (size_t value = 0; value < graph_op_count(graph); value++) {
        const struct op *op = graph_op(graph, value);
        label_op(&state, op, state.starts[value]);
        if (op->type->is_loss) {
            columns->head_formulas[op->head] = columns->all[state.starts[value]].formula;
        }
    }
    ASSERT(state.variable == variables);
    for (size_t i = 0; i < count; i++) {
        columns->all[i].label = label_of(&state, i);
        columns->all[i].unmatched = unmatched_of(&state, i);
    }
    free(state.members);
    return STATUS_OK;
}

void columns_fini(struct columns *columns)
{
    free(columns->all);
    free(columns->variables);
    *columns = (struct columns){0};
}

/* Columns with one label keep their order. */
static int compare_columns(const void *left, const void *right)
{
    const struct column *a = *(const struct column *const *)left;
    const struct column *b = *(const struct column *const *)right;
    return a->label != b->label ? (a->label > b->label ? 1 : -1) : (a > b) - (a < b);
}

/* Those that no unmatched input accounts for, by label. Returns how many. */
static size_t sort_matched(const struct column *columns, size_t count, const struct column **out)
{
    size_t matched = 0;
    for (size_t i = 0; i < count; i++) {
        if (columns[i].unmatched == NULL) {
            out[matched++] = &columns[i];
        }
    }
    qsort((void *)out, matched, sizeof(const struct column *), compare_columns);
    return matched;
}

enum status columns_match(const struct column *old, size_t old_count, const struct column *now,
                          size_t count, size_t *places, struct error *err)
{
    const struct column **sorted = calloc(old_count + count + 1, sizeof(const struct column *));
    if (sorted == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t matched = sort_matched(old, old_count, sorted);
    bool fits = sort_matched(now, count, sorted + matched) == matched;
    for (size_t i = 0; i < count; i++) {
        places[i] = SIZE_MAX;
    }
    for (size_t i = 0; fits && i < matched; i++) {
        fits = sorted[i]->label == sorted[matched + i]->label;
        places[sorted[matched + i] - now] = (size_t)(sorted[i] - old);
    }
    free((void *)sorted);
    return fits ? STATUS_OK : STATUS_END;
}
