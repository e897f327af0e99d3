/* The presets against their formulas, and the promises of model.h and compiled_program.h. */
#include "test/unit/sample.h"
#include "test/unit/unit.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PRESET_COUNT = 4,
    DIM_MAX = 300,
    LAYER_MAX = 80
};

static const struct {
    struct sample_shape shape;
    uint64_t hidden[4];
} cases[] = {
    {{.rows = 300, .dense = 13, .fields = 6, .dims = {10}}, {64, 32}},
    {{.rows = 37, .dense = 1, .fields = 5, .dims = {17, 17}, .ragged = true}, {70, 1, 9}},
    {{.rows = 9, .dense = 0, .fields = 3, .dims = {DIM_MAX}}, {5}},
    {{.rows = 1, .dense = 2, .fields = 1, .dims = {1}}, {0}},
    {{.rows = 4, .dense = 20, .fields = 0}, {8}},
    {{.rows = 3, .dense = 0, .fields = 0, .dims = {4}}, {2}},
};

/* Number `index` of all presets on all cases. */
static struct sample *compiled_case(int index)
{
    struct sample *sample = sample_create(&cases[index / PRESET_COUNT].shape);
    sample_choose(sample, index % PRESET_COUNT, cases[index / PRESET_COUNT].hidden);
    sample_compile(sample, NULL);
    return sample;
}

static const float *variable(const struct sample *sample, const char *layer, const char *role,
                             const char *detail)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s%s", layer, role, detail);
    return sample->dense + sample_variable(sample->model, name)->offset;
}

/* One row's inputs: for each field the weighted sum of its entries' table rows. */
struct pooled {
    double fields[SAMPLE_FIELDS_MAX][DIM_MAX + 1];
    size_t dims[SAMPLE_FIELDS_MAX], widths[SAMPLE_FIELDS_MAX];
    const float *dense;
};

static struct pooled pool_row(const struct sample *sample, size_t row)
{
    struct pooled pooled = {.dense = sample->columns + row * sample->features.dense_count};
    for (size_t f = 0; f < sample->features.field_count; f++) {
        const struct batch_field *field = &sample->fields[f];
        size_t table = sample->feature_fields[f].table;
        size_t width = model_parameters(sample->model)->tables[table].width;
        pooled.dims[f] = sample->feature_tables[table].dim;
        pooled.widths[f] = width;
        size_t end = field->offsets != NULL ? field->offsets[row + 1] : row + 1;
        for (size_t at = field->offsets != NULL ? field->offsets[row] : row; at < end; at++) {
            for (size_t i = 0; i < width; i++) {
                pooled.fields[f][i] += (field->values != NULL ? field->values[at] : 1.0) *
                                       sample->rows[table][field->slots[at] * width + i];
            }
        }
    }
    return pooled;
}

static double linear_formula(const struct sample *sample, const struct pooled *row)
{
    double sum = *variable(sample, "linear", "bias", "");
    for (size_t i = 0; i < sample->features.dense_count; i++) {
        sum +=
            row->dense[i] * *variable(sample, "linear", "dense.", sample->features.dense_names[i]);
    }
    for (size_t f = 0; f < sample->features.field_count; f++) {
        sum += row->fields[f][row->widths[f] - 1];
    }
    return sum;
}

static double pairs_formula(const struct sample *sample, const struct pooled *row)
{
    double sum = 0;
    for (size_t f = 0; f < sample->features.field_count; f++) {
        for (size_t g = 0; g < f; g++) {
            for (size_t i = 0; i < row->dims[f]; i++) {
                sum += row->fields[f][i] * row->fields[g][i];
            }
        }
    }
    return sum;
}

/* out[columns] += in[rows] * weights[rows][columns] */
static void add_product(const double *in, size_t rows, const float *weights, double *out,
                        size_t columns)
{
    for (size_t i = 0; i < rows * columns; i++) {
        out[i % columns] += in[i / columns] * weights[i];
    }
}

