#include "trainer/model/setup.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/data/parse/field_options.h"

#include <stdlib.h>

enum {
    FREQUENCY_FADE_STEPS = 4096
};

/* A pretrained row that was lost would come back at the next load, and not before. */
static void limit_table(const struct setup *setup, size_t table, struct table_spec *spec)
{
    const struct job_table *limits = &setup->job->table;
    spec->precision = limits->precision;
    spec->admit_after = limits->admit_after > 1 ? limits->admit_after : 0;
    spec->ttl = limits->ttl;
    spec->max_rows = limits->max_rows;
    const struct pretrained_field *sources = setup->pretrained.fields;
    for (size_t i = 0; sources != NULL && i < setup->features->field_count; i++) {
        const struct feature_field *field = &setup->features->fields[i];
        if (sources[i].file != NULL && field->table == table && table_spec_loses_rows(spec)) {
            log_warning("table.ttl and table.max_rows do not apply to table '%s', which has the "
                        "pretrained rows of %s; a field with a dim of its own has its own table",
                        spec->name, field->name);
            spec->ttl = spec->max_rows = 0;
        }
    }
}

/* Adds up each step's share of an item. It forgets, so that in a job that goes on for months a new
 * item does not count as rare for long. */
static struct table_spec frequency_spec(const struct job_table *limits)
{
    return (struct table_spec){.dim = 1,
                               .fade_steps = FREQUENCY_FADE_STEPS,
                               .optimizer = {.type = OPTIMIZER_SGD, .lr = 1},
                               .ttl = limits->ttl,
                               .max_rows = limits->max_rows};
}

static enum status make_schema(struct setup *setup, struct error *err)
{
    const struct job *job = setup->job;
    const struct model_parameters *model = model_parameters(setup->model);
    struct parameters *parameters = &setup->parameters;
    parameters->sparse_tables = setup->features->table_count;
    parameters->dense_floats = model->dense_floats;
    struct table_spec *specs =
        calloc(2 * parameters->sparse_tables + COUNT_OF(parameters->dense), sizeof *specs);
    if (specs == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    parameters->schema = (struct schema){specs, parameters->sparse_tables + 1};
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        specs[t] = (struct table_spec){.dim = model->tables[t].width,
                                       .random_dim = model->tables[t].random_width,
                                       .init_range = model->tables[t].init_range,
                                       .seed = job->seed,
                                       .optimizer = job->train.sparse_optimizer};
        TEXT_COPY(specs[t].name, setup->features->tables[t].name);
        limit_table(setup, t, &specs[t]);
    }
    const struct feature_field *item = setup->features->item_field;
    if (item != NULL) {
        specs[item->table] = frequency_spec(&job->table);
        TEXT_COPY(specs[item->table].name, setup->features->tables[item->table].name);
    }
    specs[parameters->sparse_tables] = (struct table_spec){.name = "dense",
                                                           .dim = DENSE_BLOCK_FLOATS,
                                                           .dense = 1,
                                                           .optimizer = job->train.dense_optimizer};
    specs[parameters->sparse_tables + 1] =
        (struct table_spec){.name = "statistics",
                            .averaged = 1,
                            .dim = DENSE_BLOCK_FLOATS,
                            .dense = 1,
                            .optimizer = {.type = OPTIMIZER_SGD, .lr = STATISTIC_RATE}};
    for (size_t i = 0; i < model->variable_count; i++) {
        const struct model_variable *variable = &model->variables[i];
        TRY(dense_layout_add(&parameters->dense[variable->is_statistic], variable->name,
                             variable->offset, variable->rows * variable->columns, err));
    }
    parameters->schema.count += parameters->dense[1].blocks > 0;
    parameters->stored = parameters->schema;
    for (size_t t = 0; t < parameters->sparse_tables; t++) {
        schema_add_counts(&parameters->stored, t, job->table.admit_ids);
    }
    enum status status = schema_check(&parameters->stored, err);
    return status == STATUS_OK ? STATUS_OK : FAIL_WRAP(err, status, "%s", job->path);
}

enum status setup_init(struct setup *setup, const struct job *job, struct error *err)
{
    *setup = (struct setup){.job = job};
    TRY(features_create(job, &setup->features, err));
    TRY(field_options_check_histories(recipe_of(setup->features), err));
    TRY(model_create(job, setup->features, &setup->model, err));
    TRY(pretrained_init(&setup->pretrained, job, setup->features, err));
    const struct pretrained_field *sources = setup->pretrained.fields;
    for (size_t i = 0; sources != NULL && i < setup->features->field_count; i++) {
        if (sources[i].is_frozen) {
            TRY(model_freeze(setup->model, i, err));
        }
    }
    return make_schema(setup, err);
}

void setup_fini(struct setup *setup)
{
    pretrained_fini(&setup->pretrained);
    schema_fini(&setup->parameters.schema);
    for (size_t i = 0; i < COUNT_OF(setup->parameters.dense); i++) {
        dense_layout_fini(&setup->parameters.dense[i]);
    }
    model_destroy(setup->model);
    features_destroy(setup->features);
}

/* One thread cannot keep a GPU busy, but each takes memory on it. */
enum {
    WORKERS_PER_GPU = 4
};

size_t setup_threads(const struct setup *setup, size_t cores)
{
    const struct job_train *train = &setup->job->train;
    if (train->device == DEVICE_CPU) {
        return train->threads != 0 ? train->threads : MIN_OF(cores, JOB_THREADS_MAX);
    }
    size_t gpus = train->devices.count;
    size_t threads = train->threads != 0 ? train->threads : WORKERS_PER_GPU * gpus;
    return train->mode == TRAIN_SYNC ? gpus : MIN_OF(MAX_OF(threads, gpus), JOB_THREADS_MAX);
}

void setup_describe(const struct setup *setup, struct buffer *out)
{
    job_describe(setup->job, out);
    const struct model_parameters *model = model_parameters(setup->model);
    for (size_t i = 0; i < model->variable_count; i++) {
        /* The name may hold a column's, which must not end the key or the line. */
        char name[200];
        TEXT_COPY(name, model->variables[i].name);
        text_make_printable(name);
        for (char *equals = name; (equals = strchr(equals, '=')) != NULL;) {
            *equals = '?';
        }
        buffer_printf(out, VARIABLE_KEY_PREFIX "%s=%zux%zu\n", name, model->variables[i].rows,
                      model->variables[i].columns);
    }
}
