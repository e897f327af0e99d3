#include "trainer/data/parse/label_evidence.h"

#include "trainer/data/parse/line.h"

static bool has_index(struct bytes features, struct bytes index)
{
    for (struct bytes token, value; line_next_token(&features, &token);) {
        if (line_cut(token, ':', &token, &value) && bytes_equal(token, index)) {
            return true;
        }
    }
    return false;
}

static void compare_with_features(struct label_evidence *evidence, struct bytes first,
                                  struct bytes features)
{
    struct error ignored;
    uint64_t last = 0;
    bool has_last = value_id(first, &last, &ignored) == STATUS_OK;
    bool is_second = true;
    for (struct bytes token, value; line_next_token(&features, &token);) {
        uint64_t index;
        if (!line_cut(token, ':', &token, &value) ||
            value_id(token, &index, &ignored) != STATUS_OK) {
            continue;
        }
        *(is_second ? &evidence->has_first_unsorted : &evidence->has_rest_unsorted) |=
            has_last && index < last;
        float number;
        bool is_one =
            value_weight(value, DECIMAL_POINT, &number, &ignored) == STATUS_OK && number == 1;
        *(is_one ? &evidence->has_rest_one : &evidence->has_rest_valued) = true;
        last = index;
        has_last = true;
        is_second = false;
    }
}

void label_evidence_add(struct label_evidence *evidence, const struct job *job, struct bytes row)
{
    struct bytes rest;
    struct bytes token;
    struct bytes name;
    struct bytes value;
    line_cut(row, '#', &rest, &value);
    if (!line_next_token(&rest, &token)) {
        return;
    }
    struct error ignored;
    float label;
    float weight;
    /* Such a format has one label; a job with another count is refused elsewhere. */
    if (job->data.labels.count != 1) {
        evidence->has_non_label = true;
        return;
    }
    struct job_label settings = job_label(job, 0);
    if (!line_cut(token, ':', &name, &value) ||
        value_label(&job->data, &settings, name, DECIMAL_POINT, &label, &ignored) != STATUS_OK ||
        value_weight(value, DECIMAL_POINT, &weight, &ignored) != STATUS_OK) {
        evidence->has_non_label = true;
        return;
    }
    if (evidence->rows++ == 0) {
        evidence->first_label = label;
    }
    evidence->has_two_labels |= label != evidence->first_label;
    evidence->has_weight |= weight != 1;
    compare_with_features(evidence, name, rest);
    evidence->has_non_feature |= text_has(name, '-') || has_index(rest, name) ||
                                 value_id(name, &(uint64_t){0}, &ignored) != STATUS_OK;
}