static double deep_formula(const struct sample *sample, const struct pooled *row)
{
    const struct features *features = &sample->features;
    const struct conf_integers *hidden = &sample->job.model.hidden;
    double in[LAYER_MAX] = {0};
    for (size_t layer = 0;; layer++) {
        bool last = layer == hidden->count;
        size_t columns = last ? 1 : hidden->items[layer];
        char name[32] = "output";
        if (!last) {
            snprintf(name, sizeof name, "hidden%zu", layer + 1);
        }
        double out[LAYER_MAX] = {0};
        add_product(&(double){1}, 1, variable(sample, name, "bias", ""), out, columns);
        for (size_t f = 0; layer == 0 && f < features->field_count; f++) {
            const float *weights = variable(sample, name, "sparse.", features->fields[f].name);
            add_product(row->fields[f], row->dims[f], weights, out, columns);
        }
        for (size_t i = 0; layer == 0 && i < features->dense_count; i++) {
            const float *weights = variable(sample, name, "dense.", features->dense_names[i]);
            add_product(&(double){row->dense[i]}, 1, weights, out, columns);
        }
        if (layer > 0) {
            add_product(in, hidden->items[layer - 1], variable(sample, name, "weight", ""), out,
                        columns);
        }
        if (last) {
            return out[0];
        }
        for (size_t i = 0; i < columns; i++) {
            in[i] = fmax(out[i], 0);
        }
    }
}

static void check_formula(struct sample *sample)
{
    uint64_t type = sample->job.model.type;
    struct program_output output = sample_train(sample);
    double loss_sum = 0;
    double weight_sum = 0;
    for (size_t row = 0; row < sample->batch.rows; row++) {
        struct pooled pooled = pool_row(sample, row);
        double logit = type != MODEL_DNN ? linear_formula(sample, &pooled) : 0;
        logit += type == MODEL_FM || type == MODEL_DEEPFM ? pairs_formula(sample, &pooled) : 0;
        logit += type == MODEL_DNN || type == MODEL_DEEPFM ? deep_formula(sample, &pooled) : 0;
        ck_assert_double_eq_tol(output.logits[row], logit, 1e-5);
        ck_assert_double_eq_tol(output.scores[row], 1 / (1 + exp(-logit)), 1e-5);
        double weight = sample->batch.weights != NULL ? sample->weights[row] : 1;
        loss_sum += weight * log1p(exp(sample->labels[row] == 1 ? -logit : logit));
        weight_sum += weight;
    }
    ck_assert_double_eq_tol(output.loss_sum, loss_sum, 1e-5 * weight_sum);
    ck_assert_double_eq(output.weight, weight_sum);
}

START_TEST(each_preset_follows_its_formula)
{
    struct sample *sample = compiled_case(_i);
    check_formula(sample);
    sample_destroy(sample);
}
END_TEST

START_TEST(tables_may_differ_in_dim_unless_their_fields_are_paired)
{
    struct sample *sample = sample_create(&(struct sample_shape){8, 1, 4, {3, 20, 1}, true});
    struct error err;
    sample_choose(sample, MODEL_FM, cases[0].hidden);
    ck_assert_int_eq(model_create(&sample->job, &sample->features, &sample->model, &err),
                     STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "a has 3 and b has 20");
    sample_choose(sample, MODEL_DNN, cases[0].hidden);
    sample_compile(sample, NULL);
    check_formula(sample);
    sample_destroy(sample);
}
END_TEST

static void drop_first_row(struct sample *sample)
{
    sample->batch.rows--;
    if (sample->batch.dense != NULL) {
        sample->batch.dense += sample->features.dense_count;
    }
    for (size_t f = 0; f < sample->features.field_count; f++) {
        struct batch_field *field = &sample->fields[f];
        if (field->offsets != NULL) {
            field->offsets++;
        } else {
            field->slots++;
            field->values = field->values != NULL ? field->values + 1 : NULL;
        }
    }
}

START_TEST(a_score_has_the_same_bits_in_any_batch)
{
    struct sample *sample = compiled_case(_i);
    size_t rows = sample->batch.rows;
    float scores[SAMPLE_ROWS_MAX];
    memcpy(scores, sample_train(sample).scores, rows * sizeof(float));
    sample->batch.labels = NULL;
    for (size_t first = 0; first < rows; first++) {
        size_t count = MIN_OF(rows - first, 1 + first % 23);
        sample->batch.rows = count;
        ck_assert_mem_eq(sample_predict(sample).scores, scores + first, count * sizeof(float));
        drop_first_row(sample);
    }
    sample_destroy(sample);
}
END_TEST

