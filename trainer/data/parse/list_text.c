#include "trainer/data/parse/list_text.h"

#include <ctype.h>
#include <string.h>

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static bool has(const struct list_reader *list, char byte)
{
    return memchr(list->at, byte, (size_t)(list->end - list->at)) != NULL;
}

/* The size of the null that NumPy has printed at `at`, or 0. */
static size_t numpy_null_size(const char *at, const char *end)
{
    return end - at >= 3 && memcmp(at, "nan", 3) == 0    ? 3
           : end - at >= 4 && memcmp(at, "None", 4) == 0 ? 4
                                                         : 0;
}

/* NumPy writes no commas. Spaces part only numbers, since [New York] is one item. */
static bool holds_spaced_numbers(const struct list_reader *list)
{
    bool has_digit = false;
    for (const char *at = list->at; at < list->end; at++) {
        size_t null_size = numpy_null_size(at, list->end);
        if (null_size > 0) {
            at += null_size - 1;
        } else if (isdigit((unsigned char)*at)) {
            has_digit = true;
        } else if (!is_space(*at) && strchr(".+-e", *at) == NULL) {
            return false;
        }
    }
    return has_digit;
}

bool list_open(struct list_reader *list, struct bytes text, char split)
{
    if (text.size < 2) {
        return false;
    }
    const char *start = text.data;
    char last = start[text.size - 1];
    bool is_square = *start == '[' && last == ']';
    bool is_other = (*start == '{' && last == '}') || (*start == '(' && last == ')');
    if (!is_square && !(is_other && split == ',')) {
        return false;
    }
    *list = (struct list_reader){.at = start + 1, .end = start + text.size - 1, .split = split};
    /* Neither [a]|[b] nor a list of lists is a list of values, and nor is a JSON object. */
    int depth = 0;
    const char *stop = has(list, last) ? list->end : list->at;
    for (const char *at = list->at; at < stop && depth >= 0; at++) {
        depth += (*at == *start) - (*at == last);
        if (*at == '"' || *at == '\'') {
            break;
        }
    }
    bool is_object = *start == '{' && (memmem(start, text.size, "\":", 2) != NULL ||
                                       memmem(start, text.size, "':", 2) != NULL);
    if (depth < 0 || *list->at == '[' || *list->at == '{' || is_object) {
        return false;
    }
    list->by_spaces = holds_spaced_numbers(list) || (split == ' ' && !has(list, ','));
    list->split = (char)(split == ' ' ? ',' : split);
    return true;
}

void list_open_numbers(struct list_reader *list, struct bytes text)
{
    if (!list_open(list, text, ',')) {
        *list = (struct list_reader){.at = text.data, .end = (const char *)text.data + text.size};
        list->split = (char)(has(list, '|') ? '|' : ';');
        list->by_spaces = !has(list, ',') && !has(list, list->split);
    }
}

/* -1 unless `count` hexadecimal digits are there. */
static int32_t read_hex(const char *at, const char *end, int count)
{
    uint32_t code = 0;
    for (int i = 0; i < count; i++) {
        if (i >= end - at || !isxdigit((unsigned char)at[i])) {
            return -1;
        }
        code = code << 4 | (uint32_t)(at[i] <= '9' ? at[i] - '0' : (at[i] | 0x20) - 'a' + 10);
    }
    return code <= 0x10ffff ? (int32_t)code : -1;
}

static void append_utf8(struct buffer *out, int32_t code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buffer_append(out, &(uint8_t){(uint8_t)(leads[more] | code >> 6 * more)}, 1);
    while (more-- > 0) {
        buffer_append(out, &(uint8_t){(uint8_t)(0x80 | (code >> 6 * more & 0x3f))}, 1);
    }
}

/* `at` follows a backslash. Returns what follows the escape. */
static const char *append_escape(struct buffer *out, const char *at, const char *end)
{
    static const char letters[] = "bfnrt";
    int digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    int32_t code = digits == 0 ? -1 : read_hex(at + 1, end, digits);
    if (code < 0) {
        const char *letter = memchr(letters, *at, sizeof letters - 1);
        buffer_append(out, letter == NULL ? at : &"\b\f\n\r\t"[letter - letters], 1);
        return at + 1;
    }
    at += 1 + digits;
    int32_t low = end - at >= 2 && memcmp(at, "\\u", 2) == 0 ? read_hex(at + 2, end, 4) : -1;
    if (code >> 10 == 0xd800 >> 10 && low >= 0xdc00 && low <= 0xdfff) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        at += 6;
    }
    append_utf8(out, code);
    return at;
}

