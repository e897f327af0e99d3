/* json_scan.h: finds the members of a JSON object in place, and builds no tree. Numbers stay the
 * text that they are, so that an id may have any size. Any thread. */
#pragma once

#include "common/base/memory.h"

enum json_shape {
    SHAPE_NULL,
    SHAPE_PLAIN,   /* A number, a boolean, or a string with no escapes, less its quotes. */
    SHAPE_ESCAPED, /* Any other string, with its quotes. */
    SHAPE_ARRAY,
    SHAPE_DEEP_ARRAY, /* It holds arrays or objects. */
    SHAPE_OBJECT
};

struct json_member {
    struct bytes name; /* Valid during the visit. A nested object's member is `a.b`. */
    struct bytes value;
    enum json_shape shape;
};

typedef enum status (*json_visitor)(void *context, const struct json_member *member,
                                    struct error *err);

/* Visits each member, to any depth but not inside arrays. `line` must be one object; anything else
 * is STATUS_INVALID. NaN and Infinity pass as numbers, since Python writes them. */
MUST_USE enum status json_scan(struct bytes line, json_visitor visit, void *context,
                               struct error *err);
/* Appends the text of a string of SHAPE_ESCAPED. */
MUST_USE enum status json_scan_unescape(struct bytes string, struct buffer *out, struct error *err);
