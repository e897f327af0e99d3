#include "trainer/data/arrow/arrow_schema.h"

#include <stdlib.h>
#include <string.h>

enum {
    DECIMAL_SCALE_MAX = 76
};

/* A format that ends with ':' stands for all that start with it. */
static const struct {
    const char *format;
    enum arrow_type type;
    int32_t width, scale;
    enum column_kind kind;
} types[] = {
    {"n", TYPE_NULL, 0, 0, KIND_ANY},           {"b", TYPE_BOOLEAN, 0, 0, KIND_BOOLEAN},
    {"c", TYPE_SIGNED, 1, 0, KIND_INTEGER},     {"C", TYPE_UNSIGNED, 1, 0, KIND_INTEGER},
    {"s", TYPE_SIGNED, 2, 0, KIND_INTEGER},     {"S", TYPE_UNSIGNED, 2, 0, KIND_INTEGER},
    {"i", TYPE_SIGNED, 4, 0, KIND_INTEGER},     {"I", TYPE_UNSIGNED, 4, 0, KIND_INTEGER},
    {"l", TYPE_SIGNED, 8, 0, KIND_INTEGER},     {"L", TYPE_UNSIGNED, 8, 0, KIND_INTEGER},
    {"e", TYPE_FLOAT, 2, 0, KIND_FLOAT},        {"f", TYPE_FLOAT, 4, 0, KIND_FLOAT},
    {"g", TYPE_FLOAT, 8, 0, KIND_FLOAT},        {"d:", TYPE_DECIMAL, 16, 0, KIND_DECIMAL},
    {"u", TYPE_BYTES, 4, 0, KIND_TEXT},         {"U", TYPE_BYTES, 8, 0, KIND_TEXT},
    {"z", TYPE_BYTES, 4, 0, KIND_TEXT},         {"Z", TYPE_BYTES, 8, 0, KIND_TEXT},
    {"vu", TYPE_BYTES_VIEW, 16, 0, KIND_TEXT},  {"vz", TYPE_BYTES_VIEW, 16, 0, KIND_TEXT},
    {"w:", TYPE_FIXED_BYTES, 0, 0, KIND_TEXT},  {"tdD", TYPE_DAYS, 4, 0, KIND_DATE},
    {"tdm", TYPE_TIMESTAMP, 8, 3, KIND_DATE},   {"tss:", TYPE_TIMESTAMP, 8, 0, KIND_DATE},
    {"tsm:", TYPE_TIMESTAMP, 8, 3, KIND_DATE},  {"tsu:", TYPE_TIMESTAMP, 8, 6, KIND_DATE},
    {"tsn:", TYPE_TIMESTAMP, 8, 9, KIND_DATE},  {"tts", TYPE_TIME_OF_DAY, 4, 0, KIND_TIME},
    {"ttm", TYPE_TIME_OF_DAY, 4, 3, KIND_TIME}, {"ttu", TYPE_TIME_OF_DAY, 8, 6, KIND_TIME},
    {"ttn", TYPE_TIME_OF_DAY, 8, 9, KIND_TIME}, {"tDs", TYPE_DURATION, 8, 0, KIND_DECIMAL},
    {"tDm", TYPE_DURATION, 8, 3, KIND_DECIMAL}, {"tDu", TYPE_DURATION, 8, 6, KIND_DECIMAL},
    {"tDn", TYPE_DURATION, 8, 9, KIND_DECIMAL},
};

struct lister {
    struct arena *arena;
    struct buffer *columns;
    int leaves; /* So far. */
};

static bool format_is(const char *format, const char *wanted)
{
    size_t size = strlen(wanted);
    return strncmp(format, wanted, size + (wanted[size - 1] != ':')) == 0;
}

/* COUNT_OF(types) if there is none. */
static size_t find_type(const char *format)
{
    size_t i = 0;
    while (i < COUNT_OF(types) && !format_is(format, types[i].format)) {
        i++;
    }
    return i;
}

/* Metadata is a count of pairs, and then each key and value after its size. */
static bool is_uuid(const struct ArrowSchema *schema)
{
    const char *at = schema->metadata;
    int32_t pairs = 0;
    if (at != NULL) {
        memcpy(&pairs, at, sizeof pairs);
        at += sizeof pairs;
    }
    for (int64_t i = 0; i < 2 * (int64_t)pairs; i++) {
        int32_t size;
        memcpy(&size, at, sizeof size);
        if (bytes_equal((struct bytes){at + sizeof size, (size_t)size}, text_bytes("arrow.uuid"))) {
            return true;
        }
        at += sizeof size + (size_t)size;
    }
    return false;
}

/* The format is d:PRECISION,SCALE or d:PRECISION,SCALE,BITS. */
static bool read_decimal(const char *format, struct arrow_column *column)
{
    char *at = strchr(format, ',');
    long scale = at == NULL ? DECIMAL_SCALE_MAX + 1 : strtol(at + 1, &at, 10);
    long bits = at != NULL && *at == ',' ? strtol(at + 1, NULL, 10) : 128;
    column->scale = (int32_t)scale;
    column->width = (int32_t)(bits / 8);
    return labs(scale) <= DECIMAL_SCALE_MAX &&
           (bits == 32 || bits == 64 || bits == 128 || bits == 256);
}

