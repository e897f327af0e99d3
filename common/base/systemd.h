/* systemd.h: what a program tells the service manager that started it, through sd_notify(3). With
 * no manager, all of it does nothing. For the programs only: libsherd does not link libsystemd. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call it before any thread starts. After it, no fork speaks for this process. */
void systemd_open(void);
bool systemd_is_listening(void);

/* Any thread. These wait while the manager's queue is full. */

/* Only the first call counts. */
void systemd_say_ready(void);
void systemd_say_stopping(void);
void systemd_say_alive(void);
/* The line that `systemctl status` shows. */
void systemd_say_status(const char *text);
/* Not to be killed for a slow stop within this time. */
void systemd_ask_for_time(uint64_t duration_ms);

/* How often to say that it is alive: a quarter of the watchdog's time, or 0 if there is none. */
uint64_t systemd_alive_interval_ms(void);
