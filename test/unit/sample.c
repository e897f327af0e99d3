#include "test/unit/sample.h"

#include "common/base/hash.h"
#include "test/unit/unit.h"

#include <math.h>
#include <stdlib.h>

static const char *const names[SAMPLE_DENSE_MAX] = {"a", "b", "c", "d", "e", "f", "g",
                                                    "h", "i", "j", "k", "l", "m", "n",
                                                    "o", "p", "q", "r", "s", "t"};

static uint32_t draw_below(struct sample *sample, uint32_t limit)
{
    return hash_draw(1, sample->draws++) % limit;
}

static void draw_floats(struct sample *sample, float *values, size_t count, float range)
{
    for (size_t i = 0; i < count; i++) {
        values[i] = range * hash_signed_unit(hash_draw(1, sample->draws++));
    }
}

static void fill_field(struct sample *sample, size_t field, const struct sample_shape *shape)
{
    for (size_t row = 0; row < shape->rows; row++) {
        sample->offsets[field][row + 1] = sample->offsets[field][row] + draw_below(sample, 4);
    }
    for (size_t entry = 0; entry < SAMPLE_ENTRIES_MAX; entry++) {
        sample->slots[field][entry] = draw_below(sample, SAMPLE_IDS);
    }
    draw_floats(sample, sample->values[field], SAMPLE_ENTRIES_MAX, 1.5F);
    sample->fields[field] = (struct batch_field){
        .offsets = shape->ragged && field % 2 == 0 ? sample->offsets[field] : NULL,
        .slots = sample->slots[field],
        .values = shape->ragged && field % 4 < 2 ? sample->values[field] : NULL};
}

struct sample *sample_create(const struct sample_shape *shape)
{
    static const uint64_t ids[SAMPLE_IDS] = {0, 1, 2, 3, 4, 5, 6};
    struct sample *sample = calloc(1, sizeof *sample);
    ASSERT(sample != NULL);
    sample->job.train.build_strategy = (struct job_build_strategy){
        .fuse_ops = true, .reuse_buffers = true, .fuse_all_reduce = true};
    sample->job.train.mode = TRAIN_SYNC;
    size_t tables = 0;
    for (; tables < SAMPLE_TABLES_MAX && shape->dims[tables] > 0; tables++) {
        sample->feature_tables[tables] =
            (struct feature_table){.name = names[tables], .dim = shape->dims[tables]};
        sample->tables[tables] = (struct batch_table){ids, SAMPLE_IDS};
    }
    for (size_t field = 0; field < shape->fields; field++) {
        ASSERT(tables > 0);
        sample->feature_fields[field] =
            (struct feature_field){.name = names[field], .table = field % tables, .max_length = 3};
        fill_field(sample, field, shape);
    }
    for (size_t row = 0; row < shape->rows; row++) {
        sample->labels[row] = (float)draw_below(sample, 2);
        sample->weights[row] = (float)draw_below(sample, 4) / 2;
    }
    draw_floats(sample, sample->columns, shape->rows * shape->dense, 1);
    sample->heads[0] = (struct feature_label){.name = "label", .weight = 1, .scale = 1};
    sample->features = (struct features){.dense_names = names,
                                         .dense_count = shape->dense,
                                         .fields = sample->feature_fields,
                                         .field_count = shape->fields,
                                         .tables = sample->feature_tables,
                                         .table_count = tables,
                                         .labels = sample->heads,
                                         .label_count = 1};
    sample->batch = (struct batch){.rows = shape->rows,
                                   .labels = sample->labels,
                                   .weights = shape->ragged ? sample->weights : NULL,
                                   .dense = shape->dense > 0 ? sample->columns : NULL,
                                   .fields = sample->fields,
                                   .tables = sample->tables};
    return sample;
}

void sample_destroy(struct sample *sample)
{
    program_destroy(sample->program);
    model_destroy(sample->model);
    for (size_t table = 0; table < SAMPLE_TABLES_MAX; table++) {
        free(sample->rows[table]);
    }
    free(sample->dense);
    free(sample);
}

void sample_choose(struct sample *sample, enum model_type type, const uint64_t *hidden)
{
    static const uint64_t bottom[] = {5};
    sample->job.model = (struct job_model){.type = type,
                                           .label_scale = 1,
                                           .hidden.items = (uint64_t *)hidden,
                                           .bottom_hidden = {(uint64_t *)bottom, 1},
                                           .cross_layers = 2,
                                           .experts = 3,
                                           .blocks = 1,
                                           .heads = 1,
                                           .temperature = 2};
    while (hidden[sample->job.model.hidden.count] > 0) {
        sample->job.model.hidden.count++;
    }
}

