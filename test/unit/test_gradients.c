/* The derived gradients of every op and preset, against finite differences. */
#include "test/unit/graphs.h"
#include "test/unit/sample.h"
#include "test/unit/unit.h"
#include "trainer/graph/plan.h"

#include <math.h>
#include <stdlib.h>

static double row_weight(const struct sample *sample, size_t row)
{
    return sample->batch.weights == NULL ? 1 : sample->batch.weights[row];
}

static double sum_squares(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)values[i] * values[i];
    }
    return sum;
}

/* What L2 adds to a row's loss. */
static double penalty(const struct sample *sample, size_t row)
{
    const struct job_model *settings = &sample->job.model;
    const struct model_parameters *parameters = model_parameters(sample->model);
    double sum = 0;
    for (size_t i = 0; settings->dense_l2 > 0 && i < parameters->variable_count; i++) {
        const struct model_variable *variable = &parameters->variables[i];
        if (strstr(variable->name, ".bias") == NULL && strstr(variable->name, ".norm.") == NULL) {
            sum += settings->dense_l2 * sum_squares(sample->dense + variable->offset,
                                                    variable->rows * variable->columns);
        }
    }
    for (size_t f = 0; settings->sparse_l2 > 0 && f < sample->features.field_count; f++) {
        const struct batch_field *field = &sample->fields[f];
        size_t table = sample->feature_fields[f].table;
        size_t width = parameters->tables[table].width;
        size_t end = field->offsets != NULL ? field->offsets[row + 1] : row + 1;
        for (size_t at = field->offsets != NULL ? field->offsets[row] : row; at < end; at++) {
            sum += settings->sparse_l2 * (field->values != NULL ? fabsf(field->values[at]) : 1) *
                   sum_squares(sample->rows[table] + field->slots[at] * width, width);
        }
    }
    return sum / 2;
}

static double label_losses(const struct sample *sample, const float *logits, size_t row)
{
    size_t heads = sample->features.label_count;
    double sum = 0;
    for (size_t head = 0; head < heads; head++) {
        double logit = logits[row * heads + head];
        double label = sample->labels[row * heads + head];
        double loss = sample->heads[head].regression ? pow(logit - label, 2)
                                                     : log1p(exp(label == 1 ? -logit : logit));
        sum += isnan(label) ? 0 : sample->heads[head].weight * loss;
    }
    return sum;
}

/* In doubles from the logits, which loses less than the kernel's own sum. */
static double loss_with(struct sample *sample, float *parameter, float shift)
{
    float kept = *parameter;
    *parameter += shift;
    struct program_output output = sample_train(sample);
    double sum = sample->features.label_count == 0 ? output.loss_sum : 0;
    for (size_t row = 0; row < sample->batch.rows; row++) {
        sum += row_weight(sample, row) *
               (label_losses(sample, output.logits, row) + penalty(sample, row));
    }
    *parameter = kept;
    return sum;
}

/* From one side, and exact for a parabola. */
static double slope_at(struct sample *sample, float *parameter, float step)
{
    return (4 * loss_with(sample, parameter, step) - 3 * loss_with(sample, parameter, 0) -
            loss_with(sample, parameter, 2 * step)) /
           (2 * step);
}

/* A step that crosses a ReLU's corner gives a wrong slope, so the other side and shorter steps
 * get a turn too. */
static void check_parameters(struct sample *sample, float *parameters, const float *gradients,
                             size_t count)
{
    static const float steps[] = {0x1p-7F, -0x1p-7F, 0x1p-9F, -0x1p-9F, 0x1p-11F, -0x1p-11F};
    for (size_t i = 0; i < count; i++) {
        double slope = 0;
        bool agrees = false;
        for (size_t turn = 0; turn < COUNT_OF(steps) && !agrees; turn++) {
            slope = slope_at(sample, &parameters[i], steps[turn]);
            agrees = fabs(gradients[i] - slope) < 3e-4 + 1e-3 * fabs(slope);
        }
        ck_assert_msg(agrees, "gradient %zu is %g, but the slope is %g", i, gradients[i], slope);
    }
}

