#include "common/conf/format.h"

#include "common/conf/scalar.h"
#include "common/conf/value.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

static void format_string(const char *text, struct buffer *out)
{
    if (text == NULL) {
        buffer_printf(out, "null");
        return;
    }
    bool plain = strcasecmp(text, "null") != 0 && text[0] != '-';
    for (const char *at = text; *at != '\0'; at++) {
        plain &= isalnum((unsigned char)*at) || strchr("_-./", *at) != NULL;
    }
    if (plain) {
        buffer_printf(out, "%s", text);
        return;
    }
    buffer_printf(out, "\"");
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        if (*at < ' ' || *at == 0x7f) {
            buffer_printf(out, "\\x%02x", *at);
        } else {
            buffer_printf(out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
        }
    }
    buffer_printf(out, "\"");
}

static void format_strings(const struct conf_strings *list, struct buffer *out)
{
    buffer_printf(out, "[");
    for (size_t i = 0; i < list->count; i++) {
        buffer_printf(out, "%s", i == 0 ? "" : ", ");
        format_string(list->items[i], out);
    }
    buffer_printf(out, "]");
}

static void format_integers(const struct conf_integers *list, struct buffer *out)
{
    buffer_printf(out, "[");
    for (size_t i = 0; i < list->count; i++) {
        buffer_printf(out, "%s%" PRIu64, i == 0 ? "" : ", ", list->items[i]);
    }
    buffer_printf(out, "]");
}

static void format_options(const struct conf_options *options, struct buffer *out)
{
    buffer_printf(out, "{");
    for (size_t i = 0; i < options->count; i++) {
        const struct conf_option *option = &options->items[i];
        if (i > 0 && strcmp(option->owner, option[-1].owner) == 0) {
            buffer_printf(out, ", ");
        } else {
            buffer_printf(out, "%s", i == 0 ? "" : "}, ");
            format_string(option->owner, out);
            buffer_printf(out, ": {");
        }
        format_string(option->name, out);
        buffer_printf(out, ": ");
        if (option->is_list) {
            format_strings(&option->values, out);
        } else {
            format_string(option->values.items[0], out);
        }
    }
    buffer_printf(out, "%s}", options->count == 0 ? "" : "}");
}

static bool is_zero(const struct conf_key *key, const void *settings)
{
    const char *field = (const char *)settings + key->offset;
    if (key->type == CONF_NAMES) {
        return ((const struct conf_strings *)field)->count == 0;
    }
    bool zero = true;
    for (size_t i = 0; i < value_size(key); i++) {
        zero &= field[i] == 0;
    }
    return zero;
}

/* With zeros left out, a key that a later version adds does not change the text. */
static void format_records(const struct conf_key *key, const struct conf_records *list,
                           struct buffer *out)
{
    buffer_printf(out, "[");
    for (size_t i = 0; i < list->count; i++) {
        buffer_printf(out, "%s{", i == 0 ? "" : ", ");
        const char *comma = "";
        for (size_t index = 0; index < key->shape->key_count; index++) {
            const struct conf_key *member = &key->shape->keys[index];
            if (member->tag == key->tag &&
                (index < key->shape->required || !is_zero(member, list->items[i].values))) {
                buffer_printf(out, "%s%s: ", comma, member->path);
                conf_format_value(member, list->items[i].values, out);
                comma = ", ";
            }
        }
        buffer_printf(out, "}");
    }
    buffer_printf(out, "]");
}

static void format_whole(enum conf_type type, uint64_t value, struct buffer *out)
{
    if (type == CONF_DURATION || type == CONF_SIZE) {
        buffer_printf(
            out, "%s",
            (type == CONF_SIZE ? scalar_format_size : scalar_format_duration)(value).text);
    } else {
        buffer_printf(out, "%" PRIu64, value);
    }
}

void conf_format_value(const struct conf_key *key, const void *settings, struct buffer *out)
{
    const void *field = (const char *)settings + key->offset;
    switch (key->type) {
    case CONF_INTEGER:
    case CONF_DURATION:
    case CONF_SIZE:
        format_whole(key->type, *(const uint64_t *)field, out);
        break;
    case CONF_FLOAT:
        buffer_printf(out, "%s", scalar_format_float(*(const double *)field).text);
        break;
    case CONF_BOOL:
        format_string(*(const bool *)field ? "true" : "false", out);
        break;
    case CONF_STRING:
        format_string(*(const char *const *)field, out);
        break;
    case CONF_CHOICE:
        format_string(key->choices[*(const uint64_t *)field], out);
        break;
    case CONF_PATH:
        format_string(((const struct conf_path *)field)->written, out);
        break;
    case CONF_STRINGS:
    case CONF_NAMES:
    case CONF_PATHS:
        format_strings(field, out);
        break;
    case CONF_INTEGERS:
        format_integers(field, out);
        break;
    case CONF_OPTIONS:
        format_options(field, out);
        break;
    case CONF_RECORDS:
        format_records(key, field, out);
        break;
    case CONF_INTERVAL: {
        const struct conf_interval *every = field;
        format_whole(every->steps > 0 ? CONF_INTEGER : CONF_DURATION,
                     every->steps + every->duration_ms, out);
        break;
    }
    }
}
