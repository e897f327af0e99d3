#include "trainer/model/row_scorer.h"

#include "common/table/table.h"

#include <stdlib.h>

enum {
    /* A batch ends early with so many, since crosses of short lists can make it huge. */
    BATCH_ENTRIES_ENOUGH = 1 << 18
};

enum status row_scorer_init(struct row_scorer *scorer, const struct setup *setup, const char *layer,
                            struct error *err)
{
    *scorer = (struct row_scorer){.setup = setup,
                                  .batch = batch_create(setup->features, ROW_SCORER_BATCH_ROWS)};
    if (scorer->batch == NULL || (layer != NULL && (scorer->layer = strdup(layer)) == NULL)) {
        return FAIL_NO_MEMORY(err);
    }
    if (layer != NULL) {
        TRY(named_output_init(&scorer->output, setup, layer, err));
    }
    struct layout_request request = {.job = setup->job, .features = setup->features};
    TRY(builder_init(&scorer->builder, &request, ROW_SCORER_BATCH_ROWS, err));
    TRY(unseen_init(&scorer->unseen, setup->features, err));
    struct program_options options = {
        .places = 1, .batch_size = ROW_SCORER_BATCH_ROWS, .output = scorer->layer};
    return program_compile(setup->job, setup->model, &options, &scorer->program, err);
}

void row_scorer_fini(struct row_scorer *scorer)
{
    program_destroy(scorer->program);
    named_output_fini(&scorer->output);
    free(scorer->layer);
    unseen_fini(&scorer->unseen);
    builder_fini(&scorer->builder);
    batch_destroy(scorer->batch);
    buffer_fini(&scorer->record);
    buffer_fini(&scorer->rows);
    *scorer = (struct row_scorer){0};
}

enum status row_source_add(struct row_source source, struct builder *builder, struct buffer *room,
                           struct error *err)
{
    const struct layout *layout;
    struct bytes record;
    TRY(source.next(source.context, &layout, &record, err));
    TRY(cells_copy_padded(room, record, err));
    return builder_add(builder, layout, buffer_bytes(room), err);
}

/* STATUS_END if the source has ended. */
static enum status fill_batch(struct row_scorer *scorer, size_t first_row, struct row_source source,
                              struct row_sink sink, struct error *err)
{
    builder_start(&scorer->builder, scorer->batch);
    for (size_t row = first_row; row < first_row + ROW_SCORER_BATCH_ROWS &&
                                 scorer->builder.entries.in_batch < BATCH_ENTRIES_ENOUGH;
         row++) {
        enum status status = row_source_add(source, &scorer->builder, &scorer->record, err);
        if (status == STATUS_INVALID && sink.reject == NULL) {
            return FAIL_WRAP(err, status, "rows[%zu]", row);
        }
        if (status == STATUS_INVALID) {
            sink.reject(sink.context, row, err);
            status = builder_add_skipped(&scorer->builder, err);
        }
        TRY(status);
    }
    return STATUS_OK;
}

static enum status predict(struct row_scorer *scorer, const struct model_weights *weights,
                           struct program_output *output, struct error *err)
{
    const struct batch *batch = scorer->batch;
    size_t table_count = scorer->setup->features->table_count;
    const struct model_table *shapes = model_parameters(scorer->setup->model)->tables;
    size_t floats = 0;
    for (size_t t = 0; t < table_count; t++) {
        floats += batch->tables[t].count * shapes[t].width;
    }
    buffer_clear(&scorer->rows);
    float *space = buffer_extend(&scorer->rows, floats * sizeof *space);
    if (space == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct rows rows[TABLES_MAX];
    const float *values[TABLES_MAX];
    for (size_t t = 0; t < table_count; t++) {
        rows[t] = (struct rows){batch->tables[t].ids, space, batch->tables[t].count};
        values[t] = space;
        space += rows[t].count * shapes[t].width;
    }
    TRY(weights->read(weights->context, rows, err));
    TRY(unseen_start(&scorer->unseen, batch, err));
    for (size_t t = 0; t < table_count; t++) {
        unseen_take_marks(&rows[t], shapes[t].width, unseen_states(&scorer->unseen, t));
    }
    unseen_add(&scorer->unseen, batch);
    struct program_input input = {.batch = batch, .rows = values, .dense = weights->dense};
    return program_predict(scorer->program, 0, &input, output, err);
}

enum status row_scorer_run(struct row_scorer *scorer, const struct model_weights *weights,
                           struct row_source source, struct row_sink sink, struct error *err)
{
    memset(scorer->unseen.fields, 0,
           scorer->setup->features->field_count * sizeof *scorer->unseen.fields);
    enum status status = STATUS_OK;
    for (size_t first_row = 0; status == STATUS_OK; first_row += scorer->batch->rows) {
        status = fill_batch(scorer, first_row, source, sink, err);
        if ((status != STATUS_OK && status != STATUS_END) || scorer->batch->rows == 0) {
            break;
        }
        TRY(builder_finish(&scorer->builder, err));
        struct program_output output;
        TRY(predict(scorer, weights, &output, err));
        TRY(sink.take(sink.context, first_row, scorer->batch, &output, err));
    }
    return status == STATUS_END ? STATUS_OK : status;
}
