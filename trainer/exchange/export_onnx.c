/* The model's file, and beside it the tables if they are large. Declared in export.h. */
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/exchange/description.h"
#include "trainer/exchange/export.h"
#include "trainer/exchange/export_format.h"
#include "trainer/exchange/onnx_inputs.h"
#include "trainer/exchange/output_guard.h"
#include "trainer/model/onnx_signature.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    INSIDE_BYTES_MAX = 16 << 20,
    PROTOBUF_BYTES_MAX = INT32_MAX
};

static bool reads_table(const struct model_output *output, size_t table)
{
    const struct features *features = output->graph->features;
    for (size_t field = 0; field < features->field_count; field++) {
        if (features->fields[field].table == table && onnx_takes_field(output, field)) {
            return true;
        }
    }
    return false;
}

static bool tables_are_large(const struct model_reader *reader, const struct model_output *output)
{
    uint64_t bytes = 0;
    for (size_t t = 0; t < reader->setup.features->table_count; t++) {
        bytes += reads_table(output, t) ? onnx_table_bytes(reader, t) : 0;
    }
    return bytes > INSIDE_BYTES_MAX;
}

/* A layer's export takes only some of the fields that the description has. */
static void name_fields(struct onnx *onnx, const struct model_output *output)
{
    const struct features *features = output->graph->features;
    json_t *names = json_array();
    for (size_t field = 0; field < features->field_count; field++) {
        if (onnx_takes_field(output, field)) {
            json_push(&names, json_text(features->fields[field].name));
        }
    }
    struct buffer text = {0};
    json_write(names, &text);
    onnx_metadata(onnx, EXPORT_FIELDS_KEY, buffer_text(&text));
    onnx->metadata.failed |= text.failed;
    buffer_fini(&text);
}

static enum status build(struct onnx *onnx, struct onnx_data *data, struct model_reader *reader,
                         const struct model_output *output, struct error *err)
{
    struct onnx_table tables[TABLES_MAX];
    for (size_t t = 0; t < reader->setup.features->table_count; t++) {
        if (reads_table(output, t)) {
            TRY(onnx_table_write(onnx, data, reader, t, &tables[t], err));
        }
    }
    struct buffer description = {0};
    export_describe(reader, &description);
    onnx_metadata(onnx, EXPORT_VERSION_KEY, export_version(reader));
    onnx_metadata(onnx, EXPORT_DESCRIPTION_KEY, buffer_text(&description));
    onnx->metadata.failed |= description.failed;
    buffer_fini(&description);
    if (output->value != NO_VALUE) {
        name_fields(onnx, output);
    }
    struct onnx_inputs inputs = {0};
    enum status status = onnx_inputs_add(onnx, &reader->setup, output, tables, &inputs, err);
    if (status == STATUS_OK) {
        status = onnx_ops_add(onnx, output, reader->dense, &inputs, err);
    }
    free(inputs.fields);
    return status;
}

static enum status write_model(const struct atomic_file *model, struct onnx_data *data,
                               struct model_reader *reader, const struct model_output *output,
                               struct error *err)
{
    struct onnx onnx = {0};
    struct buffer file = {0};
    enum status status = build(&onnx, data, reader, output, err);
    onnx_finish(&onnx, &file);
    if (status == STATUS_OK && file.size > PROTOBUF_BYTES_MAX) {
        status =
            FAIL(err, STATUS_INVALID,
                 "the dense layers exceed the 2 GiB of an ONNX file; use --format safetensors");
    }
    status = status == STATUS_OK ? atomic_file_flush(model, &(uint64_t){0}, &file, err) : status;
    buffer_fini(&file);
    return status;
}

/* The data's name is that of its save and layer, and it appears first. So whichever model lies at
 * the path, the old or the new, finds its own data. */
static enum status write_files(struct model_reader *reader, const struct model_output *output,
                               uint64_t data_key, const char *path, struct error *err)
{
    struct atomic_file model;
    TRY(atomic_file_open(&model, path, err));
    char data_path[PATH_MAX + 32];
    snprintf(data_path, sizeof data_path, "%s.%016" PRIx64 ".data", model.path, data_key);
    bool was_there = access(data_path, F_OK) == 0;
    struct onnx_data data = {.name = tables_are_large(reader, output) ? strrchr(data_path, '/') + 1
                                                                      : NULL};
    enum status status = output_guard(data_path, err);
    if (status == STATUS_OK) {
        status = atomic_file_open(&data.output, data_path, err);
    }
    if (status != STATUS_OK) {
        return atomic_file_close(&model, status, err);
    }
    status = write_model(&model, &data, reader, output, err);
    if (data.name == NULL) {
        atomic_file_discard(&data.output);
        return atomic_file_close(&model, status, err);
    }
    status = atomic_file_close(&model, atomic_file_close(&data.output, status, err), err);
    if (status == STATUS_OK) {
        log_info("the tables are in %s, which must stay beside the model", data.name);
    } else if (!was_there && !model.is_in_place) {
        unlink(data_path);
    }
    return status;
}

enum status export_onnx_layer(struct model_reader *reader, const char *layer, const char *path,
                              struct error *err)
{
    uint64_t data_key = reader->manifest.save_id ^ (layer == NULL ? 0 : hash_name(layer));
    struct model_output output;
    enum status status = model_output_init(&output, reader->setup.model, layer, err);
    if (status == STATUS_OK) {
        status = write_files(reader, &output, data_key, path, err);
    }
    model_output_fini(&output);
    return status;
}

enum status export_onnx(struct model_reader *reader, const char *path, struct error *err)
{
    return export_onnx_layer(reader, NULL, path, err);
}
