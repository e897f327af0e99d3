#include "trainer/data/format/json_cells.h"

#include "trainer/data/parse/named_columns.h"

const char *json_cells_flaw(enum json_shape shape)
{
    return shape == SHAPE_OBJECT       ? "is an object; name its members, as in `a.b`"
           : shape == SHAPE_DEEP_ARRAY ? "is a list of lists or objects; flatten it"
                                       : NULL;
}

static enum status check_encoding(const struct layout *layout, const struct cells *cells,
                                  struct error *err)
{
    if (value_check_utf8(buffer_bytes(&cells->cleaned), err) == STATUS_OK) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < cells->count; i++) {
        if (value_check_utf8(cells_at(cells, i), err) != STATUS_OK) {
            return FAIL_WRAP(err, STATUS_INVALID, "column '%.200s'", layout->named[i].name);
        }
    }
    return STATUS_OK;
}

enum status json_cells_make(const struct layout *layout, const struct json_entry *members,
                            struct cells *cells, struct error *err)
{
    cells_start_appending(cells, 0);
    for (size_t i = 0; i < layout->column_count; i++) {
        const struct json_entry *member = &members[i];
        if (json_cells_flaw(member->shape) != NULL) {
            return FAIL(err, STATUS_INVALID, "column '%.200s' %s", layout->named[i].name,
                        json_cells_flaw(member->shape));
        }
        if (member->shape == SHAPE_ARRAY && layout->named[i].refuses_lists) {
            return names_refuse_lists(&layout->named[i], err);
        }
        if (member->shape != SHAPE_ESCAPED) {
            cells_append(cells, member->value);
            continue;
        }
        struct buffer text = {0};
        enum status status = json_scan_unescape(member->value, &text, err);
        cells_append(cells, buffer_bytes(&text));
        buffer_fini(&text);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status, "column '%.200s'", layout->named[i].name);
        }
    }
    TRY(cells_end_appending(cells, err));
    return check_encoding(layout, cells, err);
}
