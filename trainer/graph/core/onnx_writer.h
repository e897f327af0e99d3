/* onnx_writer.h: builds an ONNX model node by node. It knows nothing of sherd's models. Running
 * out of memory is reported once, by the buffer that onnx_finish fills. One thread at a time. */
#pragma once

#include "common/base/memory.h"
#include "common/conf/arena.h"

/* The numbers are those of TensorProto.DataType. */
enum onnx_type {
    ONNX_FLOAT = 1,
    ONNX_INT64 = 7
};

/* Starts as {0}. A value is known by its name, which the writer owns. */
struct onnx {
    struct buffer graph, metadata;
    struct arena names;
    size_t value_count;
};

/* A scalar, a vector or a matrix. */
struct onnx_tensor {
    enum onnx_type type;
    size_t rank;
    uint64_t shape[2];
};

struct onnx_attribute {
    const char *name; /* NULL for none. */
    int64_t values[3];
    size_t list_size; /* 0 for a single integer. */
};

struct onnx_node {
    const char *op;
    const char *const *inputs; /* Ends with NULL. */
    struct onnx_attribute attributes[2];
    const char *output; /* NULL makes up a name. */
};

#define ONNX_INPUTS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ONNX_OP(onnx, op_, ...)                                                                    \
    onnx_node((onnx), &(struct onnx_node){.op = (op_), .inputs = ONNX_INPUTS(__VA_ARGS__)})
#define ONNX_INTEGERS(onnx, ...)                                                                   \
    onnx_integers((onnx), (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

/* Each adds to the graph, and returns the new value's name. */
const char *onnx_node(struct onnx *onnx, const struct onnx_node *node);
const char *onnx_constant(struct onnx *onnx, const struct onnx_tensor *tensor, const void *data);
/* A constant whose bytes lie in `file`, beside the model. */
const char *onnx_external(struct onnx *onnx, const struct onnx_tensor *tensor, const char *file,
                          uint64_t offset);
const char *onnx_integers(struct onnx *onnx, const int64_t *values, size_t count);
const char *onnx_floats(struct onnx *onnx, const float *values, size_t count);
const char *onnx_float(struct onnx *onnx, float value);
const char *onnx_cast(struct onnx *onnx, const char *input, enum onnx_type type);
/* Swaps the last two of three axes. */
const char *onnx_transpose(struct onnx *onnx, const char *input);
/* A run along the last axis. */
const char *onnx_slice(struct onnx *onnx, const char *input, size_t first, size_t count);
const char *onnx_gather(struct onnx *onnx, const char *data, int64_t axis, const char *indices);
/* Gathers along the columns of a matrix, by a buffer of int64_t, which it releases. */
const char *onnx_columns(struct onnx *onnx, const char *matrix, struct buffer *columns);
/* Appends `count` numbers from `first` on to such a buffer. */
void onnx_add_run(struct buffer *columns, size_t first, size_t count);
/* Joins matrices side by side. `inputs` ends with NULL. */
const char *onnx_concat(struct onnx *onnx, const char *const *inputs);
const char *onnx_sum(struct onnx *onnx, const char *input, int64_t axis, bool keeps_axis);

/* Declares the input NAME + SUFFIX, of shape [rows][columns]; with ONNX_ANY, of any width; and with
 * 0 columns, of shape [rows]. */
#define ONNX_ANY SIZE_MAX
const char *onnx_input(struct onnx *onnx, const char *name, const char *suffix, enum onnx_type type,
                       size_t columns);
/* Declares a value of shape [rows][columns] as an output; with 0 columns, of shape [rows]. */
void onnx_output(struct onnx *onnx, const char *name, size_t columns);
void onnx_metadata(struct onnx *onnx, const char *key, const char *value);

uint64_t onnx_tensor_bytes(const struct onnx_tensor *tensor);

/* Appends the model's file to `out`, and releases the writer. */
void onnx_finish(struct onnx *onnx, struct buffer *out);
