/* libsvm and libfm: `label index:value ...`. All features belong to one slot, "feature". */
#include "trainer/data/parse/line.h"

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
    (void)data;
    struct bytes rest = line_take_label(line, text);
    for (struct bytes token; line_next_token(&rest, &token);) {
        struct line_item item = {.slot = text_bytes("feature")};
        struct bytes value;
        if (!line_cut(token, ':', &item.text, &value) || text_has(value, ':')) {
            return FAIL(err, STATUS_INVALID, "'%.*s' is not index:value; check data.format",
                        QUOTED(token));
        }
        if (bytes_equal(item.text, text_bytes("qid"))) {
            line->tag = value;
        } else {
            TRY(line_value(token, value, &item.value, err));
            TRY(line_add(line, item, err));
        }
    }
    return STATUS_OK;
}

const struct line_format libsvm_format = {.extensions = {".libsvm", ".svm", ".libfm"},
                                          .split = split,
                                          .has_numeric_ids = true,
                                          .has_comments = true,
                                          .has_values = true,
                                          .names_numbers_by_text = true};
