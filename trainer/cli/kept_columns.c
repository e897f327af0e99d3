#include "trainer/cli/kept_columns.h"

#include "trainer/data/parse/batch_storage.h"

#include <string.h>
#include <strings.h>

bool output_has_extension(const char *path, const char *extension)
{
    const char *dot = path == NULL ? NULL : strrchr(path, '.');
    return dot != NULL && strcasecmp(dot, extension) == 0;
}

static void append_escaped(struct buffer *text, struct bytes cell)
{
    static const char plain[] = "\t\n\r\\";
    static const char escaped[] = "tnr\\";
    for (const char *at = cell.data; at < (const char *)cell.data + cell.size; at++) {
        const char *special = memchr(plain, *at, sizeof plain - 1);
        if (special != NULL) {
            buffer_append(text, (char[]){'\\', escaped[special - plain]}, 2);
        } else {
            buffer_append(text, at, 1);
        }
    }
}

void kept_append_text(struct buffer *text, const struct batch *batch, size_t row, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        append_escaped(text, batch_kept_text(batch, row, i));
        buffer_append(text, "\t", 1);
    }
}

enum status kept_describe(const struct conf_strings *kept, const struct dataset *dataset,
                          const char *path, struct parquet_column *columns, size_t count,
                          struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (i < kept->count) {
            columns[i] = (struct parquet_column){.name = kept->items[i],
                                                 .type = dataset_kept_type(dataset, i)};
        }
        for (size_t before = 0; before < i; before++) {
            if (strcmp(columns[before].name, columns[i].name) == 0) {
                return FAIL(err, STATUS_INVALID,
                            "%s would have two columns named '%.200s'; leave one --keep out", path,
                            columns[i].name);
            }
        }
    }
    return STATUS_OK;
}

void kept_write_parquet(struct parquet_writer *writer, const struct batch *batch, size_t row,
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        parquet_writer_text(writer, i, batch_kept_text(batch, row, i));
    }
}
