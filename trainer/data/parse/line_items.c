#include "trainer/data/parse/line_items.h"

#include "trainer/data/parse/number.h"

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
