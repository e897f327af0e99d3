#include "common/base/decimal.h"

#include <charconv>

char *decimal_with_nine_digits(char *text, float value)
{
    return std::to_chars(text, text + DECIMAL_BYTES_MAX, value, std::chars_format::general, 9).ptr;
}

char *decimal_of_float(char *text, float value)
{
    /* Many readers parse a double and then narrow it. That turns the shortest text of a tiny float,
     * such as 7.038531e-26, into its neighbour. Nine digits are always safe, and slower. */
    if (value != 0 && value > -1e-20F && value < 1e-20F) {
        return decimal_with_nine_digits(text, value);
    }
    return std::to_chars(text, text + DECIMAL_BYTES_MAX, value).ptr;
}

char *decimal_of_integer(char *text, uint64_t value)
{
    return std::to_chars(text, text + DECIMAL_BYTES_MAX, value).ptr;
}

char *decimal_as_python(char *text, double value, bool is_single)
{
    char *end = text + DECIMAL_REAL_BYTES_MAX;
    double size = value < 0 ? -value : value;
    bool is_small = is_single ? size < 1e-4F : size < 1e-4;
    auto form = is_small || size >= 1e16 ? std::chars_format::scientific : std::chars_format::fixed;
    return is_single ? std::to_chars(text, end, float(value), form).ptr
                     : std::to_chars(text, end, value, form).ptr;
}
