/* A line for each row of a table or of a dense variable. Declared in export.h. */
#include "common/base/atomic_file.h"
#include "common/base/decimal.h"
#include "common/base/text.h"
#include "trainer/exchange/description.h"
#include "trainer/exchange/export.h"
#include "trainer/exchange/export_format.h"

enum {
    FLUSH_BYTES = 1 << 20
};

struct text_export {
    struct atomic_file output;
    uint64_t offset;
    struct buffer text;
    size_t width; /* Of the table being written. */
};

/* `id` is NULL for a row of a dense variable. */
static enum status write_line(struct text_export *export, const uint64_t *id, const float *values,
                              size_t count, struct error *err)
{
    char *at = buffer_extend(&export->text, (count + 1) * (DECIMAL_BYTES_MAX + 1));
    if (at == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    if (id != NULL) {
        at = decimal_of_integer(at, *id);
        *at++ = ' ';
    }
    for (size_t i = 0; i < count; i++) {
        at = decimal_of_float(at, values[i]);
        *at++ = i + 1 < count ? ' ' : '\n';
    }
    export->text.size = (size_t)(at - (char *)export->text.data);
    return export->text.size < FLUSH_BYTES
               ? STATUS_OK
               : atomic_file_flush(&export->output, &export->offset, &export->text, err);
}

static enum status write_block(void *context, const struct row_block *block, struct error *err)
{
    struct text_export *export = context;
    for (size_t i = 0; i < block->count; i++) {
        const struct row *row = row_block_at(block, i);
        TRY(write_line(export, &(uint64_t){row->id}, row->values, export->width, err));
    }
    return STATUS_OK;
}

static enum status write_variable(struct text_export *export, const struct model_variable *variable,
                                  const float *dense, struct error *err)
{
    buffer_printf(&export->text, EXPORT_VARIABLE_LINE " %zu %zu ", variable->rows,
                  variable->columns);
    size_t name_start = export->text.size;
    buffer_printf(&export->text, "%s", variable->name);
    if (export->text.failed) {
        return FAIL_NO_MEMORY(err);
    }
    text_make_printable((char *)export->text.data + name_start);
    buffer_printf(&export->text, "\n");
    for (size_t row = 0; row < variable->rows; row++) {
        TRY(write_line(export, NULL, dense + variable->offset + row * variable->columns,
                       variable->columns, err));
    }
    return STATUS_OK;
}

static enum status write_all(struct text_export *export, struct model_reader *reader,
                             struct error *err)
{
    const struct features *features = reader->setup.features;
    const struct model_parameters *model = model_parameters(reader->setup.model);
    buffer_printf(&export->text, EXPORT_FIRST_LINE " %s ", export_version(reader));
    export_describe(reader, &export->text);
    buffer_printf(&export->text, "\n");
    for (size_t t = 0; t < features_scoring_tables(features); t++) {
        const struct model_table *table = &model->tables[t];
        export->width = table->width;
        buffer_printf(&export->text, EXPORT_TABLE_LINE " %zu %zu %s\n", table->random_width,
                      table->width - table->random_width, features->tables[t].name);
        TRY(model_reader_visit_table(reader, t, write_block, export, err));
    }
    for (size_t i = 0; i < model->variable_count; i++) {
        TRY(write_variable(export, &model->variables[i], reader->dense, err));
    }
    buffer_printf(&export->text, EXPORT_LAST_LINE "\n");
    return atomic_file_flush(&export->output, &export->offset, &export->text, err);
}

enum status export_text(struct model_reader *reader, const char *path, struct error *err)
{
    struct text_export export = {0};
    TRY(atomic_file_open(&export.output, path, err));
    enum status status = write_all(&export, reader, err);
    buffer_fini(&export.text);
    return atomic_file_close(&export.output, status, err);
}
