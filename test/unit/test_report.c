/* The graph as DOT, the time per op, and what the build strategy does to a plan. */
#include "test/unit/sample.h"
#include "test/unit/unit.h"
#include "trainer/graph/graph_text.h"
#include "trainer/graph/plan.h"

static struct error err;
static struct sample *sample;

static void set_up(void)
{
    static const uint64_t hidden[] = {8, 4, 0};
    sample =
        sample_create(&(struct sample_shape){.rows = 64, .dense = 2, .fields = 3, .dims = {4}});
    sample_choose(sample, MODEL_DNN, hidden);
    sample_compile(sample, NULL);
}

static void tear_down(void)
{
    sample_destroy(sample);
}

START_TEST(dot_has_every_op_and_edge)
{
    struct buffer text = {0};
    report_graph(sample->model, &text);
    ck_assert_str_eq(buffer_text(&text),
                     "digraph model {\n"
                     "  node [shape=box];\n"
                     "  op0 [label=\"0: dense\\n[rows, 2]\"];\n"
                     "  op1 [label=\"1: embed\\n[rows, 12]\"];\n"
                     "  op2 [label=\"2: concat\\n[rows, 14]\"];\n  op1 -> op2;\n  op0 -> op2;\n"
                     "  op3 [label=\"3: affine + relu\\n[rows, 8]\"];\n  op2 -> op3;\n"
                     "  op4 [label=\"4: affine + relu\\n[rows, 4]\"];\n  op3 -> op4;\n"
                     "  op5 [label=\"5: affine\\n[rows, 1]\"];\n  op4 -> op5;\n"
                     "  op6 [label=\"6: loss\\n[rows, 1]\", shape=ellipse];\n  op5 -> op6;\n"
                     "}\n");
    buffer_fini(&text);
}
END_TEST

START_TEST(times_go_to_the_place_that_ran)
{
    ASSERT_OK(report_start_timing(sample->program, &err));
    sample_train(sample);
    ck_assert_double_gt(report_busy_seconds(sample->program, 0), 0);
    ck_assert_double_eq(report_busy_seconds(sample->program, 1), 0);
    struct buffer text = {0};
    report_times(sample->program, &text);
    ASSERT_CONTAINS(buffer_text(&text), "   6  loss ");
    ASSERT_CONTAINS(buffer_text(&text), "   1  embed_backward ");
    buffer_fini(&text);
}
END_TEST

static size_t count_calls(const struct plan *plan, enum kernel kernel)
{
    size_t count = 0;
    for (size_t i = 0; i < plan_call_count(&plan->train); i++) {
        count += ((const struct kernel_call *)plan->train.data)[i].kernel == kernel;
    }
    return count;
}

START_TEST(fusion_saves_calls_and_reuse_saves_memory)
{
    struct plan fused;
    struct plan reusing;
    struct model_output scores;
    ASSERT_OK(model_output_init(&scores, sample->model, NULL, &err));
    ASSERT_OK(plan_init(&fused, &scores, &(struct job){.train.build_strategy = {.fuse_ops = true}},
                        (struct plan_size){1, 64, 1}, &err));
    ASSERT_OK(plan_init(&reusing, &scores,
                        &(struct job){.train.build_strategy = {.reuse_buffers = true}},
                        (struct plan_size){1, 64, 1}, &err));
    ck_assert_uint_eq(count_calls(&fused, KERNEL_RELU), 0);
    ck_assert_uint_eq(count_calls(&reusing, KERNEL_RELU), 2);
    ck_assert_uint_eq(count_calls(&reusing, KERNEL_RELU_BACKWARD), 2);
    ck_assert_uint_eq(count_calls(&fused, KERNEL_COPY), 3);
    ck_assert_uint_eq(count_calls(&reusing, KERNEL_COPY), 0);
    ck_assert_uint_lt(reusing.scope_floats, fused.scope_floats);
    plan_fini(&fused);
    plan_fini(&reusing);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, dot_has_every_op_and_edge);
    tcase_add_test(tests, times_go_to_the_place_that_ran);
    tcase_add_test(tests, fusion_saves_calls_and_reuse_saves_memory);
}
