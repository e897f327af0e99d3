/* infer_request.h: an inference request of the Open Inference Protocol. One
 * thread at a time. */
#pragma once

#include "trainer/serve/request_scorer.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

enum {
    OUTPUTS_MAX = JOB_LABELS_MAX + 16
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

    struct json_entry inputs;
    struct bytes binary; /* The rest of the body. */
};

/* Reads all but the inputs. Call infer_request_fini whatever the result. */
MUST_USE enum status infer_request_read(struct infer_request *request,
                                        const struct http_request *http, struct error *err);
void infer_request_fini(struct infer_request *request);

/* Runs the scorer on the inputs. It fails unless they have each of the scorer's columns, with one
 * count of rows. Other inputs are ignored. */
MUST_USE enum status infer_request_score(const struct infer_request *request,
                                         const struct scoring_call *call,
                                         struct request_scorer *scorer, struct error *err);
