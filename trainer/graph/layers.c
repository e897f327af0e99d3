#include "trainer/graph/layers.h"

#include "common/conf/spelling.h"
#include "trainer/data/parse/slot_routes.h"
#include "trainer/graph/blocks.h"

#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum {
    NAME_BYTES_MAX = 64
};

/* What a layer gives to its readers. */
struct output {
    size_t value;
    /* The size of its vectors, for `dot` and `fm`; 0 if they differ. An embedding has a vector for
     * each field, a concatenation has its inputs' vectors, and any other layer is one vector. */
    size_t dim;
    bool is_read;
};

struct expansion {
    struct graph *graph;
    const char **field_names;
    const struct conf_strings *item;
    const struct job_layer *linear; /* The latest of that type. */
    size_t done;                    /* Layers that have an output. */
    const char *names[JOB_LAYERS_MAX];
    struct output outputs[JOB_LAYERS_MAX];
};

/* Names that an input may have. */
struct choices {
    const char *const *names;
    size_t count;
    const char *what;
};

/* The search starts at `*index`, since lists tend to be in order. */
static enum status find(struct choices choices, const char *name, size_t *index, struct error *err)
{
    for (size_t i = 0; i < choices.count; i++) {
        size_t at = (*index + i) % choices.count;
        if (strcmp(choices.names[at], name) == 0) {
            *index = at;
            return STATUS_OK;
        }
    }
    if (choices.count == 0) {
        return FAIL(err, STATUS_INVALID, "reads '%.64s', but there is no %s", name, choices.what);
    }
    return FAIL(err, STATUS_INVALID, "no %s is called '%.64s'; %s", choices.what, name,
                spelling_advise(name, choices.names, choices.count).text);
}

/* Where one has the batch's rows and the other a field's entries, each entry gets its row's. */
static void match_rows(struct graph *graph, size_t *left, size_t *right)
{
    size_t left_entries = graph_op(graph, *left)->entries_of;
    size_t right_entries = graph_op(graph, *right)->entries_of;
    if (left_entries == 0 && right_entries != 0) {
        *left = graph_broadcast(graph, *left, right_entries - 1);
    } else if (left_entries != 0 && right_entries == 0) {
        *right = graph_broadcast(graph, *right, left_entries - 1);
    }
}

/* Joins `part` to `*whole` as a layer of this type joins its inputs. */
static void join(struct graph *graph, enum layer_type type, struct output *whole,
                 struct output part)
{
    bool is_sum = type == LAYER_ADD || type == LAYER_LINEAR;
    bool is_concat = !is_sum && type != LAYER_MULTIPLY;
    if (whole->value == NO_VALUE || (is_concat && graph_columns(graph, whole->value) == 0)) {
        *whole = part;
        return;
    }
    if (graph_columns(graph, part.value) > 0) {
        match_rows(graph, &whole->value, &part.value);
    }
    if (is_sum) {
        whole->value = graph_add(graph, whole->value, part.value);
    } else if (type == LAYER_MULTIPLY) {
        whole->value = graph_multiply(graph, whole->value, part.value);
    } else if (graph_columns(graph, part.value) > 0) {
        whole->value = graph_concat(graph, whole->value, part.value);
        whole->dim = whole->dim == part.dim ? part.dim : 0;
    }
}

/* One op for a run of neighbouring fields or dense columns. */
static struct output read_run(struct graph *graph, const struct job_layer *layer, size_t first,
                              size_t count)
{
    if (layer->type == LAYER_ENTRIES) {
        size_t value = graph_gather(graph, first);
        return (struct output){.value = value, .dim = graph_columns(graph, value)};
    }
    if (layer->type == LAYER_DENSE) {
        return (struct output){.value = graph_dense_run(graph, first, count)};
    }
    if (layer->type == LAYER_LINEAR) {
        return (struct output){.value = layer->units == 1 ? graph_shared_linear(graph, first, count)
                                                          : graph_linear(graph, first, count)};
    }
    const struct features *features = graph->features;
    struct output output = {.value = block_embeddings(graph, first, count)};
    for (size_t i = first; i < first + count; i++) {
        size_t dim = features->tables[features->fields[i].table].dim;
        output.dim = i == first || dim == output.dim ? dim : 0;
    }
    return output;
}

