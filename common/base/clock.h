/* clock.h: time. Any thread. */
#pragma once

#include <stdint.h>

/* Monotonic, from an arbitrary start. */
uint64_t clock_ms(void);
double clock_seconds(void);

/* Microseconds since 1970. May jump. */
uint64_t clock_wall_us(void);

void clock_sleep_ms(uint64_t duration_ms);
