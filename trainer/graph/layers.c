#include "trainer/graph/layers.h"

#include "common/conf/spelling.h"

#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NO_VALUE SIZE_MAX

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
    size_t done; /* Layers that have an output. */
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

/* Joins `part` to `*whole` as a layer of this type joins its inputs. */
static void join(struct graph *graph, enum layer_type type, struct output *whole,
                 struct output part)
{
    bool is_sum = type == LAYER_ADD || type == LAYER_LINEAR;
    bool is_concat = !is_sum && type != LAYER_MULTIPLY;
    if (whole->value == NO_VALUE || (is_concat && graph_columns(graph, whole->value) == 0)) {
        *whole = part;
    } else if (is_sum) {
        whole->value = graph_add(graph, whole->value, part.value);
    } else if (type == LAYER_MULTIPLY) {
        whole->value = graph_multiply(graph, whole->value, part.value);
    } else if (graph_columns(graph, part.value) > 0) {
        whole->value = graph_concat(graph, whole->value, part.value);
        whole->dim = whole->dim == part.dim ? part.dim : 0;
    }
}

/* One op for a run of neighbouring fields or dense columns. */
static struct output read_run(struct graph *graph, enum layer_type type, size_t first, size_t count)
{
    if (type != LAYER_EMBEDDING) {
        return (struct output){.value = type == LAYER_DENSE ? graph_dense_run(graph, first, count)
                                                            : graph_linear(graph, first, count)};
    }
    const struct features *features = graph->features;
    struct output output = {.value = graph_embed(graph, first, count)};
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
    size_t first = 0;
    size_t count = layer->inputs.count == 0 ? choices.count : 0;
    for (size_t i = 0; i < layer->inputs.count && graph->status == STATUS_OK; i++) {
        size_t index = first + count;
        TRY(find(choices, layer->inputs.items[i], &index, err));
        if (index != first + count) {
            if (count > 0) {
                join(graph, type, output, read_run(graph, type, first, count));
            }
            first = index;
            count = 0;
        }
        count++;
    }
    join(graph, type, output, read_run(graph, type, first, count));
    return STATUS_OK;
}

static enum status read_layers(struct expansion *expansion, const struct job_layer *layer,
                               struct output *output, struct error *err)
{
    struct graph *graph = expansion->graph;
    if (expansion->done == 0) {
        return FAIL(err, STATUS_INVALID, "the first layer must be embedding, linear or dense");
    }
    if ((layer->type == LAYER_ADD || layer->type == LAYER_MULTIPLY) && layer->inputs.count < 2) {
        return FAIL(err, STATUS_INVALID, "needs at least two inputs");
    }
    struct choices choices = {expansion->names, expansion->done, "earlier layer"};
    size_t index = expansion->done - 1;
    for (size_t i = 0; i < MAX_OF(layer->inputs.count, 1); i++) {
        if (layer->inputs.count > 0) {
            TRY(find(choices, layer->inputs.items[i], &index, err));
        }
        join(graph, (enum layer_type)layer->type, output, expansion->outputs[index]);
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
    if (layer->type == LAYER_FC) {
        return layer->units > 0 ? STATUS_OK : FAIL(err, STATUS_INVALID, "an fc layer needs units");
    }
    if (layer->units > 0 || layer->activation != ACTIVATION_NONE || layer->init != INIT_UNIFORM) {
        return FAIL(err, STATUS_INVALID, "units, activation and init belong to layers of type fc");
    }
    return STATUS_OK;
}

/* What the layer computes from its joined inputs. */
static size_t transform(struct graph *graph, const struct job_layer *layer, struct output input)
{
    if (layer->type == LAYER_FC) {
        struct graph_layer affine = {.name = layer->name,
                                     .columns = layer->units,
                                     .relu = layer->activation == ACTIVATION_RELU,
                                     .starts_at_zero = layer->init == INIT_ZEROS,
                                     .batch_norm = layer->batch_norm};
        return graph_affine(graph, input.value, &affine);
    }
    size_t value = input.value;
    if (layer->type == LAYER_DOT) {
        value = graph_dots(graph, value, MAX_OF(input.dim, 1));
    } else if (layer->type == LAYER_FM) {
        value = graph_pairs(graph, value, MAX_OF(input.dim, 1));
    }
    return layer->batch_norm ? graph_norm(graph, value, layer->name, false) : value;
}

static enum status add_layer(struct expansion *expansion, const struct job_layer *layer,
                             struct error *err)
{
    struct graph *graph = expansion->graph;
    TRY(check_layer(expansion, layer, err));
    struct output input = {.value = NO_VALUE};
    TRY(layer->type == LAYER_EMBEDDING || layer->type == LAYER_LINEAR || layer->type == LAYER_DENSE
            ? read_batch(expansion, layer, &input, err)
            : read_layers(expansion, layer, &input, err));
    size_t value = graph_dropout(graph, transform(graph, layer, input), (float)layer->dropout);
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

/* Once all layers are there. */
static enum status check_use(const struct expansion *expansion, size_t index, struct error *err)
{
    const struct output *output = &expansion->outputs[index];
    size_t columns = graph_columns(expansion->graph, output->value);
    if (index + 1 < expansion->done && !output->is_read) {
        return FAIL(err, STATUS_INVALID, "no later layer has it among its inputs");
    }
    if (index + 1 == expansion->done && columns != 1) {
        return FAIL(err, STATUS_INVALID,
                    "the last layer must have one column, not %zu; end with {name: output, type: "
                    "fc, units: 1}",
                    columns);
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
    struct expansion expansion = {
        .graph = graph, .field_names = memory_aligned(features->field_count, sizeof(char *))};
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
