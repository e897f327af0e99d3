#include "trainer/data/infer/roles.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/conf/format.h"
#include "common/conf/spelling.h"
#include "trainer/data/infer/late_columns.h"
#include "trainer/data/input/paths.h"
#include "trainer/data/parse/header.h"
#include "trainer/data/parse/slot_routes.h"
#include "trainer/job/stored.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum {
    /* A lone slot is spread over at most so many fields. */
    SPREAD_FIELDS_MAX = 32,
    ROLES_ROWS = 10000,
    LISTS_ROWS = 500 /* So few that a job which lists its columns is not held up. */
};

/* Where a list of names came from, for the log. */
enum list_origin {
    FROM_JOB,
    FROM_DATA,
    FROM_CHECKPOINT
};

/* The lists being made. Their names lie in the survey's arena, or in the job. */
struct roles {
    struct job *job;
    struct survey survey;
    struct name_index listed, excluded, inputs;
    struct name_index exact_columns, loose_columns; /* Of the survey. */
    struct buffer dense, sparse, lists;             /* Of const char *. */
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
    struct bytes bare = header_bare_name(text_bytes(column->name));
    char *name = arena_printf(&survey->arena, "%.*s", (int)bare.size, (const char *)bare.data);
    if (name == NULL) {
        return NULL;
    }
    char *out = name;
    for (const char *at = name; *at != '\0'; at++) {
        if (*at != '\r') {
            *out++ = (char)(*at == ' ' || *at == '\n' ? '_' : tolower((unsigned char)*at));
        }
    }
    *out = '\0';
    return name;
}

/* As in id, user_id, userId and ID2, and not in bid or PAID. */
static bool has_id_as_word(const char *name)
{
    for (const char *at = name; (at = strcasestr(at, "id")) != NULL; at++) {
        unsigned char before = at == name ? ' ' : (unsigned char)at[-1];
        unsigned char after = (unsigned char)at[2];
        bool starts_word = !isalpha(before) || (islower(before) && at[0] == 'I');
        if (starts_word && (!isalpha(after) || (at[1] == 'd' && isupper(after)))) {
            return true;
        }
    }
    return false;
}

/* A few cells that are cut or otherwise wrong do not make a column something else. */
static bool is_most(size_t cells, const struct survey_column *column)
{
    return cells > 0 && cells >= column->values - column->values / 10;
}

static bool is_list(const struct job *job, const struct survey_column *column)
{
    return column->is_list || (job->data.ids == IDS_CANONICAL && is_most(column->lists, column));
}

static bool is_vector(const struct survey_column *column)
{
    return column->vectors > 0 && is_most(column->vectors + column->empty_lists, column);
}

/* As model.query, model.item or model.item_id spells it; NULL if none has it. */
static const char *name_in_towers(const struct job_model *model, const struct survey_column *column)
{
    const struct conf_strings lists[] = {
        model->query, model->item, {(const char **)&model->item_id, model->item_id != NULL}};
    struct bytes own = text_bytes(column->name);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i].count; j++) {
            struct bytes name = text_bytes(lists[i].items[j]);
            if (column->has_namesake ? bytes_equal(name, own)
                                     : value_names_match(name, header_bare_name(own))) {
                return name.data;
            }
        }
    }
    return NULL;
}

/* Whole numbers may be counts or categories, and the wrong guess is costly, so they are both. In a
 * tower they are mostly ids, whose size must mean nothing. */
