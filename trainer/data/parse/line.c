#include "trainer/data/parse/line.h"

#include "trainer/data/parse/number.h"

#include <strings.h>

static const struct line_format *const formats[] = {
    [FORMAT_LIBSVM] = &libsvm_format, [FORMAT_LIBFM] = &libsvm_format,
    [FORMAT_LIBFFM] = &libffm_format, [FORMAT_MULTISLOT] = &multislot_format,
    [FORMAT_SLOT] = &slot_format,     [FORMAT_SLOT_REVERSED] = &slot_reversed_format,
    [FORMAT_VW] = &vw_format,
};

const struct line_format *line_format_of(uint64_t data_format)
{
    ASSERT(data_format < COUNT_OF(formats));
    return formats[data_format];
}

static bool drop_ending(struct bytes *name, const char *ending)
{
    size_t size = strlen(ending);
    bool found = name->size >= size &&
                 strncasecmp((const char *)name->data + name->size - size, ending, size) == 0;
    name->size -= found ? size : 0;
    return found;
}

bool path_has_extension(const char *path, const char *extension)
{
    struct bytes name = text_bytes(path);
    if (!drop_ending(&name, ".gz")) {
        drop_ending(&name, ".zst");
    }
    return drop_ending(&name, extension);
}

uint64_t line_format_by_name(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (size_t j = 0; formats[i] != NULL && j < COUNT_OF(formats[i]->extensions); j++) {
            const char *extension = formats[i]->extensions[j];
            if (extension != NULL && path_has_extension(path, extension)) {
                return i;
            }
        }
    }
    return FORMAT_AUTO;
}

enum status line_split(struct line *line, const struct job_data *data, struct bytes text,
                       struct error *err)
{
    struct bytes none = {"", 0};
    line->label = line->weight = line->tag = none;
    line->count = 0;
    buffer_clear(&line->storage);
    enum status status = line_format_of(data->format)->split(data, text, line, err);
    line->items = (const void *)line->storage.data;
    return status;
}

struct bytes line_find(const struct line *line, const char *name)
{
    for (size_t i = 0; i < line->count; i++) {
        if (bytes_equal(line->items[i].slot, text_bytes(name))) {
            return line->items[i].text;
        }
    }
    return strcmp(name, "tag") == 0 || strcmp(name, "qid") == 0 ? line->tag : text_bytes("");
}

void line_fini(struct line *line)
{
    buffer_fini(&line->storage);
    buffer_fini(&line->places);
}

bool line_next_token(struct bytes *rest, struct bytes *token)
{
    const char *at = rest->data;
    const char *end = at + rest->size;
    while (at < end && (*at == ' ' || *at == '\t')) {
        at++;
    }
    const char *start = at;
    while (at < end && *at != ' ' && *at != '\t') {
        at++;
    }
    *token = (struct bytes){start, (size_t)(at - start)};
    *rest = (struct bytes){at, (size_t)(end - at)};
    return at > start;
}

static bool cut_at(struct bytes text, const char *place, struct bytes *before, struct bytes *after)
{
    size_t size = place == NULL ? text.size : (size_t)(place - (const char *)text.data);
    *before = (struct bytes){text.data, size};
    *after = place == NULL ? text_bytes("") : (struct bytes){place + 1, text.size - size - 1};
    return place != NULL;
}

bool line_cut(struct bytes text, char byte, struct bytes *before, struct bytes *after)
{
    return cut_at(text, memchr(text.data, byte, text.size), before, after);
}

bool line_cut_last(struct bytes text, char byte, struct bytes *before, struct bytes *after)
{
    return cut_at(text, memrchr(text.data, byte, text.size), before, after);
}

struct bytes line_take_label(struct line *line, struct bytes text)
{
    struct bytes comment;
    line_cut(text, '#', &text, &comment);
    struct bytes rest = text;
    struct bytes first;
    if (!line_next_token(&rest, &first) || (text_has(first, ':') && !line->has_label_weight)) {
        return text;
    }
    line_cut(first, ':', &line->label, &line->weight);
    return rest;
}

enum status line_value(struct bytes token, struct bytes number, float *out, struct error *err)
{
    if (number.size == 0 || !number_parse(number.data, number.size, out)) {
        return FAIL(err, STATUS_INVALID, "in '%.*s', the value '%.*s' is not a finite number",
                    QUOTED(token), QUOTED(number));
    }
    return STATUS_OK;
}

enum status line_add(struct line *line, struct line_item item, struct error *err)
{
    if (line->count == ROW_VALUES_MAX) {
        return FAIL(err, STATUS_INVALID, "the row has more than the limit of %d values",
                    ROW_VALUES_MAX);
    }
    struct line_item *place = buffer_extend(&line->storage, sizeof item);
    if (place == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *place = item;
    line->count++;
    return STATUS_OK;
}