static enum status read_batch(const struct expansion *expansion, const struct job_layer *layer,
                              struct output *output, struct error *err)
{
    struct graph *graph = expansion->graph;
    const struct features *features = graph->features;
    enum layer_type type = (enum layer_type)layer->type;
    struct choices choices =
        type == LAYER_DENSE
            ? (struct choices){features->dense_names, features->dense_count, "dense column"}
            : (struct choices){expansion->field_names, features->field_count, "sparse field"};
    if (type == LAYER_ENTRIES && layer->inputs.count != 1) {
        return FAIL(err, STATUS_INVALID, "needs one field as its input");
    }
    size_t first = 0;
    size_t count = layer->inputs.count == 0 ? choices.count : 0;
    for (size_t i = 0; i < layer->inputs.count && graph->status == STATUS_OK; i++) {
        size_t index = first + count;
        TRY(find(choices, layer->inputs.items[i], &index, err));
        if (index != first + count) {
            if (count > 0) {
                join(graph, type, output, read_run(graph, layer, first, count));
            }
            first = index;
            count = 0;
        }
        count++;
    }
    join(graph, type, output, read_run(graph, layer, first, count));
    return STATUS_OK;
}

/* Whether its first input is of another kind than the rest, and is not joined to them. */
static bool has_lead_input(const struct job_layer *layer)
{
    return layer->type == LAYER_MIX || (layer->type == LAYER_ATTENTION && layer->inputs.count > 1);
}

static enum status read_layers(struct expansion *expansion, const struct job_layer *layer,
                               size_t *lead, struct output *output, struct error *err)
{
    struct graph *graph = expansion->graph;
    if (expansion->done == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the first layer must be embedding, entries, linear or dense");
    }
    if ((layer->type == LAYER_ADD || layer->type == LAYER_MULTIPLY || layer->type == LAYER_MIX) &&
        layer->inputs.count < 2) {
        return FAIL(err, STATUS_INVALID, "needs at least two inputs");
    }
    struct choices choices = {expansion->names, expansion->done, "earlier layer"};
    size_t index = expansion->done - 1;
    for (size_t i = 0; i < MAX_OF(layer->inputs.count, 1); i++) {
        if (layer->inputs.count > 0) {
            TRY(find(choices, layer->inputs.items[i], &index, err));
        }
        if (i == 0 && has_lead_input(layer)) {
            *lead = expansion->outputs[index].value;
        } else {
            join(graph, (enum layer_type)layer->type, output, expansion->outputs[index]);
        }
        expansion->outputs[index].is_read = true;
    }
    bool takes_vectors = layer->type == LAYER_DOT || layer->type == LAYER_FM;
    if (takes_vectors && output->dim == 0 && graph_columns(graph, output->value) > 0) {
        return FAIL(err, STATUS_INVALID,
                    "needs vectors of one size, but the dims of its fields or the widths of its "
                    "inputs differ");
    }
    if (layer->type == LAYER_FM && output->dim > 0 &&
        graph_columns(graph, output->value) == output->dim) {
        return FAIL(err, STATUS_INVALID, "reads one vector, so it has no pairs and is always 0");
    }
    return STATUS_OK;
}

static enum status check_layer(const struct expansion *expansion, const struct job_layer *layer,
                               struct error *err)
{
    size_t length = strlen(layer->name);
    if (length > NAME_BYTES_MAX || strspn(layer->name, NAME_CHARACTERS) < length) {
        return FAIL(err, STATUS_INVALID, "a name is at most %d letters, digits and '_'",
                    NAME_BYTES_MAX);
    }
    for (size_t i = 0; i < expansion->done; i++) {
        if (strcmp(expansion->names[i], layer->name) == 0) {
            return FAIL(err, STATUS_INVALID, "an earlier layer has this name");
        }
    }
    bool is_fc = layer->type == LAYER_FC;
    bool is_slice = layer->type == LAYER_SLICE;
    bool is_linear = layer->type == LAYER_LINEAR;
    const struct {
        bool is_wrong;
        const char *reason;
    } rules[] = {
        {is_fc && layer->units == 0, "an fc layer needs units"},
        {is_slice && layer->units == 0, "a slice needs units"},
        {is_linear && layer->units > 1,
         "a linear layer has a column for each label, or with units: 1 one for all"},
        {is_linear && expansion->linear != NULL && expansion->linear->units != layer->units,
         "linear layers share their weights, so give all of them the same units"},
        {!is_fc && ((!is_slice && !is_linear && layer->units > 0) ||
                    layer->activation != ACTIVATION_NONE || layer->init != INIT_UNIFORM),
         "units, activation and init belong to layers of type fc"},
        {!is_slice && layer->from > 0, "from belongs to layers of type slice"},
        {layer->type != LAYER_ATTENTION && layer->heads > 0,
         "heads belongs to layers of type attention"},
        {layer->type != LAYER_NORMALIZE && layer->length > 0,
         "length belongs to layers of type normalize"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i].is_wrong) {
            return FAIL(err, STATUS_INVALID, "%s", rules[i].reason);
        }
    }
    return STATUS_OK;
}