static bool read_type(const struct ArrowSchema *schema, struct arrow_column *column)
{
    if (schema->dictionary != NULL) {
        size_t index = find_type(schema->format);
        if (index == COUNT_OF(types) || schema->dictionary->dictionary != NULL) {
            return false;
        }
        column->index_width = types[index].width;
        column->index_is_signed = types[index].type == TYPE_SIGNED;
    }
    const char *format = (schema->dictionary != NULL ? schema->dictionary : schema)->format;
    size_t found = find_type(format);
    if (found == COUNT_OF(types)) {
        return false;
    }
    column->named.kind = types[found].kind;
    column->named.type = format;
    column->type = types[found].type;
    column->width = types[found].width;
    column->scale = types[found].scale;
    if (column->type == TYPE_FIXED_BYTES) {
        column->width = (int32_t)strtol(format + 2, NULL, 10);
        column->type = column->width == 16 && is_uuid(schema) ? TYPE_UUID : TYPE_FIXED_BYTES;
        column->named.type = column->type == TYPE_UUID ? "u" : format;
    }
    return column->type != TYPE_DECIMAL || read_decimal(format, column);
}

static bool read_nesting(const char *format, struct arrow_step *step)
{
    bool is_view = format[0] == '+' && format[1] == 'v';
    if (format_is(format, "+w:")) {
        *step = (struct arrow_step){NESTING_FIXED_LIST, (int32_t)strtol(format + 3, NULL, 10)};
        return true;
    }
    if (format[0] == '+' && (format[1 + is_view] == 'l' || format[1 + is_view] == 'L')) {
        *step = (struct arrow_step){is_view ? NESTING_LIST_VIEW : NESTING_LIST,
                                    format[1 + is_view] == 'l' ? 4 : 8};
        return true;
    }
    *step = (struct arrow_step){NESTING_STRUCT, 0};
    return format_is(format, "+s");
}

/* NOLINTNEXTLINE(misc-no-recursion): Arrow bounds the depth of a schema. */
static int count_leaves(const struct ArrowSchema *schema)
{
    int count = schema->n_children == 0;
    for (int64_t i = 0; i < schema->n_children; i++) {
        count += count_leaves(schema->children[i]);
    }
    return count;
}

static void add_column(struct lister *lister, struct arrow_column column, const char *flaw)
{
    column.named.flaw = flaw;
    column.named.type = arena_printf(lister->arena, "%s", flaw == NULL ? column.named.type : "");
    column.place.leaf = lister->leaves;
    buffer_append(lister->columns, &column, sizeof column);
    lister->columns->failed |= column.named.type == NULL;
}

static const char *find_flaw(const struct ArrowSchema *schema, struct arrow_column *column,
                             struct arrow_step *step, bool *is_nested)
{
    *is_nested = read_nesting(schema->format, step);
    if (!*is_nested) {
        return format_is(schema->format, "+m") ? "is a map; save its keys or values as columns"
               : read_type(schema, column)     ? NULL
                                               : "has a type that is neither a value nor a list";
    }
    if (column->depth == ARROW_DEPTH_MAX) {
        return "is nested too deeply";
    }
    return column->named.is_list && step->nesting != NESTING_STRUCT
               ? "is a list of lists; flatten it"
               : NULL;
}

/* `column` has the name of `schema`, and the steps that lead to it. */
/* NOLINTNEXTLINE(misc-no-recursion): ARROW_DEPTH_MAX bounds the depth. */
static void list_field(struct lister *lister, const struct ArrowSchema *schema,
                       struct arrow_column column)
{
    struct arrow_step step;
    bool is_nested;
    const char *flaw = find_flaw(schema, &column, &step, &is_nested);
    if (flaw != NULL || !is_nested) {
        add_column(lister, column, flaw);
        lister->leaves += count_leaves(schema);
        return;
    }
    bool is_root = column.depth == 0;
    bool is_struct = step.nesting == NESTING_STRUCT;
    if (is_struct && !is_root) {
        add_column(lister, column, "is a struct; name its fields, as in `a.b`");
    }
    for (int32_t i = 0; i < schema->n_children && !lister->columns->failed; i++) {
        struct arrow_column child = column;
        step.size = is_struct ? i : step.size;
        child.steps[child.depth++] = step;
        child.named.is_list |= !is_struct;
        child.place.field = is_root ? i : child.place.field;
        if (is_struct) {
            const char *name = schema->children[i]->name;
            child.named.name = arena_printf(lister->arena, "%s%s%s", column.named.name,
                                            is_root ? "" : ".", name == NULL ? "" : name);
        }
        if (child.named.name == NULL) {
            lister->columns->failed = true;
        } else {
            list_field(lister, schema->children[i], child);
        }
    }
}

enum status arrow_list_columns(const struct ArrowSchema *schema, struct arena *arena,
                               struct buffer *columns, struct error *err)
{
    list_field(&(struct lister){arena, columns, 0}, schema,
               (struct arrow_column){.named.name = ""});
    return columns->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
