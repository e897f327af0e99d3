/* model.layers: from YAML to a graph, and what it refuses. */
#include "test/unit/data_rig.h"
#include "test/unit/graphs.h"
#include "test/unit/sample.h"
#include "trainer/graph/ops/ops.h"

#include <math.h>
#include <stdio.h>

/* The layers start on line 4. */
#define HEAD "data: {train: t, sparse: a}\nmodel:\n  layers:\n"
#define LAYER(text) "  - {" text "}\n"
#define X LAYER("name: x, type: dense")
#define V LAYER("name: v, type: embedding")
#define BIAS LAYER("name: linear, type: fc, inputs: x, units: 1, init: zeros")
#define LINEAR BIAS LAYER("name: w, type: linear")
#define HIDDEN(inputs)                                                                             \
    LAYER("name: hidden1, type: fc, inputs: " inputs ", units: 7, activation: relu")
#define OUTPUT LAYER("name: output, type: fc, units: 1")

static struct rig rig;
static struct sample *sample;
static struct error err;

static const struct sample_shape shape = {
    .rows = 9, .dense = 2, .fields = 3, .dims = {4}, .ragged = true};

static void set_up(void)
{
    rig_init(&rig);
    sample = sample_create(&shape);
}

static void tear_down(void)
{
    sample_destroy(sample);
    rig_fini(&rig);
}

static enum status load(const char *layers, const char *override)
{
    struct buffer text = {0};
    buffer_printf(&text, HEAD "%s", layers);
    const char *path = rig_write_text(&rig, "job.yaml", buffer_text(&text));
    buffer_fini(&text);
    job_fini(&rig.job);
    return job_load(&rig.job, path, &override, override != NULL, &err);
}

static enum status build(const char *layers, const char *override)
{
    TRY(load(layers, override));
    model_destroy(sample->model);
    return model_create(&rig.job, &sample->features, &sample->model, &err);
}

static void compile(const char *layers)
{
    ASSERT_OK(load(layers, NULL));
    sample->job = rig.job;
    sample_compile(sample, NULL);
}

/* clang-format off */
static const char *const presets[] = {
    [MODEL_LR] = X LINEAR LAYER("name: z, type: add, inputs: [linear, w]"),
    [MODEL_FM] = X LINEAR V LAYER("name: fm, type: fm")
        LAYER("name: z, type: add, inputs: [linear, w, fm]"),
    [MODEL_DNN] = X V HIDDEN("[v, x]") OUTPUT,
    [MODEL_DEEPFM] = X LINEAR V LAYER("name: fm, type: fm") HIDDEN("[v, x]") OUTPUT
        LAYER("name: z, type: add, inputs: [linear, w, fm, output]"),
    [MODEL_WIDE_DEEP] = X LINEAR V HIDDEN("[v, x]") OUTPUT
        LAYER("name: z, type: add, inputs: [linear, w, output]"),
    [MODEL_DCN_V2] = X V LAYER("name: x0, type: concat, inputs: [v, x]")
        LAYER("name: cross1, type: fc, units: 14")
        LAYER("name: p1, type: multiply, inputs: [x0, cross1]")
        LAYER("name: x1, type: add, inputs: [p1, x0]")
        LAYER("name: cross2, type: fc, units: 14")
        LAYER("name: p2, type: multiply, inputs: [x0, cross2]")
        LAYER("name: x2, type: add, inputs: [p2, x1]")
        HIDDEN("x0")
        LAYER("name: output, type: fc, inputs: [x2, hidden1], units: 1"),
    [MODEL_DLRM] = X LAYER("name: bottom1, type: fc, units: 5, activation: relu")
        LAYER("name: bottom, type: fc, units: 4, activation: relu")
        V LAYER("name: dots, type: dot, inputs: [bottom, v]") HIDDEN("[bottom, dots]") OUTPUT,
};

#define FC(name, more) LAYER("name: " name ", type: fc, " more)
#define EXPERT(n) FC("e" n, "inputs: in, units: 6, activation: relu")
#define TASK(n) FC("g" n, "inputs: in, units: 3") LAYER("name: s" n ", type: softmax") \
    LAYER("name: m" n ", type: mix, inputs: [s" n ", all]") \
    FC("t" n, "units: 3, activation: relu") FC("o" n, "units: 1")
