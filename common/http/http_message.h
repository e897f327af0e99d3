/* http_message.h: a request and its reply, as an HTTP server's handler sees them. One thread at a
 * time. */
#pragma once

#include "common/base/memory.h"

#define JSON_TYPE "application/json"
#define TEXT_TYPE "text/plain; charset=utf-8"

enum http_code {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_BAD_ENCODING = 415,
    HTTP_FAILED = 500,
    HTTP_UNAVAILABLE = 503
};

struct http_request {
    const char *method;
    const char *path;  /* Percent-decoded, and without its query. */
    struct bytes body; /* A NUL follows it. */
    int fd;
    bool is_known;    /* An earlier request of this connection was admitted. */
    double started_s; /* By clock_seconds. */
    struct MHD_Connection *connection;
};

struct http_reply {
    enum http_code code;
    const char *type;
    struct buffer body;
    const char *header; /* The name of one more header, or NULL. */
    char header_value[32];
};

/* NULL if the request has none of that name. */
const char *http_header(const struct http_request *request, const char *name);
/* GET or HEAD. */
bool http_only_reads(const struct http_request *request);

void http_set_header(struct http_reply *reply, const char *name, const char *value);
/* Replaces the body by {"error": TEXT}. */
void http_fail(struct http_reply *reply, enum http_code code, const char *format, ...)
    PRINTF_LIKE(3);
/* `allowed` is as in the header Allow. */
void http_refuse_method(struct http_reply *reply, const char *allowed);
