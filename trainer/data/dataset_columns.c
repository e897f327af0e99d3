#include "trainer/data/dataset_columns.h"

#include "common/base/log.h"
#include "trainer/data/format/file_format.h"
#include "trainer/data/parse/named_columns.h"

/* The column that a file has for one of the places that all layouts of a dataset have. */
static const struct named_column *column_of(const struct data_file *file, size_t index)
{
    return names_at(file->layout, *layout_place_at(file->layout, index));
}

static enum status check_kinds(const struct dataset *dataset, size_t index, struct error *err)
{
    const struct data_file *known = NULL;
    for (const struct data_file *file = dataset->files; file < dataset->files + dataset->file_count;
         file++) {
        const struct named_column *column = column_of(file, index);
        if (column == NULL || !file_format_is_typed(file->layout->format)) {
            continue;
        }
        if (known != NULL && !names_agree(column_of(known, index), column)) {
            return FAIL(err, STATUS_INVALID,
                        "%s: column '%.200s' holds %s, but in %s it holds %s; write both with one "
                        "type",
                        file->path, column->name, names_describe(column), known->path,
                        names_describe(column_of(known, index)));
        }
        if (known == NULL || (column_of(known, index)->kind == KIND_ANY &&
                              (column->kind != KIND_ANY || column->is_list))) {
            known = file;
        }
    }
    return STATUS_OK;
}

static bool has_any_input(const struct layout *layout)
{
    for (size_t i = 0; i < layout->input_count; i++) {
        if (layout->inputs[i] != LAYOUT_ABSENT &&
            names_check_input(layout, i, &(struct error){0}) == STATUS_OK) {
            return true;
        }
    }
    return false;
}

/* In training, a name that no file has is surely misspelled. */
static enum status check_presence(const struct dataset *dataset, size_t index, bool is_for_training,
                                  const char **last_logged, struct error *err)
{
    const struct data_file *first = NULL;
    const struct named_column *column = NULL;
    size_t lacking = 0;
    for (size_t i = dataset->file_count; i-- > 0;) {
        const struct named_column *own = column_of(&dataset->files[i], index);
        if (own != NULL && own->is_absent) {
            first = &dataset->files[i];
            column = own;
            lacking++;
        }
    }
    if (first == NULL) {
        return STATUS_OK;
    }
    if (!has_any_input(first->layout) ||
        (lacking == dataset->file_count &&
         (is_for_training || !first->layout->format->omits_nulls))) {
        return FAIL(err, STATUS_INVALID, "%s: %s", first->path, column->flaw);
    }
    if (*last_logged != column->name) {
        log_warning("column '%.200s' is not in %zu of %zu files, such as %s; its values count as "
                    "missing there",
                    column->name, lacking, dataset->file_count, first->path);
    }
    *last_logged = column->name;
    return STATUS_OK;
}

enum status dataset_check_columns(const struct dataset *dataset, bool is_for_training,
                                  struct error *err)
{
    if (dataset->file_count == 0) {
        return STATUS_OK;
    }
    const struct layout *layout = dataset->files[0].layout;
    for (size_t i = 0; i < layout_place_count(layout); i++) {
        TRY(check_kinds(dataset, i, err));
    }
    const char *last_logged = NULL;
    for (size_t i = 0; i < layout_place_count(layout); i++) {
        TRY(check_presence(dataset, i, is_for_training, &last_logged, err));
    }
    return STATUS_OK;
}
