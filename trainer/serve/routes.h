/* routes.h: what a model's server does with each path. These are the handlers of its HTTP servers,
 * and their context is a struct routes_context. Any thread. */
#pragma once

#include "trainer/serve/access.h"
#include "trainer/serve/serve_metrics.h"

struct routes_context {
    const char *model_name;
    size_t rows_max;
    struct access access;
    struct serve_metrics metrics;
    /* NULL until the model is loaded, and the server that scores is running. */
    struct live_model *_Atomic model;
    const struct http_server *http;
};

enum http_admission routes_admit(void *context, const struct http_request *request,
                                 struct http_reply *reply);
void routes_answer(void *context, const struct http_request *request, struct http_reply *reply);
void routes_count(void *context, const struct http_request *request, enum http_code code);

/* For the port of --metrics, which has only that page and the health checks. */
void routes_answer_monitor(void *context, const struct http_request *request,
                           struct http_reply *reply);
