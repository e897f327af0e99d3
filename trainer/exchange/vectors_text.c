#include "trainer/exchange/vectors_text.h"

#include "common/base/text.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/number.h"
#include "trainer/exchange/export_format.h"

#include <stdio.h>

enum {
    BINARY_LINES_MAX = 8
};

struct reading {
    struct vectors *vectors;
    uint64_t lines, rows;
    struct cells cells;
    struct buffer padded, numbers;
    bool has_header;
    uint64_t promised_rows; /* By word2vec's header. */
    bool is_export, is_in_table, has_table, has_ended;
    size_t linear; /* The export's table has so many linear weights. */
};

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

/* Takes the last run of bytes between spaces or tabs from `rest`, and leaves what is before it. */
static struct bytes take_last_token(struct bytes *rest)
{
    const char *text = rest->data;
    size_t end = rest->size;
    while (end > 0 && is_blank(text[end - 1])) {
        end--;
    }
    for (rest->size = end; rest->size > 0 && !is_blank(text[rest->size - 1]);) {
        rest->size--;
    }
    return (struct bytes){text + rest->size, end - rest->size};
}

static struct bytes trim(struct bytes text)
{
    const char *start = text.data;
    const char *end = start + text.size;
    while (start < end && is_blank(*start)) {
        start++;
    }
    while (start < end && is_blank(end[-1])) {
        end--;
    }
    return (struct bytes){start, (size_t)(end - start)};
}

/* With tabs a line is TSV, so its cells may be quoted, and the first is the value. */
static enum status cut_at_tabs(struct reading *reading, struct bytes line, struct bytes *value,
                               struct bytes *numbers, struct error *err)
{
    static const char padding[CELLS_PADDING_BYTES];
    buffer_clear(&reading->padded);
    buffer_append(&reading->padded, line.data, line.size);
    buffer_append(&reading->padded, padding, sizeof padding);
    if (reading->padded.failed) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(cells_split(&reading->cells, (const char *)reading->padded.data, line.size, '\t', err));
    buffer_clear(&reading->numbers);
    for (size_t i = 1; i < reading->cells.count; i++) {
        struct bytes cell = cells_at(&reading->cells, i);
        buffer_append(&reading->numbers, cell.data, cell.size);
        buffer_append(&reading->numbers, " ", 1);
    }
    *value = cells_at(&reading->cells, 0);
    *numbers = buffer_bytes(&reading->numbers);
    return reading->numbers.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* The value may hold spaces too, as some of GloVe's do. It ends before the last run of numbers, so
 * a wrong dim is never taken for a longer value. */
static struct bytes cut_at_spaces(struct bytes line, size_t dim, struct bytes *numbers)
{
    struct bytes value = line;
    for (size_t count = 0;; count++) {
        struct bytes rest = value;
        struct bytes token = take_last_token(&rest);
        float number;
        if (trim(rest).size == 0 ||
            (count >= dim && !number_parse(token.data, token.size, &number))) {
            break;
        }
        value = rest;
    }
    *numbers = (struct bytes){(const char *)line.data + value.size, line.size - value.size};
    return trim(value);
}

/* Fills row[dim + extra]. */
static enum status read_numbers(const struct vectors *vectors, struct bytes text, size_t extra,
                                struct error *err)
{
    size_t count = 0;
    for (struct bytes token; line_next_token(&text, &token); count++) {
        float number;
        if (!number_parse(token.data, token.size, &number)) {
            return FAIL(err, STATUS_INVALID, "'%.*s' is not a finite number such as -0.25",
                        QUOTED(token));
        }
        if (count < vectors->dim + vectors_linear_taken(vectors, extra)) {
            vectors->row[count] = number;
        }
    }
    if (count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "a line needs a value and its numbers, with spaces or tabs between them");
    }
    return vectors_check_dim(vectors, count - MIN_OF(extra, count), err);
}

static bool take_integer(struct bytes *rest, uint64_t *value)
{
    struct bytes token;
    struct error ignored;
    return line_next_token(rest, &token) && value_id(token, value, &ignored) == STATUS_OK;
}

static enum status read_value_line(struct reading *reading, struct bytes line, struct error *err)
{
    const struct vectors *vectors = reading->vectors;
    struct bytes rest = line;
    uint64_t dim;
    if (reading->lines == 1 && take_integer(&rest, &reading->promised_rows) &&
        take_integer(&rest, &dim) && trim(rest).size == 0) {
        reading->has_header = true;
        return vectors_check_dim(vectors, dim, err);
    }
    struct bytes numbers;
    struct bytes value;
    if (text_has(trim(line), '\t')) {
        TRY(cut_at_tabs(reading, line, &value, &numbers, err));
    } else {
        value = cut_at_spaces(line, vectors->dim, &numbers);
    }
    uint64_t id;
    TRY(read_numbers(vectors, numbers, 0, err));
    TRY(vectors_id(vectors, value, &id, err));
    reading->rows++;
    return vectors_emit(vectors, id, err);
}