/* False if the quote is never closed, and so is plain text. */
static bool take_quoted(struct list_reader *list, struct bytes *item)
{
    const char *start = list->at + 1;
    const char *stop = start;
    bool has_escapes = false;
    for (; stop < list->end && *stop != *list->at; stop++) {
        has_escapes |= *stop == '\\';
        stop += *stop == '\\';
    }
    if (stop >= list->end) {
        return false;
    }
    list->at = stop + 1;
    *item = (struct bytes){start, (size_t)(stop - start)};
    if (has_escapes) {
        list->unescaped.size = 0;
        for (const char *at = start; at < stop;) {
            if (*at == '\\') {
                at = append_escape(&list->unescaped, at + 1, stop);
            } else {
                buffer_append(&list->unescaped, at++, 1);
            }
        }
        *item = buffer_bytes(&list->unescaped);
    }
    return true;
}

static bool is_null(struct bytes item)
{
    static const char *const words[] = {"null", "NULL", "None", "nan", "NaN"};
    for (size_t i = 0; (*(const char *)item.data | 0x20) == 'n' && i < COUNT_OF(words); i++) {
        if (bytes_equal(item, (struct bytes){words[i], strlen(words[i])})) {
            return true;
        }
    }
    return false;
}

static struct bytes take_bare(struct list_reader *list, char closer)
{
    const char *start = list->at;
    const char *stop = start;
    while (stop < list->end && *stop != ',' && *stop != list->split && *stop != closer &&
           !(list->by_spaces && is_space(*stop))) {
        stop++;
    }
    list->at = stop;
    while (stop > start && is_space(stop[-1])) {
        stop--;
    }
    struct bytes item = {start, (size_t)(stop - start)};
    return is_null(item) ? (struct bytes){start, 0} : item;
}

static void skip_spaces(struct list_reader *list)
{
    while (list->at < list->end && is_space(*list->at)) {
        list->at++;
    }
}

/* As in [None 'a'] and [None None], and not in [None of these]. */
static bool take_spaced_null(struct list_reader *list, struct bytes *item)
{
    const char *stop = list->at + numpy_null_size(list->at, list->end);
    const char *next = stop;
    while (next < list->end && is_space(*next)) {
        next++;
    }
    if (next == stop || next == list->end ||
        (*next != '\'' && *next != '"' && numpy_null_size(next, list->end) == 0)) {
        return false;
    }
    *item = (struct bytes){list->at, 0};
    list->at = stop;
    return true;
}

/* In a Python list, NumPy 2 prints its numbers and strings as np.int64(7) and np.str_('a'). */
static bool enter_numpy_scalar(struct list_reader *list)
{
    if (list->end - list->at < 3 || memcmp(list->at, "np.", 3) != 0) {
        return false;
    }
    const char *at = list->at + 3;
    while (at < list->end && (isalnum((unsigned char)*at) || *at == '_')) {
        at++;
    }
    bool is_call = at + 1 < list->end && *at == '(';
    list->at = is_call ? at + 1 : list->at;
    return is_call;
}

/* NumPy prints an array of over 1,000 items as [1 2 3 ... 7 8 9]. */
static bool is_at_gap(const struct list_reader *list)
{
    return list->end - list->at > 4 && memcmp(list->at, "...", 3) == 0 && is_space(list->at[3]);
}

bool list_next(struct list_reader *list, struct bytes *item)
{
    skip_spaces(list);
    if (list->at == list->end || list->is_cut) {
        return false;
    }
    bool is_wrapped = enter_numpy_scalar(list);
    bool is_quoted = *list->at == '"' || *list->at == '\'';
    if (!(is_quoted ? take_quoted(list, item) : take_spaced_null(list, item))) {
        *item = take_bare(list, is_wrapped ? ')' : ',');
    }
    list->at += is_wrapped && list->at < list->end && *list->at == ')';
    skip_spaces(list);
    list->is_cut = is_at_gap(list);
    list->at += list->at < list->end && (*list->at == ',' || *list->at == list->split);
    return !list->unescaped.failed;
}

enum status list_close(struct list_reader *list, enum status status, struct error *err)
{
    bool has_failed = list->unescaped.failed;
    buffer_fini(&list->unescaped);
    if (status == STATUS_OK && list->is_cut) {
        return FAIL(err, STATUS_INVALID,
                    "NumPy has left out the middle of this list, at '...'; write the file as "
                    "Parquet, or turn each array into a list with tolist() first");
    }
    return has_failed ? FAIL_NO_MEMORY(err) : status;
}
