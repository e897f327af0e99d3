#include "trainer/model/row_scorer.h"

#include "trainer/data/input/record_reader.h"

#include <stdlib.h>

enum {
    BATCH_ROWS = 256
};

enum status row_scorer_create(const struct model_reader *reader, struct table *const *tables,
                              struct row_scorer **out, struct error *err)
{
    const struct setup *setup = &reader->setup;
    struct row_scorer *scorer = calloc(1, sizeof *scorer);
    if (scorer == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *scorer = (struct row_scorer){
        .reader = reader, .tables = tables, .batch = batch_create(setup->features, BATCH_ROWS)};
    struct layout_request request = {.job = setup->job, .features = setup->features};
    struct program_options options = {.places = 1, .batch_size = BATCH_ROWS};
    enum status status = scorer->batch == NULL
                             ? FAIL_NO_MEMORY(err)
                             : builder_init(&scorer->builder, &request, BATCH_ROWS, err);
    if (status == STATUS_OK) {
        status = program_compile(setup->job, setup->model, &options, &scorer->program, err);
    }
    if (status != STATUS_OK) {
        row_scorer_destroy(scorer);
        return status;
    }
    *out = scorer;
    return STATUS_OK;
}

void row_scorer_destroy(struct row_scorer *scorer)
{
    program_destroy(scorer->program);
    builder_fini(&scorer->builder);
    batch_destroy(scorer->batch);
    layout_destroy(scorer->layout);
    buffer_fini(&scorer->header);
    buffer_fini(&scorer->text);
    buffer_fini(&scorer->weights);
    free(scorer);
}

/* Copies a line, less its line end and any byte order mark, to where it has the parsers' padding.
 */
static enum status take_line(struct row_scorer *scorer, const char *line, struct error *err)
{
    static const char padding[CELLS_PADDING_BYTES];
    static const char mark[] = "\xef\xbb\xbf";
    if (line == NULL) {
        return FAIL(err, STATUS_INVALID, "it is NULL");
    }
    line += strncmp(line, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    size_t size = strlen(line);
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r')) {
        size--;
    }
    if (size > RECORD_BYTES_MAX) {
        return FAIL(err, STATUS_INVALID, "it is longer than the limit of %d bytes",
                    RECORD_BYTES_MAX);
    }
    buffer_clear(&scorer->text);
    buffer_append(&scorer->text, line, size);
    buffer_append(&scorer->text, padding, sizeof padding);
    scorer->text.size = size;
    return scorer->text.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* From a header, or else from data.columns and the first row. */
static enum status place_columns(struct row_scorer *scorer, const char *line, bool is_header,
                                 struct error *err)
{
    struct job job = scorer->reader->job;
    job.data.columns.count = is_header ? 0 : job.data.columns.count;
    job.data.format = FORMAT_AUTO; /* So that any delimiter will do. */
    struct layout_request request = {.job = &job, .features = scorer->reader->setup.features};
    layout_destroy(scorer->layout);
    if ((scorer->layout = layout_create(&request)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(take_line(scorer, line, err));
    struct bytes text = buffer_bytes(&scorer->text);
    layout_guess_delimiter(&request, text, &scorer->builder.cells, &scorer->layout->delimiter);
    return layout_place(&request, text, &scorer->builder.cells, scorer->layout, err);
}

static enum status place_slots(struct row_scorer *scorer, const char *first_row, struct error *err)
{
    const struct setup *setup = &scorer->reader->setup;
    struct layout_request request = {.job = setup->job, .features = setup->features};
    if (scorer->layout == NULL && (scorer->layout = layout_create(&request)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status = take_line(scorer, first_row, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "rows[0]");
    }
    layout_place_slots(&request, buffer_bytes(&scorer->text), scorer->layout);
    return STATUS_OK;
}

static enum status resolve_layout(struct row_scorer *scorer, const char *header,
                                  const char *first_row, struct error *err)
{
    if (scorer->builder.recipe->format != NULL) {
        return header == NULL
                   ? place_slots(scorer, first_row, err)
                   : FAIL(err, STATUS_INVALID, "this model's format has no header; pass NULL");
    }
    if (header == NULL && scorer->reader->job.data.columns.count == 0) {
        return FAIL(err, STATUS_INVALID, "this model needs a header that names the rows' columns");
    }
    struct bytes key = {header, header == NULL ? 0 : strlen(header) + 1};
    if (header != NULL && bytes_equal(key, buffer_bytes(&scorer->header))) {
        return STATUS_OK;
    }
    buffer_clear(&scorer->header);
    enum status status =
        place_columns(scorer, header != NULL ? header : first_row, header != NULL, err);
    if (status != STATUS_OK) {
        return header != NULL ? status : FAIL_WRAP(err, status, "rows[0]");
    }
    buffer_append(&scorer->header, key.data, key.size);
    return STATUS_OK;
}

static enum status score_batch(struct row_scorer *scorer, float *scores, struct error *err)
{
    const struct batch *batch = scorer->batch;
    const struct setup *setup = &scorer->reader->setup;
    const struct model_table *shapes = model_parameters(setup->model)->tables;
    size_t floats = 0;
    for (size_t t = 0; t < setup->features->table_count; t++) {
        floats += batch->tables[t].count * shapes[t].width;
    }
    buffer_clear(&scorer->weights);
    float *weights = buffer_extend(&scorer->weights, floats * sizeof *weights);
    if (weights == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    const float *rows[TABLES_MAX];
    for (size_t t = 0; t < setup->features->table_count; t++) {
        const struct batch_table *wanted = &batch->tables[t];
        table_read(scorer->tables[t], READ_SERVING,
                   &(struct rows){wanted->ids, weights, wanted->count});
        rows[t] = weights;
        weights += wanted->count * shapes[t].width;
    }
    struct program_input input = {batch, rows, scorer->reader->dense};
    struct program_output output;
    TRY(program_predict(scorer->program, 0, &input, &output, err));
    memcpy(scores, output.scores, batch->rows * sizeof *scores);
    return STATUS_OK;
}

enum status row_scorer_run(struct row_scorer *scorer, const char *header, const char *const *rows,
                           size_t count, float *scores, struct error *err)
{
    if (count != 0) {
        TRY(resolve_layout(scorer, header, rows[0], err));
    }
    for (size_t first = 0; first < count; first += BATCH_ROWS) {
        builder_start(&scorer->builder, scorer->batch);
        for (size_t i = first; i < MIN_OF(first + BATCH_ROWS, count); i++) {
            enum status status = take_line(scorer, rows[i], err);
            if (status == STATUS_OK) {
                status =
                    builder_add(&scorer->builder, scorer->layout, buffer_bytes(&scorer->text), err);
            }
            if (status != STATUS_OK) {
                return FAIL_WRAP(err, status, "rows[%zu]", i);
            }
        }
        TRY(builder_finish(&scorer->builder, err));
        TRY(score_batch(scorer, scores + first, err));
    }
    return STATUS_OK;
}
