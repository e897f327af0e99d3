#include "trainer/data/parse/format_multislot.h"

static enum status split_slot(const char *name, struct bytes *rest, struct line *line,
                              struct error *err)
{
    struct bytes token;
    uint64_t count;
    if (!line_next_token(rest, &token)) {
        return FAIL(err, STATUS_INVALID, "the line ends before slot '%.200s'; check data.columns",
                    name);
    }
    if (value_id(token, &count, err) != STATUS_OK) {
        return FAIL(err, STATUS_INVALID,
                    "slot '%.200s' starts with '%.*s', not a count; check data.columns", name,
                    QUOTED(token));
    }
    struct line_item item = {.slot = text_bytes(name), .value = 1};
    for (uint64_t i = 0; i < count; i++) {
        if (!line_next_token(rest, &item.text)) {
            return FAIL(err, STATUS_INVALID,
                        "the line ends inside slot '%.200s', whose count is %.*s", name,
                        QUOTED(token));
        }
        TRY(line_add(line, item, err));
    }
    return STATUS_OK;
}

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
    if (data->columns.count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "MultiSlot lines do not name their slots; list them in data.columns, in order");
    }
    for (size_t i = 0; i < data->columns.count; i++) {
        const char *name = data->columns.items[i];
        if (!line->lacks_label_slots || labels_find(data, name) == data->labels.count) {
            TRY(split_slot(name, &text, line, err));
        }
    }
    struct bytes extra;
    if (line_next_token(&text, &extra)) {
        return FAIL(err, STATUS_INVALID,
                    "'%.*s' follows the last slot; list every slot in data.columns, used or not",
                    QUOTED(extra));
    }
    return STATUS_OK;
}

const struct line_format multislot_format = {
    .extensions = {".multislot"}, .split = split, .has_numeric_ids = true};
