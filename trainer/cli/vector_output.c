#include "trainer/cli/vector_output.h"

#include "common/base/decimal.h"
#include "trainer/data/parse/batch_storage.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NPY_PREFIX_BYTES = 10,
    NPY_HEADER_BYTES = 128 /* Room for any shape, so that the count of rows can come last. */
};

enum status vector_format_of(const char *path, enum vector_format *format, struct error *err)
{
    *format = output_has_extension(path, ".parquet") ? VECTORS_PARQUET
              : output_has_extension(path, ".npy")   ? VECTORS_NPY
                                                     : VECTORS_TSV;
    const char *dot = path == NULL ? NULL : strrchr(path, '.');
    if (*format == VECTORS_TSV && dot != NULL && strchr(dot, '/') == NULL &&
        !output_has_extension(path, ".tsv") && !output_has_extension(path, ".txt")) {
        return FAIL(err, STATUS_INVALID,
                    "--output %s: the name must end with .parquet, .npy or .tsv", path);
    }
    return STATUS_OK;
}

bool vector_ids_path(const char *path, char ids_path[PATH_MAX])
{
    int stem = (int)(strrchr(path, '.') - path);
    return snprintf(ids_path, PATH_MAX, "%.*s.ids.tsv", stem, path) < PATH_MAX;
}

static enum status write_npy_header(const struct vector_output *output, bool is_first,
                                    struct error *err)
{
    char header[NPY_HEADER_BYTES] = "\x93NUMPY\x01";
    header[NPY_PREFIX_BYTES - 2] = NPY_HEADER_BYTES - NPY_PREFIX_BYTES;
    size_t size = NPY_PREFIX_BYTES;
    size +=
        (size_t)snprintf(header + size, sizeof header - size,
                         "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRIu64 ", %zu), }",
                         output->rows, output->columns);
    memset(header + size, ' ', sizeof header - size);
    header[sizeof header - 1] = '\n';
    struct bytes bytes = {header, sizeof header};
    return is_first ? atomic_file_append(&output->file, bytes, err)
                    : atomic_file_write(&output->file, &(uint64_t){0}, bytes, err);
}

static enum status open_npy(struct vector_output *output, const char *path, struct error *err)
{
    TRY(atomic_file_open(&output->file, path, err));
    output->is_open = true;
    char ids_path[PATH_MAX];
    if (output->kept_count > 0 && vector_ids_path(path, ids_path)) {
        TRY(atomic_file_open(&output->ids_file, ids_path, err));
        output->has_ids_file = true;
    }
    return write_npy_header(output, true, err);
}

enum status vector_output_open(struct vector_output *output, const char *path,
                               const struct dataset *dataset, const struct conf_strings *kept,
                               size_t columns, struct error *err)
{
    *output = (struct vector_output){.kept_count = kept->count, .columns = columns};
    TRY(vector_format_of(path, &output->format, err));
    if (output->format == VECTORS_NPY) {
        return open_npy(output, path, err);
    }
    TRY(atomic_file_open_output(&output->file, path, err));
    output->is_open = true;
    if (output->format == VECTORS_TSV) {
        return STATUS_OK;
    }
    size_t count = kept->count + 1;
    struct parquet_column *described = output->parquet_columns = calloc(count, sizeof *described);
    if (described == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    described[kept->count] = (struct parquet_column){.name = "vector", .is_list = true};
    TRY(kept_describe(kept, dataset, path, described, count, err));
    struct parquet_writer *writer;
    enum status status = parquet_writer_open(path, output->file.fd, described, count, &writer, err);
    output->parquet = writer;
    return status;
}

/* In these three, `vector` is NULL for a skipped row. */
static enum status add_parquet(struct vector_output *output, const struct batch *batch, size_t row,
                               const float *vector, struct error *err)
{
    kept_write_parquet(output->parquet, batch, row, output->kept_count);
    parquet_writer_floats(output->parquet, output->kept_count, vector,
                          vector == NULL ? 0 : output->columns);
    return parquet_writer_end_row(output->parquet, err);
}

static void add_npy(struct vector_output *output, const struct batch *batch, size_t row,
                    const float *vector)
{
    float *values = buffer_extend(&output->bytes, output->columns * sizeof *values);
    for (size_t i = 0; values != NULL && i < output->columns; i++) {
        values[i] = vector == NULL ? NAN : vector[i];
    }
    kept_append_text(&output->ids_text, batch, row, output->kept_count);
    if (output->has_ids_file && !output->ids_text.failed) {
        output->ids_text.data[output->ids_text.size - 1] = '\n';
    }
}

static void add_text(struct vector_output *output, const struct batch *batch, size_t row,
                     const float *vector)
{
    kept_append_text(&output->bytes, batch, row, output->kept_count);
    for (size_t i = 0; i < output->columns; i++) {
        char text[DECIMAL_BYTES_MAX + 1];
        char *end = decimal_of_float(text, vector == NULL ? NAN : vector[i]);
        *end++ = i + 1 < output->columns ? '\t' : '\n';
        buffer_append(&output->bytes, text, (size_t)(end - text));
    }
}

static enum status flush(const struct atomic_file *file, struct buffer *bytes, struct error *err)
{
    if (bytes->failed) {
        return FAIL_NO_MEMORY(err);
    }
    if (bytes->size > 0) {
        TRY(atomic_file_append(file, buffer_bytes(bytes), err));
    }
    buffer_clear(bytes);
    return STATUS_OK;
}

enum status vector_output_add(struct vector_output *output, const struct batch *batch,
                              const float *vectors, struct error *err)
{
    for (size_t row = 0; row < batch->rows; row++) {
        const float *vector =
            batch_row_is_skipped(batch, row) ? NULL : vectors + row * output->columns;
        if (output->format == VECTORS_PARQUET) {
            TRY(add_parquet(output, batch, row, vector, err));
        } else if (output->format == VECTORS_NPY) {
            add_npy(output, batch, row, vector);
        } else {
            add_text(output, batch, row, vector);
        }
    }
    output->rows += batch->rows;
    TRY(flush(&output->ids_file, &output->ids_text, err));
    return flush(&output->file, &output->bytes, err);
}

enum status vector_output_close(struct vector_output *output, enum status status, struct error *err)
{
    if (status == STATUS_OK && output->format == VECTORS_NPY) {
        status = write_npy_header(output, false, err);
    }
    status = parquet_writer_close(output->parquet, status, err);
    if (output->has_ids_file) {
        status = atomic_file_close(&output->ids_file, status, err);
    }
    if (output->is_open) {
        status = atomic_file_close(&output->file, status, err);
    }
    free(output->parquet_columns);
    buffer_fini(&output->bytes);
    buffer_fini(&output->ids_text);
    return status;
}
