/* Single steps on the CUDA device against the CPU device, and its refusals. */
#include "test/unit/gpus.h"
#include "test/unit/graphs.h"
#include "test/unit/sample.h"
#include "test/unit/unit.h"
#include "trainer/graph/compiled_program_private.h"
#include "trainer/graph/graph_text.h"

#include <math.h>
#include <stdlib.h>

static struct error err;

static const struct {
    struct sample_shape shape;
    uint64_t hidden[4];
} cases[] = {
    {{.rows = 300, .dense = 13, .fields = 6, .dims = {10}}, {33, 16}},
    {{.rows = 65, .dense = 1, .fields = 5, .dims = {17, 17}, .ragged = true}, {20, 1, 9}},
    {{.rows = 9, .dense = 0, .fields = 3, .dims = {300}}, {5}},
    {{.rows = 1, .dense = 2, .fields = 1, .dims = {1}}, {0}},
    {{.rows = 4, .dense = 20, .fields = 0}, {8}},
    {{.rows = 3, .dense = 0, .fields = 0, .dims = {4}}, {2}},
};

static struct sample *preset(int number, enum model_type type)
{
    struct sample *sample = sample_create(&cases[number].shape);
    sample_choose(sample, type, cases[number].hidden);
    sample_compile(sample, NULL);
    return sample;
}

static enum status compile(struct sample *sample, size_t places, struct compiled_program **out)
{
    struct program_options options = {.places = places, .batch_size = sample->batch.rows};
    return program_compile(&sample->job, sample->model, &options, out, &err);
}

/* The sample's own program stays on the CPU. The last GPU shows any call that lands on the first.
 */
static struct compiled_program *on_gpu(struct sample *sample)
{
    struct compiled_program *program;
    gpus_assign(&sample->job, gpus_count() - 1, 1);
    ASSERT_OK(compile(sample, 1, &program));
    return program;
}

static void compare_step(struct sample *sample, struct compiled_program *program, double tolerance)
{
    const struct model_parameters *parameters = model_parameters(sample->model);
    size_t rows = sample->batch.rows * program_columns(program);
    struct program_output got;
    struct program_output want = sample_predict(sample);
    ASSERT_OK(program_predict(program, 0, &sample->input, &got, &err));
    assert_close(got.logits, want.logits, rows, tolerance);
    assert_close(got.scores, want.scores, rows, tolerance);

    want = sample_train(sample);
    ASSERT_OK(train_at_once(program, 0, &sample->input, &got, &err));
    assert_close(got.scores, want.scores, rows, tolerance);
    ck_assert_double_le(fabs(got.loss_sum - want.loss_sum), tolerance * (1 + want.loss_sum));
    ck_assert_double_eq(got.weight, want.weight);
    assert_close(got.dense_gradient, want.dense_gradient, parameters->dense_floats, tolerance);
    for (size_t table = 0; table < sample->features.table_count; table++) {
        assert_close(got.row_gradients[table], want.row_gradients[table],
                     sample->tables[table].count * parameters->tables[table].width, tolerance);
    }
}

/* Small, whole, and small again: buffers grow, and then hold leftovers. */
static void compare_and_destroy(struct sample *sample)
{
    struct compiled_program *program = on_gpu(sample);
    const size_t sizes[] = {1, sample->batch.rows, (sample->batch.rows + 1) / 2};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sample->batch.rows = sizes[i];
        compare_step(sample, program, 1e-4);
    }
    program_destroy(program);
    sample_destroy(sample);
}

static struct sample *built_by_hand(int builder, bool ragged)
{
    struct sample *sample = sample_create(&(struct sample_shape){
        .rows = 33, .dense = 3, .fields = 4, .dims = {3, 3}, .ragged = ragged});
    struct graph graph = {.features = &sample->features};
    graph_builders[builder](&graph);
    sample_compile(sample, &graph);
    return sample;
}

START_TEST(each_op_matches_the_cpu)
{
    compare_and_destroy(built_by_hand(_i / 2, _i % 2));
}
END_TEST

START_TEST(each_preset_matches_the_cpu)
{
    compare_and_destroy(preset(_i / 4, _i % 4));
}
END_TEST

static struct sample *regularized(int number, enum model_type type)
{
    struct sample *sample = sample_create(&cases[number].shape);
    sample_choose(sample, type, cases[number].hidden);
    struct job_model *settings = &sample->job.model;
    settings->task = number % 2;
    settings->dropout = 0.25;
    settings->batch_norm = true;
    settings->sparse_l2 = 0.03;
    settings->dense_l2 = 0.01;
    sample->job.train.clip_norm = number == 0 ? 0.1 : 100;
    sample_compile(sample, NULL);
    return sample;
}

START_TEST(regularized_presets_match_the_cpu)
{
    compare_and_destroy(regularized(_i % 2, _i / 2));
}
END_TEST

