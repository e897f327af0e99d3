#include "trainer/data/parse/number_encoding.h"

#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/number.h"

#include <math.h>

enum {
    KNOTS_MAX = 256
};

struct column_rule {
    const float *knots;
    size_t knot_count;
    float center;
};

/* For a column of which nothing is known. */
static const float wide_knots[] = {-100, -1, 0, 1, 10, 100, 1e4F, 1e6F};

static enum status read_knots(const struct conf_strings *texts, struct column_rule *rule,
                              struct arena *arena, struct error *err)
{
    float *knots = arena_alloc(arena, texts->count * sizeof *knots);
    if (knots == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    bool is_valid = texts->count >= 2 && texts->count <= KNOTS_MAX;
    for (size_t i = 0; is_valid && i < texts->count; i++) {
        is_valid = number_parse(texts->items[i], strlen(texts->items[i]), &knots[i]) &&
                   fabsf(knots[i]) <= KNOT_MAX &&
                   (i == 0 || knots[i] - knots[i - 1] >= KNOT_GAP_MIN);
    }
    rule->knots = knots;
    rule->knot_count = texts->count;
    return is_valid ? STATUS_OK
                    : FAIL(err, STATUS_INVALID,
                           "must be 2 to %d rising numbers, such as [0, 18, 65]", KNOTS_MAX);
}

static enum status read_option(const struct conf_option *option, struct column_rule *rule,
                               struct arena *arena, struct error *err)
{
    if (strcmp(option->name, "knots") == 0) {
        return read_knots(&option->values, rule, arena, err);
    }
    if (strcmp(option->name, "center") != 0) {
        return FAIL(err, STATUS_INVALID, "unknown option; a column has knots and center");
    }
    if (option->is_list ||
        !number_parse(option->values.items[0], strlen(option->values.items[0]), &rule->center)) {
        return FAIL(err, STATUS_INVALID, "must be one number");
    }
    return STATUS_OK;
}

static enum status read_rules(const struct job_data *data, const struct name_index *names,
                              struct column_rule *rules, struct arena *arena, struct error *err)
{
    for (size_t i = 0; i < data->numbers.count; i++) {
        const struct conf_option *option = &data->numbers.items[i];
        struct name_entry column = name_index_find(names, text_bytes(option->owner));
        if (column.count == 0) {
            return FAIL(err, STATUS_INVALID, "'%.200s' is not in data.dense", option->owner);
        }
        enum status status = read_option(option, &rules[column.first], arena, err);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status, "%.200s.%.64s", option->owner, option->name);
        }
    }
    return STATUS_OK;
}

static enum status find_rules(const struct job *job, struct column_rule *rules, struct arena *arena,
                              struct error *err)
{
    const struct conf_strings *dense = &job->data.dense;
    struct name_index names;
    TRY(name_index_init(&names, &exact_names, dense->count, err));
    for (size_t i = 0; i < dense->count; i++) {
        name_index_add(&names, text_bytes(dense->items[i]), i);
        rules[i] = (struct column_rule){wide_knots, COUNT_OF(wide_knots), 0};
    }
    enum status status = read_rules(&job->data, &names, rules, arena, err);
    name_index_fini(&names);
    return status;
}

static void add_column(const struct number_encoding *encoding, const struct column_rule *rule,
                       size_t start)
{
    size_t ramps = rule->knot_count - 1;
    for (size_t i = 0; i < ramps; i++) {
        float low = encoding->low[start + i] = rule->knots[i];
        float high = encoding->high[start + i] = rule->knots[i + 1];
        encoding->zero[start + i] = fminf(fmaxf(rule->center, low), high);
        encoding->slope[start + i] = 1 / (high - low);
    }
    encoding->missing[start + ramps] = 1;
}

static enum status build(struct number_encoding *encoding, const struct job *job,
                         struct features *features, struct arena *arena, struct error *err)
{
    size_t count = features->dense_count;
    struct column_rule *rules = arena_alloc(arena, count * sizeof *rules);
    size_t *starts = arena_alloc(arena, (count + 1) * sizeof *starts);
    if (rules == NULL || starts == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(find_rules(job, rules, arena, err));
    for (size_t i = 0; i < count; i++) {
        starts[i + 1] = starts[i] + rules[i].knot_count;
    }
    float **arrays[] = {&encoding->low, &encoding->high, &encoding->zero, &encoding->slope,
                        &encoding->missing};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        if ((*arrays[i] = arena_alloc(arena, starts[count] * sizeof(float))) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    for (size_t i = 0; i < count; i++) {
        add_column(encoding, &rules[i], starts[i]);
    }
    features->dense_starts = starts;
    return STATUS_OK;
}

enum status number_encoding_init(struct number_encoding *encoding, const struct job *job,
                                 struct features *features, struct arena *arena, struct error *err)
{
    enum status status = STATUS_OK;
    if (job->data.dense_transform == TRANSFORM_QUANTILE) {
        status = build(encoding, job, features, arena, err);
    } else if (job->data.numbers.count > 0) {
        status = FAIL(err, STATUS_INVALID, "needs data.dense_transform: quantile");
    }
    return status == STATUS_OK
               ? status
               : FAIL_WRAP(err, status, "%s: data.numbers", job_origin(job, "data.numbers"));
}

/* Every operation is correctly rounded, so vector and scalar code give the same bits. The choice is
 * made on bits, since the compiler would otherwise branch on each input. */
static void encode_row(const struct number_encoding *encoding, float *restrict inputs, size_t width)
{
    for (size_t i = 0; i < width; i++) {
        float x = inputs[i];
        float raised = x > encoding->low[i] ? x : encoding->low[i];
        float clamped = raised < encoding->high[i] ? raised : encoding->high[i];
        float choices[] = {(clamped - encoding->zero[i]) * encoding->slope[i],
                           encoding->missing[i]};
        uint32_t ramp;
        uint32_t flag;
        memcpy(&ramp, &choices[0], sizeof ramp);
        memcpy(&flag, &choices[1], sizeof flag);
        uint32_t is_missing = isnan(x) ? UINT32_MAX : 0;
        uint32_t bits = (ramp & ~is_missing) | (flag & is_missing);
        memcpy(&inputs[i], &bits, sizeof bits);
    }
}

void number_encoding_apply(const struct number_encoding *encoding, const struct features *features,
                           const float *numbers, size_t rows, float *inputs)
{
    const size_t *starts = features->dense_starts;
    size_t count = features->dense_count;
    for (size_t row = 0; row < rows; row++, numbers += count, inputs += starts[count]) {
        /* What spills past a column's inputs is overwritten by the next column's. */
        for (size_t column = 0; column < count; column++) {
            float x = numbers[column];
            float copies[NUMBER_ENCODING_SPARE_FLOATS] = {x, x, x, x};
            for (size_t i = starts[column], end = starts[column + 1]; i < end;
                 i += COUNT_OF(copies)) {
                memcpy(inputs + i, copies, sizeof copies);
            }
        }
        encode_row(encoding, inputs, starts[count]);
    }
}
