#include "trainer/data/parse/format_libsvm.h"

#include <stdlib.h>

/* Of two indexes, the one with fewer digits is the lower. */
static int compare_items(const void *left, const void *right)
{
    const struct line_item *a = left;
    const struct line_item *b = right;
    if (a->text.size != b->text.size) {
        return a->text.size < b->text.size ? -1 : 1;
    }
    int order = memcmp(a->text.data, b->text.data, a->text.size);
    return order != 0 ? order : (a->value > b->value) - (a->value < b->value);
}

/* Fields take the features by their place, but a row is a vector, whose entries have no order. */
static void sort_items(struct line *line)
{
    struct line_item *items = (void *)line->storage.data;
    for (size_t i = 1; i < line->count; i++) {
        if (compare_items(&items[i - 1], &items[i]) > 0) {
            qsort(items, line->count, sizeof *items, compare_items);
            return;
        }
    }
}

static enum status split(const struct job_data *data, struct bytes text, struct line *line,
                         struct error *err)
{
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
            continue;
        }
        TRY(line_value(token, value, &item.value, err));
        if (item.value != 0 || data->ids == IDS_LITERAL) {
            TRY(line_add(line, item, err));
        }
    }
    if (data->ids == IDS_CANONICAL) {
        sort_items(line);
    }
    return STATUS_OK;
}

const struct line_format libsvm_format = {.extensions = {".libsvm", ".svm", ".libfm"},
                                          .split = split,
                                          .has_numeric_ids = true,
                                          .has_label_weights = true,
                                          .has_comments = true,
                                          .has_values = true,
                                          .names_numbers_by_text = true};