static void choose_for_column(struct roles *roles, const struct survey_column *column)
{
    const char *given = name_in_towers(&roles->job->model, column);
    const char *name = given != NULL ? given : plain_name(&roles->survey, column);
    if (name != NULL && is_vector(column) && column->has_vector_fractions) {
        add_parts(roles, &roles->dense, name, column->vector_size);
        return;
    }
    /* Anything may yet come in an empty column, and only a category can be anything. */
    bool is_id = given != NULL || has_id_as_word(column->name) || column->values == 0;
    if (column->first_text != NULL && column->lists == 0 &&
        column->fraction_likes > roles->survey.rows / 2) {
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
    struct survey *survey = &roles->survey;
    size_t others = slot->values_max;
    if (line_format_of(roles->job->data.format)->has_values) {
        others = valued_features_take_numbers(&survey->valued, roles->job->data.format,
                                              (size_t)(slot - survey->columns), slot->values_max,
                                              survey->rows, &roles->dense);
    }
    if (slot->has_text) {
        log_warning("slot '%s' is left out, because it holds text and not ids", slot->name);
    } else if (slot->has_fraction) {
        add_parts(roles, &roles->dense, slot->name, slot->values_max);
    } else if (others > 0) {
        add_parts(roles, &roles->sparse, slot->name,
                  is_lone ? MIN_OF(others, SPREAD_FIELDS_MAX) : 1);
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

static bool is_excluded(const struct roles *roles, const char *name)
{
    const struct name_index *excluded = &roles->excluded;
    return name_index_find(excluded, text_bytes(name)).count > 0 ||
           name_index_find(excluded, header_bare_name(text_bytes(name))).count > 0;
}

static bool may_be_input(const void *roles, const struct survey_column *column)
{
    return !column->is_target && column->name[0] != '\0' && !is_excluded(roles, column->name);
}

/* Sorted, so that the order of the columns does not change the model. */
static void infer(struct roles *roles)
{
    const struct job_model *model = &roles->job->model;
    for (size_t i = 0; i < roles->survey.count; i++) {
        const struct survey_column *column = &roles->survey.columns[i];
        if (!may_be_input(roles, column)) {
            continue;
        }
        const char *listed = name_index_find(&roles->listed, text_bytes(column->name)).name.data;
        if (listed != NULL) {
            add_name(&roles->sparse, listed);
        } else if (model->query.count > 0 && name_in_towers(model, column) == NULL) {
            continue;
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

/* NULL if the survey has none of that name. */
static const struct survey_column *find_column(const struct roles *roles, const char *name)
{
    struct name_entry found = name_index_find(&roles->exact_columns, text_bytes(name));
    if (found.count == 0 && line_format_of(roles->job->data.format) == NULL) {
        found = name_index_find(&roles->loose_columns, text_bytes(name));
    }
    return found.count == 0 ? NULL : &roles->survey.columns[found.first];
}

static bool is_named_input(const void *context, const struct survey_column *column)
{
    const struct roles *roles = context;
    return name_index_find(&roles->inputs, header_bare_name(text_bytes(column->name))).count > 0;
}

static enum status index_inputs(struct roles *roles, struct error *err)
{
    const struct job_data *data = &roles->job->data;
    TRY(name_index_init(&roles->inputs, &value_loose_names,
                        data->dense.count + data->sparse.count + data->fields.count, err));
    for (size_t i = 0; i < data->dense.count; i++) {
        name_index_add(&roles->inputs, text_bytes(data->dense.items[i]), i);
    }
    for (size_t i = 0; i < data->sparse.count; i++) {
        name_index_add(&roles->inputs, text_bytes(data->sparse.items[i]), i);
    }
    for (size_t i = 0; i < data->fields.count; i++) {
        name_index_add(&roles->inputs, text_bytes(data->fields.items[i].owner), i);
    }
    return STATUS_OK;
}

static enum status survey(struct roles *roles, size_t rows_max, struct error *err)
{
    const struct job *job = roles->job;
    bool is_open = roles_are_open(job);
    struct survey_request request = {
        job, rows_max, {is_open ? may_be_input : is_named_input, roles}, .reads_on = true};
    TRY(index_inputs(roles, err));
    TRY(survey_read(&roles->survey, &request, err));
    late_columns_survey(&roles->survey, &request, is_open && job->model.query.count == 0);
    TRY(name_index_init(&roles->exact_columns, &exact_names, roles->survey.count, err));
    TRY(name_index_init(&roles->loose_columns, &value_loose_names, 2 * roles->survey.count, err));
    for (size_t i = 0; i < roles->survey.count; i++) {
        struct bytes name = text_bytes(roles->survey.columns[i].name);
        name_index_add(&roles->exact_columns, name, i);
        name_index_add(&roles->loose_columns, name, i);
        name_index_add(&roles->loose_columns, header_bare_name(name), i);
    }
    return STATUS_OK;
}

/* By its file, by its name or by the job. */
static bool is_known_as_sparse(const struct roles *roles, const struct survey_column *column)
{
    struct bytes name = text_bytes(column->name);
    bool is_known = column->is_list || has_id_as_word(column->name) ||
                    name_index_find(&roles->listed, name).count > 0;
    for (size_t i = 0; i < roles->job->data.lists.count; i++) {
        is_known |= value_names_match(text_bytes(roles->job->data.lists.items[i]), name);
    }
    return is_known;
}

static bool has_unknown_role(const void *roles, const struct survey_column *column)
{
    return may_be_input(roles, column) && !is_known_as_sparse(roles, column);
}

/* Whether `input` is name.N or NAMESPACE^name. */
static bool is_part_of(const char *input, const char *name)
{
    const char *caret = strchr(input, '^');
    struct bytes whole = routes_slot_of(input);
    return (caret != NULL && strcmp(caret + 1, name) == 0) ||
           (input[whole.size] != '\0' && bytes_equal(whole, text_bytes(name)));
}

/* Adds those of `inputs` that are parts of `name`, if there are several. */
static bool add_found_parts(struct roles *roles, const char *name, struct conf_strings inputs)
{
    size_t before = roles->dense.size;
    for (size_t i = 0; i < inputs.count; i++) {
        if (is_part_of(inputs.items[i], name)) {
            add_name(&roles->dense, inputs.items[i]);
        }
    }
    bool has_several = roles->dense.size > before + sizeof name;
    roles->dense.size = has_several ? roles->dense.size : before;
    return has_several;
}

/* A dense slot or list of several values becomes as many inputs, and so does a feature that several
 * namespaces have. */
static void widen_dense(struct roles *roles)
{
    const struct job_data *data = &roles->job->data;
    struct conf_strings qualified = strings_of(&roles->survey.qualified);
    if (qualified.count > 0) {
        qsort((void *)qualified.items, qualified.count, sizeof(char *), compare_names);
    }
    for (size_t i = 0; i < data->dense.count; i++) {
        const char *name = data->dense.items[i];
        const struct survey_column *column =
            data->format == FORMAT_VW ? NULL : find_column(roles, name);
        size_t width = column == NULL ? 1 : column->values_max;
        /* Whole numbers with no brackets may be one number with a thousands separator. */
        if (column != NULL && is_vector(column) &&
            (column->lists > 0 || column->has_vector_fractions || column->vector_size > 3)) {
            width = column->vector_size;
        }
        if (!add_found_parts(roles, name, qualified)) {
            add_parts(roles, &roles->dense, name, width);
        }
    }
}

/* Goes through the job's own reader, which then owns the names and holds them to its limits. */
static enum status set_list(struct job *job, const char *key, const struct buffer *list,
                            enum list_origin source, struct error *err)
{
    static const struct conf_key list_key = {.type = CONF_STRINGS};
    struct conf_strings names = strings_of(list);
    struct buffer text = {0};
    buffer_printf(&text, "%s=", key);
    conf_format_value(&list_key, &names, &text);
    enum status status = text.failed || list->failed ? FAIL_NO_MEMORY(err)
                                                     : conf_set(job->conf, buffer_text(&text), err);
    if (status == STATUS_OK && source != FROM_JOB) {
        log_info(source == FROM_DATA ? "inferred %s: %s" : "%s, from the checkpoint: %s", key,
                 buffer_text(&text) + strlen(key) + 1);
    }
    buffer_fini(&text);
    return status == STATUS_OK ? status
                               : FAIL_WRAP(err, status, "cannot infer %s from the data", key);
}

static void roles_fini(struct roles *roles)
{
    survey_fini(&roles->survey);
    name_index_fini(&roles->listed);
    name_index_fini(&roles->excluded);
    name_index_fini(&roles->inputs);
    name_index_fini(&roles->exact_columns);
    name_index_fini(&roles->loose_columns);
    buffer_fini(&roles->dense);
    buffer_fini(&roles->sparse);
    buffer_fini(&roles->lists);
}

static enum status index_excluded(struct roles *roles, struct error *err)
{
    const struct conf_strings *names = &roles->job->data.exclude;
    TRY(name_index_init(&roles->excluded, &value_loose_names, names->count, err));
    for (size_t i = 0; i < names->count; i++) {
        name_index_add(&roles->excluded, text_bytes(names->items[i]), i);
    }
    return STATUS_OK;
}

/* A misspelled name would let in the very column that leaks the label. A slot that the first rows
 * lack is left out anyway. */
static enum status check_excluded_exist(const struct roles *roles, struct error *err)
{
    const struct job *job = roles->job;
    const struct survey_column *columns = roles->survey.columns;
    for (size_t i = 0; i < job->data.exclude.count; i++) {
        const char *name = job->data.exclude.items[i];
        if (name_index_find(&roles->loose_columns, text_bytes(name)).count > 0) {
            continue;
        }
        const char *nearest = "";
        for (size_t j = 0, best = SIZE_MAX; columns != NULL && j < roles->survey.count; j++) {
            const char *other = columns[j].name;
            size_t distance = spelling_distance(name, strlen(name), other, strlen(other));
            nearest = distance < best ? other : nearest;
            best = MIN_OF(best, distance);
        }
        error_set(err, "%s: data.exclude: the data has no '%.200s'; the nearest is '%.200s'",
                  job_origin(job, "data.exclude"), name, nearest);
        if (line_format_of(job->data.format) == NULL) {
            return STATUS_INVALID;
        }
        log_warning("%s", err->message);
    }
    return STATUS_OK;
}

static enum status check_not_excluded(const struct roles *roles, const char *name, const char *key,
                                      struct error *err)
{
    if (is_excluded(roles, name)) {
        return FAIL(err, STATUS_INVALID, "%s: data.exclude: '%.200s' is in %s too; remove one",
                    job_origin(roles->job, "data.exclude"), name, key);
    }
    return STATUS_OK;
}

static enum status check_inputs_not_excluded(const struct roles *roles, struct error *err)
{
    const struct job_data *data = &roles->job->data;
    for (size_t i = 0; i < data->dense.count; i++) {
        TRY(check_not_excluded(roles, data->dense.items[i], "data.dense", err));
    }
    for (size_t i = 0; i < data->sparse.count; i++) {
        TRY(check_not_excluded(roles, data->sparse.items[i], "data.sparse", err));
    }
    for (size_t i = 0; i < data->fields.count; i++) {
        TRY(check_not_excluded(roles, data->fields.items[i].owner, "data.fields", err));
    }
    return STATUS_OK;
}

static void note_if_list(struct roles *roles, const char *field)
{
    const struct survey_column *column = find_column(roles, field);
    if (column != NULL && is_list(roles->job, column) &&
        name_index_add(&roles->listed, text_bytes(field), roles->lists.size) == roles->lists.size) {
        add_name(&roles->lists, field);
    }
}

/* To those that the job has from the model that it starts from, unless it names its own. */
static enum status add_lists(struct roles *roles, struct error *err)
{
    struct job *job = roles->job;
    const struct job_data *data = &job->data;
    if (!job_leaves_unset(job, "data.lists") && !job_has_restored(job, "data.lists")) {
        return STATUS_OK;
    }
    name_index_fini(&roles->listed);
    TRY(name_index_init(&roles->listed, &exact_names,
                        data->lists.count + data->sparse.count + data->fields.count, err));
    for (size_t i = 0; i < data->lists.count; i++) {
        name_index_add(&roles->listed, text_bytes(data->lists.items[i]), roles->lists.size);
        add_name(&roles->lists, data->lists.items[i]);
    }
    for (size_t i = 0; i < data->sparse.count; i++) {
        note_if_list(roles, data->sparse.items[i]);
    }
    for (size_t i = 0; i < data->fields.count; i++) {
        note_if_list(roles, data->fields.items[i].owner);
    }
    if (strings_of(&roles->lists).count == data->lists.count && !roles->lists.failed) {
        return STATUS_OK;
    }
    return set_list(job, "data.lists", &roles->lists, FROM_DATA, err);
}

static enum status set_widened(struct roles *roles, enum list_origin source, struct error *err)
{
    if (strings_of(&roles->dense).count == roles->job->data.dense.count && !roles->dense.failed) {
        return STATUS_OK;
    }
    return set_list(roles->job, "data.dense", &roles->dense, source, err);
}

static enum status infer_from_data(struct roles *roles, struct error *err)
{
    struct job *job = roles->job;
    TRY(index_excluded(roles, err));
    TRY(check_inputs_not_excluded(roles, err));
    if (!roles_need_data(job)) {
        return STATUS_OK;
    }
    TRY(survey(roles, ROLES_ROWS, err));
    if (!roles_are_open(job)) {
        widen_dense(roles);
        return set_widened(roles, FROM_JOB, err);
    }
    TRY(check_excluded_exist(roles, err));
    TRY(index_fields(&job->data.fields, &roles->listed, err));
    infer(roles);
    if (line_format_of(job->data.format) == NULL && job->model.query.count == 0) {
        late_columns_warn_of_empty(&roles->survey, (struct survey_filter){has_unknown_role, roles});
    }
    TRY(set_list(job, "data.dense", &roles->dense, FROM_DATA, err));
    TRY(set_list(job, "data.sparse", &roles->sparse, FROM_DATA, err));
    return add_lists(roles, err);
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
    struct roles roles = {.job = job};
    enum status status = infer_from_data(&roles, err);
    roles_fini(&roles);
    return status;
}

static enum status find_lists(struct roles *roles, struct error *err)
{
    enum status status = survey(roles, LISTS_ROWS, err);
    if (status != STATUS_OK) {
        /* Opening the data reports that better, and a watched folder may be empty. */
        return status == STATUS_INVALID ? STATUS_OK : status;
    }
    widen_dense(roles);
    TRY(set_widened(roles, FROM_DATA, err));
    return add_lists(roles, err);
}

enum status roles_find_lists(struct job *job, struct error *err)
{
    bool has_namespaces = job->data.format == FORMAT_VW && job->data.dense.count > 0 &&
                          job->data.ids == IDS_CANONICAL;
    if (line_format_of(job->data.format) != NULL && !has_namespaces) {
        return STATUS_OK;
    }
    struct roles roles = {.job = job};
    enum status status = find_lists(&roles, err);
    roles_fini(&roles);
    return status;
}

/* The stored inputs, less those that the job now excludes. */
static enum status restore_list(struct roles *roles, const char *key, struct conf_strings stored,
                                struct buffer *list, struct error *err)
{
    for (size_t i = 0; i < stored.count; i++) {
        struct bytes whole = routes_slot_of(stored.items[i]);
        if (!is_excluded(roles, stored.items[i]) &&
            name_index_find(&roles->excluded, whole).count == 0) {
            add_name(list, stored.items[i]);
        }
    }
    return set_list(roles->job, key, list, FROM_CHECKPOINT, err);
}

static bool has_name(struct conf_strings names, const char *name, size_t likely)
{
    for (size_t i = 0; i < names.count; i++) {
        if (strcmp(names.items[(likely + i) % names.count], name) == 0) {
            return true;
        }
    }
    return false;
}

static enum status restore(struct roles *roles, const struct job_data *stored, bool takes_roles,
                           struct error *err)
{
    struct job *job = roles->job;
    if (takes_roles) {
        bool is_open = roles_are_open(job);
        job->data.format = find_format(job);
        TRY(index_excluded(roles, err));
        TRY(check_inputs_not_excluded(roles, err));
        TRY(restore_list(roles, "data.dense", stored->dense, &roles->dense, err));
        if (is_open) {
            TRY(restore_list(roles, "data.sparse", stored->sparse, &roles->sparse, err));
        }
        return STATUS_OK;
    }
    for (size_t i = 0; i < job->data.dense.count; i++) {
        const char *name = job->data.dense.items[i];
        if (has_name(stored->dense, name, i) || !add_found_parts(roles, name, stored->dense)) {
            add_name(&roles->dense, name);
        }
    }
    return set_widened(roles, FROM_JOB, err);
}

enum status roles_restore(struct job *job, struct bytes settings, bool takes_roles,
                          struct error *err)
{
    struct job stored;
    struct roles roles = {.job = job};
    enum status status = job_from_settings(&stored, settings, err);
    if (status == STATUS_OK) {
        status = restore(&roles, &stored.data, takes_roles, err);
    } else if (status == STATUS_END) {
        status = takes_roles
                     ? FAIL(err, STATUS_INVALID, "the checkpoint's settings lack data.dense")
                     : STATUS_OK;
    }
    roles_fini(&roles);
    job_fini(&stored);
    return status;
}
