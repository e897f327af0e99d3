#include "trainer/exchange/vectors.h"

#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/id_text.h"
#include "trainer/data/parse/recipe.h"
#include "trainer/exchange/export_format.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum status vectors_open_lines(const struct vectors *vectors, const char *path,
                               struct records *records, struct error *err)
{
    static const struct job no_pipe_command;
    struct source_name name = {.job = &no_pipe_command, .path = path, .stop = vectors->stop};
    int fd;
    TRY(source_open_regular(path, &fd, &name.size, err));
    close(fd);
    return records_open(records, &name, err);
}

enum status vectors_id(const struct vectors *vectors, struct bytes value, uint64_t *id,
                       struct error *err)
{
    const struct recipe *recipe = recipe_of(vectors->features);
    const struct field_rule *rule = &recipe->rules[vectors->field];
    if (rule->has_buckets || rule->crossed_count > 0) {
        return FAIL(err, STATUS_INVALID,
                    "buckets and crosses have no values to name; only an export can fill them");
    }
    if (rule->is_numeric) {
        return value_id(value, id, err);
    }
    *id = id_of_text(recipe->job, value, recipe->seeds[vectors->field]);
    return STATUS_OK;
}

enum status vectors_emit(const struct vectors *vectors, uint64_t id, struct error *err)
{
    return *vectors->stop ? FAIL(err, STATUS_CANCELLED, "interrupted")
                          : vectors->take(vectors->context, id, vectors->row, err);
}

enum status vectors_check_dim(const struct vectors *vectors, uint64_t dim, struct error *err)
{
    const char *name = vectors->features->fields[vectors->field].name;
    if (dim == vectors->dim) {
        return STATUS_OK;
    }
    if (vectors->dim == 0) {
        return FAIL(err, STATUS_INVALID, "the model has no embedding for '%.200s'", name);
    }
    return FAIL(err, STATUS_INVALID,
                "found %" PRIu64 " numbers for a value, but '%.200s' has dim %zu; if the file is "
                "right, set model.dim, or the field's dim in data.fields",
                dim, name, vectors->dim);
}

enum status vectors_check_export(const struct vectors *vectors, struct bytes version,
                                 struct bytes description, struct error *err)
{
    if (!bytes_equal(version, text_bytes(EXPORT_VERSION)) &&
        !bytes_equal(version, text_bytes(EXPORT_FIRST_VERSION))) {
        return FAIL(err, STATUS_INVALID,
                    "it is an export of version '%.*s', and this build reads up to " EXPORT_VERSION
                    "; upgrade sherd",
                    QUOTED(version));
    }
    const struct recipe *recipe = recipe_of(vectors->features);
    char seed[32];
    snprintf(seed, sizeof seed, "\"%" PRIu64, recipe->seeds[vectors->field]);
    if (description.size == 0 ||
        memmem(description.data, description.size, seed, strlen(seed)) == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the export has no field '%.200s'; ids depend on the name, so give the "
                    "export's as the field's space in data.fields",
                    recipe->rules[vectors->field].space);
    }
    return STATUS_OK;
}

const char *vectors_table_name(const struct vectors *vectors)
{
    return vectors->features->tables[vectors->features->fields[vectors->field].table].name;
}
