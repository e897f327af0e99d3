#include "trainer/data/parse/cell_value.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "trainer/data/parse/list_text.h"
#include "trainer/data/parse/number.h"

#include <math.h>
#include <strings.h>

enum {
    COMMA_NUMBER_BYTES_MAX = 64
};

static bool is_word(struct bytes text, const char *word)
{
    return strlen(word) == text.size && strncasecmp(text.data, word, text.size) == 0;
}

/* Exact spellings, so that "Na" and "Nan" stay the names that they are. */
const char *const value_missing_words[] = {"NA",   "N/A",  "n/a", "#N/A", "<NA>",
                                           "null", "NULL", "NaN", "nan",  "\\N"};
const size_t value_missing_word_count = COUNT_OF(value_missing_words);

bool value_is_missing_word(struct bytes text)
{
    for (size_t i = 0; i < COUNT_OF(value_missing_words); i++) {
        if (bytes_equal(text, text_bytes(value_missing_words[i]))) {
            return true;
        }
    }
    return false;
}

bool value_is_boolean(struct bytes text)
{
    return is_word(text, "true") || is_word(text, "false");
}

/* Where a number belongs, more words can only mean that there is none. */
static bool is_missing_number(struct bytes text)
{
    static const char *const words[] = {"?", "na", "nan", "null", "none"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (is_word(text, words[i])) {
            return true;
        }
    }
    return value_is_missing(text);
}

static bool parse_marked(struct bytes text, enum decimal_mark mark, float *out)
{
    if (text.size == 0 || (mark == DECIMAL_COMMA && text_has(text, '.'))) {
        return false;
    }
    char copy[COMMA_NUMBER_BYTES_MAX];
    if (mark == DECIMAL_POINT || text.size > sizeof copy) {
        return number_parse(text.data, text.size, out);
    }
    for (size_t i = 0; i < text.size; i++) {
        char byte = ((const char *)text.data)[i];
        copy[i] = (char)(byte == ',' ? '.' : byte);
    }
    return number_parse(copy, text.size, out);
}

enum status value_number(struct bytes text, enum decimal_mark mark, float *out, struct error *err)
{
    if (parse_marked(text, mark, out)) {
        return STATUS_OK;
    }
    if (is_missing_number(text)) {
        *out = NAN;
        return STATUS_OK;
    }
    if (value_is_boolean(text)) {
        *out = is_word(text, "true") ? 1 : 0;
        return STATUS_OK;
    }
    const char *advice = "write plain digits with no unit, leave a missing value empty, or move "
                         "the column to data.sparse";
    if (text_has(text, '[')) {
        advice = "name a list of N numbers in data.dense as NAME.1..NAME.N";
    } else if (mark == DECIMAL_COMMA && (text_has(text, '.') || text_has(text, ','))) {
        advice = "the file has decimal commas, so write numbers with no point and no thousands "
                 "separator";
    } else if (text_has(text, ',')) {
        advice = "write numbers with a decimal point and no thousands separator";
    }
    return FAIL(err, STATUS_INVALID, "'%.*s' is not a finite number that fits a float; %s",
                QUOTED(text), advice);
}

enum status value_weight(struct bytes text, enum decimal_mark mark, float *out, struct error *err)
{
    if (!parse_marked(text, mark, out) || *out < 0) {
        return FAIL(err, STATUS_INVALID,
                    "the weight is '%.*s', not a number of 0 or more that fits a float",
                    QUOTED(text));
    }
    return STATUS_OK;
}

enum status value_vector(struct bytes text, size_t count, float *out, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = NAN;
    }
    if (value_is_missing(text)) {
        return STATUS_OK;
    }
    struct list_reader list;
    list_open_numbers(&list, text);
    enum status status = STATUS_OK;
    size_t found = 0;
    for (struct bytes item; status == STATUS_OK && list_next(&list, &item); found++) {
        float number = 0;
        status = value_number(item, DECIMAL_POINT, &number, err);
        if (found < count) {
            out[found] = number;
        }
    }
    TRY(list_close(&list, status, err));
    if (found != count && found != 0) {
        return FAIL(err, STATUS_INVALID,
                    "the cell has %zu number%s, but data.dense has room for %zu; give every row "
                    "that many, or leave the cell empty",
                    found, found == 1 ? "" : "s", count);
    }
    return STATUS_OK;
}

