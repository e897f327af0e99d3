#include "trainer/data/arrow/writer.h"

#include "trainer/data/arrow/load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    GROUP_ROWS = 1 << 17,
    GROUP_BYTES = 64 << 20
};

/* A column's part of the row group. */
struct chunk {
    uint8_t validity[GROUP_ROWS / 8];
    struct buffer offsets, values;
    const void *buffers[3];
    struct ArrowSchema schema;
    struct ArrowArray array;
    /* Of a list's floats. */
    const void *item_buffers[2];
    struct ArrowSchema item_schema, *item_schemas[1];
    struct ArrowArray item_array, *item_arrays[1];
};

struct parquet_writer {
    const struct arrow_ops *ops;
    struct arrow_writer *file;
    const char *path;
    const struct parquet_column *columns;
    size_t count, rows, bytes;
    struct chunk *chunks;
    struct ArrowSchema **schemas;
    struct ArrowArray **arrays;
};

/* The memory stays the writer's. */
static void release_schema(struct ArrowSchema *schema)
{
    schema->release = NULL;
}

static void release_array(struct ArrowArray *array)
{
    array->release = NULL;
}

static void describe_list(struct chunk *chunk)
{
    chunk->item_schema =
        (struct ArrowSchema){.format = "f", .name = "element", .release = release_schema};
    chunk->item_schemas[0] = &chunk->item_schema;
    chunk->schema.format = "+l";
    chunk->schema.n_children = 1;
    chunk->schema.children = chunk->item_schemas;
}

static void attach_items(struct chunk *chunk)
{
    chunk->item_buffers[1] = chunk->values.data;
    chunk->item_array = (struct ArrowArray){.length = (int64_t)(chunk->values.size / sizeof(float)),
                                            .n_buffers = 2,
                                            .buffers = chunk->item_buffers,
                                            .release = release_array};
    chunk->item_arrays[0] = &chunk->item_array;
    chunk->buffers[1] = chunk->offsets.data;
    chunk->array.n_children = 1;
    chunk->array.children = chunk->item_arrays;
}

static struct ArrowSchema describe(struct parquet_writer *writer, bool as_given)
{
    for (size_t i = 0; i < writer->count; i++) {
        const char *type = writer->columns[i].type;
        writer->schemas[i] = &writer->chunks[i].schema;
        *writer->schemas[i] = (struct ArrowSchema){.format = type == NULL ? "f"
                                                             : as_given   ? "z"
                                                                          : type,
                                                   .name = writer->columns[i].name,
                                                   .flags = ARROW_FLAG_NULLABLE,
                                                   .release = release_schema};
        if (writer->columns[i].is_list) {
            describe_list(&writer->chunks[i]);
        }
    }
    return (struct ArrowSchema){.format = "+s",
                                .n_children = (int64_t)writer->count,
                                .children = writer->schemas,
                                .release = release_schema};
}

static void start_group(struct parquet_writer *writer)
{
    writer->rows = writer->bytes = 0;
    for (size_t i = 0; i < writer->count; i++) {
        struct chunk *chunk = &writer->chunks[i];
        memset(chunk->validity, 0, sizeof chunk->validity);
        buffer_clear(&chunk->values);
        buffer_clear(&chunk->offsets);
        buffer_append(&chunk->offsets, &(int32_t){0}, sizeof(int32_t));
    }
}

static enum status blame(const struct parquet_writer *writer, enum status status, struct error *err)
{
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "cannot write %s", writer->path);
}

static enum status write_group(struct parquet_writer *writer, struct error *err)
{
    for (size_t i = 0; i < writer->count; i++) {
        struct chunk *chunk = &writer->chunks[i];
        if (chunk->offsets.failed || chunk->values.failed) {
            return FAIL_NO_MEMORY(err);
        }
        bool is_text = writer->columns[i].type != NULL;
        chunk->buffers[0] = chunk->validity;
        chunk->buffers[1] = chunk->offsets.data;
        chunk->buffers[1 + is_text] = chunk->values.data;
        writer->arrays[i] = &chunk->array;
        chunk->array = (struct ArrowArray){.length = (int64_t)writer->rows,
                                           .null_count = -1,
                                           .n_buffers = 2 + is_text,
                                           .buffers = chunk->buffers,
                                           .release = release_array};
        if (writer->columns[i].is_list) {
            attach_items(chunk);
        }
    }
    struct ArrowSchema schema = describe(writer, true);
    struct ArrowArray batch = {.length = (int64_t)writer->rows,
                               .n_buffers = 1,
                               .n_children = (int64_t)writer->count,
                               .buffers = (const void *[]){NULL},
                               .children = writer->arrays,
                               .release = release_array};
    enum status status = writer->ops->writer_add(writer->file, &schema, &batch, err);
    start_group(writer);
    return blame(writer, status, err);
}

