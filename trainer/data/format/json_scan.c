#include "trainer/data/format/json_scan.h"

#include "trainer/data/parse/cell_value.h"

#include <jansson.h>

enum {
    NAME_BYTES_MAX = 4096
};

struct scanner {
    struct json_cursor text;
    json_visitor visit;
    void *context;
    struct error *err;
    char name[NAME_BYTES_MAX];
};

enum status json_scan_unescape(struct bytes string, struct buffer *out, struct error *err)
{
    json_error_t cause;
    json_t *text = json_loadb(string.data, string.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &cause);
    if (text == NULL) {
        return FAIL(err, STATUS_INVALID, "a string is not valid JSON: %s", cause.text);
    }
    buffer_append(out, json_string_value(text), json_string_length(text));
    json_decref(text);
    return out->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* The next byte that is no space, or 0 at the end. */
static inline char peek(struct json_cursor *cursor)
{
    for (; cursor->at < cursor->end; cursor->at++) {
        char byte = *cursor->at;
        if (byte > ' ' || (byte != ' ' && byte != '\t' && byte != '\r' && byte != '\n')) {
            return byte;
        }
    }
    return '\0';
}

static inline bool take(struct json_cursor *cursor, char sign)
{
    bool is_next = peek(cursor) == sign;
    cursor->at += is_next;
    return is_next;
}

bool json_take(struct json_cursor *cursor, char sign)
{
    return take(cursor, sign);
}

enum status json_fail_expected(const struct json_cursor *cursor, const char *wanted,
                               struct error *err)
{
    if (cursor->at == cursor->end && cursor->is_line) {
        return FAIL(err, STATUS_INVALID,
                    "the line ends where its JSON needs %s; write each object whole on one line, "
                    "as `jq -c .` does",
                    wanted);
    }
    if (cursor->at == cursor->end) {
        return FAIL(err, STATUS_INVALID, "the JSON ends where it needs %s", wanted);
    }
    struct bytes rest = {cursor->at, (size_t)(cursor->end - cursor->at)};
    return FAIL(err, STATUS_INVALID, "at byte %td the JSON needs %s, but has '%.*s'",
                cursor->at - cursor->start + 1, wanted, QUOTED(rest));
}

static enum status fail_expected(const struct scanner *scanner, const char *wanted)
{
    return json_fail_expected(&scanner->text, wanted, scanner->err);
}

/* Moves toward the next quote or backslash, eight bytes at a time. */
static inline const char *skip_plain_words(const char *at, const char *end)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    for (uint64_t word; end - at >= (ptrdiff_t)sizeof word; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        uint64_t quotes = word ^ ones * '"';
        uint64_t backslashes = word ^ ones * '\\';
        /* The lowest mark is on the first byte that is 0 in either. */
        uint64_t marks =
            (((quotes - ones) & ~quotes) | ((backslashes - ones) & ~backslashes)) & ones * 0x80;
        if (marks != 0) {
            return at + __builtin_ctzll(marks) / 8;
        }
    }
    return at;
}

/* After the opening quote. */
static inline enum status scan_string(struct scanner *scanner, struct json_entry *out)
{
    const char *start = scanner->text.at;
    const char *at = start;
    bool is_escaped = false;
    const char *end = scanner->text.end;
    for (at = skip_plain_words(at, end); at < end && *at != '"'; at++) {
        if (*at == '\\' && at + 1 < end) {
            is_escaped = true;
            at++;
        }
    }
    scanner->text.at = at;
    if (at == end) {
        return fail_expected(scanner, "a closing quote");
    }
    scanner->text.at++;
    out->shape = is_escaped ? SHAPE_ESCAPED : SHAPE_PLAIN;
    out->value = (struct bytes){start - is_escaped, (size_t)(at + is_escaped - start) + is_escaped};
    return STATUS_OK;
}

static bool skip_digits(const char **at, const char *end)
{
    const char *start = *at;
    while (*at < end && **at >= '0' && **at <= '9') {
        ++*at;
    }
    return *at > start;
}