enum status value_check_encoding(const struct job_data *data, struct bytes text, struct error *err)
{
    return data->ids == IDS_CANONICAL ? value_check_utf8(text, err) : STATUS_OK;
}

enum status value_check_utf8(struct bytes text, struct error *err)
{
    const uint8_t *bytes = text.data;
    for (size_t at = 0; at < text.size; at++) {
        uint64_t eight;
        while (at + sizeof eight < text.size &&
               (memcpy(&eight, bytes + at, sizeof eight), (eight & 0x8080808080808080) == 0)) {
            at += sizeof eight;
        }
        if (bytes[at] < 0x80) {
            continue;
        }
        char character[5] = "";
        memcpy(character, bytes + at, MIN_OF(text.size - at, 4));
        int length = text_utf8_length(character);
        if (length == 0) {
            return FAIL(err, STATUS_INVALID,
                        "'%.*s' is not UTF-8, at the byte 0x%02x; name the file's encoding in "
                        "data.encoding, such as windows-1252",
                        QUOTED(text), bytes[at]);
        }
        at += (size_t)length - 1;
    }
    return STATUS_OK;
}

enum status value_id(struct bytes text, uint64_t *out, struct error *err)
{
    const uint8_t *digits = text.data;
    bool negative = text.size > 1 && digits[0] == '-';
    bool valid = text.size > 0;
    uint64_t id = 0;
    for (size_t i = negative; valid && i < text.size; i++) {
        unsigned digit = digits[i] - (unsigned)'0';
        valid = digit <= 9 && !__builtin_mul_overflow(id, 10, &id) &&
                !__builtin_add_overflow(id, digit, &id);
    }
    if (!valid || (negative && id > UINT64_C(1) << 63)) {
        return FAIL(err, STATUS_INVALID, "the id '%.*s' is not a whole number that fits 64 bits",
                    QUOTED(text));
    }
    *out = negative ? 0 - id : id;
    return STATUS_OK;
}

static struct bytes without_full_stop(struct bytes text)
{
    text.size -= text.size > 1 && ((const char *)text.data)[text.size - 1] == '.';
    return text;
}

/* A near miss must not turn into a negative, so "Yes." is "yes", and 4.0 is 4. */
static bool is_listed(const struct conf_strings *positives, struct bytes text,
                      enum decimal_mark mark)
{
    float number;
    bool is_number = parse_marked(text, mark, &number);
    text = without_full_stop(text);
    for (size_t i = 0; i < positives->count; i++) {
        struct bytes positive = without_full_stop(text_bytes(positives->items[i]));
        float other;
        if ((positive.size == text.size && strncasecmp(positive.data, text.data, text.size) == 0) ||
            (is_number && parse_marked(positive, DECIMAL_POINT, &other) && other == number)) {
            return true;
        }
    }
    return false;
}

/* Under `positive: [4, 5]`, nobody means 4.5 to be negative. */
static bool is_overlooked(const struct job_data *data, const struct job_label *label,
                          struct bytes text, enum decimal_mark mark)
{
    float number;
    if (label->positive.count < 2 || data->ids == IDS_LITERAL ||
        !parse_marked(text, mark, &number)) {
        return false;
    }
    bool has_lower = false;
    bool has_higher = false;
    for (size_t i = 0; i < label->positive.count; i++) {
        float listed;
        if (parse_marked(text_bytes(label->positive.items[i]), DECIMAL_POINT, &listed)) {
            has_lower |= listed < number;
            has_higher |= listed > number;
        }
    }
    return has_lower && has_higher && !is_listed(&label->negative, text, mark);
}

static bool parse_class(const struct job_data *data, const struct job_label *label,
                        struct bytes text, enum decimal_mark mark, float *out)
{
    if (label->positive_from != NULL) {
        float lowest;
        if (!parse_marked(text, mark, out) ||
            !parse_marked(text_bytes(label->positive_from), DECIMAL_POINT, &lowest)) {
            return false;
        }
        *out = *out >= lowest ? 1 : 0;
        return true;
    }
    if (label->positive.count > 0) {
        *out = is_listed(&label->positive, text, mark) ? 1 : 0;
        bool is_name = is_word(text, label->name) && !parse_marked(text, mark, &(float){0});
        return *out == 1 ||
               !(value_is_missing(text) || is_name || is_overlooked(data, label, text, mark));
    }
    if (parse_marked(text, mark, out)) {
        return (*out >= 0 && *out <= 1) || *out == -1;
    }
    *out = is_word(text, "true") ? 1 : 0;
    return *out == 1 || is_word(text, "false");
}

