#include "trainer/data/infer/roles.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/conf/format.h"
#include "trainer/data/infer/survey.h"
#include "trainer/data/input/paths.h"
#include "trainer/data/parse/line.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum {
    /* A lone slot is spread over at most so many fields. */
    SPREAD_FIELDS_MAX = 32
};

/* The lists being made. Their names lie in the survey's arena, or in the job. */
struct roles {
    struct job *job;
    struct survey survey;
    struct name_index listed;
    struct buffer dense, sparse; /* Of const char *. */
};

bool roles_are_open(const struct job *job)
{
    return conf_origin(job->conf, "data.dense") == NULL &&
           conf_origin(job->conf, "data.sparse") == NULL;
}

static void add_name(struct buffer *list, const char *name)
{
    buffer_append(list, &name, sizeof name);
    list->failed |= name == NULL;
}

/* Adds `name` if it has one part, else name.1, name.2, ... */
static void add_parts(struct roles *roles, struct buffer *list, const char *name, size_t count)
{
    for (size_t part = 1; part <= MAX_OF(count, 1); part++) {
        add_name(list,
                 count <= 1 ? name : arena_printf(&roles->survey.arena, "%s.%zu", name, part));
    }
}

/* The spellings that data.fields has for columns, as fields or in crosses. */
static enum status index_fields(const struct conf_options *fields, struct name_index *names,
                                struct error *err)
{
    size_t most = 0;
    for (size_t i = 0; i < fields->count; i++) {
        most += 1 + fields->items[i].values.count;
    }
    TRY(name_index_init(names, &value_loose_names, most, err));
    for (size_t i = 0; i < fields->count; i++) {
        const struct conf_option *option = &fields->items[i];
        name_index_add(names, text_bytes(option->owner), i);
        for (size_t j = 0; strcmp(option->name, "cross") == 0 && j < option->values.count; j++) {
            name_index_add(names, text_bytes(option->values.items[j]), i);
        }
    }
    return STATUS_OK;
}

/* A name seeds its field's ids, so it is spelled one way whatever the header's letter case. */
static const char *plain_name(struct survey *survey, const struct survey_column *column)
{
    if (column->has_namesake) {
        return column->name;
    }
    char *name = arena_printf(&survey->arena, "%s", column->name);
    for (char *at = name; at != NULL && *at != '\0'; at++) {
        *at = (char)(*at == ' ' ? '_' : tolower((unsigned char)*at));
    }
    return name;
}

/* Whole numbers may be counts or categories, and the wrong guess is costly, so they are both. */
static void choose_for_column(struct roles *roles, const struct survey_column *column)
{
    const char *name = plain_name(&roles->survey, column);
    size_t size = strlen(column->name);
    bool is_id = size >= 2 && strcasecmp(column->name + size - 2, "id") == 0;
    if (column->first_text != NULL && column->fraction_likes > roles->survey.rows / 2) {
        log_warning("column '%s' is read as categories, since '%s' is not a plain number; if it "
                    "holds numbers, write them with a decimal point and no unit or separator",
                    column->name, column->first_text);
    }
    if (column->has_text || !column->has_fraction) {
        add_name(&roles->sparse, name);
    }
    if (!column->has_text && (column->has_fraction || !is_id)) {
        add_name(&roles->dense, name);
    }
}

/* The pairwise term lies between fields. So features that all share one slot get a field each. */
static void choose_for_slot(struct roles *roles, const struct survey_column *slot)
{
    bool is_lone = roles->survey.count == 1;
    if (slot->has_text) {
        log_warning("slot '%s' is left out, because it holds text and not ids", slot->name);
    } else if (slot->has_fraction) {
        add_parts(roles, &roles->dense, slot->name, slot->values_max);
    } else {
        add_parts(roles, &roles->sparse, slot->name,
                  is_lone ? MIN_OF(slot->values_max, SPREAD_FIELDS_MAX) : 1);
    }
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static struct conf_strings strings_of(const struct buffer *list)
{
    return (struct conf_strings){(const char **)(void *)list->data, list->size / sizeof(char *)};
}

/* Sorted, so that the order of the columns does not change the model. */
static void infer(struct roles *roles)
{
    for (size_t i = 0; i < roles->survey.count; i++) {
        const struct survey_column *column = &roles->survey.columns[i];
        if (column->is_target || column->name[0] == '\0') {
            continue;
        }
        const char *listed = name_index_find(&roles->listed, text_bytes(column->name)).name.data;
        if (listed != NULL) {
            add_name(&roles->sparse, listed);
        } else if (line_format_of(roles->job->data.format) == NULL) {
            choose_for_column(roles, column);
        } else {
            choose_for_slot(roles, column);
        }
    }
    struct conf_strings lists[] = {strings_of(&roles->dense), strings_of(&roles->sparse)};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (lists[i].count > 0) {
            qsort((void *)lists[i].items, lists[i].count, sizeof(char *), compare_names);
        }
    }
}

