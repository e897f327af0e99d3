/* cell_value.h: what the text of one cell or token means: a label, a weight, a number, an id, a
 * column's name. A failure is STATUS_INVALID, and does not say where the text was. Any thread. */
#pragma once

#include "common/base/name_index.h"
#include "trainer/job/labels.h"

#include <string.h>

/* For "%.*s" in a message. */
#define QUOTED(text) (int)MIN_OF((text).size, 48), (const char *)(text).data

static inline bool text_has(struct bytes text, char byte)
{
    return text.size > 0 && memchr(text.data, byte, text.size) != NULL;
}

extern const char *const value_missing_words[];
extern const size_t value_missing_word_count;

bool value_is_missing_word(struct bytes text);

/* Empty, or a word for it such as NA or null. Most cells are ruled out without a call. */
static inline bool value_is_missing(struct bytes text)
{
    if (text.size == 0 || text.size > 4) {
        return text.size == 0;
    }
    char first = *(const char *)text.data;
    return ((first | 0x20) == 'n' || first == '#' || first == '<' || first == '\\') &&
           value_is_missing_word(text);
}

/* `true` or `false`, in any letter case. */
bool value_is_boolean(struct bytes text);

enum decimal_mark {
    DECIMAL_POINT,
    DECIMAL_COMMA,
    DECIMAL_EITHER
};

/* A missing number is NAN, and a boolean is 0 or 1. */
MUST_USE enum status value_number(struct bytes text, enum decimal_mark mark, float *out,
                                  struct error *err);
MUST_USE enum status value_weight(struct bytes text, enum decimal_mark mark, float *out,
                                  struct error *err);
/* A cell with `count` numbers, as list_text.h reads them. Those that are missing are NAN. */
MUST_USE enum status value_vector(struct bytes text, size_t count, float *out, struct error *err);
/* Fails, naming data.encoding, unless `text` is UTF-8 or the job takes any bytes as they are. */
MUST_USE enum status value_check_encoding(const struct job_data *data, struct bytes text,
                                          struct error *err);
/* The same, whatever the job. */
MUST_USE enum status value_check_utf8(struct bytes text, struct error *err);
/* Decimal digits that fit 64 bits. A negative id stands for the same bits as in an int64_t. */
MUST_USE enum status value_id(struct bytes text, uint64_t *out, struct error *err);

/* A class is -1, or a rate from 0 to 1, as the file has it. Where a row may lack the label, a
 * missing one is NAN. */
MUST_USE enum status value_label(const struct job_data *data, const struct job_label *label,
                                 struct bytes text, enum decimal_mark mark, float *out,
                                 struct error *err);

/* Equal but for letter case, white space, '_' and '-'. */
bool value_names_match(struct bytes a, struct bytes b);
/* The same, for an index. */
extern const struct name_rule value_loose_names;
