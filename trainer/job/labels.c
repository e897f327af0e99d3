#include "trainer/job/labels.h"

#include "common/conf/format.h"
#include "common/conf/scalar.h"
#include "common/conf/spelling.h"

#include <float.h>
#include <string.h>

enum option {
    OPTION_TASK,
    OPTION_OUTPUT_BIAS,
    OPTION_CENTER,
    OPTION_SCALE,
    OPTION_WEIGHT, /* From here on, they are EFFECT_UPDATES. */
    OPTION_POSITIVE_FROM,
    OPTION_POSITIVE,
    OPTION_NEGATIVE,
    OPTION_COUNT
};

static const char *const option_names[OPTION_COUNT] = {
    "task",   "output_bias",   "label_center", "label_scale",
    "weight", "positive_from", "positive",     "negative"};

static const struct {
    double low, high;
} bounds[OPTION_COUNT] = {[OPTION_OUTPUT_BIAS] = {-100, 100},
                          [OPTION_CENTER] = {-1e39, 1e39},
                          [OPTION_SCALE] = {LABEL_SCALE_MIN, LABEL_SCALE_MAX},
                          [OPTION_WEIGHT] = {1e-6, 1e6},
                          [OPTION_POSITIVE_FROM] = {-FLT_MAX, FLT_MAX}};

static const struct conf_option *find_option(const struct job *job, const char *label,
                                             const char *name)
{
    const struct conf_options *tasks = &job->model.tasks;
    for (size_t i = 0; i < tasks->count; i++) {
        if (strcmp(tasks->items[i].name, name) == 0 && strcmp(tasks->items[i].owner, label) == 0) {
            return &tasks->items[i];
        }
    }
    return NULL;
}

static const struct conf_strings *values_of(const struct job *job, size_t index, enum option kind)
{
    static const struct conf_strings none;
    const struct conf_option *option =
        find_option(job, job->data.labels.items[index], option_names[kind]);
    return option == NULL ? &none : &option->values;
}

static double number_of(const struct job *job, size_t index, enum option kind, double otherwise)
{
    const struct conf_strings *values = values_of(job, index, kind);
    double number;
    struct error ignored;
    return values->count > 0 && scalar_float(values->items[0], &number, &ignored) == STATUS_OK
               ? number
               : otherwise;
}

struct job_label job_label(const struct job *job, size_t index)
{
    const struct job_data *data = &job->data;
    const struct job_model *model = &job->model;
    ASSERT(index < data->labels.count);
    const struct conf_strings *task = values_of(job, index, OPTION_TASK);
    const struct conf_strings *lowest = values_of(job, index, OPTION_POSITIVE_FROM);
    struct job_label label = {
        .name = data->labels.items[index],
        .is_regression = task->count > 0 ? strcmp(task->items[0], "regression") == 0
                                         : model->task == TASK_REGRESSION,
        .is_one_of_several = data->labels.count > 1,
        .weight = number_of(job, index, OPTION_WEIGHT, 1),
        .output_bias = number_of(job, index, OPTION_OUTPUT_BIAS, model->output_bias),
        .center = number_of(job, index, OPTION_CENTER, model->label_center),
        .scale = number_of(job, index, OPTION_SCALE, model->label_scale),
        .positive = *values_of(job, index, OPTION_POSITIVE),
        .negative = *values_of(job, index, OPTION_NEGATIVE),
        .positive_from = lowest->count > 0 ? lowest->items[0] : NULL};
    /* Beside a binary label, nobody means data.positive for a number too. */
    if (!label_is_mapped(&label) && !(label.is_regression && label.is_one_of_several)) {
        label.positive = data->positive;
        label.negative = data->negative;
        label.positive_from = data->positive_from;
    }
    return label;
}

bool label_has_option(const struct job *job, size_t index, const char *option)
{
    return find_option(job, job->data.labels.items[index], option) != NULL;
}

size_t labels_find(const struct job_data *data, const char *name)
{
    size_t index = 0;
    while (index < data->labels.count && strcmp(data->labels.items[index], name) != 0) {
        index++;
    }
    return index;
}

size_t labels_count_binary(const struct job *job)
{
    size_t count = 0;
    for (size_t i = 0; i < job->data.labels.count; i++) {
        count += !job_label(job, i).is_regression;
    }
    return count;
}

