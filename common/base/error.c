#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Writes "<format>: <tail>". The arguments may point into `err` itself. */
static void compose(struct error *err, const char *tail, const char *format, va_list arguments)
{
    struct error next;
    vsnprintf(next.message, sizeof next.message, format, arguments);
    if (tail[0] != '\0') {
        size_t used = strlen(next.message);
        int left = (int)(sizeof next.message - used);
        snprintf(next.message + used, (size_t)left, ": %.*s", left, tail);
    }
    *err = next;
}

void error_set(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, "", format, arguments);
    va_end(arguments);
}

void error_set_errno(struct error *err, const char *format, ...)
{
    char storage[128];
    const char *cause = strerror_r(errno, storage, sizeof storage);
    va_list arguments;
    va_start(arguments, format);
    compose(err, cause, format, arguments);
    va_end(arguments);
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, err->message, format, arguments);
    va_end(arguments);
}

int status_exit_code(enum status status)
{
    switch (status) {
    case STATUS_OK:
        return 0;
    case STATUS_INVALID:
    case STATUS_CORRUPT:
        return 2;
    case STATUS_DIVERGED:
    case STATUS_PEER_DIVERGED:
        return 3;
    default:
        return 1;
    }
}

void assert_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: bug: `%s` does not hold\n", file, line, condition);
    abort();
}
