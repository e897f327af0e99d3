#include "trainer/job/stored.h"

#include "common/base/log.h"
#include "common/base/name_index.h"
#include "common/base/text.h"
#include "common/conf/arena.h"
#include "common/conf/format.h"
#include "common/conf/scalar.h"
#include "trainer/job/job_keys.h"
#include "trainer/job/labels.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ORIGIN "the checkpoint"
#define NUMBERS_KEY "data.numbers"

enum {
    NUMBERS_LOGGED_BYTES = 900
};

/* The format decides whether ids are read or hashed. */
static bool shapes_model(const struct conf_key *key)
{
    return key->tag == EFFECT_MODEL || strcmp(key->path, "data.format") == 0;
}

enum status job_from_settings(struct job *job, struct bytes settings, struct error *err)
{
    *job = (struct job){.path = ORIGIN};
    struct bytes value;
    if (!settings_find(settings, "data.sparse", &value)) {
        return STATUS_END;
    }
    TRY(conf_create(job_keys, job_key_count, job, &job->conf, err));
    job->train.batch_size = 1;
    for (const struct conf_key *key = job_keys; key < job_keys + job_key_count; key++) {
        if (shapes_model(key) && settings_find(settings, key->path, &value)) {
            TRY(conf_set_stored(job->conf, key->path, value, ORIGIN, err));
        }
    }
    if (job->data.labels.count > JOB_LABELS_MAX) {
        return FAIL(err, STATUS_INVALID, ORIGIN " has more than %d labels", JOB_LABELS_MAX);
    }
    return labels_check_options(job, err) == STATUS_OK
               ? STATUS_OK
               : FAIL_WRAP(err, STATUS_INVALID, ORIGIN ": " TASKS_KEY);
}

bool job_has_stored_value(const struct job *job, struct bytes settings, const char *key)
{
    struct buffer own = {0};
    struct bytes stored;
    job_describe_key(job, conf_find_key(job_keys, job_key_count, key), &own);
    bool is_same = !own.failed && settings_find(settings, key, &stored) &&
                   bytes_equal(buffer_bytes(&own), stored);
    buffer_fini(&own);
    return is_same;
}

bool job_has_stored_model(const struct job *job, struct bytes settings)
{
    for (const struct conf_key *key = job_keys; key < job_keys + job_key_count; key++) {
        if (shapes_model(key) && settings_find(settings, key->path, &(struct bytes){0}) &&
            !job_has_stored_value(job, settings, key->path)) {
            return false;
        }
    }
    return true;
}

bool job_leaves_unset(const struct job *job, const char *key)
{
    return conf_origin(job->conf, key) == NULL;
}

bool job_has_restored(const struct job *job, const char *key)
{
    return strcmp(job_origin(job, key), ORIGIN) == 0;
}

enum status job_restore(struct job *job, struct bytes settings, const char *key, bool logs,
                        struct error *err)
{
    struct bytes value;
    if (!job_leaves_unset(job, key) || !settings_find(settings, key, &value)) {
        return STATUS_OK;
    }
    if (logs && !job_has_stored_value(job, settings, key)) {
        log_info("%s, from the checkpoint: %.*s", key, (int)value.size, (const char *)value.data);
    }
    return conf_set_stored(job->conf, key, value, ORIGIN, err);
}

enum status job_decide(struct job *job, const char *key, struct error *err, const char *format, ...)
{
    if (!job_leaves_unset(job, key)) {
        return STATUS_OK;
    }
    char *value;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&value, format, arguments);
    va_end(arguments);
    if (size < 0) {
        return FAIL_NO_MEMORY(err);
    }
    log_info("decided %s: %s", key, value);
    enum status status = conf_set_stored(job->conf, key, text_bytes(value), job->path, err);
    free(value);
    return status;
}

struct label_key {
    char text[32];
};

static struct label_key key_of_option(const char *option)
{
    struct label_key key;
    snprintf(key.text, sizeof key.text, "model.%s", option);
    return key;
}

bool job_label_lacks(const struct job *job, size_t index, const char *option)
{
    return !label_has_option(job, index, option) &&
           (job->data.labels.count > 1 || job_leaves_unset(job, key_of_option(option).text));
}

static enum status set_label_option(struct job *job, size_t index, const char *option,
                                    const char *value, const char *origin, struct error *err)
{
    if (job->data.labels.count == 1) {
        return conf_set_stored(job->conf, key_of_option(option).text, text_bytes(value), origin,
                               err);
    }
    struct buffer yaml = {0};
    buffer_printf(&yaml, "{");
    conf_format_value(&(struct conf_key){.type = CONF_STRING},
                      (const void *)&job->data.labels.items[index], &yaml);
    buffer_printf(&yaml, ": {%s: %s}}", option, value);
    enum status status =
        yaml.failed ? FAIL_NO_MEMORY(err)
                    : conf_set_stored(job->conf, TASKS_KEY, buffer_bytes(&yaml), origin, err);
    buffer_fini(&yaml);
    return status;
}