#define UNIT(n) FC("o" n, "inputs: [h2, shallow], units: 1") \
    LAYER("name: z" n ", type: add, inputs: [shallow, o" n "]")
#define TOWER(name, field, length) LAYER("name: " field ", type: embedding, inputs: " field) \
    FC(field "1", "units: 6, activation: relu") FC(field "2", "units: 3, activation: relu") \
    FC(field "3", "units: 6") LAYER("name: " name ", type: normalize, length: " length)

/* By the numbers of sample_of_case. */
static const struct {
    int number;
    const char *layers;
} later_presets[] = {
    {2, X FC("u", "units: 1") LAYER("name: w, type: linear, units: 1") V
        LAYER("name: pairs, type: fm") LAYER("name: shallow, type: add, inputs: [u, w, pairs]")
        FC("h1", "inputs: [v, x], units: 6, activation: relu") FC("h2", "units: 3, activation: relu")
        UNIT("1") UNIT("2") UNIT("3") LAYER("name: z, type: concat, inputs: [z1, z2, z3]")},
    {4, X V LAYER("name: in, type: concat, inputs: [v, x]") EXPERT("1") EXPERT("2") EXPERT("3")
        LAYER("name: all, type: concat, inputs: [e1, e2, e3]") TASK("1") TASK("2") TASK("3")
        LAYER("name: z, type: concat, inputs: [o1, o2, o3]")},
    {5, TOWER("query", "a", "0.5") TOWER("item", "b", "1")},
    {6, LAYER("name: seen, type: entries, inputs: a") LAYER("name: x, type: positions")
        LAYER("name: keys, type: layer_norm") LAYER("name: latest, type: last, inputs: x")
        LAYER("name: q, type: layer_norm") LAYER("name: read, type: attention, inputs: [q, keys]")
        LAYER("name: y, type: add, inputs: [latest, read]") LAYER("name: n, type: layer_norm")
        FC("inner", "units: 6, activation: relu") FC("outer", "units: 6")
        LAYER("name: z, type: add, inputs: [y, outer]") LAYER("name: query, type: layer_norm")
        LAYER("name: item, type: embedding, inputs: b")},
};

static const char *const refusals[][2] = {
    {V "  - fc\n", "job.yaml:5: model.layers: an item must be a mapping"},
    {"    name: v\n", "job.yaml:4: model.layers: needs a list"},
    {V "  - name: z\n    type: fc\n    unit: 1\n",
     "job.yaml:7: model.layers: unknown key 'unit'; did you mean 'units'?"},
    {LAYER("name: v, type: embeding"), "job.yaml:4: model.layers: type: 'embeding' is not one of"},
    {LAYER("name: v, name: w"), "duplicate key 'name'"},
    {V LAYER("name: z"), "job.yaml:5: model.layers: this item has no 'type'"},
    {V LAYER("name: z, type: fc, units: 0"), "units: must be at least 1"},
    {LAYER("name: v, type: linear, dropout: 1"), "dropout: must be at most 0.99"},
    {V OUTPUT "  hidden: 8\n", "job.yaml:6: model.hidden: belongs to the presets"},
    {LAYER("name: v, type: linear, inputs: [a, cc]"),
     "job.yaml:4: layer 'v': no sparse field is called 'cc'; did you mean 'c'?"},
    {LAYER("name: x, type: dense, inputs: c"), "no dense column is called 'c'"},
    {V OUTPUT LAYER("name: z, type: add, inputs: [output, outptu]"),
     "job.yaml:6: layer 'z': no earlier layer is called 'outptu'; did you mean 'output'?"},
    {V LAYER("name: z, type: concat, inputs: z"), "no earlier layer is called 'z'"},
    {OUTPUT, "the first layer must be"},
    {V V, "job.yaml:5: layer 'v': an earlier layer has this name"},
    {LAYER("name: a.b, type: linear"), "letters, digits and '_'"},
    {V LAYER("name: z, type: fc"), "an fc layer needs units"},
    {LAYER("name: w, type: linear, activation: relu"), "belong to layers of type fc"},
    {LAYER("name: w, type: linear, units: 2"), "with units: 1 one for all"},
    {LAYER("name: w, type: linear") LAYER("name: u, type: linear, units: 1"), "the same units"},
    {V LAYER("name: z, type: multiply"), "needs at least two inputs"},
    {X V LAYER("name: z, type: multiply, inputs: [v, x]"),
     "job.yaml:6: layer 'z': cannot multiply 2 columns by 12"},
    {X V LAYER("name: z, type: fm, inputs: [v, x]"), "needs vectors of one size"},
    {X LAYER("name: z, type: fm"), "reads one vector"},
    {X LAYER("name: z, type: dot"), "at least 2 vectors, not 1"},
    {X V OUTPUT, "job.yaml:4: layer 'x': no later layer"},
    {V LAYER("name: z, type: dot"), "job.yaml:5: layer 'z': the last layer must have one column"},
};
/* clang-format on */