static void check_gradients(struct sample *sample)
{
    const struct model_parameters *parameters = model_parameters(sample->model);
    struct error err;
    struct program_output output;
    /* On a program of its own, so that the output stays valid; twice, so that leftovers show. */
    struct compiled_program *program;
    struct program_options options = {.places = 1, .batch_size = sample->batch.rows};
    ASSERT_OK(program_compile(&sample->job, sample->model, &options, &program, &err));
    ASSERT_OK(train_at_once(program, 0, &sample->input, &output, &err));
    ASSERT_OK(train_at_once(program, 0, &sample->input, &output, &err));
    check_parameters(sample, sample->dense, output.dense_gradient, parameters->trained_floats);
    for (size_t table = 0;
         table < sample->features.table_count && !sample->feature_tables[table].is_count; table++) {
        check_parameters(sample, sample->rows[table], output.row_gradients[table],
                         SAMPLE_IDS * parameters->tables[table].width);
    }
    program_destroy(program);
}

START_TEST(each_op_has_the_right_gradient)
{
    struct sample_shape shape = {
        .rows = 9, .dense = 3, .fields = 4, .dims = {3, 3}, .ragged = _i % 2};
    struct sample *sample = sample_create(&shape);
    struct graph graph = {.features = &sample->features};
    graph_builders[_i / 2](&graph);
    sample_compile(sample, &graph);
    check_gradients(sample);
    sample_destroy(sample);
}
END_TEST

static const struct {
    struct sample_shape shape;
    uint64_t hidden[3];
} cases[] = {
    {{.rows = 19, .dense = 2, .fields = 3, .dims = {10}}, {17, 4}},
    {{.rows = 7, .dense = 1, .fields = 5, .dims = {2, 2}, .ragged = true}, {3}},
    {{.rows = 1, .dense = 0, .fields = 2, .dims = {19}}, {0}},
    {{.rows = 5, .dense = 17, .fields = 0}, {1, 2}},
};

START_TEST(each_preset_has_the_right_gradient)
{
    struct sample *sample = sample_create(&cases[_i / 4].shape);
    sample_choose(sample, _i % 4, cases[_i / 4].hidden);
    sample_compile(sample, NULL);
    check_gradients(sample);
    sample_destroy(sample);
}
END_TEST

START_TEST(regularized_presets_have_the_right_gradient)
{
    struct sample *sample = sample_create(&cases[1].shape);
    sample_choose(sample, _i / 2, cases[1].hidden);
    struct job_model *settings = &sample->job.model;
    settings->task = _i % 2;
    settings->dropout = 0.25;
    settings->batch_norm = true;
    settings->sparse_l2 = 0.3;
    settings->dense_l2 = 0.1;
    sample_compile(sample, NULL);
    check_gradients(sample);
    sample_destroy(sample);
}
END_TEST

START_TEST(heads_histories_and_towers_have_the_right_gradient)
{
    struct sample *sample = sample_of_case(_i, 7);
    check_gradients(sample);
    sample_destroy(sample);
}
END_TEST

START_TEST(dense_columns_get_no_gradient_and_concatenation_copies_nothing)
{
    struct sample *sample = sample_create(&cases[0].shape);
    sample_choose(sample, MODEL_DNN, cases[0].hidden);
    sample_compile(sample, NULL);
    struct error err;
    struct plan plan;
    struct model_output scores;
    ASSERT_OK(model_output_init(&scores, sample->model, NULL, &err));
    ASSERT_OK(plan_init(&plan, &scores, &sample->job, (struct plan_size){1, 8, 1}, &err));
    const struct kernel_call *calls = (const struct kernel_call *)plan.train.data;
    size_t count = plan.train.size / sizeof *calls;
    for (size_t i = 0; i < count; i++) {
        ck_assert_int_ne(calls[i].kernel, KERNEL_COPY);
    }
    const struct kernel_call *first_layer = &calls[count - 2];
    ck_assert_int_eq(first_layer->kernel, KERNEL_AFFINE_BACKWARD);
    ck_assert_uint_eq(first_layer->x.columns, 32);
    ck_assert_uint_eq(first_layer->dx.columns, 30);
    plan_fini(&plan);
    sample_destroy(sample);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, each_op_has_the_right_gradient, 0, 2 * graph_builder_count);
    tcase_add_loop_test(tests, each_preset_has_the_right_gradient, 0, 4 * COUNT_OF(cases));
    tcase_add_loop_test(tests, regularized_presets_have_the_right_gradient, 0,
                        2 * (MODEL_DLRM + 1));
    tcase_add_loop_test(tests, heads_histories_and_towers_have_the_right_gradient, 0,
                        sample_case_count);
    tcase_add_test(tests, dense_columns_get_no_gradient_and_concatenation_copies_nothing);
}
