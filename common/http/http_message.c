#include "common/http/http_message.h"

#include "common/base/json.h"
#include "common/base/text.h"

#include <microhttpd.h>
#include <string.h>

const char *http_header(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

bool http_only_reads(const struct http_request *request)
{
    return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
}

void http_set_header(struct http_reply *reply, const char *name, const char *value)
{
    reply->header = name;
    TEXT_COPY(reply->header_value, value);
}

void http_fail(struct http_reply *reply, enum http_code code, const char *format, ...)
{
    struct error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    buffer_fini(&reply->body);
    *reply = (struct http_reply){.code = code, .type = JSON_TYPE};
    json_write(JSON_MEMBERS({"error", json_text(cause.message)}), &reply->body);
    buffer_printf(&reply->body, "\n");
}

void http_refuse_method(struct http_reply *reply, const char *allowed)
{
    http_fail(reply, HTTP_BAD_METHOD, "this path takes only %s", allowed);
    http_set_header(reply, "Allow", allowed);
}