START_TEST(gradients_depend_on_neither_place_nor_history)
{
    struct sample *sample = compiled_case(_i);
    const struct model_parameters *parameters = model_parameters(sample->model);
    float bias = sample->dense[parameters->dense_floats - 1];
    sample->dense[parameters->dense_floats - 1] = NAN;
    ck_assert(isnan(sample_train(sample).loss_sum));
    sample->dense[parameters->dense_floats - 1] = bias;
    sample->batch.rows -= sample->batch.rows / 3;

    struct error err;
    struct program_output used = sample_train(sample);
    struct program_output fresh;
    ASSERT_OK(train_at_once(sample->program, 1, &sample->input, &fresh, &err));
    ck_assert_double_eq(used.loss_sum, fresh.loss_sum);
    ck_assert_mem_eq(used.dense_gradient, fresh.dense_gradient,
                     parameters->dense_floats * sizeof(float));
    for (size_t table = 0; table < sample->features.table_count; table++) {
        ck_assert_mem_eq(used.row_gradients[table], fresh.row_gradients[table],
                         SAMPLE_IDS * parameters->tables[table].width * sizeof(float));
    }
    sample_destroy(sample);
}
END_TEST

START_TEST(a_table_with_no_ids_pools_to_zeros)
{
    struct sample *sample = sample_create(&(struct sample_shape){3, 0, 1, {4}, true});
    sample_choose(sample, MODEL_FM, cases[0].hidden);
    sample_compile(sample, NULL);
    memset(sample->offsets, 0, sizeof sample->offsets);
    sample->tables[0] = (struct batch_table){0};
    sample->input.rows = &(const float *){NULL};
    ck_assert_float_eq(sample_train(sample).logits[2], *variable(sample, "linear", "bias", ""));
    sample_destroy(sample);
}
END_TEST

START_TEST(relu_hides_no_divergence)
{
    struct sample *sample = compiled_case(MODEL_DNN);
    size_t bias = sample_variable(sample->model, "hidden1.bias")->offset;
    sample->dense[bias] = (const float[]){NAN, INFINITY, -INFINITY}[_i];
    ck_assert(!isfinite(sample_train(sample).loss_sum));
    sample_destroy(sample);
}
END_TEST

START_TEST(denormals_are_flushed_during_a_run_and_only_then)
{
    struct sample *sample = sample_create(&(struct sample_shape){.rows = 1, .dense = 1});
    sample_choose(sample, MODEL_LR, cases[0].hidden);
    sample_compile(sample, NULL);
    volatile float tiny = 1e-20F;
    sample->columns[0] = tiny;
    sample->dense[0] = tiny;
    sample->dense[1] = 0;
    float logit = sample_predict(sample).logits[0];
    ck_assert(tiny * tiny > 0);
#if defined(__x86_64__) || defined(__aarch64__)
    ck_assert(logit == 0);
#endif
    ck_assert(logit < 1e-39F);
    sample_destroy(sample);
}
END_TEST

START_TEST(a_row_holds_what_its_preset_reads)
{
    static const size_t widths[] = {1, 11, 10, 11};
    struct sample *sample = compiled_case(_i);
    const struct model_table *table = model_parameters(sample->model)->tables;
    ck_assert_uint_eq(table->width, widths[_i]);
    ck_assert_uint_eq(table->random_width, _i == MODEL_LR ? 0 : 10);
    ck_assert_float_eq(table->init_range, _i == MODEL_LR ? 0 : 0.01F);
    sample_destroy(sample);
}
END_TEST

