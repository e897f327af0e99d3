/* What dropout, batch norm and clipping promise, and which inputs the presets take. Their gradients
 * are checked in test_gradients.c. */
#include "test/unit/sample.h"
#include "test/unit/unit.h"
#include "trainer/device/dropout.h"
#include "trainer/graph/graph_text.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>

static struct sample *sample;
static struct error err;

static void set_up(void)
{
    static const uint64_t hidden[] = {40, 0};
    sample = sample_create(
        &(struct sample_shape){.rows = 30, .dense = 2, .fields = 3, .dims = {4}, .ragged = true});
    sample_choose(sample, MODEL_DLRM, hidden);
}

static void tear_down(void)
{
    sample_destroy(sample);
}

static double loss_on(struct program_options options, size_t place)
{
    struct compiled_program *program;
    struct program_output output;
    options.places = 2;
    options.batch_size = sample->batch.rows;
    ASSERT_OK(program_compile(&sample->job, sample->model, &options, &program, &err));
    ASSERT_OK(train_at_once(program, place, &sample->input, &output, &err));
    program_destroy(program);
    return output.loss_sum;
}

START_TEST(masks_follow_seed_position_and_worker_alone)
{
    sample->job.model.dropout = 0.5;
    sample_compile(sample, NULL);
    double loss = loss_on((struct program_options){0}, 0);
    ck_assert_double_eq(sample_train(sample).loss_sum, loss);
    ck_assert_double_eq(sample_train(sample).loss_sum, loss);
    ck_assert_double_eq(loss_on((struct program_options){0}, 1), loss);
    ck_assert_double_ne(loss_on((struct program_options){.seed = 1}, 0), loss);
    ck_assert_double_eq(loss_on((struct program_options){.rank = 1}, 0), loss);
    sample->batch.worker = 1;
    ck_assert_double_ne(sample_train(sample).loss_sum, loss);
    sample->batch.worker = 0;
    sample->batch.position++;
    ck_assert_double_ne(sample_train(sample).loss_sum, loss);
}
END_TEST

/* Bounds are five standard deviations. */
START_TEST(a_mask_drops_its_share_independently_and_keeps_the_mean)
{
    const struct dropout mask = dropout_make(1, 2, 0.25F);
    const struct dropout next_op = dropout_make(1, 3, 0.25F);
    double sums[4] = {0};
    for (uint32_t row = 0; row < 500; row++) {
        for (uint32_t column = 0; column < 500; column++) {
            double factor = dropout_factor(mask, row, column) / 250000.0;
            sums[0] += factor;
            sums[1] += factor * dropout_factor(mask, row + 1, column);
            sums[2] += factor * dropout_factor(mask, row, column + 1);
            sums[3] += factor * dropout_factor(next_op, row, column);
        }
    }
    ck_assert_float_eq(mask.scale, 4.0F / 3);
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        ck_assert_double_eq_tol(sums[i], 1, i == 0 ? 0.006 : 0.012);
    }
}
END_TEST

START_TEST(scoring_ignores_dropout_and_the_rest_of_the_batch)
{
    float scores[SAMPLE_ROWS_MAX];
    sample->job.model.batch_norm = true;
    sample_compile(sample, NULL);
    memcpy(scores, sample_predict(sample).scores, sample->batch.rows * sizeof(float));
    ck_assert_float_ne(sample_train(sample).scores[0], scores[0]);
    tear_down();
    set_up();
    sample->job.model.batch_norm = true;
    sample->job.model.dropout = 0.5;
    sample_compile(sample, NULL);
    for (; sample->batch.rows > 0; sample->batch.rows--) {
        ck_assert_mem_eq(sample_predict(sample).scores, scores, sample->batch.rows * sizeof(float));
    }
}
END_TEST

static void compile_norm_of_a_column(void)
{
    struct graph graph = {.features = &sample->features};
    graph_norm(&graph, graph_dense_run(&graph, 1, 1), "x", false);
    sample_compile(sample, &graph);
    model_first_values(sample->model, 1, sample->dense);
}

START_TEST(statistics_are_pulled_to_the_batch_s_by_each_worker_s_share)
{
    static const float shares[] = {[TRAIN_ASYNC] = 1.0F / 6, [TRAIN_SYNC] = 1, [TRAIN_GEO] = 0.5F};
    sample->job.train.mode = _i;
    sample->job.cluster.trainers = 3;
    compile_norm_of_a_column();
    ck_assert_mem_eq(sample->dense, ((float[]){1, 0, 0, 1}), 4 * sizeof(float));
    ck_assert(sample_variable(sample->model, "x.norm.variance")->is_statistic);
    ck_assert_uint_eq(model_parameters(sample->model)->trained_floats, 2);

    sample->batch.rows = 2;
    sample->weights[0] = 1;
    sample->weights[1] = 2;
    sample->columns[1] = 3;
    sample->columns[3] = 7;
    const float *gradient = sample_train(sample).dense_gradient;
    ck_assert_float_eq_tol(gradient[2], shares[_i] * 3 * (0 - 5), 1e-5);
    ck_assert_float_eq_tol(gradient[3], shares[_i] * 3 * (1 - 8), 1e-5);

    sample->batch.rows = 1;
    struct program_output alone = sample_train(sample);
    ck_assert(isfinite(alone.loss_sum));
    ck_assert(alone.dense_gradient[2] == 0 && alone.dense_gradient[3] == 0);
}
END_TEST

