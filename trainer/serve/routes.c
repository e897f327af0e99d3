#include "trainer/serve/routes.h"

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/conf/flags.h"
#include "common/http/prometheus.h"
#include "trainer/serve/inference_routes.h"
#include "trainer/serve/predict_route.h"

#include <inttypes.h>
#include <stdlib.h>

#define MODELS "/v2/models/"
#define VERSIONS "/versions/"

static void say_live(struct routes_context *context, struct http_reply *reply)
{
    (void)context;
    reply->type = JSON_TYPE;
    buffer_printf(&reply->body, "{\"live\":true}\n");
}

static void say_ready(struct routes_context *context, struct http_reply *reply)
{
    (void)context;
    reply->type = JSON_TYPE;
    buffer_printf(&reply->body, "{\"ready\":true}\n");
}

static void describe_server(struct routes_context *context, struct http_reply *reply)
{
    (void)context;
    reply->type = JSON_TYPE;
    buffer_printf(&reply->body, "{\"name\":\"sherd\",\"version\":\"" SHERD_VERSION
                                "\",\"extensions\":[\"binary_tensor_data\"]}\n");
}

static void show_metrics(struct routes_context *context, struct http_reply *reply)
{
    reply->type = PROMETHEUS_TYPE;
    serve_metrics_write(&context->metrics, live_model_stats(context->model),
                        http_stats(context->http), &reply->body);
}

/* It has one of the two functions. */
struct route_rule {
    const char *path; /* For a model's route, what follows its name and version. */
    void (*show)(struct routes_context *context, struct http_reply *reply);
    enum status (*call)(const struct scoring_call *call, struct error *err);
    enum route_kind kind;
    bool is_post, is_of_model;
    bool names_layer; /* In the rest of its path. */
    bool is_open;     /* To anybody: a probe has no secret, and runs as a user of its own. */
    bool is_monitor;  /* The port of --metrics has it too. */
};

static const struct route_rule rules[] = {
    {"/predict", .call = predict_route_answer, .kind = ROUTE_PREDICT, .is_post = true},
    {"/embed/", .call = predict_route_answer, .kind = ROUTE_EMBED, .is_post = true,
     .names_layer = true},
    {"/infer", .call = inference_infer, .kind = ROUTE_INFER, .is_post = true, .is_of_model = true},
    {"", .call = inference_describe, .is_of_model = true},
    {"/ready", .call = inference_say_ready, .is_of_model = true},
    {"/v2/repository/index", .call = inference_list, .is_post = true},
    {"/v2", .show = describe_server},
    {"/v2/health/live", .show = say_live, .is_open = true, .is_monitor = true},
    {"/v2/health/ready", .show = say_ready, .is_open = true, .is_monitor = true},
    {"/healthz", .show = say_ready, .is_open = true, .is_monitor = true},
    {"/metrics", .show = show_metrics, .is_monitor = true},
};

struct match {
    const struct route_rule *rule; /* NULL if there is none. */
    bool is_of_model, has_version;
    uint64_t version;
    const char *layer;
};

/* Moves `*path` past `start`, if it begins so. */
static bool skip(const char **path, const char *start)
{
    bool is_there = strncmp(*path, start, strlen(start)) == 0;
    *path += is_there ? strlen(start) : 0;
    return is_there;
}

static struct match match_path(const struct routes_context *context, const char *path)
{
    struct match match = {.is_of_model = skip(&path, MODELS)};
    if (match.is_of_model && !skip(&path, context->model_name)) {
        return match;
    }
    if (match.is_of_model && skip(&path, VERSIONS)) {
        char *end;
        match.version = strtoull(path, &end, 10);
        match.has_version = true;
        path = end;
    }
    for (const struct route_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        const char *rest = path;
        if (rule->is_of_model == match.is_of_model && skip(&rest, rule->path) &&
            (rule->names_layer || *rest == '\0' || strcmp(rest, "/") == 0)) {
            match.rule = rule;
            match.layer = rule->names_layer ? rest : NULL;
            break;
        }
    }
    return match;
}

