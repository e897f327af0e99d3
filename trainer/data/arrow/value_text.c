#include "trainer/data/arrow/value_text.h"

#include "common/base/decimal.h"
#include "trainer/data/arrow/buffers.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

enum {
    DAY_SECONDS = 86400,
    VIEW_INLINE_BYTES = 12,
    DECIMAL_LIMBS = 8, /* Of 32 bits. */
    DECIMAL_DIGITS_MAX = 80
};

static char *write_signed(char *out, int64_t value)
{
    *out = '-';
    return decimal_of_integer(out + (value < 0), value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
}

double arrow_value_real(const struct arrow_column *column, const struct ArrowArray *values,
                        int64_t at)
{
    if (column->width > 2) {
        return column->width == 8 ? ((const double *)values->buffers[1])[at]
                                  : ((const float *)values->buffers[1])[at];
    }
    int half = ((const uint16_t *)values->buffers[1])[at];
    int exponent = half >> 10 & 31;
    int fraction = half & 1023;
    double size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                  : exponent == 0 ? ldexp(fraction, -24)
                                  : ldexp(1024 + fraction, exponent - 25);
    return half >> 15 != 0 ? -size : size;
}

static char *write_real(char *out, double value, bool is_double)
{
    if (isnan(value)) {
        return out;
    }
    if (value == floor(value) && fabs(value) < 0x1p63) {
        return write_signed(out, (int64_t)value);
    }
    return decimal_as_python(out, value, !is_double);
}

/* Writes a two's complement number of `width` bytes, times ten to the minus `scale`. */
static char *write_scaled(char *out, const uint8_t *value, size_t width, int scale)
{
    bool is_negative = value[width - 1] >= 0x80;
    uint32_t limbs[DECIMAL_LIMBS];
    size_t count = width / sizeof limbs[0];
    memcpy(limbs, value, width);
    for (size_t i = 0, carry = 1; is_negative && i < count; i++) {
        limbs[i] = ~limbs[i] + (uint32_t)carry;
        carry &= limbs[i] == 0;
    }
    char digits[DECIMAL_DIGITS_MAX]; /* The last one first. */
    int size = 0;
    for (bool has_more = true; has_more || size <= scale;) {
        uint64_t rest = 0;
        has_more = false;
        for (size_t i = count; i-- > 0;) {
            rest = rest << 32 | limbs[i];
            limbs[i] = (uint32_t)(rest / 10);
            rest %= 10;
            has_more |= limbs[i] != 0;
        }
        digits[size++] = (char)('0' + rest);
    }
    int last = 0;
    while (last < scale && digits[last] == '0') {
        last++;
    }
    *out = '-';
    out += is_negative;
    for (int i = size; i-- > last;) {
        *out = '.';
        out += i + 1 == scale;
        *out++ = digits[i];
    }
    for (int i = scale; i < 0 && digits[size - 1] != '0'; i++) {
        *out++ = '0';
    }
    return out;
}

static char *write_digits(char *out, char before, int64_t value, int count)
{
    *out = before;
    out += before != '\0';
    for (int i = count; i-- > 0; value /= 10) {
        out[i] = (char)('0' + value % 10);
    }
    return out + count;
}

/* In UTC. A date has no time if that is midnight. */
static char *write_time(char *out, int64_t ticks, int scale, bool has_date)
{
    int64_t second_ticks = 1;
    for (int i = 0; i < scale; i++) {
        second_ticks *= 10;
    }
    int64_t fraction = ticks % second_ticks;
    time_t seconds = ticks / second_ticks - (fraction < 0);
    fraction += fraction < 0 ? second_ticks : 0;
    struct tm parts;
    if (gmtime_r(&seconds, &parts) == NULL) {
        return write_signed(out, seconds);
    }
    if (has_date) {
        int64_t year = (int64_t)parts.tm_year + 1900;
        out = year >= 0 && year < 1000 ? write_digits(out, '\0', year, 4) : write_signed(out, year);
        out = write_digits(write_digits(out, '-', parts.tm_mon + 1, 2), '-', parts.tm_mday, 2);
        if (seconds % DAY_SECONDS == 0 && fraction == 0) {
            return out;
        }
    }
    out = write_digits(out, has_date ? ' ' : '\0', parts.tm_hour, 2);
    out = write_digits(write_digits(out, ':', parts.tm_min, 2), ':', parts.tm_sec, 2);
    for (; fraction != 0 && fraction % 10 == 0; fraction /= 10) {
        scale--;
    }
    return fraction == 0 ? out : write_digits(out, '.', fraction, scale);
}

static char *write_uuid(char *out, const uint8_t *bytes)
{
    for (int i = 0; i < 16; i++) {
        *out = '-';
        out += i == 4 || i == 6 || i == 8 || i == 10;
        *out++ = "0123456789abcdef"[bytes[i] >> 4];
        *out++ = "0123456789abcdef"[bytes[i] & 15];
    }
    return out;
}

/* A view is a size and then either the bytes, or a prefix, a buffer and an offset. */
static struct bytes read_view(const struct ArrowArray *values, int64_t at)
{
    const int32_t *view = (const int32_t *)values->buffers[1] + 4 * at;
    const char *text = view[0] <= VIEW_INLINE_BYTES
                           ? (const char *)(view + 1)
                           : (const char *)values->buffers[2 + view[2]] + view[3];
    return (struct bytes){text, (size_t)view[0]};
}

struct bytes arrow_value_text(const struct arrow_column *column, const struct ArrowArray *values,
                              int64_t at, char room[VALUE_TEXT_BYTES_MAX])
{
    if (column->type == TYPE_NULL || column->width < 0 || arrow_is_null(values, at)) {
        return (struct bytes){"", 0};
    }
    const uint8_t *data = values->buffers[1];
    int32_t width = column->width;
    char *end = room;
    switch (column->type) {
    case TYPE_BYTES: {
        int64_t start = arrow_signed(data, width, at);
        size_t size = (size_t)(arrow_signed(data, width, at + 1) - start);
        return (struct bytes){size == 0 ? "" : (const char *)values->buffers[2] + start, size};
    }
    case TYPE_BYTES_VIEW:
        return read_view(values, at);
    case TYPE_FIXED_BYTES:
        return (struct bytes){width == 0 ? (const void *)"" : data + at * width, (size_t)width};
    case TYPE_BOOLEAN:
        return text_bytes(arrow_bit(data, at) ? "true" : "false");
    case TYPE_SIGNED:
        end = write_signed(room, arrow_signed(data, width, at));
        break;
    case TYPE_UNSIGNED:
        end = decimal_of_integer(room, arrow_unsigned(data, width, at));
        break;
    case TYPE_FLOAT:
        end = write_real(room, arrow_value_real(column, values, at), width == 8);
        break;
    case TYPE_DECIMAL:
    case TYPE_DURATION:
        end = write_scaled(room, data + at * width, (size_t)width, column->scale);
        break;
    case TYPE_UUID:
        end = write_uuid(room, data + at * width);
        break;
    case TYPE_DAYS:
        end = write_time(room, arrow_signed(data, width, at) * DAY_SECONDS, 0, true);
        break;
    default:
        end = write_time(room, arrow_signed(data, width, at), column->scale,
                         column->type == TYPE_TIMESTAMP);
    }
    return (struct bytes){room, (size_t)(end - room)};
}

static void append_quoted(struct buffer *out, struct bytes text)
{
    const char *start = text.data;
    const char *end = start + text.size;
    buffer_append(out, "\"", 1);
    for (const char *at = start; at < end; at++) {
        if (*at == '"' || *at == '\\') {
            buffer_append(out, start, (size_t)(at - start));
            buffer_append(out, "\\", 1);
            start = at;
        }
    }
    buffer_append(out, start, (size_t)(end - start));
    buffer_append(out, "\"", 1);
}

/* The place in an array's buffers that a walk down a column's steps has come to. */
struct walk {
    const struct ArrowArray *array;
    int64_t at;
    size_t depth;
};

/* Goes down through structs, to a list or the leaf. False if a null is on the way. */
static inline bool enter_structs(const struct arrow_column *column, struct walk *walk)
{
    for (; !arrow_is_null(walk->array, walk->at); walk->depth++) {
        if (walk->depth == column->depth || column->steps[walk->depth].nesting != NESTING_STRUCT) {
            return true;
        }
        walk->array = walk->array->children[column->steps[walk->depth].size];
        walk->at += walk->array->offset;
    }
    return false;
}

/* Inlined: a walk that is passed in memory stalls the core on each value. */
__attribute__((always_inline)) static inline bool
append_value(const struct arrow_column *column, struct walk walk, size_t limit, struct buffer *out)
{
    char room[VALUE_TEXT_BYTES_MAX];
    struct bytes text = {"", 0};
    if (enter_structs(column, &walk)) {
        if (column->index_width > 0) {
            uint64_t index = arrow_index(column, walk.array, walk.at);
            walk.array = walk.array->dictionary;
            if (index >= (uint64_t)walk.array->length) {
                return false;
            }
            walk.at = walk.array->offset + (int64_t)index;
        }
        text = arrow_value_text(column, walk.array, walk.at, room);
    }
    text.size = MIN_OF(text.size, limit);
    if (column->named.is_list && text.size == 0) {
        buffer_append(out, "null", 4);
    } else if (column->named.is_list && column->named.kind >= KIND_TEXT) {
        append_quoted(out, text);
    } else {
        buffer_append(out, text.data, text.size);
    }
    return true;
}

bool arrow_append_cell(const struct arrow_column *column, const struct ArrowArray *batch,
                       int64_t row, size_t limit, struct buffer *out)
{
    struct walk walk = {batch, batch->offset + row, 0};
    if (!column->named.is_list) {
        return append_value(column, walk, limit, out);
    }
    if (!enter_structs(column, &walk)) {
        return true;
    }
    struct arrow_step step = column->steps[walk.depth];
    const struct ArrowArray *list = walk.array;
    int64_t first = walk.at * step.size;
    int64_t count = step.size;
    if (step.nesting != NESTING_FIXED_LIST) {
        first = arrow_signed(list->buffers[1], step.size, walk.at);
        count = step.nesting == NESTING_LIST_VIEW
                    ? arrow_signed(list->buffers[2], step.size, walk.at)
                    : arrow_signed(list->buffers[1], step.size, walk.at + 1) - first;
    }
    struct walk item = {list->children[0], list->children[0]->offset + first, walk.depth + 1};
    buffer_append(out, "[", 1);
    for (int64_t i = 0; i < count && out->size <= limit && !out->failed; i++, item.at++) {
        buffer_append(out, ",", i > 0);
        if (!append_value(column, item, limit, out)) {
            return false;
        }
    }
    buffer_append(out, "]", 1);
    return true;
}
