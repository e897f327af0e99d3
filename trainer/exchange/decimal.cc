#include "trainer/exchange/decimal.h"

#include <charconv>

char *decimal_of_float(char *text, float value)
{
    char *end = text + DECIMAL_BYTES_MAX;
    /* Many readers parse a double and then narrow it. That turns the shortest text of a tiny float,
     * such as 7.038531e-26, into its neighbour. Nine digits are always safe, and slower. */
    if (value != 0 && value > -1e-20F && value < 1e-20F) {
        return std::to_chars(text, end, value, std::chars_format::general, 9).ptr;
    }
    return std::to_chars(text, end, value).ptr;
}

char *decimal_of_integer(char *text, uint64_t value)
{
    return std::to_chars(text, text + DECIMAL_BYTES_MAX, value).ptr;
}
