#include "trainer/report/census_text.h"

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

#include <stdio.h>

static void print_census(const char *name, const struct census *census,
                         const struct features *features)
{
    printf("\n%s: %" PRIu64 " rows, %" PRIu64 " skipped", name, census->rows, census->skipped_rows);
    for (size_t i = 0; i < features->label_count; i++) {
        const struct census_label *label = &census->labels[i];
        double mean = label->sum / (double)MAX_OF(label->rows, 1);
        if (features->label_count == 1) {
            printf(", label rate %.4f", mean);
        } else {
            printf("\n  label  %-20s %10" PRIu64 " missing; the mean is %.4f",
                   features->labels[i].name, census->rows - label->rows, mean);
        }
    }
    printf("\n");
    for (size_t i = 0; i < features->field_count; i++) {
        const struct census_field *field = &census->fields[i];
        printf("  sparse %-20s %10" PRIu64 " distinct %10" PRIu64 " empty%s\n",
               features->fields[i].name, census_distinct(field), field->empty_rows,
               field->level > 0 ? " (the first is an estimate)" : "");
    }
    for (size_t i = 0; i < features->dense_count; i++) {
        const struct census_column *column = &census->columns[i];
        printf("  dense  %-20s %10" PRIu64 " empty or 0; the model gets %.4g to %.4g\n",
               features->dense_names[i], column->zero_rows, (double)column->lowest,
               (double)column->highest);
    }
}

static json_t *describe_labels(const struct census *census, const struct features *features)
{
    const struct census_label *counts = census->labels;
    if (features->label_count == 0) {
        return json_object();
    }
    if (features->label_count == 1) {
        return JSON_MEMBERS({"label_rate", json_number(counts->sum / (double)counts->rows)});
    }
    json_t *labels = json_object();
    for (size_t i = 0; i < features->label_count; i++) {
        json_put(&labels, features->labels[i].name,
                 JSON_MEMBERS({"missing", json_count(census->rows - counts[i].rows)},
                              {"mean", json_number(counts[i].sum / (double)counts[i].rows)}));
    }
    return JSON_MEMBERS({"labels", labels});
}

static void print_census_event(const char *name, const struct census *census,
                               const struct features *features)
{
    json_t *sparse = json_object();
    for (size_t i = 0; i < features->field_count; i++) {
        json_put(&sparse, features->fields[i].name,
                 JSON_MEMBERS({"distinct", json_count(census_distinct(&census->fields[i]))},
                              {"exact", json_boolean(census->fields[i].level == 0)},
                              {"empty", json_count(census->fields[i].empty_rows)}));
    }
    json_t *dense = json_object();
    for (size_t i = 0; i < features->dense_count; i++) {
        json_put(&dense, features->dense_names[i],
                 JSON_MEMBERS({"zero", json_count(census->columns[i].zero_rows)},
                              {"lowest", json_number(census->columns[i].lowest)},
                              {"highest", json_number(census->columns[i].highest)}));
    }
    json_t *event = JSON_MEMBERS({"event", json_text("data")}, {"set", json_text(name)},
                                 {"rows", json_count(census->rows)},
                                 {"skipped", json_count(census->skipped_rows)});
    json_merge(&event, describe_labels(census, features));
    json_merge(&event, JSON_MEMBERS({"sparse", sparse}, {"dense", dense}));
    json_print(event);
}

static void warn_of_constant_labels(const char *name, const struct census *census,
                                    const struct features *features)
{
    for (size_t i = 0; i < features->label_count; i++) {
        const struct census_label *counts = &census->labels[i];
        const struct feature_label *label = &features->labels[i];
        bool is_constant =
            !label->regression && (counts->sum == 0 || counts->sum == (double)counts->rows);
        if (features->label_count > 1 && (is_constant || counts->rows == 0)) {
            log_warning("%s: the label '%s' is %s in all rows; check data.label and model.tasks",
                        name, label->name, counts->rows == 0 ? "missing" : "the same");
        } else if (is_constant) {
            log_warning("%s: all rows have the same label; check data.label and data.positive",
                        name);
        }
    }
}

static void warn_of_empty_fields(const char *name, const struct census *census,
                                 const struct features *features)
{
    for (size_t i = 0; i < census->field_count; i++) {
        if (census->fields[i].empty_rows == census->rows) {
            log_warning("%s: field '%s' is empty in every row", name, features->fields[i].name);
        }
    }
}

void report_census(bool json, const char *name, const struct census *census,
                   const struct features *features)
{
    (json ? print_census_event : print_census)(name, census, features);
    fflush(stdout);
    warn_of_constant_labels(name, census, features);
    warn_of_empty_fields(name, census, features);
}