START_TEST(a_negative_running_variance_counts_as_zero)
{
    compile_norm_of_a_column();
    sample->dense[3] = 0;
    float logit = sample_predict(sample).logits[0];
    sample->dense[3] = -1;
    ck_assert_float_eq(sample_predict(sample).logits[0], logit);
}
END_TEST

static double mean_gradient_norm(const struct program_output *output)
{
    const struct model_parameters *parameters = model_parameters(sample->model);
    double norm = 0;
    for (size_t i = 0; i < parameters->trained_floats; i++) {
        norm = hypot(norm, output->dense_gradient[i]);
    }
    for (size_t i = 0; i < SAMPLE_IDS * parameters->tables[0].width; i++) {
        norm = hypot(norm, output->row_gradients[0][i]);
    }
    return norm / output->weight;
}

START_TEST(clipping_shortens_only_a_long_gradient_and_no_statistic)
{
    sample->job.model.batch_norm = true;
    sample->job.model.sparse_l2 = 0.1;
    sample_compile(sample, NULL);
    struct program_output whole = sample_train(sample);
    double norm = mean_gradient_norm(&whole);
    sample->job.train.clip_norm = norm * (_i ? 1.01 : 0.25);

    struct compiled_program *program;
    struct program_output clipped;
    struct program_options options = {.places = 1, .batch_size = sample->batch.rows};
    ASSERT_OK(program_compile(&sample->job, sample->model, &options, &program, &err));
    ASSERT_OK(train_at_once(program, 0, &sample->input, &clipped, &err));
    double factor = _i ? 1 : 0.25;
    ck_assert_double_eq_tol(mean_gradient_norm(&clipped), factor * norm, 1e-6 * norm);
    ck_assert_double_eq_tol(clipped.row_gradients[0][0], factor * whole.row_gradients[0][0], 1e-6);
    size_t last = model_parameters(sample->model)->dense_floats - 1;
    ck_assert_float_eq(clipped.dense_gradient[last], whole.dense_gradient[last]);
    program_destroy(program);
}
END_TEST

START_TEST(the_dot_graph_names_each_op)
{
    sample->job.model.type = _i ? MODEL_DCN_V2 : MODEL_DLRM;
    sample->job.model.batch_norm = true;
    sample->job.model.dropout = 0.5;
    sample_compile(sample, NULL);
    struct buffer text = {0};
    report_graph(sample->model, &text);
    ASSERT_CONTAINS(buffer_text(&text), _i ? "multiply\\n[rows, 14]" : "dots\\n[rows, 6]");
    ASSERT_CONTAINS(buffer_text(&text), "batch_norm + relu\\n[rows, 40]");
    ASSERT_CONTAINS(buffer_text(&text), "dropout\\n[rows, 40]");
    buffer_fini(&text);
}
END_TEST

static const struct {
    enum model_type type;
    struct sample_shape shape;
    const char *refusal;
} shapes[] = {
    {MODEL_WIDE_DEEP, {5, 1, 3, {3, 20, 1}, true}, NULL},
    {MODEL_DCN_V2, {5, 1, 3, {3, 20, 1}, true}, NULL},
    {MODEL_DLRM, {5, 1, 3, {3, 20, 1}, true}, "dlrm needs one dim, but a has 3 and b has 20"},
    {MODEL_DCN_V2, {5, 2, 0, {0}, false}, NULL},
    {MODEL_DCN_V2, {5, 0, 1, {3}, false}, NULL},
    {MODEL_DLRM, {5, 0, 2, {3}, false}, NULL},
    {MODEL_DLRM, {5, 1, 1, {3}, false}, NULL},
    {MODEL_DLRM, {5, 0, 1, {3}, false}, "dlrm needs two sparse fields, or one and a dense column"},
    {MODEL_DLRM, {5, 2, 0, {0}, false}, "dlrm needs two sparse fields"},
};

START_TEST(a_preset_takes_the_inputs_that_it_can)
{
    tear_down();
    sample = sample_create(&shapes[_i].shape);
    sample_choose(sample, shapes[_i].type, (const uint64_t[]){_i % 2 ? 0 : 6, 0});
    if (shapes[_i].refusal == NULL) {
        sample_compile(sample, NULL);
        struct program_output output = sample_train(sample);
        ck_assert(isfinite(output.loss_sum) && output.loss_sum > 0);
    } else {
        ck_assert_int_eq(model_create(&sample->job, &sample->features, &sample->model, &err),
                         STATUS_INVALID);
        ASSERT_CONTAINS(err.message, shapes[_i].refusal);
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, masks_follow_seed_position_and_worker_alone);
    tcase_add_test(tests, a_mask_drops_its_share_independently_and_keeps_the_mean);
    tcase_add_test(tests, scoring_ignores_dropout_and_the_rest_of_the_batch);
    tcase_add_loop_test(tests, statistics_are_pulled_to_the_batch_s_by_each_worker_s_share, 0, 3);
    tcase_add_test(tests, a_negative_running_variance_counts_as_zero);
    tcase_add_loop_test(tests, clipping_shortens_only_a_long_gradient_and_no_statistic, 0, 2);
    tcase_add_loop_test(tests, the_dot_graph_names_each_op, 0, 2);
    tcase_add_loop_test(tests, a_preset_takes_the_inputs_that_it_can, 0, COUNT_OF(shapes));
}
