/* log.h: one line at a time on stderr. Any thread. Silent until log_open, so that a program
 * which links libsherd hears nothing from it. In systemd's journal, a line has its priority. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>

/* Starts logging, with `name` before each line. May be called again to change the name. */
void log_open(const char *name);

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

bool log_is_terminal(void);
/* Shows `text` on a terminal's last line until the next call or log line. "" clears it. */
void log_status_line(const char *text);
/* Has the processes that this one starts clear that line before they log. Before any thread. */
void log_share_status_line(void);
