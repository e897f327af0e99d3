/* request_scorer.h: scores the rows of one request with one view of the model, and keeps the
 * results until the next. A wrong row fails only itself. One thread at a time. */
#pragma once

#include "trainer/model/row_scorer.h"
#include "trainer/serve/request_columns.h"
#include "trainer/serve/serve_metrics.h"

struct request_scorer {
    struct request_scorer *next; /* The view's scratch is a list, with one for each layer in use. */
    struct model_view *view;
    struct request_columns columns;
    size_t width; /* Of a row's results: its scores, or its vector. */

    size_t rows, bad_rows;
    struct buffer values; /* Of float: [rows][width]. Those of a bad row are NAN. */
    struct buffer errors; /* JSON: {"row": N, "message": TEXT} for each, between commas. */

    struct row_scorer core;
    struct serve_metrics *metrics;
    struct input_counts **counts; /* For each field, and then for each column. */
};

/* Finds or makes the view's scorer for a layer, a tower or a field, or with NULL that for scores.
 * STATUS_INVALID, with the names that there are, if the model has no such layer. */
MUST_USE enum status request_scorer_of(struct model_view *view, struct serve_metrics *metrics,
                                       const char *layer, struct request_scorer **out,
                                       struct error *err);
/* For live_model_options.destroy_scratch. */
void request_scorer_destroy(void *scratch);

/* The source's layout and records must be those of `columns`. After STATUS_NO_MEMORY, destroy the
 * view's scratch. */
MUST_USE enum status request_scorer_run(struct request_scorer *scorer, struct row_source source,
                                        struct error *err);

static inline const float *request_scorer_row(const struct request_scorer *scorer, size_t row)
{
    return (const float *)(const void *)scorer->values.data + row * scorer->width;
}

/* Appends a result as JSON, with the digits that `predict` prints. NAN is null. */
void request_scorer_write(float value, struct buffer *out);

/* What a route that scores is given. */
struct scoring_call {
    const struct http_request *request;
    struct http_reply *reply;
    struct request_scorer *scorer; /* Of the layer that the path names, or else of the scores. */
    const char *model_name;
    size_t rows_max;
};

/* STATUS_PROTOCOL, and it sets the reply's code, if `rows` are too many. */
MUST_USE enum status scoring_call_check_rows(const struct scoring_call *call, uint64_t rows,
                                             struct error *err);