START_TEST(layers_spell_each_preset_bit_for_bit)
{
    struct sample *preset = sample_create(&shape);
    sample_choose(preset, _i, (const uint64_t[]){7, 0});
    sample_compile(preset, NULL);
    compile(presets[_i]);
    const struct model_parameters *want = model_parameters(preset->model);
    const struct model_parameters *got = model_parameters(sample->model);
    ck_assert_uint_eq(got->variable_count, want->variable_count);
    for (size_t i = 0; i < want->variable_count; i++) {
        ck_assert_str_eq(got->variables[i].name, want->variables[i].name);
    }
    model_first_values(preset->model, 1, preset->dense);
    model_first_values(sample->model, 1, sample->dense);
    struct program_output expected = sample_train(preset);
    struct program_output output = sample_train(sample);
    ck_assert_mem_eq(output.scores, expected.scores, shape.rows * sizeof(float));
    ck_assert_mem_eq(output.dense_gradient, expected.dense_gradient,
                     want->dense_floats * sizeof(float));
    ck_assert_mem_eq(output.row_gradients[0], expected.row_gradients[0],
                     SAMPLE_IDS * want->tables[0].width * sizeof(float));
    sample_destroy(preset);
}
END_TEST

START_TEST(layers_spell_heads_experts_and_towers_bit_for_bit)
{
    struct sample *preset = sample_of_case(later_presets[_i].number, shape.rows);
    ASSERT_OK(load(later_presets[_i].layers, NULL));
    struct model *model;
    ASSERT_OK(model_create(&rig.job, &preset->features, &model, &err));
    ck_assert_uint_eq(model_parameters(model)->dense_floats,
                      model_parameters(preset->model)->dense_floats);
    struct compiled_program *program;
    struct program_options options = {.places = 1, .batch_size = shape.rows};
    ASSERT_OK(program_compile(&rig.job, model, &options, &program, &err));
    struct program_output output;
    ASSERT_OK(program_predict(program, 0, &preset->input, &output, &err));
    ck_assert_mem_eq(output.scores, sample_predict(preset).scores,
                     shape.rows * output.columns * sizeof(float));
    program_destroy(program);
    model_destroy(model);
    sample_destroy(preset);
}
END_TEST

START_TEST(a_wrong_layer_is_refused_with_its_line)
{
    ck_assert_int_eq(build(refusals[_i][0], NULL), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, refusals[_i][1]);
}
END_TEST

START_TEST(set_replaces_the_layers_and_takes_the_blame)
{
    ASSERT_OK(build(V, "model.layers=[{name: w, type: linear}]"));
    ASSERT_OK(build(V, "model={layers: null, type: lr}"));
    ck_assert_int_eq(build(V OUTPUT, "model.layers=[{name: x, type: dense}]"), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "--set: layer 'x'");
}
END_TEST

START_TEST(inputs_come_in_the_order_of_their_list)
{
    compile(LAYER("name: x, type: dense, inputs: [b, a]") LAYER("name: y, type: dense, inputs: b")
                LAYER("name: output, type: fc, inputs: [x, y], units: 1"));
    static const char *const names[] = {"output.dense.b", "output.dense.a", "output.weight",
                                        "output.bias"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ck_assert_uint_eq(sample_variable(sample->model, names[i])->offset, i);
    }
    const float *w = sample->dense;
    const float *x = sample->columns + 2;
    ck_assert_float_eq_tol(sample_predict(sample).logits[1],
                           (w[0] + w[2]) * x[1] + w[1] * x[0] + w[3], 1e-6);
}
END_TEST

