/* scalar.h: strict parsers for one value, from a file or a flag. Any thread.
 *
 * Each takes the whole text or fails with STATUS_INVALID and a message such as "'x' is not a whole
 * number", before which the caller puts the key or flag. `out` is written only on success. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* Decimal digits only. The bounds are inclusive. */
MUST_USE enum status scalar_integer(const char *text, uint64_t min, uint64_t max, uint64_t *out,
                                    struct error *err);
/* Decimal and finite. */
MUST_USE enum status scalar_float(const char *text, double *out, struct error *err);
/* true, false, yes, no, on or off, in any letter case. */
MUST_USE enum status scalar_bool(const char *text, bool *out, struct error *err);
/* 500ms, 1.5s, 10m, 1h, 2d. */
MUST_USE enum status scalar_duration_ms(const char *text, uint64_t *out, struct error *err);
/* 4096, 512M, 2GiB. K and KiB are 1024 bytes, and KB is 1000; so for M, G and T. */
MUST_USE enum status scalar_size_bytes(const char *text, uint64_t *out, struct error *err);

struct scalar_text {
    char text[32];
};

/* The shortest text that the parser above reads back as the same value. */
struct scalar_text scalar_format_float(double value);
struct scalar_text scalar_format_duration(uint64_t duration_ms);
struct scalar_text scalar_format_size(uint64_t bytes);