/* The in-batch softmax takes more than one band. */
START_TEST(heads_histories_and_towers_match_the_cpu)
{
    compare_and_destroy(sample_of_case(_i, SAMPLE_ROWS_MAX));
}
END_TEST

START_TEST(a_batch_may_have_only_empty_histories)
{
    struct sample *sample = sample_of_case(_i, 5);
    struct compiled_program *program = on_gpu(sample);
    compare_step(sample, program, 1e-4);
    memset(sample->offsets[0], 0, sizeof sample->offsets[0]);
    compare_step(sample, program, 1e-4);
    program_destroy(program);
    sample_destroy(sample);
}
END_TEST

START_TEST(a_towers_vectors_match_the_cpu)
{
    struct sample *sample = sample_of_case(sample_case_count - 1, 9);
    struct program_options options = {
        .places = 1, .batch_size = 9, .output = _i ? "query" : "item"};
    struct compiled_program *programs[2];
    struct program_output outputs[2];
    for (size_t i = 0; i < 2; i++) {
        ASSERT_OK(program_compile(&sample->job, sample->model, &options, &programs[i], &err));
        ASSERT_OK(program_predict(programs[i], 0, &sample->input, &outputs[i], &err));
        gpus_assign(&sample->job, 0, 1);
    }
    ck_assert_uint_eq(outputs[1].columns, sample->feature_tables[0].dim);
    assert_close(outputs[1].vectors, outputs[0].vectors, 9 * outputs[0].columns, 1e-4);
    program_destroy(programs[0]);
    program_destroy(programs[1]);
    sample_destroy(sample);
}
END_TEST

START_TEST(tables_may_differ_in_dim_or_be_empty)
{
    struct sample *sample = sample_create(&(struct sample_shape){
        .rows = 40, .dense = 2, .fields = 3, .dims = {2, 9, 5}, .ragged = true});
    sample_choose(sample, MODEL_DNN, cases[0].hidden);
    sample_compile(sample, NULL);
    memset(sample->offsets[0], 0, sizeof sample->offsets[0]);
    sample->tables[0].count = 0;
    free(sample->rows[0]);
    sample->rows[0] = NULL;
    compare_and_destroy(sample);
}
END_TEST

START_TEST(fusion_and_reuse_change_no_result)
{
    struct sample *sample = built_by_hand(_i, true);
    sample->job.train.build_strategy = (struct job_build_strategy){0};
    struct compiled_program *plain;
    ASSERT_OK(compile(sample, 1, &plain));
    compare_step(sample, plain, 0);
    program_destroy(plain);
    compare_and_destroy(sample);
}
END_TEST

START_TEST(a_step_repeats_its_bits_in_any_order_of_threads)
{
    struct sample *sample =
        _i < 2 ? preset(_i, MODEL_DEEPFM) : regularized(0, MODEL_DCN_V2 + _i - 2);
    struct compiled_program *second = on_gpu(sample);
    program_destroy(sample->program);
    sample->program = on_gpu(sample);
    const struct model_parameters *parameters = model_parameters(sample->model);
    struct program_output want = sample_train(sample);
    struct program_output got;
    setenv("SHERD_EMULATED_FAULT", "reverse_threads", 1);
    ASSERT_OK(train_at_once(second, 0, &sample->input, &got, &err));
    assert_close(got.dense_gradient, want.dense_gradient, parameters->dense_floats, 0);
    assert_close(got.row_gradients[0], want.row_gradients[0],
                 SAMPLE_IDS * parameters->tables[0].width, 0);
    unsetenv("SHERD_EMULATED_FAULT");
    program_destroy(second);
    sample_destroy(sample);
}
END_TEST

/* A sample of each kind of model, whose batch is one virtual worker's. */
static struct sample *slice_like(int number, size_t worker, size_t rows)
{
    struct sample *slice = number < sample_case_count ? sample_of_case(number, SAMPLE_ROWS_MAX)
                                                      : regularized(0, number - sample_case_count);
    slice->batch.rows = rows;
    slice->batch.worker = worker;
    for (size_t i = 0; i < COUNT_OF(slice->columns); i++) {
        slice->columns[i] *= 1 + (float)worker;
    }
    if (worker % 2 == 1) {
        /* Slices need not agree on which of these they have. */
        slice->batch.weights = NULL;
        slice->fields[0].values = NULL;
    }
    return slice;
}

static void add_floats(float *sum, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sum[i] += values[i];
    }
}

/* Neighbours of one size share their products, and the last takes two bands of the softmax. Each is
 * run with and without clipping, which gives each slice a dense gradient of its own. */