START_TEST(a_layer_of_no_columns_may_be_joined_to_others)
{
    sample->features.dense_count = 0;
    compile(LAYER("name: w, type: linear") LAYER("name: x, type: dense, batch_norm: true")
                LAYER("name: z, type: concat, inputs: [x, w, x]"));
    ck_assert(sample_train(sample).logits[0] != 0);
}
END_TEST

/* Each doubles the one before. */
static void append_doublings(struct buffer *text, int count)
{
    buffer_printf(text, LAYER("name: n0, type: dense"));
    for (int i = 1; i <= count; i++) {
        buffer_printf(text, LAYER("name: n%d, type: concat, inputs: [n%d, n%d]"), i, i - 1, i - 1);
    }
    buffer_printf(text, OUTPUT);
}

START_TEST(graphs_that_explode_are_refused)
{
    static const struct {
        int doublings;
        size_t dense;
        const char *message;
    } cases[] = {{JOB_LAYERS_MAX - 2, 0, NULL},
                 {JOB_LAYERS_MAX - 1, 0, "more than 256 items"},
                 {22, 2, "more than 262144 variables"},
                 {24, 2, "is too large"}};
    struct buffer text = {0};
    append_doublings(&text, cases[_i].doublings);
    sample->features.dense_count = cases[_i].dense;
    enum status status = build(buffer_text(&text), NULL);
    ck_assert_int_eq(status, cases[_i].message == NULL ? STATUS_OK : STATUS_INVALID);
    if (status != STATUS_OK) {
        ASSERT_CONTAINS(err.message, cases[_i].message);
    }
    buffer_fini(&text);
}
END_TEST

START_TEST(ops_and_names_are_bounded)
{
    struct buffer text = {0};
    buffer_printf(&text, "  - {name: w, type: linear, inputs: [a");
    for (int i = 1; i < GRAPH_OPS_MAX / 2 + _i; i++) {
        buffer_printf(&text, ", a");
    }
    buffer_printf(&text, "]}\n");
    ck_assert_int_eq(build(buffer_text(&text), NULL), _i ? STATUS_INVALID : STATUS_OK);
    buffer_clear(&text);
    for (int i = 0; i < 4 + _i; i++) {
        buffer_printf(&text, LAYER("name: w, type: linear, inputs: a1..a16384"));
    }
    ck_assert_int_eq(load(buffer_text(&text), NULL), _i ? STATUS_INVALID : STATUS_OK);
    buffer_fini(&text);
}
END_TEST

START_TEST(layers_are_described_on_one_line_with_dropout_apart)
{
    ASSERT_OK(load("  - type: embedding\n    name: v\n    inputs: C1..C2\n    dropout: .5\n" LAYER(
                       "units: 1, name: z, inputs: [], type: fc, activation: none, batch_norm: on"),
                   NULL));
    struct buffer text = {0};
    job_describe(&rig.job, &text);
    ASSERT_CONTAINS(buffer_text(&text), "\nmodel.layers=[{name: v, type: embedding, inputs: [C1, "
                                        "C2]}, {name: z, type: fc, units: 1, batch_norm: true}]\n");
    ASSERT_CONTAINS(buffer_text(&text), "\nmodel.layers.dropout=[0.5, 0]\n");
    ck_assert_int_eq(job_key_effect("model.layers"), EFFECT_MODEL);
    ck_assert_int_eq(job_key_effect("model.layers.dropout"), EFFECT_UPDATES);
    buffer_fini(&text);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, layers_spell_each_preset_bit_for_bit, 0, COUNT_OF(presets));
    tcase_add_loop_test(tests, layers_spell_heads_experts_and_towers_bit_for_bit, 0,
                        COUNT_OF(later_presets));
    tcase_add_loop_test(tests, a_wrong_layer_is_refused_with_its_line, 0, COUNT_OF(refusals));
    tcase_add_test(tests, set_replaces_the_layers_and_takes_the_blame);
    tcase_add_test(tests, inputs_come_in_the_order_of_their_list);
    tcase_add_test(tests, a_layer_of_no_columns_may_be_joined_to_others);
    tcase_add_loop_test(tests, graphs_that_explode_are_refused, 0, 4);
    tcase_add_loop_test(tests, ops_and_names_are_bounded, 0, 2);
    tcase_add_test(tests, layers_are_described_on_one_line_with_dropout_apart);
}
