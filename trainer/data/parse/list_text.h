/* list_text.h: the items of a list that is written in one cell. One thread for each reader.
 *
 *   [1, 2]   ["a", "b"]   ['a', 'b']   [a, b]     JSON, Python, Spark and DuckDB
 *   [np.int64(1), np.str_('a')]                   Python, with NumPy's scalars
 *   [1 2]    ['a' 'b']                            NumPy
 *   {1,2}    (1, 2)                               PostgreSQL, and Python's sets and tuples
 *
 * A quoted item may hold anything, with JSON's and Python's backslash escapes. */
#pragma once

#include "common/base/memory.h"

struct list_reader {
    const char *at, *end;
    char split;     /* Ends an item, as a comma does. */
    bool by_spaces; /* So does white space. */
    bool is_cut;    /* Its writer left items out, which list_close reports. */
    struct buffer unescaped;
};

/* False, with nothing to close, unless `text` is a list in brackets. `split` is the field's; braces
 * and parentheses count as brackets only where it is a comma. */
bool list_open(struct list_reader *list, struct bytes text, char split);
/* For numbers, which may also stand with no brackets, between commas, semicolons, bars or spaces.
 */
void list_open_numbers(struct list_reader *list, struct bytes text);

/* False after the last. An item is valid until the next call; a null has no bytes. */
bool list_next(struct list_reader *list, struct bytes *item);
/* Returns `status`, unless memory ran out for an item, or the list is cut. */
MUST_USE enum status list_close(struct list_reader *list, enum status status, struct error *err);