static size_t fully_connected(struct graph *graph, const struct job_layer *layer, size_t input)
{
    struct graph_layer affine = {.name = layer->name,
                                 .columns = layer->units,
                                 .relu = layer->activation == ACTIVATION_RELU,
                                 .starts_at_zero = layer->init == INIT_ZEROS,
                                 .batch_norm = layer->batch_norm};
    size_t value = graph_affine(graph, input, &affine);
    return layer->activation == ACTIVATION_SIGMOID ? graph_sigmoid(graph, value) : value;
}

static size_t add_positions(struct graph *graph, const char *name, size_t input)
{
    const struct op *entries = graph_op(graph, input);
    if (entries->entries_of == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "its input must have a row for each entry of a field");
        return input;
    }
    return graph_add(graph, input,
                     graph_positions(graph, entries->entries_of - 1, entries->columns, name));
}

/* What the layer computes from its joined inputs. */
static size_t transform(struct graph *graph, const struct job_layer *layer, size_t lead,
                        struct output input)
{
    size_t value = input.value;
    const struct op *op = graph_op(graph, value);
    switch ((enum layer_type)layer->type) {
    case LAYER_FC:
        return fully_connected(graph, layer, value);
    case LAYER_DOT:
        return graph_dots(graph, value, MAX_OF(input.dim, 1));
    case LAYER_FM:
        return graph_pairs(graph, value, MAX_OF(input.dim, 1));
    case LAYER_SLICE:
        return graph_slice(graph, value, layer->from, layer->units);
    case LAYER_SOFTMAX:
        return op->entries_of != 0 && op->columns == 1 ? graph_segment_softmax(graph, value)
                                                       : graph_softmax(graph, value);
    case LAYER_MIX:
        match_rows(graph, &value, &lead);
        return graph_mix(graph, value, lead);
    case LAYER_LAYER_NORM:
        return graph_layer_norm(graph, value);
    case LAYER_NORMALIZE:
        return graph_normalize(graph, value, layer->length > 0 ? (float)layer->length : 1);
    case LAYER_POSITIONS:
        return add_positions(graph, layer->name, value);
    case LAYER_ATTENTION:
        return block_attention(graph, lead == NO_VALUE ? value : lead, value,
                               MAX_OF(layer->heads, 1), layer->name);
    case LAYER_SUM:
        return graph_segment_sum(graph, value);
    case LAYER_LAST:
        return graph_segment_last(graph, value);
    default:
        return value;
    }
}

static enum status add_layer(struct expansion *expansion, const struct job_layer *layer,
                             struct error *err)
{
    struct graph *graph = expansion->graph;
    TRY(check_layer(expansion, layer, err));
    if (layer->type == LAYER_LINEAR) {
        expansion->linear = layer;
    }
    struct output input = {.value = NO_VALUE};
    size_t lead = NO_VALUE;
    if (layer->type == LAYER_EMBEDDING || layer->type == LAYER_ENTRIES ||
        layer->type == LAYER_LINEAR || layer->type == LAYER_DENSE) {
        TRY(read_batch(expansion, layer, &input, err));
    } else {
        TRY(read_layers(expansion, layer, &lead, &input, err));
    }
    size_t value = transform(graph, layer, lead, input);
    if (layer->batch_norm && layer->type != LAYER_FC) {
        value = graph_norm(graph, value, layer->name, false);
    }
    value = graph_dropout(graph, value, (float)layer->dropout);
    graph_name(graph, value, layer->name);
    if (graph->status != STATUS_OK) {
        *err = graph->error;
        return graph->status;
    }
    bool keeps_vectors = layer->type == LAYER_EMBEDDING || layer->type == LAYER_CONCAT;
    expansion->names[expansion->done] = layer->name;
    expansion->outputs[expansion->done++] = (struct output){
        .value = value, .dim = keeps_vectors ? input.dim : graph_columns(graph, value)};
    return STATUS_OK;
}

static unsigned dense_tells_of(const struct conf_strings *item, const char *column)
{
    for (size_t i = 0; i < item->count; i++) {
        if (routes_is_named(column, item->items[i])) {
            return TELLS_OF_ITEM;
        }
    }
    return TELLS_OF_QUERY;
}