/* A dense slot of several values becomes as many columns. */
static void widen_dense(struct roles *roles)
{
    const struct conf_strings *names = &roles->job->data.dense;
    for (size_t i = 0; i < names->count; i++) {
        size_t width = 1;
        for (size_t j = 0; j < roles->survey.count; j++) {
            const struct survey_column *slot = &roles->survey.columns[j];
            width = strcmp(slot->name, names->items[i]) == 0 ? slot->values_max : width;
        }
        add_parts(roles, &roles->dense, names->items[i], width);
    }
}

/* Goes through the job's own reader, which then owns the names and holds them to its limits. */
static enum status set_list(struct job *job, const char *key, const struct buffer *list,
                            bool is_logged, struct error *err)
{
    static const struct conf_key list_key = {.type = CONF_STRINGS};
    struct conf_strings names = strings_of(list);
    struct buffer text = {0};
    buffer_printf(&text, "%s=", key);
    conf_format_value(&list_key, &names, &text);
    enum status status = text.failed || list->failed ? FAIL_NO_MEMORY(err)
                                                     : conf_set(job->conf, buffer_text(&text), err);
    if (status == STATUS_OK && is_logged) {
        log_info("inferred %s: %s", key, buffer_text(&text) + strlen(key) + 1);
    }
    buffer_fini(&text);
    return status == STATUS_OK ? status
                               : FAIL_WRAP(err, status, "cannot infer %s from the data", key);
}

static enum status resolve_lists(struct roles *roles, bool is_open, struct error *err)
{
    TRY(survey_read(&roles->survey, roles->job, err));
    if (is_open) {
        TRY(index_fields(&roles->job->data.fields, &roles->listed, err));
        infer(roles);
    } else {
        widen_dense(roles);
    }
    TRY(set_list(roles->job, "data.dense", &roles->dense, is_open, err));
    return is_open ? set_list(roles->job, "data.sparse", &roles->sparse, true, err) : STATUS_OK;
}

static enum status note_format(void *context, const char *path, struct error *err)
{
    (void)err;
    *(uint64_t *)context = line_format_by_name(path);
    return STATUS_END;
}

static uint64_t find_format(const struct job *job)
{
    uint64_t format = job->data.format;
    const char *first = job->data.train.items[0];
    struct error ignored;
    /* A command's output need not be what its file's name says. A watched folder's format must not
     * depend on what is in it today. */
    if (format == FORMAT_AUTO && job->data.pipe_command == NULL &&
        (job->data.watch || paths_visit(first, note_format, &format, &ignored) != STATUS_END)) {
        return line_format_by_name(first);
    }
    return format;
}

bool roles_need_data(const struct job *job)
{
    const struct line_format *format = line_format_of(find_format(job));
    for (size_t i = 0; format != NULL && !format->has_values && i < job->data.dense.count; i++) {
        if (strchr(job->data.dense.items[i], '.') == NULL) {
            return true;
        }
    }
    return roles_are_open(job);
}

enum status roles_infer(struct job *job, struct error *err)
{
    job->data.format = find_format(job);
    if (!roles_need_data(job)) {
        return STATUS_OK;
    }
    struct roles roles = {.job = job};
    enum status status = resolve_lists(&roles, roles_are_open(job), err);
    survey_fini(&roles.survey);
    name_index_fini(&roles.listed);
    buffer_fini(&roles.dense);
    buffer_fini(&roles.sparse);
    return status;
}

static enum status restore_key(struct job *job, struct bytes settings, const char *key,
                               struct error *err)
{
    struct bytes value;
    if (!settings_find(settings, key, &value)) {
        return FAIL(err, STATUS_INVALID, "the checkpoint's settings lack %s", key);
    }
    struct buffer text = {0};
    buffer_printf(&text, "%s=%.*s", key, (int)value.size, (const char *)value.data);
    enum status status =
        text.failed ? FAIL_NO_MEMORY(err) : conf_set(job->conf, buffer_text(&text), err);
    log_info("%s, from the checkpoint: %.*s", key, (int)value.size, (const char *)value.data);
    buffer_fini(&text);
    return status;
}

enum status roles_restore(struct job *job, struct bytes settings, struct error *err)
{
    bool is_open = roles_are_open(job);
    job->data.format = find_format(job);
    TRY(restore_key(job, settings, "data.dense", err));
    return is_open ? restore_key(job, settings, "data.sparse", err) : STATUS_OK;
}
