#include "trainer/data/parse/folder_columns.h"

#include "trainer/data/parse/cells.h"
#include "trainer/data/parse/line.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

/* Undoes %XX. `out` has room for `text`. */
static struct bytes unescape(struct bytes text, char *out)
{
    const uint8_t *in = text.data;
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        bool is_escape =
            in[i] == '%' && i + 2 < text.size && isxdigit(in[i + 1]) && isxdigit(in[i + 2]);
        out[size++] =
            (char)(is_escape ? strtol((char[]){(char)in[i + 1], (char)in[i + 2], '\0'}, NULL, 16)
                             : in[i]);
        i += is_escape ? 2 : 0;
    }
    return (struct bytes){out, size};
}

bool folder_column_add(const char *path, struct bytes name, struct arena *arena,
                       struct buffer *cells)
{
    struct bytes rest = text_bytes(path);
    struct bytes folder;
    for (bool has_more = line_cut_last(rest, '/', &rest, &folder); has_more;) {
        struct bytes above;
        has_more = line_cut_last(rest, '/', &above, &folder);
        struct bytes key;
        struct bytes value;
        bool has_key = line_cut(has_more ? folder : rest, '=', &key, &value);
        rest = above;
        char plain_key[NAME_MAX];
        if (!has_key || key.size > sizeof plain_key ||
            !value_names_match(unescape(key, plain_key), name)) {
            continue;
        }
        char *text = arena_alloc(arena, name.size + 1 + value.size + CELLS_PADDING_BYTES);
        cells->failed |= text == NULL;
        if (text != NULL) {
            bool is_null = bytes_equal(value, text_bytes("__HIVE_DEFAULT_PARTITION__"));
            value.size = is_null ? 0 : value.size;
            struct folder_cell cell = {{memcpy(text, name.data, name.size), name.size},
                                       unescape(value, text + name.size + 1)};
            buffer_append(cells, &cell, sizeof cell);
        }
        return true;
    }
    return false;
}