/* An input of `value` that tells of `side`, or NULL. */
static const char *find_input(const struct expansion *expansion, size_t value, unsigned side)
{
    const struct features *features = expansion->graph->features;
    bool is_needed[GRAPH_OPS_MAX];
    graph_find_needed(expansion->graph, value, is_needed);
    for (size_t index = 0; index <= value; index++) {
        const struct op *op = graph_op(expansion->graph, index);
        for (size_t i = 0; is_needed[index] && i < op->field_count; i++) {
            const struct feature_field *field = &features->fields[op->first_field + i];
            if ((field->tells_of & side) != 0) {
                return field->name;
            }
        }
        for (size_t i = 0; is_needed[index] && i < op->dense_count; i++) {
            const char *column = features->dense_names[op->first_dense + i];
            if (dense_tells_of(expansion->item, column) == side) {
                return column;
            }
        }
    }
    return NULL;
}

/* A tower that read the other's inputs would train well, and find nothing in a search. */
static enum status check_tower(const struct expansion *expansion, const char *name, size_t value,
                               struct error *err)
{
    bool is_item = strcmp(name, "item") == 0;
    const char *input = find_input(expansion, value, is_item ? TELLS_OF_QUERY : TELLS_OF_ITEM);
    if (input == NULL) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID, "it depends on '%.200s', %s", input,
                is_item ? "which is not in model.item; list it there if it describes the item"
                        : "which tells of the item, so the query would know its answer; name the "
                          "query's own inputs in its first layers");
}

/* Once all layers are there. */
static enum status check_use(const struct expansion *expansion, size_t index, struct error *err)
{
    const struct output *output = &expansion->outputs[index];
    const struct op *op = graph_op(expansion->graph, output->value);
    size_t labels = expansion->graph->features->label_count;
    const char *name = expansion->names[index];
    bool is_end = labels > 0 ? index + 1 == expansion->done
                             : strcmp(name, "query") == 0 || strcmp(name, "item") == 0;
    if (!is_end && !output->is_read) {
        return FAIL(err, STATUS_INVALID, "no later layer has it among its inputs%s",
                    labels > 0 ? "" : ", and the towers are those called query and item");
    }
    if (is_end && op->entries_of != 0) {
        return FAIL(err, STATUS_INVALID,
                    "has a row for each entry; pool them with a layer of type sum or last");
    }
    if (is_end && labels > 0 && op->columns != labels) {
        return FAIL(err, STATUS_INVALID,
                    "the last layer must have one column%s, not %zu; end with {name: output, type: "
                    "fc, units: %zu}",
                    labels > 1 ? " for each label" : "", op->columns, labels);
    }
    if (is_end && labels == 0) {
        TRY(check_tower(expansion, name, output->value, err));
    }
    return STATUS_OK;
}

static enum status blame(const struct job *job, size_t index, enum status status, struct error *err)
{
    const struct conf_record *record = &job->model.layers.items[index];
    const char *name = ((const struct job_layer *)record->values)->name;
    return strcmp(job_origin(job, "model.layers"), "--set") == 0
               ? FAIL_WRAP(err, status, "--set: layer '%.64s'", name)
               : FAIL_WRAP(err, status, "%s:%zu: layer '%.64s'", job->path, record->line, name);
}

static enum status expand(const struct job *job, struct expansion *expansion, struct error *err)
{
    const struct conf_records *layers = &job->model.layers;
    for (size_t i = 0; i < layers->count; i++) {
        enum status status = add_layer(expansion, layers->items[i].values, err);
        if (status != STATUS_OK) {
            return blame(job, i, status, err);
        }
    }
    for (size_t i = 0; i < layers->count; i++) {
        if (check_use(expansion, i, err) != STATUS_OK) {
            return blame(job, i, STATUS_INVALID, err);
        }
    }
    /* The last op must be the logit, though a concatenation with nothing adds no op. */
    size_t logit = expansion->outputs[layers->count - 1].value;
    if (logit + 1 != graph_op_count(expansion->graph)) {
        graph_concat(expansion->graph, logit, graph_dense_run(expansion->graph, 0, 0));
    }
    return STATUS_OK;
}

enum status layers_expand(const struct job *job, struct graph *graph, struct error *err)
{
    const struct features *features = graph->features;
    struct expansion expansion = {.graph = graph,
                                  .item = &job->model.item,
                                  .field_names =
                                      memory_aligned(features->field_count, sizeof(char *))};
    if (expansion.field_names == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < features->field_count; i++) {
        expansion.field_names[i] = features->fields[i].name;
    }
    enum status status = expand(job, &expansion, err);
    free((void *)expansion.field_names);
    return status;
}
