/* The size of a header, the header as JSON, and then the tensors with no gaps between them. The
 * manifest gives every size beforehand. Declared in export.h. */
#include "common/base/json.h"
#include "trainer/exchange/description.h"
#include "trainer/exchange/export.h"
#include "trainer/exchange/export_format.h"
#include "trainer/exchange/row_arrays.h"

#include <stdio.h>

struct header {
    json_t *json;
    uint64_t end; /* Of the tensors so far, counted from the end of the header. */
    struct table_offsets {
        uint64_t ids, embeddings, linear;
    } tables[TABLES_MAX];
    uint64_t variables;
};

/* With no `columns` it is a vector. Returns its offset. */
static uint64_t add_tensor(struct header *header, const char *name, bool is_ids, uint64_t rows,
                           size_t columns)
{
    uint64_t start = header->end;
    header->end += rows * MAX_OF(columns, 1) * (is_ids ? sizeof(uint64_t) : sizeof(float));
    json_t *shape = json_pack(columns > 0 ? "[II]" : "[I]", (json_int_t)rows, (json_int_t)columns);
    json_t *offsets = json_pack("[II]", (json_int_t)start, (json_int_t)header->end);
    json_put(&header->json, name,
             JSON_MEMBERS({"dtype", json_text(is_ids ? "I64" : "F32")}, {"shape", shape},
                          {"data_offsets", offsets}));
    return start;
}

static uint64_t add_part(struct header *header, const struct model_reader *reader, size_t table,
                         const char *suffix, size_t columns)
{
    char name[2 * TABLE_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", reader->setup.features->tables[table].name, suffix);
    return add_tensor(header, name, strcmp(suffix, EXPORT_IDS) == 0,
                      model_reader_row_count(reader, table), columns);
}

static void lay_out(struct header *header, const struct model_reader *reader,
                    struct bytes description)
{
    const struct model_parameters *model = model_parameters(reader->setup.model);
    size_t tables = features_scoring_tables(reader->setup.features);
    json_put(&header->json, "__metadata__",
             JSON_MEMBERS({EXPORT_VERSION_KEY, json_text(export_version(reader))},
                          {EXPORT_DESCRIPTION_KEY, json_bytes(description)}));
    /* The widest type goes first, so that every tensor is aligned. */
    for (size_t t = 0; t < tables; t++) {
        header->tables[t].ids = add_part(header, reader, t, EXPORT_IDS, 0);
    }
    for (size_t t = 0; t < tables; t++) {
        size_t dim = model->tables[t].random_width;
        if (dim > 0) {
            header->tables[t].embeddings = add_part(header, reader, t, EXPORT_EMBEDDINGS, dim);
        }
        size_t linear = model->tables[t].width - dim;
        if (linear > 0) {
            header->tables[t].linear =
                add_part(header, reader, t, EXPORT_LINEAR, linear > 1 ? linear : 0);
        }
    }
    header->variables = header->end;
    for (size_t i = 0; i < model->variable_count; i++) {
        const struct model_variable *variable = &model->variables[i];
        add_tensor(header, variable->name, false, variable->rows, variable->columns);
    }
}

static enum status write_header(struct header *header, const struct model_reader *reader,
                                const struct atomic_file *output, uint64_t *offset,
                                struct error *err)
{
    struct buffer text = {0};
    export_describe(reader, &text);
    lay_out(header, reader, buffer_bytes(&text));
    struct buffer object = {.failed = text.failed};
    json_write(header->json, &object);
    uint64_t size = round_up(object.size, sizeof(uint64_t));
    buffer_clear(&text);
    buffer_append(&text, &size, sizeof size);
    buffer_append(&text, object.data, object.size);
    buffer_printf(&text, "%*s", (int)(size - object.size), "");
    enum status status =
        object.failed ? FAIL_NO_MEMORY(err) : atomic_file_flush(output, offset, &text, err);
    buffer_fini(&text);
    buffer_fini(&object);
    return status;
}

static enum status write_all(struct model_reader *reader, const struct atomic_file *output,
                             struct error *err)
{
    const struct model_parameters *model = model_parameters(reader->setup.model);
    struct header header = {.json = json_object()};
    uint64_t base = 0;
    TRY(write_header(&header, reader, output, &base, err));
    for (size_t t = 0; t < features_scoring_tables(reader->setup.features); t++) {
        const struct table_offsets *at = &header.tables[t];
        size_t dim = model->tables[t].random_width;
        struct row_array arrays[] = {
            row_array_of_ids(output, base + at->ids),
            row_array_of_weights(0, dim, output, base + at->embeddings),
            row_array_of_weights(dim, model->tables[t].width - dim, output, base + at->linear)};
        TRY(row_arrays_write(reader, t, arrays, COUNT_OF(arrays), err));
    }
    uint64_t offset = base + header.variables;
    for (size_t i = 0; i < model->variable_count; i++) {
        const struct model_variable *variable = &model->variables[i];
        struct bytes values = {reader->dense + variable->offset,
                               variable->rows * variable->columns * sizeof(float)};
        TRY(atomic_file_write(output, &offset, values, err));
    }
    return STATUS_OK;
}

enum status export_safetensors(struct model_reader *reader, const char *path, struct error *err)
{
    struct atomic_file output;
    TRY(atomic_file_open(&output, path, err));
    return atomic_file_close(&output, write_all(reader, &output, err), err);
}
