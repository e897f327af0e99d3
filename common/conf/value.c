#include "common/conf/value.h"

#include "common/conf/scalar.h"
#include "common/conf/spelling.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANGE_DIGITS_MAX = 18,
    RANGE_STEM_BYTES_MAX = 256
};

static uint64_t upper_bound(const struct conf_key *key)
{
    return key->max == 0 ? UINT64_MAX : key->max;
}

static enum status store_float(const struct conf_key *key, const char *text, double *field,
                               struct error *err)
{
    TRY(scalar_float(text, field, err));
    if (*field < key->low || (key->low_open && *field == key->low)) {
        return FAIL(err, STATUS_INVALID, "must be %s %g, not %.64s",
                    key->low_open ? "above" : "at least", key->low, text);
    }
    if (*field > key->high || (key->high_open && *field == key->high)) {
        return FAIL(err, STATUS_INVALID, "must be %s %g, not %.64s",
                    key->high_open ? "below" : "at most", key->high, text);
    }
    return STATUS_OK;
}

static enum status store_quantity(const struct conf_key *key, const char *text, uint64_t *field,
                                  struct error *err)
{
    bool is_size = key->type == CONF_SIZE;
    TRY(is_size ? scalar_size_bytes(text, field, err) : scalar_duration_ms(text, field, err));
    if (*field < key->min || *field > upper_bound(key)) {
        uint64_t bound = *field < key->min ? key->min : key->max;
        struct scalar_text limit =
            is_size ? scalar_format_size(bound) : scalar_format_duration(bound);
        return FAIL(err, STATUS_INVALID, "must be at %s %s, not %.64s",
                    *field < key->min ? "least" : "most", limit.text, text);
    }
    return STATUS_OK;
}

static enum status store_interval(const char *text, struct conf_interval *field, struct error *err)
{
    *field = (struct conf_interval){0};
    if (scalar_integer(text, 1, UINT64_MAX, &field->steps, err) == STATUS_OK ||
        (scalar_duration_ms(text, &field->duration_ms, err) == STATUS_OK &&
         field->duration_ms > 0)) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "'%.64s' is neither a duration such as 10m nor a number of steps above 0", text);
}

static enum status store_choice(const struct conf_key *key, const char *text, uint64_t *field,
                                struct error *err)
{
    size_t count = 0;
    for (; key->choices[count] != NULL; count++) {
        if (strcmp(text, key->choices[count]) == 0) {
            *field = count;
            return STATUS_OK;
        }
    }
    struct buffer list = {0};
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&list, "%s%s", i == 0 ? "" : ", ", key->choices[i]);
    }
    const char *nearest = spelling_nearest(text, key->choices, count);
    if (nearest != NULL) {
        error_set(err, "'%.64s' is not one of: %s; did you mean '%s'?", text, buffer_text(&list),
                  nearest);
    } else {
        error_set(err, "'%.64s' is not one of: %s", text, buffer_text(&list));
    }
    buffer_fini(&list);
    return STATUS_INVALID;
}

static const char *resolve_path(const struct value_target *target, const char *path)
{
    /* Standard input and URLs lie in no folder. */
    bool is_complete = path[0] == '/' || strcmp(path, "-") == 0 || strstr(path, "://") != NULL;
    return is_complete ? path : arena_printf(target->arena, "%s%s", target->folder, path);
}

static enum status store_scalar(const struct value_target *target, const char *text,
                                struct error *err)
{
    const struct conf_key *key = target->key;
    switch (key->type) {
    case CONF_INTEGER:
        return scalar_integer(text, key->min, upper_bound(key), target->field, err);
    case CONF_FLOAT:
        return store_float(key, text, target->field, err);
    case CONF_BOOL:
        return scalar_bool(text, target->field, err);
    case CONF_CHOICE:
        return store_choice(key, text, target->field, err);
    case CONF_DURATION:
    case CONF_SIZE:
        return store_quantity(key, text, target->field, err);
    case CONF_INTERVAL:
        return store_interval(text, target->field, err);
    case CONF_PATH: {
        struct conf_path *path = target->field;
        *path = (struct conf_path){resolve_path(target, text), text};
        return path->local == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
    }
    default:
        *(const char **)target->field = text;
        return STATUS_OK;
    }
}

static enum status add_item(struct buffer *items, const char *item, struct error *err)
{
    buffer_append(items, &item, sizeof item);
    if (item == NULL || items->failed) {
        return FAIL_NO_MEMORY(err);
    }
    if (items->size / sizeof item > CONF_LIST_ITEMS_MAX) {
        return FAIL(err, STATUS_INVALID, "more than %d items", CONF_LIST_ITEMS_MAX);
    }
    return STATUS_OK;
}