static enum status start_table(struct reading *reading, struct bytes rest, struct error *err)
{
    uint64_t dim;
    uint64_t linear;
    if (!take_integer(&rest, &dim) || !take_integer(&rest, &linear) || linear > JOB_LABELS_MAX) {
        return FAIL(err, STATUS_INVALID, "expected '" EXPORT_TABLE_LINE " DIM LINEAR NAME'");
    }
    if (!bytes_equal(trim(rest), text_bytes(vectors_table_name(reading->vectors)))) {
        return STATUS_OK;
    }
    reading->has_table = reading->is_in_table = true;
    reading->linear = linear;
    return vectors_check_dim(reading->vectors, dim, err);
}

static enum status read_export_line(struct reading *reading, struct bytes word, struct bytes rest,
                                    struct error *err)
{
    if (*(const char *)word.data == '#') {
        reading->is_in_table = false;
        reading->has_ended = bytes_equal(word, text_bytes(EXPORT_LAST_LINE));
        return bytes_equal(word, text_bytes(EXPORT_TABLE_LINE)) ? start_table(reading, rest, err)
                                                                : STATUS_OK;
    }
    if (!reading->is_in_table) {
        return STATUS_OK;
    }
    uint64_t id;
    TRY(value_id(word, &id, err));
    TRY(read_numbers(reading->vectors, rest, reading->linear, err));
    return vectors_emit(reading->vectors, id, err);
}

/* STATUS_END if no more is needed. */
static enum status read_line(struct reading *reading, struct bytes line, struct error *err)
{
    struct bytes rest = line;
    struct bytes word;
    if (!line_next_token(&rest, &word)) {
        return STATUS_OK;
    }
    if (++reading->lines == 1 && bytes_equal(word, text_bytes(EXPORT_FIRST_LINE))) {
        struct bytes version = {"", 0};
        line_next_token(&rest, &version);
        TRY(vectors_check_export(reading->vectors, version, rest, err));
        reading->is_export = true;
        reading->has_table = reading->has_ended = reading->vectors->skips_export;
        return reading->vectors->skips_export ? STATUS_END : STATUS_OK;
    }
    return reading->is_export ? read_export_line(reading, word, rest, err)
                              : read_value_line(reading, line, err);
}

static enum status check_whole(const struct reading *reading, const char *path, struct error *err)
{
    if (reading->is_export && !reading->has_ended) {
        return FAIL(err, STATUS_INVALID, "%s is cut short: it does not end with " EXPORT_LAST_LINE,
                    path);
    }
    if (reading->is_export && !reading->has_table) {
        return FAIL(err, STATUS_INVALID, "%s has no table '%s'", path,
                    vectors_table_name(reading->vectors));
    }
    if (reading->has_header && reading->rows != reading->promised_rows) {
        return FAIL(err, STATUS_INVALID,
                    "%s:1: the header promises %" PRIu64 " values, but the file has %" PRIu64, path,
                    reading->promised_rows, reading->rows);
    }
    return reading->is_export || reading->rows > 0
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID, "%s holds no embeddings", path);
}

/* Whether this line or one of the next few is no text. Raw floats may hold line breaks. */
static bool is_binary(struct records *records, struct record record)
{
    struct error ignored;
    for (size_t lines = 0; lines < BINARY_LINES_MAX; lines++) {
        for (size_t i = 0; i < record.size; i++) {
            if ((uint8_t)record.text[i] < ' ' && record.text[i] != '\t') {
                return true;
            }
        }
        /* A value may be in any encoding, but a number may not. */
        struct bytes token = take_last_token(&(struct bytes){record.text, record.size});
        char number[64];
        snprintf(number, sizeof number, "%.*s", (int)token.size, (const char *)token.data);
        for (int at = 0, length; number[at] != '\0'; at += length) {
            if ((length = text_utf8_length(number + at)) == 0) {
                return true;
            }
        }
        if (records_next(records, &record, &ignored) != STATUS_OK) {
            break;
        }
    }
    return false;
}

enum status vectors_read_text(struct vectors *vectors, struct error *err)
{
    const char *path = vectors->source->file;
    struct reading reading = {.vectors = vectors};
    struct records records = {0};
    struct record record;
    enum status status = vectors_open_lines(vectors, path, &records, err);
    while (status == STATUS_OK && (status = records_next(&records, &record, err)) == STATUS_OK) {
        status = read_line(&reading, (struct bytes){record.text, record.size}, err);
        if (status == STATUS_INVALID && reading.has_header && reading.lines == 2 &&
            is_binary(&records, record)) {
            error_set(err,
                      "%s is in word2vec's binary format; save it as text, for example with "
                      "gensim's save_word2vec_format(path, binary=False)",
                      path);
        } else if (status == STATUS_INVALID) {
            error_prefix(err, "%s:%" PRIu64, path, record.line);
        }
    }
    records_fini(&records);
    cells_fini(&reading.cells);
    buffer_fini(&reading.padded);
    buffer_fini(&reading.numbers);
    return status == STATUS_END ? check_whole(&reading, path, err) : status;
}
