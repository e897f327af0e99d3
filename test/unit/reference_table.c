#include "test/unit/reference_table.h"

#include "common/conf/format.h"

#include <inttypes.h>
#include <string.h>

static void format_bound(enum conf_type type, uint64_t bound, struct buffer *out)
{
    bool has_unit = type == CONF_DURATION || type == CONF_SIZE;
    conf_format_value(&(struct conf_key){.type = has_unit ? type : CONF_INTEGER}, &bound, out);
}

static void format_accepted(const struct conf_key *key, struct buffer *out)
{
    static const char *const names[] = {
        [CONF_INTEGER] = "integer",
        [CONF_FLOAT] = "number",
        [CONF_BOOL] = "`true`, `false`",
        [CONF_STRING] = "text",
        [CONF_CHOICE] = "",
        [CONF_PATH] = "path",
        [CONF_STRINGS] = "list",
        [CONF_NAMES] = "list of names",
        [CONF_PATHS] = "list of paths",
        [CONF_INTEGERS] = "list of integers",
        [CONF_OPTIONS] = "options by name",
        [CONF_RECORDS] = "list of mappings",
        [CONF_DURATION] = "duration",
        [CONF_SIZE] = "size",
        [CONF_INTERVAL] = "duration, or steps",
    };
    buffer_printf(out, "%s", names[key->type]);
    for (size_t i = 0; key->choices != NULL && key->choices[i] != NULL; i++) {
        buffer_printf(out, "%s`%s`", i == 0 ? "" : ", ", key->choices[i]);
    }
    if (key->type == CONF_FLOAT) {
        buffer_printf(out, " in %c%g, %g%c", key->low_open ? '(' : '[', key->low, key->high,
                      key->high_open ? ')' : ']');
    }
    if (key->type == CONF_RECORDS) {
        buffer_printf(out, ", at most %" PRIu64, key->max);
        return;
    }
    if (key->min > 0 || key->max > 0) {
        buffer_printf(out, " from ");
        format_bound(key->type, key->min, out);
    }
    if (key->max > 0) {
        buffer_printf(out, " to ");
        format_bound(key->type, key->max, out);
    }
    if (key->takes_auto) {
        buffer_printf(out, ", or `auto`");
    }
}

/* `list` is the path of the records that have the key, or NULL. */
static void format_row(const char *list, const struct conf_key *key, struct buffer *out)
{
    buffer_printf(out, "| `%s%s%s` | ", list == NULL ? "" : list, list == NULL ? "" : "[].",
                  key->path);
    format_accepted(key, out);
    if (key->fallback_help != NULL || key->fallback == NULL) {
        buffer_printf(out, " | %s", key->fallback_help == NULL ? "none" : key->fallback_help);
    } else {
        buffer_printf(out, " | `%s`", key->fallback);
    }
    buffer_printf(out, " | %s |\n", key->help);
}

void reference_table(const struct conf_key *keys, size_t key_count, struct buffer *out)
{
    const char *header = "| Key | Value | Default | Meaning |\n|---|---|---|---|\n";
    buffer_printf(out, "%s", header);
    for (const struct conf_key *key = keys; key < keys + key_count; key++) {
        size_t section = strcspn(key->path, ".");
        if (key > keys && key->path[section] == '.' &&
            strncmp(key->path, key[-1].path, section + 1) != 0) {
            buffer_printf(out, "\n### %.*s\n\n%s", (int)section, key->path, header);
        }
        format_row(NULL, key, out);
        for (size_t i = 0; key->shape != NULL && i < key->shape->key_count; i++) {
            format_row(key->path, &key->shape->keys[i], out);
        }
    }
}
