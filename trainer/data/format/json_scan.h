/* json_scan.h: finds the members of a JSON object in place, and builds no tree. Numbers stay the
 * text that they are, so that an id may have any size. Any thread. */
#pragma once

#include "common/base/memory.h"

enum {
    JSON_DEPTH_MAX = 64
};

enum json_shape {
    SHAPE_NULL,
    SHAPE_PLAIN,   /* A number, a boolean, or a string with no escapes, less its quotes. */
    SHAPE_ESCAPED, /* Any other string, with its quotes. */
    SHAPE_ARRAY,
    SHAPE_DEEP_ARRAY, /* It holds arrays or objects. */
    SHAPE_OBJECT
};

struct json_entry {
    struct bytes name; /* Valid during the visit. A nested object's member is `a.b`. */
    struct bytes value;
    enum json_shape shape;
};

typedef enum status (*json_visitor)(void *context, const struct json_entry *member,
                                    struct error *err);

/* Visits each member, to any depth but not inside arrays. `line` must be one object; anything else
 * is STATUS_INVALID. NaN and Infinity pass as numbers, since Python writes them. */
MUST_USE enum status json_scan(struct bytes line, json_visitor visit, void *context,
                               struct error *err);
/* Appends the text of a string of SHAPE_ESCAPED. */
MUST_USE enum status json_scan_unescape(struct bytes string, struct buffer *out, struct error *err);

/* ---- For a document of any shape, a part at a time. ---- */

struct json_cursor {
    const char *start, *at, *end;
    bool is_line; /* For messages: the text is one line of a file. */
};

/* It starts after any byte order mark. */
struct json_cursor json_cursor_of(struct bytes text);
/* Moves past `sign`, if that comes next. */
bool json_take(struct json_cursor *cursor, char sign);
/* STATUS_INVALID, saying what stands where `wanted` should. */
MUST_USE enum status json_fail_expected(const struct json_cursor *cursor, const char *wanted,
                                        struct error *err);
MUST_USE enum status json_expect_end(struct json_cursor *cursor, struct error *err);
/* Inside an array or an object that has had `count` items: moves to the next, or else past `closer`
 * with STATUS_END. */
MUST_USE enum status json_next_item(struct json_cursor *cursor, size_t count, char closer,
                                    struct error *err);
/* Moves past one value, and sets all of `out` but its name. An object's members are visited as by
 * json_scan, unless `visit` is NULL. */
MUST_USE enum status json_scan_value(struct json_cursor *cursor, json_visitor visit, void *context,
                                     struct json_entry *out, struct error *err);

/* A list of these ends with a NULL name. */
struct json_wanted {
    const char *name;
    struct json_entry *found;
};

/* A json_visitor, whose context is such a list. */
enum status json_keep_wanted(void *list, const struct json_entry *member, struct error *err);
/* Appends the text of a string, a number or a boolean. Anything else is STATUS_INVALID. */
MUST_USE enum status json_scan_text(struct json_entry entry, struct buffer *out, struct error *err);
