/* infer_request.h: an inference request of the Open Inference Protocol, as a source of rows. One
 * thread at a time. */
#pragma once

#include "trainer/serve/input_tensor.h"
#include "trainer/serve/request_scorer.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

enum {
    OUTPUTS_MAX = 64
};

struct wanted_output {
    struct buffer name;
    bool is_binary;
};

/* Starts as {0}. */
struct infer_request {
    struct buffer id;
    bool wants_binary; /* For the outputs that do not say. */
    struct wanted_output outputs[OUTPUTS_MAX];
    size_t output_count; /* 0 for all. */

    struct request_columns *columns;
    struct input_tensor *tensors; /* One for each column; without a name if it was not given. */
    uint64_t rows, rows_taken;
};

/* STATUS_INVALID unless it has each of the model's columns, with one count of rows. Other inputs
 * are ignored. Call infer_request_fini whatever the result. */
MUST_USE enum status infer_request_read(struct infer_request *request,
                                        const struct scoring_call *call, struct error *err);
void infer_request_fini(struct infer_request *request);

/* Data that do not fit their shape end it with STATUS_PROTOCOL. */
struct row_source infer_request_rows(struct infer_request *request);
