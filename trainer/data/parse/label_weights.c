#include "trainer/data/parse/label_weights.h"

#include "trainer/data/parse/line.h"

#include <inttypes.h>

enum {
    ROWS_MAX = 500,
    /* If so many rows all start with one index, it is a feature that every row has. */
    ALIKE_ROWS_MIN = 20
};

/* What the rows' first tokens show. */
struct evidence {
    size_t rows;
    bool has_non_label;   /* One cannot be `label:weight`. */
    bool has_non_feature; /* One cannot be a feature: it has no index, or one that comes again. */
    bool has_weight;      /* One has another value than 1. */
    bool has_two_labels;
    float first_label;
    uint64_t first_line;
};

static bool has_index(struct bytes features, struct bytes index)
{
    for (struct bytes token, value; line_next_token(&features, &token);) {
        if (line_cut(token, ':', &token, &value) && bytes_equal(token, index)) {
            return true;
        }
    }
    return false;
}

static void note_row(const struct job *job, struct record record, struct evidence *evidence)
{
    struct bytes rest;
    struct bytes token;
    struct bytes name;
    struct bytes value;
    line_cut((struct bytes){record.text, record.size}, '#', &rest, &value);
    if (!line_next_token(&rest, &token)) {
        return;
    }
    struct error ignored;
    float label;
    float weight;
    if (!line_cut(token, ':', &name, &value) ||
        value_label(job, name, DECIMAL_POINT, &label, &ignored) != STATUS_OK ||
        value_weight(value, DECIMAL_POINT, &weight, &ignored) != STATUS_OK) {
        evidence->has_non_label = true;
        return;
    }
    if (evidence->rows++ == 0) {
        evidence->first_label = label;
        evidence->first_line = record.line;
    }
    evidence->has_two_labels |= label != evidence->first_label;
    evidence->has_weight |= weight != 1;
    evidence->has_non_feature |= text_has(name, '-') || has_index(rest, name) ||
                                 value_id(name, &(uint64_t){0}, &ignored) != STATUS_OK;
}

enum status label_weights_find(const struct layout_request *request, struct record first,
                               struct records *records, struct layout *layout, struct error *err)
{
    const struct job *job = request->job;
    if (!line_format_of(job->data.format)->has_label_weights) {
        return STATUS_OK;
    }
    struct evidence evidence = {0};
    struct record record = first;
    enum status status = STATUS_OK;
    while (status == STATUS_OK) {
        note_row(job, record, &evidence);
        bool is_enough = records == NULL || evidence.has_non_label || evidence.rows == ROWS_MAX;
        status = is_enough ? STATUS_END : records_next(records, &record, err);
    }
    if (status != STATUS_END) {
        return status;
    }
    if (request->with_labels) {
        /* A later row that is wrong is reported in its turn. */
        layout->has_label_weights = evidence.rows > 0;
        return STATUS_OK;
    }
    layout->has_label_weights = !evidence.has_non_label && evidence.has_non_feature;
    /* Where any number is a label, every row would be in doubt. */
    bool is_telling = !value_labels_are_real(job) && !value_labels_are_mapped(job);
    if (records != NULL && job->data.ids == IDS_CANONICAL && is_telling && evidence.has_weight &&
        !evidence.has_non_label && !evidence.has_non_feature &&
        (evidence.has_two_labels || evidence.rows < ALIKE_ROWS_MIN)) {
        return FAIL(err, STATUS_INVALID,
                    "%s:%" PRIu64 ": cannot tell whether the rows start with label:weight or with "
                    "a feature; start each with a plain label, such as 0, which is not read",
                    records->name.path, evidence.first_line);
    }
    return STATUS_OK;
}
