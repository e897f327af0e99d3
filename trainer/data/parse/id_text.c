#include "trainer/data/parse/id_text.h"

#include "common/base/hash.h"

enum {
    WHOLE_DIGITS_MAX = 20, /* Of a number with an exponent. */
    FRACTION_DIGITS_MAX = 9
};

/* The text that is still to be read. */
struct cursor {
    const char *at, *end;
};

static bool take(struct cursor *cursor, char byte)
{
    bool found = cursor->at < cursor->end && *cursor->at == byte;
    cursor->at += found;
    return found;
}

static struct bytes take_digits(struct cursor *cursor)
{
    const char *start = cursor->at;
    while (cursor->at < cursor->end && *cursor->at >= '0' && *cursor->at <= '9') {
        cursor->at++;
    }
    return (struct bytes){start, (size_t)(cursor->at - start)};
}

/* -1 unless there are from `fewest` to `most` digits. */
static int take_number(struct cursor *cursor, size_t fewest, size_t most)
{
    struct bytes digits = take_digits(cursor);
    if (digits.size < fewest || digits.size > most) {
        return -1;
    }
    int number = 0;
    for (size_t i = 0; i < digits.size; i++) {
        number = number * 10 + (((const char *)digits.data)[i] - '0');
    }
    return number;
}

static struct bytes without_last_zeros(struct bytes digits)
{
    while (digits.size > 0 && ((const char *)digits.data)[digits.size - 1] == '0') {
        digits.size--;
    }
    return digits;
}

/* Writes lead.fraction times ten to the `exponent`, if that is a whole number. */
static bool spell_scaled(bool is_negative, char lead, struct bytes fraction, int exponent,
                         struct id_spelling *room, struct bytes *out)
{
    if (exponent < (int)fraction.size || exponent >= WHOLE_DIGITS_MAX) {
        return false;
    }
    char *start = room->text + 1;
    char *end = start + 1 + exponent;
    memset(start, '0', (size_t)(end - start));
    *start = lead;
    memcpy(start + 1, fraction.data, fraction.size);
    while (start + 1 < end && *start == '0') {
        start++;
    }
    if (is_negative && *start != '0') {
        *--start = '-';
    }
    *out = (struct bytes){start, (size_t)(end - start)};
    return true;
}

static bool spell_whole_number(struct cursor cursor, struct id_spelling *room, struct bytes *out)
{
    const char *start = cursor.at;
    bool is_negative = take(&cursor, '-');
    struct bytes whole = take_digits(&cursor);
    if (whole.size == 0 || (whole.size > 1 && *(const char *)whole.data == '0')) {
        return false;
    }
    char lead = *(const char *)whole.data;
    bool has_point = take(&cursor, '.');
    struct bytes fraction = without_last_zeros(take_digits(&cursor));
    if (cursor.at == cursor.end && fraction.size == 0) {
        *out = lead == '0' ? whole : (struct bytes){start, is_negative + whole.size};
        return true;
    }
    if (whole.size > 1 || !(take(&cursor, 'e') || take(&cursor, 'E')) ||
        !(take(&cursor, '+') || has_point)) {
        return false;
    }
    int exponent = take_number(&cursor, 1, 3);
    return cursor.at == cursor.end &&
           spell_scaled(is_negative, lead, fraction, exponent, room, out);
}

static char *write_pair(char *out, char before, int number)
{
    *out++ = before;
    *out++ = (char)('0' + number / 10);
    *out++ = (char)('0' + number % 10);
    return out;
}

static bool ends_in_utc(struct cursor cursor)
{
    static const char *const zones[] = {"", "Z", "+00", "+0000", "+00:00", " UTC"};
    for (size_t i = 0; i < COUNT_OF(zones); i++) {
        if (bytes_equal((struct bytes){cursor.at, (size_t)(cursor.end - cursor.at)},
                        (struct bytes){zones[i], strlen(zones[i])})) {
            return true;
        }
    }
    return false;
}

/* Writes what follows a date, which for midnight is nothing. NULL if it is no time. */
static char *write_time(struct cursor cursor, char *out)
{
    int hour = take(&cursor, ' ') || take(&cursor, 'T') ? take_number(&cursor, 1, 2) : -1;
    int minute = take(&cursor, ':') ? take_number(&cursor, 2, 2) : -1;
    int second = 0;
    struct bytes fraction = {"", 0};
    if (take(&cursor, ':')) {
        second = take_number(&cursor, 2, 2);
        fraction = take(&cursor, '.') ? without_last_zeros(take_digits(&cursor)) : fraction;
    }
    if (hour < 0 || minute < 0 || second < 0 || fraction.size > FRACTION_DIGITS_MAX ||
        !ends_in_utc(cursor)) {
        return NULL;
    }
    if (hour + minute + second > 0 || fraction.size > 0) {
        out = write_pair(write_pair(write_pair(out, ' ', hour), ':', minute), ':', second);
    }
    if (fraction.size > 0) {
        *out++ = '.';
        out = mempcpy(out, fraction.data, fraction.size);
    }
    return out;
}

static bool spell_date(struct cursor cursor, struct id_spelling *room, struct bytes *out)
{
    struct bytes year = take_digits(&cursor);
    if (year.size != 4 || !(take(&cursor, '-') || take(&cursor, '/') || take(&cursor, '.'))) {
        return false;
    }
    char mark = cursor.at[-1];
    int month = take_number(&cursor, 1, 2);
    int day = take(&cursor, mark) ? take_number(&cursor, 1, 2) : -1;
    if (month < 1 || month > 12 || day < 1 || day > 31) {
        return false;
    }
    char *end = mempcpy(room->text, year.data, year.size);
    end = write_pair(write_pair(end, '-', month), '-', day);
    if (cursor.at < cursor.end && (end = write_time(cursor, end)) == NULL) {
        return false;
    }
    *out = (struct bytes){room->text, (size_t)(end - room->text)};
    return true;
}

struct bytes id_text_canonical(struct bytes text, struct id_spelling *room)
{
    if (text.size < 2) {
        return text;
    }
    const char *start = text.data;
    if ((*start >= '0' && *start <= '9') || *start == '-') {
        struct cursor cursor = {start, start + text.size};
        struct bytes spelling;
        return spell_whole_number(cursor, room, &spelling) || spell_date(cursor, room, &spelling)
                   ? spelling
                   : text;
    }
    if (text.size == 4 && (memcmp(start, "True", 4) == 0 || memcmp(start, "TRUE", 4) == 0)) {
        return (struct bytes){"true", 4};
    }
    if (text.size == 5 && (memcmp(start, "False", 5) == 0 || memcmp(start, "FALSE", 5) == 0)) {
        return (struct bytes){"false", 5};
    }
    return text;
}

uint64_t id_of_text(const struct job *job, struct bytes text, uint64_t seed)
{
    struct id_spelling room;
    if (job->data.ids == IDS_CANONICAL) {
        text = id_text_canonical(text, &room);
    }
    return hash_bytes(text.data, text.size, seed);
}