START_TEST(slices_in_one_step_match_the_cpu_one_by_one)
{
    static const size_t sizes[] = {9, 9, 1, 34, 260};
    struct sample *slices[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        slices[i] = slice_like(_i / 2, i, sizes[i]);
    }
    struct sample *first = slices[0];
    struct program_options options = {.places = 1, .batch_size = 260, .slices = COUNT_OF(sizes)};
    struct compiled_program *programs[2];
    first->job.train.clip_norm = _i % 2 ? 0.2 : 0;
    for (size_t i = 0; i < 2; i++) {
        ASSERT_OK(program_compile(&first->job, first->model, &options, &programs[i], &err));
        gpus_assign(&first->job, gpus_count() - 1, 1);
    }
    struct staged_step step;
    ASSERT_OK(staged_step_init(&step, programs[1], 0, 1, &err));
    for (; step.count < COUNT_OF(sizes); step.count++) {
        step.slices[step.count] = &slices[step.count]->batch;
    }
    struct program_output got;
    ASSERT_OK(gpus_stage(&step, first->model, first->input.rows, &err));
    ASSERT_OK(staged_step_start(&step, first->dense, 1, &err));
    ASSERT_OK(program_finish(programs[1], 0, &got, &err));

    const struct model_parameters *parameters = model_parameters(first->model);
    float *dense = calloc(parameters->dense_floats, sizeof(float));
    float rows[SAMPLE_TABLES_MAX][SAMPLE_IDS * 64] = {0};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct program_input input = {&slices[i]->batch, first->input.rows, first->dense};
        struct program_output want;
        ASSERT_OK(train_at_once(programs[0], 0, &input, &want, &err));
        assert_close(got.scores, want.scores, sizes[i] * want.columns, 1e-4);
        got.scores += sizes[i] * want.columns;
        got.loss_sum -= want.loss_sum;
        add_floats(dense, want.dense_gradient, parameters->dense_floats);
        for (size_t t = 0; t < first->features.table_count; t++) {
            add_floats(rows[t], want.row_gradients[t], SAMPLE_IDS * parameters->tables[t].width);
        }
    }
    ck_assert_double_eq_tol(got.loss_sum, 0, 1e-4 * got.weight);
    struct device *device = programs[1]->devices[0];
    ASSERT_OK(device->ops->read(device, (struct span){ARRAY_GRADIENT, 0, parameters->dense_floats},
                                &got.dense_gradient, &err));
    assert_close(got.dense_gradient, dense, parameters->dense_floats, 1e-4);
    for (size_t t = 0; t < first->features.table_count; t++) {
        assert_close(staged_step_table(&step, t).gradients, rows[t],
                     SAMPLE_IDS * parameters->tables[t].width, 1e-4);
    }
    free(dense);
    staged_step_fini(&step);
    program_destroy(programs[0]);
    program_destroy(programs[1]);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sample_destroy(slices[i]);
    }
}
END_TEST

static size_t count_changed(const float *a, const float *b, size_t count)
{
    size_t changed = 0;
    for (size_t i = 0; i < count; i++) {
        changed += a[i] != b[i];
    }
    return changed;
}

/* The second GPU is too old for it. */
START_TEST(bf16_rounds_the_products_of_training_alone)
{
    setenv("SHERD_EMULATED_CAPABILITY", _i ? "75" : "80", 1);
    struct sample *sample = preset(0, MODEL_DNN);
    size_t rows = sample->batch.rows;
    struct compiled_program *exact = on_gpu(sample);
    sample->job.train.precision = TRAIN_BF16;
    struct compiled_program *rough = on_gpu(sample);
    struct program_output got;
    struct program_output want;
    ASSERT_OK(program_predict(exact, 0, &sample->input, &want, &err));
    ASSERT_OK(program_predict(rough, 0, &sample->input, &got, &err));
    ck_assert_uint_eq(count_changed(got.logits, want.logits, rows), 0);
    ASSERT_OK(train_at_once(exact, 0, &sample->input, &want, &err));
    ASSERT_OK(train_at_once(rough, 0, &sample->input, &got, &err));
    ck_assert_int_eq(count_changed(got.logits, want.logits, rows) > 0, rough->devices[0]->has_bf16);
    assert_close(got.logits, want.logits, rows, 5e-2);
    /* A unit that rounding turns off changes single gradients by more, so this is of their norm. */
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < model_parameters(sample->model)->dense_floats; i++) {
        error += pow(got.dense_gradient[i] - want.dense_gradient[i], 2);
        norm += pow(want.dense_gradient[i], 2);
    }
    ck_assert_double_lt(sqrt(error), 0.1 * sqrt(norm));
    program_destroy(exact);
    program_destroy(rough);
    sample_destroy(sample);
}
END_TEST