static const char *advise_on_label(const struct job_label *label, struct bytes text,
                                   enum decimal_mark mark)
{
    if (value_is_missing(text)) {
        return "fill it in, remove the row, or set data.on_error to skip";
    }
    if (is_word(text, label->name)) {
        return "the line repeats the header, so remove it";
    }
    if (parse_marked(text, mark, &(float){0})) {
        return label->is_one_of_several
                   ? "give this label `task: regression`, `positive` or `positive_from` in "
                     "model.tasks"
                   : "list the positive labels in data.positive, set data.positive_from, set "
                     "model.task to regression, or name another column in data.label; for counts, "
                     "give a rate from 0 to 1 as the label, and the impressions as data.weight";
    }
    if (label_is_real(label) || label->positive_from != NULL) {
        return "check data.label";
    }
    return label->is_one_of_several
               ? "list this label's `positive` values in model.tasks, or leave the cell empty if "
                 "the label is unknown"
               : "list the positive labels in data.positive, or name another column in "
                 "data.label; if the row is a title or units, remove it";
}

/* Among classes that have names, "none" and "?" may well be two of them. */
static bool is_missing_label(const struct job_label *label, struct bytes text)
{
    return label->positive.count > 0 ? value_is_missing(text) : is_missing_number(text);
}

enum status value_label(const struct job_data *data, const struct job_label *label,
                        struct bytes text, enum decimal_mark mark, float *out, struct error *err)
{
    bool is_real = label_is_real(label);
    if (is_real ? parse_marked(text, mark, out) : parse_class(data, label, text, mark, out)) {
        return STATUS_OK;
    }
    if (label->is_one_of_several && is_missing_label(label, text)) {
        *out = NAN;
        return STATUS_OK;
    }
    if (is_overlooked(data, label, text, mark)) {
        const char *owner = label->is_one_of_several ? "" : "data.";
        return FAIL(err, STATUS_INVALID,
                    "the label is '%.*s', which lies between those in %spositive; give the "
                    "lowest positive label as %spositive_from in place of that list, or list "
                    "this one in %spositive or %snegative",
                    QUOTED(text), owner, owner, owner, owner);
    }
    const char *wanted = is_real || label->positive_from != NULL ? "a number"
                         : label->positive.count > 0             ? "a class"
                                                                 : "0 or 1";
    return FAIL(err, STATUS_INVALID, "the label is '%.*s', not %s; %s", QUOTED(text), wanted,
                advise_on_label(label, text, mark));
}

/* The next byte of a name that counts, in lower case; -1 at the end. */
static int next_letter(struct bytes name, size_t *at)
{
    while (*at < name.size) {
        int byte = ((const uint8_t *)name.data)[(*at)++];
        bool is_no_break_space =
            byte == 0xc2 && *at < name.size && ((const uint8_t *)name.data)[*at] == 0xa0;
        if (is_no_break_space) {
            ++*at;
        } else if (byte != ' ' && byte != '_' && byte != '-' && byte != '\n' && byte != '\r') {
            return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
        }
    }
    return -1;
}

bool value_names_match(struct bytes a, struct bytes b)
{
    size_t in_a = 0;
    size_t in_b = 0;
    for (;;) {
        int letter = next_letter(a, &in_a);
        if (letter != next_letter(b, &in_b)) {
            return false;
        }
        if (letter < 0) {
            return true;
        }
    }
}

static uint64_t hash_loosely(struct bytes name)
{
    uint64_t hash = 0;
    size_t at = 0;
    for (int letter; (letter = next_letter(name, &at)) >= 0;) {
        hash = hash_draw(hash, (uint64_t)letter);
    }
    return hash;
}

const struct name_rule value_loose_names = {hash_loosely, value_names_match};
