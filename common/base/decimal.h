/* decimal.h: numbers as text, by C++'s std::to_chars, which is six times as fast as printf and
 * twice as fast as stb_sprintf. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    DECIMAL_BYTES_MAX = 20,
    DECIMAL_REAL_BYTES_MAX = 32
};

/* Each writes at most DECIMAL_BYTES_MAX bytes and no NUL, and returns their end. A float reads back
 * exactly, also by way of a double. */
char *decimal_of_float(char *text, float value);
/* As "%.9g" prints it. */
char *decimal_with_nine_digits(char *text, float value);
char *decimal_of_integer(char *text, uint64_t value);
/* The fewest digits that read back as the double, or as the float if `is_single`, with an exponent
 * where Python prints one. At most DECIMAL_REAL_BYTES_MAX bytes. */
char *decimal_as_python(char *text, double value, bool is_single);

#ifdef __cplusplus
}
#endif