static enum status check_value(const struct conf_option *option, enum option kind,
                               struct error *err)
{
    if (kind >= OPTION_POSITIVE) {
        return option->values.count > 0 ? STATUS_OK : FAIL(err, STATUS_INVALID, "lists no value");
    }
    if (option->is_list) {
        return FAIL(err, STATUS_INVALID, "needs one value, not a list");
    }
    const char *text = option->values.items[0];
    if (kind == OPTION_TASK) {
        return strcmp(text, "binary") == 0 || strcmp(text, "regression") == 0
                   ? STATUS_OK
                   : FAIL(err, STATUS_INVALID, "must be binary or regression, not '%.64s'", text);
    }
    double number;
    TRY(scalar_float(text, &number, err));
    if (number < bounds[kind].low || number > bounds[kind].high) {
        return FAIL(err, STATUS_INVALID, "must be from %g to %g, not %.64s", bounds[kind].low,
                    bounds[kind].high, text);
    }
    return STATUS_OK;
}

static enum status check_option(const struct job *job, const struct conf_option *option,
                                struct error *err)
{
    enum option kind = 0;
    while (kind < OPTION_COUNT && strcmp(option->name, option_names[kind]) != 0) {
        kind++;
    }
    if (kind == OPTION_COUNT) {
        return FAIL(err, STATUS_INVALID, "unknown option; %s",
                    spelling_advise(option->name, option_names, OPTION_COUNT).text);
    }
    if (find_option(job, option->owner, option->name) != option) {
        return FAIL(err, STATUS_INVALID, "given twice");
    }
    bool has_positive = find_option(job, option->owner, option_names[OPTION_POSITIVE]) != NULL;
    if (kind == OPTION_NEGATIVE && !has_positive) {
        return FAIL(err, STATUS_INVALID, "needs `positive` beside it");
    }
    if (kind == OPTION_POSITIVE_FROM && has_positive) {
        return FAIL(err, STATUS_INVALID, "cannot go with `positive`; remove one");
    }
    return check_value(option, kind, err);
}

enum status labels_check_options(const struct job *job, struct error *err)
{
    const struct conf_strings *labels = &job->data.labels;
    for (size_t i = 0; i < job->model.tasks.count; i++) {
        const struct conf_option *option = &job->model.tasks.items[i];
        if (labels_find(&job->data, option->owner) == labels->count) {
            return FAIL(err, STATUS_INVALID, "'%.200s' is not in data.label; %s", option->owner,
                        labels->count == 0
                            ? "this model has no labels"
                            : spelling_advise(option->owner, labels->items, labels->count).text);
        }
        if (check_option(job, option, err) != STATUS_OK) {
            return FAIL_WRAP(err, STATUS_INVALID, "%.200s.%.64s", option->owner, option->name);
        }
    }
    return STATUS_OK;
}

static void describe_value(const struct job *job, size_t index, enum option kind,
                           struct buffer *out)
{
    if (kind == OPTION_TASK) {
        buffer_printf(out, "%s", job_label(job, index).is_regression ? "regression" : "binary");
    } else if (kind >= OPTION_POSITIVE) {
        conf_format_value(&(struct conf_key){.type = CONF_STRINGS}, values_of(job, index, kind),
                          out);
    } else {
        buffer_printf(out, "%s", scalar_format_float(number_of(job, index, kind, 0)).text);
    }
}

void labels_describe(const struct job *job, enum key_effect effect, struct buffer *out)
{
    const struct conf_strings *labels = &job->data.labels;
    enum option first = effect == EFFECT_MODEL ? 0 : OPTION_WEIGHT;
    enum option end = effect == EFFECT_MODEL ? OPTION_WEIGHT : OPTION_COUNT;
    size_t owners = 0;
    buffer_printf(out, "{");
    for (size_t i = 0; i < labels->count; i++) {
        size_t options = 0;
        for (enum option kind = first; kind < end; kind++) {
            if (values_of(job, i, kind)->count == 0 &&
                (kind != OPTION_TASK || labels->count == 1)) {
                continue;
            }
            if (options++ == 0) {
                buffer_printf(out, "%s", owners++ == 0 ? "" : "}, ");
                conf_format_value(&(struct conf_key){.type = CONF_STRING},
                                  (const void *)&labels->items[i], out);
            }
            buffer_printf(out, "%s%s: ", options == 1 ? ": {" : ", ", option_names[kind]);
            describe_value(job, i, kind, out);
        }
    }
    buffer_printf(out, "%s}", owners == 0 ? "" : "}");
}
