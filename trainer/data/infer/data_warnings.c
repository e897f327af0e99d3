#include "trainer/data/infer/data_warnings.h"

#include "common/base/log.h"
#include "trainer/data/dataset_files.h"
#include "trainer/data/infer/preview.h"
#include "trainer/data/parse/slot_routes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS_MAX = 500
};

/* What one input has had. 1.234 is ambiguous alone, but among whole numbers below 1000 and nothing
 * else it is suspect. */
struct sightings {
    bool has_value;
    bool has_small_whole, has_other;
    char grouped[16]; /* A number such as 1.234, or "". */
};

struct findings {
    const struct features *features;
    struct sightings *inputs; /* The dense ones, then the fields. */
    size_t rows;
    bool has_positive[JOB_LABELS_MAX];
};

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

static void note_number(struct sightings *input, struct bytes cell)
{
    char text[sizeof input->grouped];
    snprintf(text, sizeof text, "%.*s", (int)MIN_OF(cell.size, sizeof text - 1),
             (const char *)cell.data);
    const char *start = text + (text[0] == '-');
    size_t lead = count_digits(start);
    const char *rest = start + lead;
    bool is_short = lead >= 1 && lead <= 3;
    if (is_short && *rest == '\0') {
        input->has_small_whole = true;
    } else if (is_short && *start != '0' && (*rest == '.' || *rest == ',') &&
               count_digits(rest + 1) == 3 && rest[4] == '\0') {
        memcpy(input->grouped, text, sizeof text);
    } else if (!value_is_missing(cell)) {
        input->has_other = true;
    }
}

static enum status note_row(void *context, const struct preview_row *row, struct error *err)
{
    (void)err;
    struct findings *findings = context;
    size_t dense_count = findings->features->dense_count;
    findings->rows++;
    for (size_t i = 0; i < findings->features->label_count; i++) {
        findings->has_positive[i] |= row->labels[i] > 0;
    }
    for (size_t i = 0; i < dense_count; i++) {
        findings->inputs[i].has_value |= fabsf(row->dense[i]) > 0;
        if (row->layout->delimiter != 0) {
            note_number(&findings->inputs[i], cells_at(row->cells, row->layout->inputs[i]));
        }
    }
    for (size_t i = 0; i < row->value_count; i++) {
        findings->inputs[dense_count + row->values[i].field].has_value = true;
    }
    return STATUS_OK;
}

/* A header would refuse a wrong name, but a slot that no row has is just empty. */
static void warn_of_absent_slots(const struct findings *findings)
{
    const struct features *features = findings->features;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < features->dense_count + features->field_count; i++) {
        bool is_dense = i < features->dense_count;
        size_t field = i - features->dense_count;
        const char *name = is_dense ? features->dense_names[i] : features->fields[field].name;
        bool is_whole_slot = routes_slot_of(name).size == strlen(name) &&
                             (is_dense || recipe_of(features)->rules[field].crossed_count == 0);
        if (is_whole_slot && !findings->inputs[i].has_value) {
            first = count++ == 0 ? name : first;
        }
    }
    if (count > 0) {
        log_warning("the first %zu rows have nothing in %zu of the job's inputs, such as '%s'; "
                    "check the names in data.sparse and data.dense",
                    findings->rows, count, first);
    }
}

static void warn(const struct findings *findings)
{
    const struct recipe *recipe = recipe_of(findings->features);
    for (size_t i = 0; i < recipe->features.dense_count; i++) {
        const struct sightings *input = &findings->inputs[i];
        if (input->grouped[0] != '\0' && input->has_small_whole && !input->has_other) {
            log_warning("dense column '%s': '%s' is read as a decimal fraction; if that is a "
                        "thousands separator, save the file without them",
                        recipe->features.dense_names[i], input->grouped);
        }
    }
    if (recipe->format != NULL) {
        warn_of_absent_slots(findings);
    }
    for (size_t i = 0; i < recipe->features.label_count; i++) {
        const struct job_label *label = &recipe->labels[i];
        if (label->positive.count == 0 || findings->has_positive[i]) {
            continue;
        }
        if (label->is_one_of_several) {
            log_warning("none of the first %zu rows has a `positive` value of '%s'; unless "
                        "positives are that rare, check their spelling",
                        findings->rows, label->name);
        } else {
            log_warning("none of the first %zu rows has a label that data.positive lists; unless "
                        "positives are that rare, check its spelling",
                        findings->rows);
        }
    }
}

enum status data_warnings_log(const struct dataset *dataset, const struct features *features,
                              struct error *err)
{
    bool has_written_numbers = features->dense_count > 0 && dataset->file_count > 0 &&
                               dataset->files[0].layout->delimiter != 0;
    bool lists_positives = false;
    for (size_t i = 0; i < features->label_count; i++) {
        lists_positives |= recipe_of(features)->labels[i].positive.count > 0;
    }
    if (!has_written_numbers && recipe_of(features)->format == NULL && !lists_positives) {
        return STATUS_OK;
    }
    struct findings findings = {
        features,
        memory_aligned(features->dense_count + features->field_count, sizeof(struct sightings)),
        0,
        {false}};
    if (findings.inputs == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status = preview_visit(dataset, features, ROWS_MAX, note_row, &findings, err);
    if (status == STATUS_OK && findings.rows > 0) {
        warn(&findings);
    }
    free(findings.inputs);
    return status == STATUS_CANCELLED || status == STATUS_NO_MEMORY ? status : STATUS_OK;
}
