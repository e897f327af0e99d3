/* libsherd: a model's calls that take their rows as an Arrow C stream. Declared in sherd.h. */
#include "common/library/sherd_status.h"
#include "trainer/model/arrow_source.h"
#include "trainer/model/onnx_feed.h"
#include "trainer/model/sherd_model.h"

#include <stdlib.h>

/* The caller's array. */
struct matrix {
    const char *layer; /* NULL for scores. */
    float *values;     /* [rows][columns] */
    size_t rows, columns;
    size_t filled;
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
    memcpy(matrix->values + first_row * matrix->columns,
           matrix->layer == NULL ? output->scores : output->vectors,
           batch->rows * matrix->columns * sizeof(float));
    return STATUS_OK;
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

static void close_source(struct arrow_source *source, struct ArrowArrayStream *stream)
{
    arrow_source_close(source);
    if (stream != NULL) {
        ARROW_RELEASE(stream);
    }
}

static enum status fill(sherd_model *model, struct arrow_source *source, struct matrix *matrix,
                        struct error *err)
{
    if (matrix->values == NULL && matrix->rows > 0) {
        return FAIL(err, STATUS_INVALID, "values must not be NULL");
    }
    matrix->columns =
        matrix->layer == NULL ? MAX_OF(sherd_model_label_count(model), 1) : source->output.columns;
    struct row_sink sink = {.context = matrix, .take = copy_rows};
    TRY(sherd_model_run_layer(model, matrix->layer, arrow_source_rows(source), sink, err));
    return matrix->filled == matrix->rows ? STATUS_OK : fail_count(matrix, err);
}

enum sherd_status sherd_model_run_arrow(sherd_model *model, const char *layer,
                                        struct ArrowArrayStream *stream, size_t count,
                                        float *values, struct sherd_error *err)
{
    struct error cause;
    struct arrow_source source = {0};
    enum status status = open_source(&source, model, layer, stream, &cause);
    if (status == STATUS_OK) {
        struct matrix matrix = {.layer = layer, .values = values, .rows = count};
        status = fill(model, &source, &matrix, &cause);
    }
    close_source(&source, stream);
    return sherd_report(status, &cause, err);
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
    close_source(&source, stream);
    return sherd_report(status, &cause, err);
}

void sherd_tensors_free(struct sherd_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(tensors[i].name);
        free(tensors[i].data);
    }
    free(tensors);
}
