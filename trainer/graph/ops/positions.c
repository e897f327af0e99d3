/* A learnt vector for each place in a segment, counted from its end. */
#include "trainer/graph/core/lowering.h"
#include "trainer/graph/core/onnx_translation.h"
#include "trainer/graph/ops/ops.h"

#define POSITION_INIT_RANGE 0.01F

static const char *positions_to_onnx(const struct onnx_translation *translation,
                                     const struct op *op)
{
    struct onnx *onnx = translation->onnx;
    const struct onnx_field *field = &translation->fields[op->first_field];
    struct onnx_tensor shape = {ONNX_FLOAT, 2, {op->dim, op->columns}};
    const char *vectors = onnx_constant(onnx, &shape, translation->dense + op->weights);
    const char *places =
        onnx_cast(onnx, ONNX_OP(onnx, "Mul", field->from_end, field->mask), ONNX_INT64);
    return onnx_as_matrix(onnx, onnx_gather(onnx, vectors, 0, places), op->columns);
}

static const struct op_type op_positions = {.name = "positions",
                                            .columns = COLUMNS_OF_LAYER,
                                            .changes_rows = true,
                                            .forward = KERNEL_POSITIONS,
                                            .backward = KERNEL_POSITIONS_BACKWARD,
                                            .to_onnx = positions_to_onnx};

size_t graph_positions(struct graph *graph, size_t field, size_t columns, const char *name)
{
    const struct feature_field *own = &graph->features->fields[field];
    if (own->max_length == 0) {
        GRAPH_REFUSE(graph, STATUS_INVALID, "positions need data.fields.%.200s.max_length",
                     own->name);
    }
    size_t value = graph_append(graph, (struct op){.type = &op_positions,
                                                   .columns = columns,
                                                   .entries_of = field + 1,
                                                   .first_field = field,
                                                   .field_count = 1,
                                                   .dim = own->max_length,
                                                   .weights = graph->trained_floats});
    struct graph_variable variable = {
        .rows = own->max_length, .columns = columns, .init_range = POSITION_INIT_RANGE};
    graph_add_variable(graph, variable, name, "positions", "");
    return value;
}