START_TEST(first_values_fill_each_layer_s_range_and_follow_the_seed)
{
    struct sample *sample = compiled_case(MODEL_DEEPFM);
    static const struct {
        const char *name;
        size_t rows, columns;
        float fan_in;
    } expected[] = {{"linear.dense.m", 1, 1, INFINITY}, {"linear.bias", 1, 1, INFINITY},
                    {"hidden1.sparse.f", 10, 64, 73},   {"hidden1.dense.a", 1, 64, 73},
                    {"hidden1.bias", 1, 64, 73},        {"hidden2.weight", 64, 32, 64},
                    {"output.weight", 32, 1, 32}};
    model_first_values(sample->model, 1, sample->dense);
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        const struct model_variable *found = sample_variable(sample->model, expected[i].name);
        ck_assert_uint_eq(found->rows, expected[i].rows);
        ck_assert_uint_eq(found->columns, expected[i].columns);
        float largest = 0;
        for (size_t j = 0; j < found->rows * found->columns; j++) {
            largest = fmaxf(largest, fabsf(sample->dense[found->offset + j]));
        }
        float range = 1 / sqrtf(expected[i].fan_in);
        ck_assert_msg(largest <= range && largest >= 0.8F * range, "%s: %g", found->name, largest);
    }
    const float *weight = variable(sample, "hidden1", "sparse.", "a");
    float first = *weight;
    ck_assert_float_ne(*variable(sample, "hidden1", "sparse.", "b"), first);
    model_first_values(sample->model, 2, sample->dense);
    ck_assert_float_ne(*weight, first);
    model_first_values(sample->model, 1, sample->dense);
    ck_assert_float_eq(*weight, first);
    sample_destroy(sample);
}
END_TEST

START_TEST(a_model_beyond_memory_is_refused)
{
    static const uint64_t hidden[][3] = {
        {GRAPH_COLUMNS_MAX, GRAPH_COLUMNS_MAX}, {GRAPH_COLUMNS_MAX + 1}, {UINT64_MAX, 2}};
    struct sample *sample = sample_create(&cases[0].shape);
    sample_choose(sample, MODEL_DEEPFM, hidden[_i]);
    struct error err;
    ck_assert_int_eq(model_create(&sample->job, &sample->features, &sample->model, &err),
                     STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "too large");
    sample_destroy(sample);
}
END_TEST

START_TEST(a_batch_beyond_memory_is_refused)
{
    struct sample *sample = compiled_case(MODEL_DEEPFM);
    struct program_options options = {.places = 1, .batch_size = SIZE_MAX >> (8 * _i)};
    struct compiled_program *program;
    struct error err;
    ck_assert_int_eq(program_compile(&sample->job, sample->model, &options, &program, &err),
                     STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "train.batch_size");
    sample_destroy(sample);
}
END_TEST

START_TEST(a_malformed_graph_reports_its_first_fault)
{
    static const char *const faults[] = {"cannot add 60 columns to 13", "cannot cut 13 columns",
                                         "layer top has no columns", "must have one column"};
    struct sample *sample = sample_create(&cases[0].shape);
    struct graph graph = {.features = &sample->features};
    size_t value = graph_dense(&graph);
    value = _i <= 0 ? graph_add(&graph, value, graph_embed(&graph, 0, 6)) : value;
    value = _i <= 1 ? graph_pairs(&graph, value, 2) : value;
    graph_affine(&graph, value, &(struct graph_layer){.name = "top", .columns = _i <= 2 ? 0 : 2});
    struct error err;
    ck_assert_int_eq(model_from_graph(&graph, &sample->model, &err), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, faults[_i]);
    sample_destroy(sample);
}
END_TEST

void unit_register(TCase *tests)
{
    int all = PRESET_COUNT * COUNT_OF(cases);
    tcase_add_loop_test(tests, each_preset_follows_its_formula, 0, all);
    tcase_add_test(tests, tables_may_differ_in_dim_unless_their_fields_are_paired);
    tcase_add_loop_test(tests, a_score_has_the_same_bits_in_any_batch, 0, all);
    tcase_add_loop_test(tests, gradients_depend_on_neither_place_nor_history, 0, all);
    tcase_add_test(tests, a_table_with_no_ids_pools_to_zeros);
    tcase_add_loop_test(tests, relu_hides_no_divergence, 0, 3);
    tcase_add_test(tests, denormals_are_flushed_during_a_run_and_only_then);
    tcase_add_loop_test(tests, a_row_holds_what_its_preset_reads, 0, PRESET_COUNT);
    tcase_add_test(tests, first_values_fill_each_layer_s_range_and_follow_the_seed);
    tcase_add_loop_test(tests, a_model_beyond_memory_is_refused, 0, 3);
    tcase_add_loop_test(tests, a_batch_beyond_memory_is_refused, 0, 4);
    tcase_add_loop_test(tests, a_malformed_graph_reports_its_first_fault, 0, 4);
}