void sample_add_labels(struct sample *sample)
{
    sample->features.label_count = SAMPLE_LABELS_MAX;
    sample->heads[1] =
        (struct feature_label){.name = "time", .regression = true, .weight = 0.3, .scale = 1};
    sample->heads[2] = (struct feature_label){.name = "sale", .weight = 2, .scale = 1};
    for (size_t row = 0; row < sample->batch.rows; row++) {
        float *labels = sample->labels + row * SAMPLE_LABELS_MAX;
        labels[0] = (float)draw_below(sample, 2);
        draw_floats(sample, &labels[1], 1, 1);
        labels[2] = labels[0] == 1 ? (float)draw_below(sample, 2) : NAN;
    }
}

void sample_add_items(struct sample *sample)
{
    struct features *features = &sample->features;
    size_t field = features->field_count;
    size_t table = features->table_count++;
    sample->feature_tables[table] = (struct feature_table){"counts", 1, .is_count = true};
    sample->feature_fields[field] = (struct feature_field){.name = "counts", .table = table};
    sample->tables[table] = sample->tables[0];
    sample->fields[field] = (struct batch_field){.slots = sample->slots[1]};
    features->item_field = &sample->feature_fields[field];
    features->label_count = 0;
    sample->batch.labels = NULL;
    sample->job.train.batch_size = sample->batch.rows;
    sample->job.model.dim = sample->feature_tables[0].dim;
    sample->job.model.query = (struct conf_strings){.items = (const char **)names, .count = 1};
    sample->job.model.item = (struct conf_strings){.items = (const char **)names + 1, .count = 1};
}

/* Exactly as large as asked, so that a sanitizer sees a read past the end. */
static float *draw_parameters(struct sample *sample, size_t count)
{
    float *values = malloc(MAX_OF(count, 1) * sizeof *values);
    ASSERT(values != NULL);
    draw_floats(sample, values, count, 0.3F);
    return values;
}

void sample_compile(struct sample *sample, struct graph *graph)
{
    struct error err;
    sample->heads[0].regression = sample->job.model.task == TASK_REGRESSION;
    if (graph == NULL) {
        ASSERT_OK(model_create(&sample->job, &sample->features, &sample->model, &err));
    } else {
        ASSERT_OK(model_from_graph(graph, &sample->model, &err));
    }
    struct program_options options = {.places = sample->job.train.device == DEVICE_CPU ? 2 : 1,
                                      .batch_size = sample->batch.rows};
    ASSERT_OK(program_compile(&sample->job, sample->model, &options, &sample->program, &err));
    const struct model_parameters *parameters = model_parameters(sample->model);
    for (size_t table = 0; table < sample->features.table_count; table++) {
        sample->rows[table] = draw_parameters(sample, SAMPLE_IDS * parameters->tables[table].width);
    }
    sample->dense = draw_parameters(sample, parameters->dense_floats);
    for (size_t i = parameters->trained_floats; i < parameters->dense_floats; i++) {
        sample->dense[i] += 1; /* Some of them are variances. */
    }
    sample->input =
        (struct program_input){&sample->batch, (const float *const *)sample->rows, sample->dense};
}

enum status train_at_once(struct compiled_program *program, size_t place,
                          const struct program_input *input, struct program_output *output,
                          struct error *err)
{
    TRY(program_start_training(program, place, input, err));
    return program_finish(program, place, output, err);
}

struct program_output sample_train(struct sample *sample)
{
    struct error err;
    struct program_output output;
    ASSERT_OK(train_at_once(sample->program, 0, &sample->input, &output, &err));
    return output;
}

struct program_output sample_predict(struct sample *sample)
{
    struct error err;
    struct program_output output;
    ASSERT_OK(program_predict(sample->program, 0, &sample->input, &output, &err));
    return output;
}

const struct model_variable *sample_variable(const struct model *model, const char *name)
{
    const struct model_parameters *parameters = model_parameters(model);
    for (size_t i = 0; i < parameters->variable_count; i++) {
        if (strcmp(parameters->variables[i].name, name) == 0) {
            return &parameters->variables[i];
        }
    }
    ck_abort_msg("no variable is called %s", name);
    abort();
}
