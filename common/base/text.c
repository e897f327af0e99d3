#include "common/base/text.h"

#include "common/base/name_index.h"

#include <stdio.h>
#include <string.h>

enum {
    VALUE_SHOWN_MAX = 80,
    VALUE_CONTEXT_BYTES = 24 /* Shown before the place where two long values part. */
};

bool text_copy(char *target, size_t size, const char *source)
{
    return (size_t)snprintf(target, size, "%s", source == NULL ? "" : source) < size;
}

int text_utf8_length(const char *start)
{
    const unsigned char *text = (const unsigned char *)start;
    unsigned char lead = text[0];
    if (lead < 0x80) {
        return 1;
    }
    if (lead < 0xc2 || lead > 0xf4 || (lead == 0xe0 && text[1] < 0xa0) ||
        (lead == 0xed && text[1] > 0x9f) || (lead == 0xf0 && text[1] < 0x90) ||
        (lead == 0xf4 && text[1] > 0x8f)) {
        return 0;
    }
    int length = 2 + (lead >= 0xe0) + (lead >= 0xf0);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) {
            return 0;
        }
    }
    return length;
}

int text_printable_length(const char *start)
{
    const unsigned char *text = (const unsigned char *)start;
    bool is_control = text[0] < ' ' || text[0] == 0x7f || (text[0] == 0xc2 && text[1] < 0xa0);
    return is_control ? 0 : text_utf8_length(start);
}

void text_make_printable(char *text)
{
    while (*text != '\0') {
        int length = text_printable_length(text);
        if (length == 0) {
            *text++ = '?';
        }
        text += length;
    }
}

const char *texts_next(struct bytes texts, const char *text)
{
    const char *first = texts.data;
    size_t offset = text == NULL ? 0 : (size_t)(text - first) + strlen(text) + 1;
    bool is_whole =
        offset < texts.size && memchr(first + offset, '\0', texts.size - offset) != NULL;
    return is_whole ? first + offset : NULL;
}

const char *texts_at(struct bytes texts, size_t index)
{
    const char *text = texts_next(texts, NULL);
    for (; text != NULL && index > 0; index--) {
        text = texts_next(texts, text);
    }
    return text;
}

struct short_text text_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024; unit++) {
        amount /= 1024;
    }
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

struct short_text text_duration(uint64_t duration_ms)
{
    struct short_text result;
    uint64_t seconds = duration_ms / 1000;
    if (seconds == 0) {
        snprintf(result.text, sizeof result.text, "%" PRIu64 "ms", duration_ms);
    } else if (seconds < 60) {
        snprintf(result.text, sizeof result.text, "%.3gs", (double)duration_ms / 1000);
    } else if (seconds < 3600) {
        snprintf(result.text, sizeof result.text, "%" PRIu64 "m%02" PRIu64 "s", seconds / 60,
                 seconds % 60);
    } else {
        snprintf(result.text, sizeof result.text, "%" PRIu64 "h%02" PRIu64 "m", seconds / 3600,
                 seconds / 60 % 60);
    }
    return result;
}

bool settings_next(struct bytes *settings, struct setting *line)
{
    if (settings->size == 0) {
        return false;
    }
    const char *start = settings->data;
    const char *newline = memchr(start, '\n', settings->size);
    size_t size = newline == NULL ? settings->size : (size_t)(newline - start);
    const char *equals = memchr(start, '=', size);
    size_t key_size = equals == NULL ? size : (size_t)(equals - start);
    size_t value_start = key_size + (equals != NULL);
    snprintf(line->key, sizeof line->key, "%.*s", (int)MIN_OF(key_size, sizeof line->key), start);
    line->value = (struct bytes){start + value_start, size - value_start};
    size += newline != NULL;
    *settings = (struct bytes){start + size, settings->size - size};
    return true;
}

bool settings_find(struct bytes settings, const char *key, struct bytes *value)
{
    struct setting line;
    while (settings_next(&settings, &line)) {
        if (strcmp(line.key, key) == 0) {
            *value = line.value;
            return true;
        }
    }
    return false;
}

static size_t character_start(struct bytes text, size_t at)
{
    while (at > 0 && at < text.size && (((const uint8_t *)text.data)[at] & 0xc0) == 0x80) {
        at--;
    }
    return at;
}

/* How much of their common start to leave out, so that two values show their first difference. */
static size_t hidden_start(struct bytes a, struct bytes b)
{
    const char *text = a.data;
    size_t common = 0;
    while (common < MIN_OF(a.size, b.size) && text[common] == ((const char *)b.data)[common]) {
        common++;
    }
    if (MAX_OF(a.size, b.size) <= VALUE_SHOWN_MAX || common <= VALUE_CONTEXT_BYTES) {
        return 0;
    }
    size_t start = common - VALUE_CONTEXT_BYTES;
    const char *item = memmem(text + start, VALUE_CONTEXT_BYTES, ", ", 2);
    return item != NULL ? (size_t)(item - text) + 2 : character_start(a, start);
}

static void append_value(struct buffer *out, struct bytes value, size_t start)
{
    size_t end = character_start(value, MIN_OF(value.size, start + VALUE_SHOWN_MAX));
    end = MAX_OF(end, start);
    buffer_printf(out, "%s%.*s%s", start > 0 ? "..." : "", (int)(end - start),
                  (const char *)value.data + start, end < value.size ? "..." : "");
}

/* The place of a key is the offset of its line. */
static enum status index_settings(struct bytes settings, struct name_index *keys, struct error *err)
{
    struct setting line;
    size_t count = 0;
    for (struct bytes rest = settings; settings_next(&rest, &line);) {
        count++;
    }
    TRY(name_index_init(keys, &exact_names, count, err));
    for (struct bytes rest = settings, at = rest; settings_next(&rest, &line); at = rest) {
        name_index_add(keys, (struct bytes){at.data, strlen(line.key)}, settings.size - at.size);
    }
    return STATUS_OK;
}

static bool find_indexed(struct bytes settings, const struct name_index *keys, const char *key,
                         struct bytes *value)
{
    struct name_entry found = name_index_find(keys, (struct bytes){key, strlen(key)});
    return found.count > 0 &&
           settings_find((struct bytes){found.name.data, settings.size - found.first}, key, value);
}

size_t settings_compare(struct bytes old, struct bytes now, bool (*matters)(const char *key),
                        struct buffer *out)
{
    struct name_index keys;
    struct error cause;
    if (index_settings(old, &keys, &cause) != STATUS_OK) {
        buffer_printf(out, "unknown (%s)", cause.message);
        return 1;
    }
    size_t changed = 0;
    struct setting line;
    struct bytes before;
    while (settings_next(&now, &line)) {
        if ((matters == NULL || matters(line.key)) && find_indexed(old, &keys, line.key, &before) &&
            !bytes_equal(before, line.value)) {
            buffer_printf(out, "%s%s (", changed++ > 0 ? ", " : "", line.key);
            size_t start = hidden_start(before, line.value);
            append_value(out, before, start);
            buffer_printf(out, ", now ");
            append_value(out, line.value, start);
            buffer_printf(out, ")");
        }
    }
    name_index_fini(&keys);
    return changed;
}
