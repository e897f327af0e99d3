#include "trainer/data/parse/format_vw.h"

#include "trainer/data/parse/number.h"

#include <stdio.h>
#include <strings.h>

enum {
    PLACE_BYTES = 8 /* Holds any number below ROW_VALUES_MAX. */
};

/* A tag starts with a quote, or touches the bar. Alone there, as in `1|f`, it is the label too. */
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
            line->tag = head.size == 0 ? token : line->tag;
        } else {
            return FAIL(err, STATUS_INVALID,
                        "'%.*s' follows the label and the importance; an initial prediction is "
                        "not supported, and a tag starts with '",
                        QUOTED(token));
        }
    }
    return STATUS_OK;
}

/* Anything but a number that is wrong: nothing, nan, inf, 1e99 or 0,5. */
static bool is_word(struct bytes value)
{
    struct bytes digits = value;
    const char *text = value.data;
    if (value.size > 0 && (*text == '-' || *text == '+')) {
        digits = (struct bytes){++text, value.size - 1};
    }
    if (value_is_missing(digits) || value_names_match(digits, text_bytes("inf")) ||
        value_names_match(digits, text_bytes("infinity"))) {
        return false;
    }
    size_t points = 0;
    for (size_t i = 0; i < digits.size; i++) {
        bool is_exponent = i > 0 && (text[i] | 0x20) == 'e';
        bool is_its_sign =
            i > 0 && (text[i - 1] | 0x20) == 'e' && (text[i] == '-' || text[i] == '+');
        points += text[i] == '.';
        if (strchr("0123456789.,", text[i]) == NULL && !is_exponent && !is_its_sign) {
            return true;
        }
    }
    return points > 1;
}

/* Reads `name`, `name:number`, or `name:word`, which is a category. */
static enum status split_feature(struct bytes token, struct line_item *item, struct error *err)
{
    struct bytes value;
    item->value = 1;
    if (!line_cut(token, ':', &item->text, &value) ||
        (value.size > 0 && number_parse(value.data, value.size, &item->value))) {
        return STATUS_OK;
    }
    if (!is_word(value)) {
        return line_value(token, value, &item->value, err);
    }
    *item = (struct line_item){item->slot, token, 1, (uint32_t)value.size + 1};
    return STATUS_OK;
}

/* As in Vowpal Wabbit, the features of a namespace that have no name are 0, 1, 2, ... */
static enum status name_by_place(struct line *line, size_t place, struct line_item *item,
                                 struct error *err)
{
    /* All at once, since earlier items point into it. */
    if (!buffer_reserve(&line->places, (ROW_VALUES_MAX + 1) * (size_t)PLACE_BYTES)) {
        return FAIL_NO_MEMORY(err);
    }
    char *name = buffer_extend(&line->places, PLACE_BYTES);
    item->text = (struct bytes){name, (size_t)snprintf(name, PLACE_BYTES, "%zu", place)};
    return STATUS_OK;
}

static enum status split_namespace(const struct job_data *data, struct bytes text,
                                   struct line *line, struct error *err)
{
    struct bytes slot = text_bytes("default");
    float scale = 1;
    struct bytes token;
    struct bytes rest = text;
    if (line_next_token(&rest, &token) && token.data == text.data) {
        struct bytes name;
        struct bytes number;
        if (line_cut(token, ':', &name, &number)) {
            TRY(line_value(token, number, &scale, err));
        }
        slot = name.size > 0 ? name : slot;
        text = rest;
    }
    for (size_t nameless = 0; line_next_token(&text, &token);) {
        struct line_item item = {.slot = slot};
        TRY(split_feature(token, &item, err));
        if (item.text.size == 0 && data->ids == IDS_CANONICAL) {
            TRY(name_by_place(line, nameless++, &item, err));
        }
        item.value *= scale;
        TRY(line_add(line, item, err));
    }
    return STATUS_OK;
}

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
    TRY(value_check_encoding(data, text, err));
    buffer_clear(&line->places);
    struct bytes part;
    if (!line_cut(text, '|', &part, &text)) {
        return FAIL(err, STATUS_INVALID, "there is no '|' before the features; check data.format");
    }
    TRY(split_head(part, line, err));
    for (bool more = true; more;) {
        more = line_cut(text, '|', &part, &text);
        TRY(split_namespace(data, part, line, err));
    }
    return STATUS_OK;
}

const struct line_format vw_format = {
    .extensions = {".vw"}, .split = split, .has_values = true, .names_numbers_by_text = true};
