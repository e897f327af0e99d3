#include "trainer/data/parse/format_libffm.h"

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
    (void)data;
    struct bytes rest = line_take_label(line, text);
    for (struct bytes token; line_next_token(&rest, &token);) {
        struct line_item item = {0};
        struct bytes value;
        if (!line_cut(token, ':', &item.slot, &value) || item.slot.size == 0 ||
            !line_cut(value, ':', &item.text, &value)) {
            return FAIL(err, STATUS_INVALID, "'%.*s' is not field:index:value; check data.format",
                        QUOTED(token));
        }
        TRY(line_value(token, value, &item.value, err));
        TRY(line_add(line, item, err));
    }
    return STATUS_OK;
}

const struct line_format libffm_format = {.extensions = {".libffm", ".ffm"},
                                          .split = split,
                                          .has_numeric_ids = true,
                                          .has_label_weights = true,
                                          .has_comments = true,
                                          .has_values = true};
