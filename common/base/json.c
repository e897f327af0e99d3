#include "common/base/json.h"

#include "common/base/text.h"

#include <math.h>
#include <string.h>

json_t *json_bytes(struct bytes text)
{
    json_t *string = json_stringn(text.size == 0 ? "" : text.data, text.size);
    if (string != NULL) {
        return string;
    }
    struct buffer mended = {0};
    for (size_t at = 0, length; at < text.size; at += MAX_OF(length, 1)) {
        char next[5] = "";
        memcpy(next, (const char *)text.data + at, MIN_OF(text.size - at, sizeof next - 1));
        length = (size_t)text_utf8_length(next);
        buffer_append(&mended, length > 0 ? next : "\uFFFD", length > 0 ? length : 3);
    }
    string = mended.failed ? NULL : json_stringn((const char *)mended.data, mended.size);
    buffer_fini(&mended);
    return string;
}

json_t *json_text(const char *text)
{
    return json_bytes((struct bytes){text, strlen(text)});
}

json_t *json_count(uint64_t value)
{
    return value <= INT64_MAX ? json_integer((json_int_t)value) : json_real((double)value);
}

json_t *json_number(double value)
{
    if (!isfinite(value)) {
        return json_null();
    }
    /* A label of 1 stays "1", which a typed reader may take for an integer. */
    return value == trunc(value) && fabs(value) < 1e9 ? json_integer((json_int_t)value)
                                                      : json_real(value);
}

static void drop_if(bool has_failed, json_t **container)
{
    if (has_failed) {
        json_decref(*container);
        *container = NULL;
    }
}

json_t *json_members(const struct json_member *members)
{
    json_t *object = json_object();
    for (; members->key != NULL; members++) {
        json_put(&object, members->key, members->value);
    }
    return object;
}

void json_put(json_t **object, const char *key, json_t *value)
{
    json_t *mended = json_text(key);
    drop_if(json_object_set_new(*object, json_string_value(mended), value) != 0, object);
    json_decref(mended);
}

void json_merge(json_t **object, json_t *more)
{
    drop_if(json_object_update_new(*object, more) != 0, object);
}

void json_push(json_t **array, json_t *value)
{
    drop_if(json_array_append_new(*array, value) != 0, array);
}

static int append(const char *text, size_t size, void *out)
{
    buffer_printf(out, "%.*s", (int)size, text);
    return 0;
}

void json_write(json_t *value, struct buffer *out)
{
    if (json_dump_callback(value, append, out,
                           JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(9)) != 0) {
        out->failed = true;
    }
    json_decref(value);
}

void json_print(json_t *value)
{
    struct buffer line = {0};
    json_write(value, &line);
    if (!line.failed) {
        puts(buffer_text(&line));
        fflush(stdout);
    }
    buffer_fini(&line);
}
