/* libsherd: a model's calls that take their rows as an Arrow C stream. Declared in sherd.h. */
#include "common/base/text.h"
#include "common/library/sherd_status.h"
#include "trainer/model/arrow_source.h"
#include "trainer/model/onnx_feed.h"
#include "trainer/model/sherd_model.h"

#include <math.h>
#include <stdlib.h>

/* The caller's array. */
struct matrix {
    const char *layer; /* NULL for scores. */
    float *values;     /* [rows][columns] */
    size_t rows, columns;
    size_t filled;
    struct sherd_run *run;
};

static enum status fail_count(const struct matrix *matrix, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "count is %zu, but the stream has another number of rows",
                matrix->rows);
}

static enum status copy_rows(void *context, size_t first_row, const struct batch *batch,
                             const struct program_output *output, struct error *err)
{
    struct matrix *matrix = context;
    matrix->filled = first_row + batch->rows;
    if (matrix->filled > matrix->rows) {
        return fail_count(matrix, err);
    }
    float *values = matrix->values + first_row * matrix->columns;
    memcpy(values, matrix->layer == NULL ? output->scores : output->vectors,
           batch->rows * matrix->columns * sizeof(float));
    for (size_t row = 0; matrix->run->skipped_rows > 0 && row < batch->rows; row++) {
        for (size_t i = 0; batch_row_is_skipped(batch, row) && i < matrix->columns; i++) {
            values[row * matrix->columns + i] = NAN;
        }
    }
    return STATUS_OK;
}

static void skip_row(void *context, size_t row, const struct error *cause)
{
    struct sherd_run *run = ((struct matrix *)context)->run;
    if (run->skipped_rows++ == 0) {
        struct error placed = *cause;
        sherd_report(FAIL_WRAP(&placed, STATUS_INVALID, "rows[%zu]", row), &placed,
                     &run->first_skipped);
    }
}

static bool skips_rows(const sherd_model *model, enum sherd_on_error on_error)
{
    struct bytes stored = {0};
    settings_find(sherd_model_reader(model)->manifest.settings, "data.on_error", &stored);
    return on_error == SHERD_AS_TRAINED ? bytes_equal(stored, text_bytes("skip"))
                                        : on_error == SHERD_SKIP;
}

static enum status open_source(struct arrow_source *source, const sherd_model *model,
                               const char *layer, struct ArrowArrayStream *stream,
                               struct error *err)
{
    if (model == NULL || stream == NULL || stream->release == NULL) {
        return FAIL(err, STATUS_INVALID, "model and stream must not be NULL, nor released");
    }
    return arrow_source_open(source, &sherd_model_reader(model)->setup, layer, stream, err);
}

/* Ends a call. A stream that cannot be read on is a wrong argument. */
static enum sherd_status finish(struct arrow_source *source, struct ArrowArrayStream *stream,
                                enum status status, const struct error *cause,
                                struct sherd_error *err)
{
    arrow_source_close(source);
    if (stream != NULL) {
        ARROW_RELEASE(stream);
    }
    return sherd_report(status == STATUS_CORRUPT ? STATUS_INVALID : status, cause, err);
}

static enum status fill(sherd_model *model, struct arrow_source *source, struct matrix *matrix,
                        struct error *err)
{
    if (matrix->values == NULL && matrix->rows > 0) {
        return FAIL(err, STATUS_INVALID, "values must not be NULL");
    }
    matrix->columns =
        matrix->layer == NULL ? MAX_OF(sherd_model_label_count(model), 1) : source->output.columns;
    struct sherd_run *run = matrix->run;
    *run = (struct sherd_run){.on_error = run->on_error, .fields = run->fields};
    struct row_sink sink = {matrix, copy_rows, skips_rows(model, run->on_error) ? skip_row : NULL};
    TRY(sherd_model_run_layer(model, matrix->layer, arrow_source_rows(source), sink, run->fields,
                              err));
    return matrix->filled == matrix->rows ? STATUS_OK : fail_count(matrix, err);
}

enum sherd_status sherd_model_run_arrow(sherd_model *model, const char *layer,
                                        struct ArrowArrayStream *stream, size_t count,
                                        float *values, struct sherd_run *run,
                                        struct sherd_error *err)
{
    struct error cause;
    struct arrow_source source = {0};
    enum status status = open_source(&source, model, layer, stream, &cause);
    if (status == STATUS_OK) {
        struct sherd_run strict = {.on_error = SHERD_FAIL};
        struct matrix matrix = {
            .layer = layer, .values = values, .rows = count, .run = run != NULL ? run : &strict};
        status = fill(model, &source, &matrix, &cause);
    }
    return finish(&source, stream, status, &cause, err);
}

static enum status make_inputs(const sherd_model *model, const char *layer,
                               struct arrow_source *source, struct sherd_tensor **tensors,
                               size_t *count, struct error *err)
{
    if (tensors == NULL || count == NULL) {
        return FAIL(err, STATUS_INVALID, "tensors and count must not be NULL");
    }
    const struct setup *setup = &sherd_model_reader(model)->setup;
    struct buffer made = {0};
    enum status status = onnx_feed_make(setup, layer, arrow_source_rows(source), &made, err);
    if (status != STATUS_OK) {
        sherd_tensors_free((void *)made.data, made.size / sizeof **tensors);
        return status;
    }
    *tensors = (void *)made.data;
    *count = made.size / sizeof **tensors;
    return STATUS_OK;
}

enum sherd_status sherd_model_onnx_inputs(sherd_model *model, const char *layer,
                                          struct ArrowArrayStream *stream,
                                          struct sherd_tensor **tensors, size_t *count,
                                          struct sherd_error *err)
{
    struct error cause;
    struct arrow_source source = {0};
    enum status status = open_source(&source, model, layer, stream, &cause);
    if (status == STATUS_OK) {
        status = make_inputs(model, layer, &source, tensors, count, &cause);
    }
    return finish(&source, stream, status, &cause, err);
}

void sherd_tensors_free(struct sherd_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(tensors[i].name);
        free(tensors[i].data);
    }
    free(tensors);
}
