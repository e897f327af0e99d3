/* onnx_translation.h: what an op uses to turn itself into ONNX nodes. One thread.
 *
 * Every value is a matrix. That of a field's entries has `length` rows for each of the batch's,
 * some of which are padding. */
#pragma once

#include "trainer/graph/core/onnx_writer.h"
#include "trainer/graph/core/op_type.h"

/* One field, as the ops find it. */
struct onnx_field {
    size_t start, width; /* Of its pooled row, in the matrix of inputs. */
    /* These are NULL unless an op reads its entries. `length` is at least 1. */
    const char *entries;  /* [rows][length][width] */
    const char *mask;     /* [rows][length][1]: 1 for an entry, and 0 for padding. */
    const char *from_end; /* [rows][length][1]: how many entries follow, as a float. */
};

struct onnx_translation {
    struct onnx *onnx;
    const struct graph *graph;
    const char *matrix; /* [rows][the dense inputs, and then the fields' pooled rows] */
    const struct onnx_field *fields;
    const float *dense;
    const char **values; /* For each op. NULL if it has no columns: runtimes differ over those. */
};

const char *onnx_op_input(const struct onnx_translation *translation, const struct op *op,
                          size_t side);
/* [rows][1] */
const char *onnx_zeros(const struct onnx_translation *translation);
/* A run of the dense parameters. */
const char *onnx_parameters(const struct onnx_translation *translation, size_t offset,
                            size_t count);
/* A matrix of the op's field's entries, as [rows][length][columns]. */
const char *onnx_by_row(const struct onnx_translation *translation, const struct op *op,
                        const char *matrix, size_t columns);
/* The other way. */
const char *onnx_as_matrix(struct onnx *onnx, const char *tensor, size_t columns);
/* The softmax along `axis` of those scores whose mask is 1. The others give 0. */
const char *onnx_masked_softmax(struct onnx *onnx, const char *scores, const char *mask,
                                int64_t axis);