enum http_admission routes_admit(void *context, const struct http_request *request,
                                 struct http_reply *reply)
{
    const struct routes_context *routes = context;
    const struct route_rule *rule = match_path(routes, request->path).rule;
    if (rule != NULL && rule->is_open) {
        return HTTP_ANYBODY;
    }
    return access_admits(&routes->access, request, reply) ? HTTP_ADMITTED : HTTP_REFUSED;
}

static enum status call_with_view(struct routes_context *context, const struct match *match,
                                  struct model_view *view, struct scoring_call *call,
                                  struct error *err)
{
    if (match->has_version && match->version != view->step) {
        call->reply->code = HTTP_NOT_FOUND;
        return FAIL(err, STATUS_INVALID,
                    "the model's version is its step, now %" PRIu64 "; leave it out to get any",
                    view->step);
    }
    enum status status =
        request_scorer_of(view, &context->metrics, match->layer, &call->scorer, err);
    if (status != STATUS_OK) {
        call->reply->code = status == STATUS_INVALID ? HTTP_NOT_FOUND : HTTP_OK;
        return status;
    }
    status = match->rule->call(call, err);
    if (status == STATUS_NO_MEMORY) {
        request_scorer_destroy(view->scratch);
        view->scratch = NULL;
    }
    return status;
}

static enum http_code code_of(enum status status)
{
    switch (status) {
    case STATUS_INVALID:
    case STATUS_PROTOCOL:
        return HTTP_BAD_REQUEST;
    case STATUS_NO_MEMORY:
    case STATUS_UNAVAILABLE:
    case STATUS_TIMEOUT:
    case STATUS_CANCELLED:
        return HTTP_UNAVAILABLE;
    default:
        return HTTP_FAILED;
    }
}

static void call_model(struct routes_context *context, const struct match *match,
                       const struct http_request *request, struct http_reply *reply)
{
    struct scoring_call call = {.request = request,
                                .reply = reply,
                                .model_name = context->model_name,
                                .rows_max = context->rows_max};
    struct model_view *view;
    struct error err;
    enum status status = live_model_acquire(context->model, &view, &err);
    if (status == STATUS_OK) {
        status = call_with_view(context, match, view, &call, &err);
        live_model_release(view);
    }
    if (status != STATUS_OK) {
        http_fail(reply, reply->code != HTTP_OK ? reply->code : code_of(status), "%s", err.message);
    }
}

static void follow(struct routes_context *context, const struct match *match,
                   const struct http_request *request, struct http_reply *reply)
{
    const struct route_rule *rule = match->rule;
    if (rule->is_post ? strcmp(request->method, "POST") != 0 : !http_only_reads(request)) {
        http_refuse_method(reply, rule->is_post ? "POST" : "GET, HEAD");
    } else if (context->model == NULL && rule->show != say_live) {
        http_fail(reply, HTTP_UNAVAILABLE, "the model is still being loaded");
    } else if (rule->show != NULL) {
        rule->show(context, reply);
    } else {
        call_model(context, match, request, reply);
    }
}

void routes_answer(void *context, const struct http_request *request, struct http_reply *reply)
{
    struct routes_context *routes = context;
    struct match match = match_path(routes, request->path);
    if (match.rule != NULL) {
        follow(routes, &match, request, reply);
        return;
    }
    http_fail(reply, HTTP_NOT_FOUND,
              "there is no %s; try /predict, /embed/LAYER, " MODELS "%s or /metrics",
              match.is_of_model ? "such model, or it has no such path" : "such path",
              routes->model_name);
}

void routes_answer_monitor(void *context, const struct http_request *request,
                           struct http_reply *reply)
{
    struct match match = match_path(context, request->path);
    if (match.rule != NULL && match.rule->is_monitor) {
        follow(context, &match, request, reply);
    } else {
        http_fail(reply, HTTP_NOT_FOUND, "try /metrics or /healthz");
    }
}

void routes_count(void *context, const struct http_request *request, enum http_code code)
{
    struct routes_context *routes = context;
    const struct route_rule *rule = match_path(routes, request->path).rule;
    serve_metrics_count(&routes->metrics, rule == NULL ? ROUTE_OTHER : rule->kind, code,
                        clock_seconds() - request->started_s);
}