/* Where the number at `at` ends; NULL if there is none. */
static const char *find_number_end(const char *at, const char *end)
{
    at += at < end && *at == '-';
    bool is_sound = skip_digits(&at, end);
    if (is_sound && at < end && *at == '.') {
        at++;
        is_sound = skip_digits(&at, end);
    }
    if (is_sound && at < end && (*at == 'e' || *at == 'E')) {
        at++;
        at += at < end && (*at == '+' || *at == '-');
        is_sound = skip_digits(&at, end);
    }
    return is_sound ? at : NULL;
}

static enum status scan_bare(struct scanner *scanner, struct json_entry *out)
{
    static const char *const words[] = {"null", "true", "false", "NaN", "Infinity", "-Infinity"};
    const char *start = scanner->text.at;
    const char *end = find_number_end(start, scanner->text.end);
    out->shape = SHAPE_PLAIN;
    for (size_t i = 0; end == NULL && i < COUNT_OF(words); i++) {
        size_t size = strlen(words[i]);
        if (size <= (size_t)(scanner->text.end - start) && memcmp(start, words[i], size) == 0) {
            end = start + size;
            out->shape = i == 0 ? SHAPE_NULL : SHAPE_PLAIN;
        }
    }
    if (end == NULL) {
        return fail_expected(scanner, "a value");
    }
    scanner->text.at = end;
    out->value = (struct bytes){start, out->shape == SHAPE_NULL ? 0 : (size_t)(end - start)};
    return STATUS_OK;
}

/* Puts the next key into `name`, from `prefix` on, unless it can stay where it is. */
static enum status scan_key(struct scanner *scanner, size_t prefix, struct bytes *name)
{
    struct json_entry key = {0};
    if (!take(&scanner->text, '"')) {
        return fail_expected(scanner, "a key in double quotes");
    }
    TRY(scan_string(scanner, &key));
    if (prefix == 0 && key.shape == SHAPE_PLAIN && key.value.size < sizeof scanner->name &&
        take(&scanner->text, ':')) {
        *name = key.value;
        if (peek(&scanner->text) == '{') {
            memcpy(scanner->name, key.value.data, key.value.size);
        }
        return STATUS_OK;
    }
    struct buffer plain = {0};
    enum status status = STATUS_OK;
    if (key.shape == SHAPE_ESCAPED) {
        status = json_scan_unescape(key.value, &plain, scanner->err);
        key.value = buffer_bytes(&plain);
    }
    if (status == STATUS_OK && prefix + key.value.size >= sizeof scanner->name) {
        status = FAIL(scanner->err, STATUS_INVALID, "a key is longer than the limit of %d bytes",
                      NAME_BYTES_MAX);
    }
    if (status == STATUS_OK) {
        memcpy(scanner->name + prefix, key.value.data, key.value.size);
        *name = (struct bytes){scanner->name, prefix + key.value.size};
    }
    if (key.shape == SHAPE_ESCAPED) {
        buffer_fini(&plain);
    }
    return status != STATUS_OK || take(&scanner->text, ':') ? status
                                                            : fail_expected(scanner, "':'");
}

/* Where a value lies. */
struct nest {
    size_t depth;
    size_t prefix; /* The bytes of `name` that the keys of an object here come after. */
    bool is_in_array;
};

static enum status scan_container(struct scanner *scanner, struct nest nest,
                                  struct json_entry *out);

/* NOLINTNEXTLINE(misc-no-recursion): JSON_DEPTH_MAX bounds the depth. */
__attribute__((always_inline)) static inline enum status
scan_value(struct scanner *scanner, struct nest nest, struct json_entry *out)
{
    char first = peek(&scanner->text);
    if (first == '"') {
        scanner->text.at++;
        return scan_string(scanner, out);
    }
    return first == '[' || first == '{' ? scan_container(scanner, nest, out)
                                        : scan_bare(scanner, out);
}