START_TEST(tf32_trades_a_little_precision)
{
    struct sample *sample = preset(0, MODEL_DNN);
    struct compiled_program *exact = on_gpu(sample);
    sample->job.train.tf32 = true;
    struct compiled_program *rough = on_gpu(sample);
    struct program_output got;
    struct program_output want;
    ASSERT_OK(program_predict(exact, 0, &sample->input, &want, &err));
    ASSERT_OK(program_predict(rough, 0, &sample->input, &got, &err));
    assert_close(got.logits, want.logits, sample->batch.rows, 1e-2);
    /* The real cuBLAS may decline to use TF32. */
    ck_assert(count_changed(got.logits, want.logits, sample->batch.rows) > 0 ||
              !gpus_are_emulated());
    program_destroy(exact);
    program_destroy(rough);
    sample_destroy(sample);
}
END_TEST

START_TEST(a_nan_reaches_the_loss)
{
    struct sample *sample = preset(0, MODEL_DNN);
    struct compiled_program *program = on_gpu(sample);
    struct program_output output;
    sample->dense[0] = NAN;
    ASSERT_OK(train_at_once(program, 0, &sample->input, &output, &err));
    ck_assert(!isfinite(output.loss_sum));
    program_destroy(program);
    sample_destroy(sample);
}
END_TEST

START_TEST(a_timed_step_gives_the_same_results)
{
    struct sample *sample = preset(0, MODEL_DEEPFM);
    struct compiled_program *program = on_gpu(sample);
    ASSERT_OK(report_start_timing(program, &err));
    compare_step(sample, program, 1e-4);
    compare_step(sample, program, 1e-4);
    ck_assert_double_gt(report_busy_seconds(program, 0), 0);
    program_destroy(program);
    sample_destroy(sample);
}
END_TEST

static const struct {
    const char *variable, *value; /* The last four need the emulation. */
    uint64_t devices[2];
    size_t places;
    const char *message;
} refusals[] = {
    {NULL, NULL, {0, 99}, 2, "there is no GPU 99"},
    {"SHERD_CUDA_LIBRARY", "/nowhere/cuda.so", {0, 1}, 1, "/nowhere/cuda.so"},
    {"SHERD_CUDA_LIBRARY", "libm.so.6", {0, 1}, 1, "is not the CUDA library"},
    {"SHERD_EMULATED_GPUS", "0", {0, 1}, 1, "no GPU can be used"},
    {"SHERD_EMULATED_BYTES", "100000", {1, 0}, 1, "GPU 1 has too little memory"},
    {"SHERD_EMULATED_FAULT", "no_pinning", {0, 1}, 1, "the host cannot pin"},
    {"SHERD_EMULATED_CAPABILITY", "70", {0, 1}, 1, "compute capability 7.0"},
};

START_TEST(an_unusable_gpu_is_refused)
{
    struct sample *sample = preset(0, MODEL_DEEPFM);
    if (refusals[_i].variable != NULL) {
        setenv(refusals[_i].variable, refusals[_i].value, 1);
    }
    sample->job.train.device = DEVICE_CUDA;
    sample->job.train.devices = (struct conf_integers){(uint64_t *)refusals[_i].devices, 2};
    struct compiled_program *program;
    ck_assert_int_eq(compile(sample, refusals[_i].places, &program), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, refusals[_i].message);
    ck_assert_ptr_null(program);
    sample_destroy(sample);
}
END_TEST

void unit_register(TCase *tests)
{
    gpus_choose_library();
    tcase_add_loop_test(tests, each_op_matches_the_cpu, 0, 2 * graph_builder_count);
    tcase_add_loop_test(tests, each_preset_matches_the_cpu, 0, 4 * COUNT_OF(cases));
    tcase_add_loop_test(tests, regularized_presets_match_the_cpu, 0, 2 * (MODEL_DLRM + 1));
    tcase_add_loop_test(tests, heads_histories_and_towers_match_the_cpu, 0, sample_case_count);
    tcase_add_loop_test(tests, a_batch_may_have_only_empty_histories, 0, sample_case_count);
    tcase_add_loop_test(tests, a_towers_vectors_match_the_cpu, 0, 2);
    tcase_add_test(tests, tables_may_differ_in_dim_or_be_empty);
    tcase_add_loop_test(tests, fusion_and_reuse_change_no_result, 0, graph_builder_count);
    tcase_add_loop_test(tests, a_step_repeats_its_bits_in_any_order_of_threads, 0, 4);
    tcase_add_loop_test(tests, slices_in_one_step_match_the_cpu_one_by_one, 0,
                        2 * (sample_case_count + MODEL_DLRM + 1));
    tcase_add_loop_test(tests, bf16_rounds_the_products_of_training_alone, 0, 2);
    tcase_add_test(tests, tf32_trades_a_little_precision);
    tcase_add_test(tests, a_nan_reaches_the_loss);
    tcase_add_test(tests, a_timed_step_gives_the_same_results);
    tcase_add_loop_test(tests, an_unusable_gpu_is_refused, 0,
                        gpus_are_emulated() ? COUNT_OF(refusals) : 3);
}
