#include "trainer/data/parse/format_slot.h"

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
    bool reversed = data->format == FORMAT_SLOT_REVERSED;
    for (struct bytes token; line_next_token(&text, &token);) {
        struct line_item item = {.value = 1};
        bool has_colon = reversed ? line_cut_last(token, ':', &item.text, &item.slot)
                                  : line_cut(token, ':', &item.slot, &item.text);
        if (!has_colon || item.slot.size == 0) {
            return FAIL(err, STATUS_INVALID, "'%.*s' is not %s; check data.format", QUOTED(token),
                        reversed ? "feasign:slot" : "slot:value");
        }
        TRY(line_add(line, item, err));
    }
    return STATUS_OK;
}

const struct line_format slot_format = {
    .extensions = {".slot"}, .split = split, .has_numeric_ids = true};
const struct line_format slot_reversed_format = {.split = split, .has_numeric_ids = true};
