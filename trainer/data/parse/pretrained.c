#include "trainer/data/parse/pretrained.h"

#include "common/conf/spelling.h"
#include "trainer/data/parse/recipe.h"

#include <string.h>
#include <strings.h>

#define KEY "table.init_from"

/* A path in the job file is relative to that file, and one from --set to the working directory. */
static enum status read_path(struct pretrained *pretrained, const struct conf_option *option,
                             const char **path, struct error *err)
{
    const char *text = option->values.items[0];
    *path = arena_printf(&pretrained->arena, "%s%s", text[0] == '/' ? "" : option->folder, text);
    return *path == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status read_option(struct pretrained *pretrained, const struct recipe *recipe,
                               const struct conf_option *option, struct error *err)
{
    static const char *const names[] = {"file", "frozen", "tensor", "values"};
    size_t index = recipe_find_field(recipe, option->owner);
    if (index == recipe->features.field_count) {
        return FAIL(err, STATUS_INVALID, "the job has no sparse field of that name");
    }
    if (option->is_list) {
        return FAIL(err, STATUS_INVALID, "needs one value, not a list");
    }
    struct pretrained_field *field = &pretrained->fields[index];
    const char *text = option->values.items[0];
    if (strcmp(option->name, "file") == 0) {
        return read_path(pretrained, option, &field->file, err);
    }
    if (strcmp(option->name, "values") == 0) {
        return read_path(pretrained, option, &field->values, err);
    }
    if (strcmp(option->name, "tensor") == 0) {
        field->tensor = text;
        return STATUS_OK;
    }
    if (strcmp(option->name, "frozen") != 0) {
        return FAIL(err, STATUS_INVALID, "unknown option; %s",
                    spelling_advise(option->name, names, COUNT_OF(names)).text);
    }
    field->is_frozen = strcasecmp(text, "true") == 0;
    if (!field->is_frozen && strcasecmp(text, "false") != 0) {
        return FAIL(err, STATUS_INVALID, "needs true or false, not '%.64s'", text);
    }
    if (field->is_frozen && recipe->job->train.sparse_optimizer.type == OPTIMIZER_FTRL) {
        return FAIL(err, STATUS_INVALID,
                    "ftrl moves weights that have no gradient; use another sparse optimizer");
    }
    return STATUS_OK;
}

static enum status read_options(struct pretrained *pretrained, const struct recipe *recipe,
                                struct error *err)
{
    const struct conf_options *options = &recipe->job->table.init_from;
    for (size_t i = 0; i < options->count; i++) {
        const struct conf_option *option = &options->items[i];
        enum status status = read_option(pretrained, recipe, option, err);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status, "%.200s.%.64s", option->owner, option->name);
        }
    }
    for (size_t i = 0; i < options->count; i++) {
        const char *name = options->items[i].owner;
        if (pretrained->fields[recipe_find_field(recipe, name)].file == NULL) {
            return FAIL(err, STATUS_INVALID, "%.200s needs a file", name);
        }
    }
    return STATUS_OK;
}

enum status pretrained_init(struct pretrained *pretrained, const struct job *job,
                            const struct features *features, struct error *err)
{
    *pretrained = (struct pretrained){0};
    if (job->table.init_from.count == 0) {
        return STATUS_OK;
    }
    size_t count = features->field_count;
    struct pretrained_field *fields = arena_alloc(&pretrained->arena, count * sizeof *fields);
    if ((pretrained->fields = fields) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    const struct recipe *recipe = recipe_of(features);
    enum status status = read_options(pretrained, recipe, err);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, status, "%s: " KEY, job_origin(job, KEY));
    }
    for (size_t i = 0; i < count; i++) {
        fields[recipe->rules[i].leader].is_frozen |= fields[i].is_frozen;
    }
    for (size_t i = 0; i < count; i++) {
        fields[i].is_frozen = fields[recipe->rules[i].leader].is_frozen;
    }
    return STATUS_OK;
}

void pretrained_fini(struct pretrained *pretrained)
{
    arena_fini(&pretrained->arena);
}
