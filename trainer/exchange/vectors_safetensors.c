#include "trainer/exchange/vectors_safetensors.h"

#include "trainer/data/parse/cell_value.h"
#include "trainer/exchange/export_format.h"
#include "trainer/exchange/safetensors.h"

#include <inttypes.h>
#include <stdio.h>

static enum status read_floats(struct tensor_stream *stream, uint64_t row, float *values,
                               size_t count, struct error *err)
{
    enum status status = tensor_read_floats(stream, values, count, err);
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "row %" PRIu64, row);
}

static const struct tensor *find_part(const struct vectors *vectors, const struct safetensors *file,
                                      const char *suffix)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s", vectors_table_name(vectors), suffix);
    return safetensors_find(file, name);
}

static enum status read_export(const struct vectors *vectors, const struct safetensors *file,
                               struct error *err)
{
    TRY(vectors_check_export(vectors, file->version, file->description, err));
    const struct tensor *parts[] = {find_part(vectors, file, EXPORT_IDS),
                                    find_part(vectors, file, EXPORT_EMBEDDINGS),
                                    find_part(vectors, file, EXPORT_LINEAR)};
    if (parts[0] == NULL) {
        return FAIL(err, STATUS_INVALID, "it has no table '%s'", vectors_table_name(vectors));
    }
    TRY(vectors_check_dim(vectors, parts[1] == NULL ? 0 : parts[1]->shape[1], err));
    uint64_t rows = parts[0]->shape[0];
    if (parts[2] != NULL && vectors_linear_taken(vectors, parts[2]->shape[1]) == 0) {
        parts[2] = NULL;
    }
    const size_t widths[] = {1, vectors->dim, parts[2] != NULL};
    struct tensor_stream streams[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i] != NULL && (parts[i]->shape[0] != rows || parts[i]->shape[1] != widths[i])) {
            return FAIL(err, STATUS_INVALID, "tensor '%.*s' does not have a row for each id",
                        QUOTED(parts[i]->name));
        }
        if (parts[i] != NULL) {
            TRY(tensor_open(&streams[i], file, parts[i], i == 0, err));
        }
    }
    for (uint64_t row = 0; row < rows && !vectors->skips_export; row++) {
        uint64_t id;
        TRY(tensor_read_bits(&streams[0], &id, err));
        TRY(read_floats(&streams[1], row, vectors->row, widths[1], err));
        TRY(read_floats(&streams[2], row, vectors->row + vectors->dim, widths[2], err));
        TRY(vectors_emit(vectors, id, err));
    }
    return STATUS_OK;
}

/* The one that is named, or else the only one. */
static enum status pick_matrix(const struct safetensors *file, const char *name,
                               const struct tensor **matrix, struct error *err)
{
    const struct tensor *tensors = (const void *)file->tensors.data;
    struct buffer names = {0};
    size_t fitting = 0;
    for (size_t i = 0; i < file->tensors.size / sizeof *tensors; i++) {
        if (tensors[i].rank != 2) {
            continue;
        }
        buffer_printf(&names, "%s'%.*s'", names.size > 0 ? ", " : "", QUOTED(tensors[i].name));
        if (name == NULL || bytes_equal(tensors[i].name, text_bytes(name))) {
            *matrix = &tensors[i];
            fitting++;
        }
    }
    error_set(err, "`tensor` must name one of its matrices: %.600s",
              names.size > 0 ? buffer_text(&names) : "it has none");
    buffer_fini(&names);
    return fitting == 1 ? STATUS_OK : STATUS_INVALID;
}

/* Row i belongs to line i + 1 of the values, or with none to the number i. */
static enum status read_rows(const struct vectors *vectors, struct tensor_stream *stream,
                             uint64_t rows, struct records *values, struct error *err)
{
    const char *path = vectors->source->values;
    for (uint64_t row = 0;; row++) {
        char number[32];
        struct record value = {number, (size_t)snprintf(number, sizeof number, "%" PRIu64, row),
                               .line = row + 1};
        enum status status = path != NULL ? records_next(values, &value, err)
                             : row < rows ? STATUS_OK
                                          : STATUS_END;
        if (status == STATUS_END && row == rows) {
            return STATUS_OK;
        }
        if (status != STATUS_OK && status != STATUS_END) {
            return status;
        }
        if (status == STATUS_END || row == rows || value.line != row + 1) {
            return FAIL(err, STATUS_INVALID,
                        "%s:%" PRIu64 ": needs a value on each line, for exactly %" PRIu64 " rows",
                        path, row + 1, rows);
        }
        uint64_t id;
        if (vectors_id(vectors, (struct bytes){value.text, value.size}, &id, err) != STATUS_OK) {
            return FAIL_WRAP(err, STATUS_INVALID, "the value of row %" PRIu64, row);
        }
        TRY(read_floats(stream, row, vectors->row, vectors->dim, err));
        TRY(vectors_emit(vectors, id, err));
    }
}

static enum status read_matrix(const struct vectors *vectors, const struct safetensors *file,
                               struct error *err)
{
    const struct pretrained_field *source = vectors->source;
    const struct tensor *matrix = NULL;
    struct tensor_stream stream;
    TRY(pick_matrix(file, source->tensor, &matrix, err));
    if (matrix->shape[0] == 0 || matrix->shape[1] == 0) {
        return FAIL(err, STATUS_INVALID, "tensor '%.*s' is empty", QUOTED(matrix->name));
    }
    TRY(vectors_check_dim(vectors, matrix->shape[1], err));
    TRY(tensor_open(&stream, file, matrix, false, err));
    struct records values = {0};
    enum status status = source->values == NULL
                             ? STATUS_OK
                             : vectors_open_lines(vectors, source->values, &values, err);
    status =
        status == STATUS_OK ? read_rows(vectors, &stream, matrix->shape[0], &values, err) : status;
    records_fini(&values);
    return status;
}

enum status vectors_read_safetensors(struct vectors *vectors, int fd, uint64_t size,
                                     struct error *err)
{
    struct safetensors file;
    enum status status = safetensors_init(&file, fd, size, err);
    if (status == STATUS_OK) {
        bool is_export = file.version.size > 0 && vectors->source->tensor == NULL;
        status = is_export ? read_export(vectors, &file, err) : read_matrix(vectors, &file, err);
    }
    safetensors_fini(&file);
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "%s", vectors->source->file);
}