enum status job_decide_label(struct job *job, size_t index, const char *option, struct error *err,
                             const char *format, ...)
{
    if (!job_label_lacks(job, index, option)) {
        return STATUS_OK;
    }
    struct scalar_text value;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value.text, sizeof value.text, format, arguments);
    va_end(arguments);
    if (job->data.labels.count == 1) {
        log_info("decided model.%s: %s", option, value.text);
    } else {
        log_info("decided " TASKS_KEY ".%s.%s: %s", job->data.labels.items[index], option,
                 value.text);
    }
    return set_label_option(job, index, option, value.text, job->path, err);
}

static enum status restore_label(struct job *job, size_t index, const struct job *stored,
                                 size_t place, struct error *err)
{
    struct job_label old = job_label(stored, place);
    const struct {
        const char *name;
        double value;
        bool is_needed;
    } options[] = {{"output_bias", old.output_bias, !old.is_regression},
                   {"label_center", old.center, old.is_regression},
                   {"label_scale", old.scale, old.is_regression}};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if ((options[i].is_needed || label_has_option(stored, place, options[i].name)) &&
            job_label_lacks(job, index, options[i].name)) {
            TRY(set_label_option(job, index, options[i].name,
                                 scalar_format_float(options[i].value).text, ORIGIN, err));
        }
    }
    return STATUS_OK;
}

/* A model of one label may go on with another column in its place. Otherwise they go by name. */
static enum status restore_labels(struct job *job, const struct job *stored, struct bytes settings,
                                  bool logs, struct error *err)
{
    if (job->data.labels.count <= 1 && stored->data.labels.count <= 1) {
        TRY(job_restore(job, settings, "model.output_bias", logs, err));
        TRY(job_restore(job, settings, "model.label_center", logs, err));
        return job_restore(job, settings, "model.label_scale", logs, err);
    }
    for (size_t i = 0; i < job->data.labels.count; i++) {
        size_t place = labels_find(&stored->data, job->data.labels.items[i]);
        if (place < stored->data.labels.count) {
            TRY(restore_label(job, i, stored, place, err));
        }
    }
    return STATUS_OK;
}

enum status job_restore_labels(struct job *job, struct bytes settings, bool logs, struct error *err)
{
    struct job stored;
    enum status status = job_from_settings(&stored, settings, err);
    if (status == STATUS_OK) {
        status = restore_labels(job, &stored, settings, logs, err);
    }
    job_fini(&stored);
    return status == STATUS_END ? STATUS_OK : status;
}

struct inheritance {
    struct job *job;
    struct job source;
    struct name_index fields;  /* That the job has, or gains. */
    struct name_index options; /* That the job sets, as "OWNER\nNAME". */
    struct name_index barred;  /* Fields that do not come along. */
    struct arena scratch;
    struct buffer taken; /* Of struct conf_option. */
};

static bool has(const struct name_index *index, const char *name)
{
    return name_index_find(index, text_bytes(name)).count > 0;
}

static void add_all(struct name_index *index, const struct conf_strings *names)
{
    for (size_t i = 0; i < names->count; i++) {
        name_index_add(index, text_bytes(names->items[i]), i);
    }
}

static const char *full_name(struct inheritance *heir, const struct conf_option *option)
{
    return arena_printf(&heir->scratch, "%s\n%s", option->owner, option->name);
}