/* Adds `text`, or the names that it stands for if it is a range: A1..A9, or A01..A12. */
static enum status add_names(struct arena *arena, struct buffer *items, const char *text,
                             struct error *err)
{
    const char *dots = strstr(text, "..");
    if (dots == NULL || dots == text || !isdigit((unsigned char)dots[-1])) {
        return add_item(items, text, err);
    }
    size_t stem = (size_t)(dots - text);
    while (stem > 0 && isdigit((unsigned char)text[stem - 1])) {
        stem--;
    }
    size_t digits = (size_t)(dots - text) - stem;
    uint64_t first = strtoull(text + stem, NULL, 10);
    uint64_t last;
    if (digits > RANGE_DIGITS_MAX || stem > RANGE_STEM_BYTES_MAX ||
        strncmp(text, dots + 2, stem) != 0 ||
        scalar_integer(dots + 2 + stem, first, INT64_MAX, &last, err) != STATUS_OK) {
        return FAIL(err, STATUS_INVALID, "'%.64s' is not a rising range such as C1..C26", text);
    }
    int width = text[stem] == '0' ? (int)digits : 0;
    for (uint64_t number = first; number <= last; number++) {
        TRY(add_item(items, arena_printf(arena, "%.*s%0*" PRIu64, (int)stem, text, width, number),
                     err));
    }
    return STATUS_OK;
}

static enum status collect_items(const struct value_target *target, const struct node *node,
                                 struct buffer *items, size_t *line, struct error *err)
{
    bool is_list = node->kind == NODE_LIST;
    for (node = is_list ? node->first_child : node; node != NULL;
         node = is_list ? node->next : NULL) {
        *line = node->line;
        if (node->kind == NODE_LIST || node->kind == NODE_MAPPING) {
            return FAIL(err, STATUS_INVALID,
                        "needs a list of plain values; quote one that holds brackets or ': '");
        }
        if (node->text[0] == '\0') {
            return FAIL(err, STATUS_INVALID, "has an empty value; an empty list is []");
        }
        if (target->key->type == CONF_NAMES) {
            TRY(add_names(target->arena, items, node->text, err));
        } else {
            bool is_path = target->key->type == CONF_PATHS;
            TRY(add_item(items, is_path ? resolve_path(target, node->text) : node->text, err));
        }
    }
    return STATUS_OK;
}

static enum status store_items(const struct value_target *target, const char *const *items,
                               size_t count, struct error *err)
{
    const struct conf_key *key = target->key;
    if (key->type == CONF_INTEGERS) {
        struct conf_integers list = {arena_alloc(target->arena, count * sizeof(uint64_t)), count};
        if (list.items == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        for (size_t i = 0; i < count; i++) {
            TRY(scalar_integer(items[i], key->min, upper_bound(key), &list.items[i], err));
        }
        *(struct conf_integers *)target->field = list;
        return STATUS_OK;
    }
    struct conf_strings list = {arena_alloc(target->arena, count * sizeof(char *)), count};
    if (list.items == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        list.items[i] = items[i];
    }
    *(struct conf_strings *)target->field = list;
    return STATUS_OK;
}

static enum status store_list(const struct value_target *target, const struct node *node,
                              size_t *line, struct error *err)
{
    struct buffer items = {0}; /* Of const char *. */
    enum status status = collect_items(target, node, &items, line, err);
    if (status == STATUS_OK) {
        status = store_items(target, (const void *)items.data, items.size / sizeof(char *), err);
    }
    buffer_fini(&items);
    return status;
}

enum status value_store(const struct value_target *target, const struct node *node, size_t *line,
                        struct error *err)
{
    const struct conf_key *key = target->key;
    ASSERT(key->type != CONF_OPTIONS && key->type != CONF_RECORDS);
    *line = node->line;
    switch (key->type) {
    case CONF_STRINGS:
    case CONF_NAMES:
    case CONF_PATHS:
    case CONF_INTEGERS:
        return store_list(target, node, line, err);
    default:
        if (node->kind == NODE_LIST || node->kind == NODE_MAPPING) {
            return FAIL(err, STATUS_INVALID, "needs one value, not a %s",
                        node->kind == NODE_LIST ? "list" : "mapping");
        }
        if (node->text[0] == '\0') {
            return FAIL(err, STATUS_INVALID, "needs a value");
        }
        return store_scalar(target, node->text, err);
    }
}

size_t value_size(const struct conf_key *key)
{
    static const size_t sizes[] = {
        [CONF_INTEGER] = sizeof(uint64_t),
        [CONF_FLOAT] = sizeof(double),
        [CONF_BOOL] = sizeof(bool),
        [CONF_STRING] = sizeof(const char *),
        [CONF_CHOICE] = sizeof(uint64_t),
        [CONF_PATH] = sizeof(struct conf_path),
        [CONF_STRINGS] = sizeof(struct conf_strings),
        [CONF_NAMES] = sizeof(struct conf_strings),
        [CONF_PATHS] = sizeof(struct conf_strings),
        [CONF_INTEGERS] = sizeof(struct conf_integers),
        [CONF_OPTIONS] = sizeof(struct conf_options),
        [CONF_RECORDS] = sizeof(struct conf_records),
        [CONF_DURATION] = sizeof(uint64_t),
        [CONF_SIZE] = sizeof(uint64_t),
        [CONF_INTERVAL] = sizeof(struct conf_interval),
    };
    return sizes[key->type];
}
