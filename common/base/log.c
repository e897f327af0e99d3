#include "common/base/log.h"

#include "common/base/text.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"
#define SHARED_VARIABLE "SHERD_SHARED_STATUS_LINE"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char program[64];
static bool status_line_shown, status_line_is_shared, is_journal;

/* The variable is inherited by children whose stderr goes elsewhere, so it names the stream. */
static bool stderr_is_journal(void)
{
    const char *named = getenv("JOURNAL_STREAM");
    struct stat stream;
    if (named == NULL || fstat(STDERR_FILENO, &stream) != 0) {
        return false;
    }
    char own[48];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)stream.st_dev, (uintmax_t)stream.st_ino);
    return strcmp(named, own) == 0;
}

void log_open(const char *name)
{
    pthread_mutex_lock(&lock);
    snprintf(program, sizeof program, "%s", name);
    is_journal = stderr_is_journal();
    status_line_is_shared = getenv(SHARED_VARIABLE) != NULL && log_is_terminal();
    pthread_mutex_unlock(&lock);
}

static void write_line(const char *priority, const char *level, const char *format,
                       va_list arguments)
{
    char text[2 * ERROR_MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    text_make_printable(text);
    pthread_mutex_lock(&lock);
    if (program[0] != '\0') {
        fprintf(stderr, "%s%s%s: %s%s\n",
                status_line_shown || status_line_is_shared ? CLEAR_LINE : "",
                is_journal ? priority : "", program, level, text);
        status_line_shown = false;
    }
    pthread_mutex_unlock(&lock);
}

#define DEFINE_LEVEL(function, priority, level)                                                    \
    void function(const char *format, ...)                                                         \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_line(priority, level, format, arguments);                                            \
        va_end(arguments);                                                                         \
    }

DEFINE_LEVEL(log_info, "<6>", "")
DEFINE_LEVEL(log_warning, "<4>", "warning: ")
DEFINE_LEVEL(log_error, "<3>", "error: ")

bool log_is_terminal(void)
{
    return isatty(STDERR_FILENO) == 1;
}

void log_status_line(const char *text)
{
    pthread_mutex_lock(&lock);
    if (status_line_shown || text[0] != '\0') {
        fprintf(stderr, CLEAR_LINE "%s", text);
    }
    status_line_shown = text[0] != '\0';
    pthread_mutex_unlock(&lock);
}

void log_share_status_line(void)
{
    setenv(SHARED_VARIABLE, "1", 1);
}
