/* Vowpal Wabbit: `label [importance] ['tag]|namespace[:scale] feature[:value] ... |...`. */
#include "trainer/data/parse/line.h"

/* A tag starts with a quote, or touches the bar. */
static enum status split_head(struct bytes head, struct line *line, struct error *err)
{
    struct bytes *places[] = {&line->label, &line->weight};
    size_t count = 0;
    for (struct bytes token; line_next_token(&head, &token);) {
        bool is_quoted = *(const char *)token.data == '\'';
        if (is_quoted || (head.size == 0 && count > 0)) {
            line->tag =
                (struct bytes){(const char *)token.data + is_quoted, token.size - is_quoted};
        } else if (count < COUNT_OF(places)) {
            *places[count++] = token;
        } else {
            return FAIL(err, STATUS_INVALID,
                        "'%.*s' follows the label and the importance; an initial prediction is "
                        "not supported, and a tag starts with '",
                        QUOTED(token));
        }
    }
    return STATUS_OK;
}

/* Reads `name` or `name:value`. */
static enum status split_token(struct bytes token, struct bytes *name, float *value,
                               struct error *err)
{
    struct bytes number;
    *value = 1;
    return line_cut(token, ':', name, &number) ? line_value(token, number, value, err) : STATUS_OK;
}

static enum status split_namespace(struct bytes text, struct line *line, struct error *err)
{
    const void *start = text.data;
    struct bytes slot = text_bytes("default");
    float scale = 1;
    for (struct bytes token; line_next_token(&text, &token);) {
        struct line_item item = {.slot = slot};
        TRY(split_token(token, &item.text, &item.value, err));
        if (token.data == start) {
            slot = item.text.size > 0 ? item.text : slot;
            scale = item.value;
        } else {
            item.value *= scale;
            TRY(line_add(line, item, err));
        }
    }
    return STATUS_OK;
}

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
    (void)data;
    struct bytes part;
    if (!line_cut(text, '|', &part, &text)) {
        return FAIL(err, STATUS_INVALID, "there is no '|' before the features; check data.format");
    }
    TRY(split_head(part, line, err));
    for (bool more = true; more;) {
        more = line_cut(text, '|', &part, &text);
        TRY(split_namespace(part, line, err));
    }
    return STATUS_OK;
}

const struct line_format vw_format = {
    .extensions = {".vw"}, .split = split, .has_values = true, .names_numbers_by_text = true};