static enum status index_job(struct inheritance *heir, struct error *err)
{
    const struct job_data *own = &heir->job->data;
    const struct job_data *old = &heir->source.data;
    size_t fields = own->sparse.count + own->fields.count + old->fields.count;
    size_t barred =
        old->sparse.count + own->fields.removed.count + own->labels.count + old->fields.count;
    TRY(name_index_init(&heir->fields, &exact_names, fields, err));
    TRY(name_index_init(&heir->options, &exact_names, own->fields.count, err));
    TRY(name_index_init(&heir->barred, &exact_names, barred, err));
    add_all(&heir->fields, &own->sparse);
    add_all(&heir->barred, &old->sparse);
    add_all(&heir->barred, &own->fields.removed);
    add_all(&heir->barred, &own->labels);
    for (size_t i = 0; i < own->fields.count; i++) {
        const char *name = full_name(heir, &own->fields.items[i]);
        if (name == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        name_index_add(&heir->options, text_bytes(name), i);
        name_index_add(&heir->fields, text_bytes(own->fields.items[i].owner), i);
    }
    return STATUS_OK;
}

/* No cross holds another, so one pass finds those that have lost a field. */
static void gain_fields(struct inheritance *heir)
{
    const struct conf_options *old = &heir->source.data.fields;
    for (const struct conf_option *option = old->items; option < old->items + old->count;
         option++) {
        for (size_t i = 0; strcmp(option->name, "cross") == 0 && i < option->values.count; i++) {
            const char *part = option->values.items[i];
            if (!has(&heir->fields, part) && has(&heir->barred, part)) {
                name_index_add(&heir->barred, text_bytes(option->owner), 0);
            }
        }
    }
    for (size_t i = 0; i < old->count; i++) {
        if (!has(&heir->barred, old->items[i].owner)) {
            name_index_add(&heir->fields, text_bytes(old->items[i].owner), i);
        }
    }
}

/* The options go through text, so that the job comes to own their strings. */
static enum status take_options(struct inheritance *heir, struct error *err)
{
    static const struct conf_key key = {.type = CONF_OPTIONS};
    const struct conf_options *old = &heir->source.data.fields;
    for (size_t i = 0; i < old->count; i++) {
        const char *name = full_name(heir, &old->items[i]);
        if (name == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        if (has(&heir->fields, old->items[i].owner) && !has(&heir->options, name)) {
            buffer_append(&heir->taken, &old->items[i], sizeof old->items[i]);
        }
    }
    if (heir->taken.size == 0 && !heir->taken.failed) {
        return STATUS_OK;
    }
    struct conf_options taken = {.items = (void *)heir->taken.data,
                                 .count = heir->taken.size / sizeof *taken.items};
    struct buffer text = {0};
    conf_format_value(&key, &taken, &text);
    enum status status = FAIL_NO_MEMORY(err);
    if (!text.failed && !heir->taken.failed) {
        log_info("data.fields, from the checkpoint: %s", buffer_text(&text));
        status = conf_set_stored(heir->job->conf, "data.fields", buffer_bytes(&text), ORIGIN, err);
    }
    buffer_fini(&text);
    return status;
}

static enum status inherit(struct inheritance *heir, struct bytes settings, struct error *err)
{
    TRY(job_from_settings(&heir->source, settings, err));
    if (heir->source.data.fields.count == 0) {
        return STATUS_OK;
    }
    TRY(index_job(heir, err));
    gain_fields(heir);
    return take_options(heir, err);
}

enum status job_inherit(struct job *job, struct bytes settings, struct error *err)
{
    struct inheritance heir = {.job = job};
    enum status status = inherit(&heir, settings, err);
    job_fini(&heir.source);
    name_index_fini(&heir.fields);
    name_index_fini(&heir.options);
    name_index_fini(&heir.barred);
    arena_fini(&heir.scratch);
    buffer_fini(&heir.taken);
    return status == STATUS_END ? STATUS_OK : status;
}

/* Those of `offered` that are for a dense column with no options yet. */
static enum status select_numbers(const struct job_data *data, const struct conf_options *offered,
                                  struct buffer *selected, struct error *err)
{
    struct name_index columns;
    TRY(name_index_init(&columns, &exact_names, data->dense.count + data->numbers.count, err));
    for (size_t i = 0; i < data->numbers.count; i++) {
        name_index_add(&columns, text_bytes(data->numbers.items[i].owner), SIZE_MAX);
    }
    add_all(&columns, &data->dense);
    for (size_t i = 0; i < offered->count; i++) {
        struct name_entry column = name_index_find(&columns, text_bytes(offered->items[i].owner));
        if (column.count > 0 && column.first != SIZE_MAX) {
            buffer_append(selected, &offered->items[i], sizeof offered->items[i]);
        }
    }
    name_index_fini(&columns);
    return selected->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* Adds what the job lacks of `yaml`, and leaves that in `added`. */
static enum status add_numbers(struct job *job, struct bytes yaml, const char *origin,
                               struct buffer *added, struct error *err)
{
    static const struct conf_key key = {.path = NUMBERS_KEY, .type = CONF_OPTIONS};
    struct conf_options offered;
    struct conf *conf;
    TRY(conf_create(&key, 1, &offered, &conf, err));
    struct buffer selected = {0};
    enum status status = conf_set_stored(conf, NUMBERS_KEY, yaml, origin, err);
    if (status == STATUS_OK) {
        status = select_numbers(&job->data, &offered, &selected, err);
    }
    if (status == STATUS_OK && selected.size > 0) {
        offered.items = (void *)selected.data;
        offered.count = selected.size / sizeof *offered.items;
        conf_format_value(&key, &offered, added);
        status = added->failed
                     ? FAIL_NO_MEMORY(err)
                     : conf_set_stored(job->conf, NUMBERS_KEY, buffer_bytes(added), origin, err);
    }
    buffer_fini(&selected);
    conf_destroy(conf);
    return status;
}

enum status job_restore_numbers(struct job *job, struct bytes settings, struct error *err)
{
    struct bytes stored;
    if (job->data.dense_transform != TRANSFORM_QUANTILE ||
        !settings_find(settings, NUMBERS_KEY, &stored)) {
        return STATUS_OK;
    }
    struct buffer added = {0};
    enum status status = add_numbers(job, stored, ORIGIN, &added, err);
    buffer_fini(&added);
    return status;
}

enum status job_decide_numbers(struct job *job, struct bytes yaml, struct error *err)
{
    struct buffer added = {0};
    enum status status = add_numbers(job, yaml, job->path, &added, err);
    if (status == STATUS_OK && added.size > 0) {
        log_info("decided " NUMBERS_KEY ": %.*s%s", NUMBERS_LOGGED_BYTES, buffer_text(&added),
                 added.size > NUMBERS_LOGGED_BYTES ? "..." : "");
    }
    buffer_fini(&added);
    return status;
}
