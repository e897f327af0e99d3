#include "trainer/data/parse/delimited_row.h"

#include <inttypes.h>

static bool has_only_names(const struct layout *layout, const struct cells *cells)
{
    for (size_t i = 0; i < cells->count; i++) {
        struct bytes cell = cells_at(cells, i);
        if (cell.size > 0 && !header_may_have(&layout->header, cell)) {
            return false;
        }
    }
    return cells->count > 1;
}

/* One value may equal a column's name by chance. */
static bool is_header(const struct recipe *recipe, const struct layout *layout,
                      const struct cells *cells)
{
    if (!header_is_plausible(&recipe->features, cells)) {
        return false;
    }
    struct header_fit fit = header_fit(recipe->job, &recipe->features, cells);
    if (layout->with_labels && layout->label_count > 0) {
        return fit.has_labels && fit.named > 1;
    }
    return fit.has_inputs && (fit.named > 1 || has_only_names(layout, cells));
}

static size_t count_lines(struct bytes text)
{
    size_t lines = 1;
    for (size_t i = 0; i < text.size; i++) {
        lines += ((const char *)text.data)[i] == '\n';
    }
    return lines;
}

/* Says what quotes may have to do with a row that has the wrong shape. */
__attribute__((cold)) static enum status blame_quotes(const struct layout *layout,
                                                      struct bytes text, struct error *err)
{
    if (!layout->dialect.has_backslashes && memmem(text.data, text.size, "\\\"", 2) != NULL) {
        error_set(err, "the row has \\\" where a quote inside a cell should be \"\"; if Spark or "
                       "the like wrote the file, set data.escape to backslash");
    }
    size_t lines = count_lines(text);
    if (lines > 1) {
        error_prefix(err, "quotes join this line and the next %zu", lines - 1);
    }
    return STATUS_INVALID;
}

__attribute__((noinline)) static enum status check_encoding(const struct recipe *recipe,
                                                            const struct layout *layout,
                                                            const struct cells *cells,
                                                            struct error *err)
{
    const struct features *features = &recipe->features;
    for (size_t i = 0; i < features->field_count + layout->label_count; i++) {
        bool is_label = i >= features->field_count;
        size_t label = i - features->field_count;
        uint32_t column =
            is_label ? layout->labels[label] : layout->inputs[features->dense_count + i];
        if (column < cells->count &&
            value_check_encoding(&recipe->job->data, cells_at(cells, column), err) != STATUS_OK) {
            return FAIL_WRAP(err, STATUS_INVALID, "column %" PRIu32 " (%s)", column + 1,
                             is_label ? recipe->job->data.labels.items[label]
                                      : features->fields[i].name);
        }
    }
    return STATUS_OK;
}

__attribute__((noinline)) static enum status
check_closely(const struct recipe *recipe, const struct layout *layout, struct bytes text,
              const struct cells *cells, struct error *err)
{
    if (is_header(recipe, layout, cells)) {
        return FAIL(err, STATUS_INVALID,
                    "this line is a header, not a row; rows whose columns differ from those above "
                    "belong in a file of their own");
    }
    if (cells->count != layout->column_count) {
        layout_explain_count(layout, cells->count, text, err);
        return blame_quotes(layout, text, err);
    }
    return STATUS_OK;
}

enum status delimited_row_split(const struct recipe *recipe, const struct layout *layout,
                                struct bytes text, struct cells *cells, struct error *err)
{
    enum status status = layout_split(layout, text, cells, err);
    if (status != STATUS_OK) {
        return status == STATUS_INVALID ? blame_quotes(layout, text, err) : status;
    }
    if (cells->count != layout->column_count || header_may_be(&layout->header, cells)) {
        TRY(check_closely(recipe, layout, text, cells, err));
    }
    return cells->is_ascii ? STATUS_OK : check_encoding(recipe, layout, cells, err);
}

size_t delimited_row_lines_to_skip(const struct recipe *recipe, const struct layout *layout,
                                   struct bytes text, struct cells *cells)
{
    struct error ignored;
    bool is_split = layout_split(layout, text, cells, &ignored) == STATUS_OK;
    size_t lines = count_lines(text);
    if (is_split && is_header(recipe, layout, cells)) {
        return 0;
    }
    return lines == 1 || (is_split && cells->count == layout->column_count) ? lines : 0;
}

bool delimited_row_is_empty(const struct layout *layout, struct bytes text)
{
    struct bytes delimiter = layout->dialect.delimiter;
    for (size_t i = 0; i < text.size; i++) {
        char expected =
            (char)(delimiter.size > 1 ? ((const char *)delimiter.data)[i % delimiter.size]
                                      : layout->delimiter);
        if (((const char *)text.data)[i] != expected) {
            return false;
        }
    }
    return true;
}