enum status parquet_writer_open(const char *path, int fd, const struct parquet_column *columns,
                                size_t count, struct parquet_writer **out, struct error *err)
{
    *out = NULL;
    const struct arrow_ops *ops;
    TRY(arrow_load(path, &ops, err));
    struct parquet_writer *writer = malloc(sizeof *writer);
    if (writer == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *writer = (struct parquet_writer){
        .ops = ops,
        .path = path,
        .columns = columns,
        .count = count,
        .chunks = memory_aligned(count, sizeof(struct chunk)),
        .schemas = (struct ArrowSchema **)memory_aligned(count, sizeof(void *)),
        .arrays = (struct ArrowArray **)memory_aligned(count, sizeof(void *))};
    if (writer->chunks == NULL || writer->schemas == NULL || writer->arrays == NULL) {
        return parquet_writer_close(writer, FAIL_NO_MEMORY(err), err);
    }
    start_group(writer);
    struct ArrowSchema schema = describe(writer, false);
    enum status status = ops->writer_open(fd, &schema, &writer->file, err);
    if (status != STATUS_OK) {
        return parquet_writer_close(writer, blame(writer, status, err), err);
    }
    *out = writer;
    return STATUS_OK;
}

enum status parquet_writer_close(struct parquet_writer *writer, enum status status,
                                 struct error *err)
{
    if (writer == NULL) {
        return status;
    }
    if (status == STATUS_OK && writer->rows > 0) {
        status = write_group(writer, err);
    }
    if (status == STATUS_OK) {
        status = blame(writer, writer->ops->writer_close(writer->file, err), err);
    } else if (writer->file != NULL) {
        writer->ops->writer_close(writer->file, &(struct error){0});
    }
    for (size_t i = 0; writer->chunks != NULL && i < writer->count; i++) {
        buffer_fini(&writer->chunks[i].offsets);
        buffer_fini(&writer->chunks[i].values);
    }
    free(writer->chunks);
    free((void *)writer->schemas);
    free((void *)writer->arrays);
    free(writer);
    return status;
}

static void add_value(struct parquet_writer *writer, struct chunk *chunk, struct bytes value,
                      bool is_valid)
{
    chunk->validity[writer->rows / 8] |= (uint8_t)(is_valid << writer->rows % 8);
    buffer_append(&chunk->values, value.data, value.size);
    writer->bytes += value.size;
}

void parquet_writer_text(struct parquet_writer *writer, size_t column, struct bytes text)
{
    struct chunk *chunk = &writer->chunks[column];
    add_value(writer, chunk, text, text.size > 0);
    buffer_append(&chunk->offsets, &(int32_t){(int32_t)chunk->values.size}, sizeof(int32_t));
}

void parquet_writer_float(struct parquet_writer *writer, size_t column, float value)
{
    add_value(writer, &writer->chunks[column], (struct bytes){&value, sizeof value}, !isnan(value));
}

void parquet_writer_floats(struct parquet_writer *writer, size_t column, const float *values,
                           size_t count)
{
    struct chunk *chunk = &writer->chunks[column];
    add_value(writer, chunk, (struct bytes){values, count * sizeof *values}, count > 0);
    buffer_append(&chunk->offsets, &(int32_t){(int32_t)(chunk->values.size / sizeof *values)},
                  sizeof(int32_t));
}

enum status parquet_writer_end_row(struct parquet_writer *writer, struct error *err)
{
    writer->rows++;
    return writer->rows < GROUP_ROWS && writer->bytes < GROUP_BYTES ? STATUS_OK
                                                                    : write_group(writer, err);
}