/* Each of these two starts after its opening bracket. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static enum status scan_object(struct scanner *scanner, struct nest nest)
{
    if (take(&scanner->text, '}')) {
        return STATUS_OK;
    }
    do {
        struct json_entry member = {0};
        TRY(scan_key(scanner, nest.prefix, &member.name));
        scanner->name[member.name.size] = '.';
        TRY(scan_value(scanner,
                       (struct nest){nest.depth + 1, member.name.size + 1, nest.is_in_array},
                       &member));
        if (!nest.is_in_array && scanner->visit != NULL) {
            TRY(scanner->visit(scanner->context, &member, scanner->err));
        }
    } while (take(&scanner->text, ','));
    return take(&scanner->text, '}') ? STATUS_OK : fail_expected(scanner, "',' or '}'");
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static enum status scan_array(struct scanner *scanner, struct nest nest, enum json_shape *shape)
{
    *shape = SHAPE_ARRAY;
    if (take(&scanner->text, ']')) {
        return STATUS_OK;
    }
    do {
        struct json_entry item;
        TRY(scan_value(scanner, (struct nest){nest.depth + 1, nest.prefix, true}, &item));
        *shape = item.shape >= SHAPE_ARRAY ? SHAPE_DEEP_ARRAY : *shape;
    } while (take(&scanner->text, ','));
    return take(&scanner->text, ']') ? STATUS_OK : fail_expected(scanner, "',' or ']'");
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static enum status scan_container(struct scanner *scanner, struct nest nest, struct json_entry *out)
{
    const char *start = scanner->text.at++;
    if (nest.depth > JSON_DEPTH_MAX) {
        return FAIL(scanner->err, STATUS_INVALID, "the JSON is nested over %d deep",
                    JSON_DEPTH_MAX);
    }
    out->shape = SHAPE_OBJECT;
    enum status status =
        *start == '[' ? scan_array(scanner, nest, &out->shape) : scan_object(scanner, nest);
    out->value = (struct bytes){start, (size_t)(scanner->text.at - start)};
    return status;
}

struct json_cursor json_cursor_of(struct bytes text)
{
    const char *start = text.data;
    size_t mark_bytes = text.size >= 3 && memcmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return (struct json_cursor){start, start + mark_bytes, start + text.size, false};
}

enum status json_expect_end(struct json_cursor *cursor, struct error *err)
{
    peek(cursor);
    return cursor->at == cursor->end ? STATUS_OK : json_fail_expected(cursor, "to end", err);
}

enum status json_next_item(struct json_cursor *cursor, size_t count, char closer, struct error *err)
{
    if (take(cursor, closer)) {
        return STATUS_END;
    }
    if (count > 0 && !take(cursor, ',')) {
        return json_fail_expected(cursor, closer == ']' ? "',' or ']'" : "',' or '}'", err);
    }
    return STATUS_OK;
}

enum status json_scan_value(struct json_cursor *cursor, json_visitor visit, void *context,
                            struct json_entry *out, struct error *err)
{
    struct scanner scanner; /* `name` is too large to clear for each row. */
    scanner.text = *cursor;
    scanner.visit = visit;
    scanner.context = context;
    scanner.err = err;
    enum status status = scan_value(&scanner, (struct nest){0}, out);
    cursor->at = scanner.text.at;
    return status;
}

enum status json_scan(struct bytes line, json_visitor visit, void *context, struct error *err)
{
    /* Files that were joined by `cat` each bring their byte order mark. */
    struct json_cursor cursor = json_cursor_of(line);
    cursor.is_line = true;
    if (peek(&cursor) == '[') {
        return FAIL(err, STATUS_INVALID,
                    "this is a JSON array; write one object on each line, as `jq -c '.[]'` does");
    }
    if (peek(&cursor) != '{') {
        return json_fail_expected(&cursor, "an object", err);
    }
    TRY(json_scan_value(&cursor, visit, context, &(struct json_entry){0}, err));
    return json_expect_end(&cursor, err);
}

enum status json_keep_wanted(void *list, const struct json_entry *member, struct error *err)
{
    (void)err;
    for (const struct json_wanted *wanted = list; wanted->name != NULL; wanted++) {
        if (bytes_equal(member->name, text_bytes(wanted->name))) {
            *wanted->found = *member;
        }
    }
    return STATUS_OK;
}

enum status json_scan_text(struct json_entry entry, struct buffer *out, struct error *err)
{
    if (entry.shape == SHAPE_ESCAPED) {
        return json_scan_unescape(entry.value, out, err);
    }
    if (entry.shape != SHAPE_PLAIN) {
        return FAIL(err, STATUS_INVALID, "it must be a string");
    }
    buffer_append(out, entry.value.data, entry.value.size);
    return out->failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}
