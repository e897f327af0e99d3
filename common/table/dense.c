#include "common/table/dense.h"

#include <string.h>

static enum status add_block(struct dense_layout *layout, uint64_t id, struct dense_block place,
                             struct error *err)
{
    buffer_append(&layout->ids, &id, sizeof id);
    buffer_append(&layout->places, &place, sizeof place);
    layout->blocks++;
    return layout->ids.failed || layout->places.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status dense_layout_add(struct dense_layout *layout, const char *name, size_t offset,
                             size_t floats, struct error *err)
{
    uint64_t id = hash_name(name);
    for (size_t at = 0; at < floats; at += DENSE_BLOCK_FLOATS) {
        struct dense_block place = {offset + at, MIN_OF(floats - at, DENSE_BLOCK_FLOATS)};
        TRY(add_block(layout, id++, place, err));
    }
    return STATUS_OK;
}

enum status dense_layout_select(const struct dense_layout *layout, size_t part,
                                struct division parts, struct dense_layout *selected,
                                struct error *err)
{
    const uint64_t *ids = (const uint64_t *)layout->ids.data;
    for (size_t i = 0; i < layout->blocks; i++) {
        if (part_of_id(ids[i], parts) == part) {
            TRY(add_block(selected, ids[i], dense_block_at(layout, i), err));
        }
    }
    return STATUS_OK;
}

void dense_layout_fini(struct dense_layout *layout)
{
    buffer_fini(&layout->ids);
    buffer_fini(&layout->places);
    layout->blocks = 0;
}

struct rows dense_rows(const struct dense_layout *layout, float *blocks)
{
    return (struct rows){(const uint64_t *)layout->ids.data, blocks, layout->blocks};
}

void dense_to_blocks(const struct dense_layout *layout, const float *flat, float *blocks)
{
    for (size_t i = 0; i < layout->blocks; i++, blocks += DENSE_BLOCK_FLOATS) {
        struct dense_block place = dense_block_at(layout, i);
        memcpy(blocks, flat + place.offset, place.floats * sizeof(float));
        memset(blocks + place.floats, 0, (DENSE_BLOCK_FLOATS - place.floats) * sizeof(float));
    }
}

void dense_from_blocks(const struct dense_layout *layout, const float *blocks, float *flat)
{
    for (size_t i = 0; i < layout->blocks; i++, blocks += DENSE_BLOCK_FLOATS) {
        struct dense_block place = dense_block_at(layout, i);
        memcpy(flat + place.offset, blocks, place.floats * sizeof(float));
    }
}

void dense_divide(const struct dense_layout *layout, float *flat, float divisor)
{
    for (size_t i = 0; i < layout->blocks; i++) {
        struct dense_block place = dense_block_at(layout, i);
        for (size_t at = place.offset; at < place.offset + place.floats; at++) {
            flat[at] /= divisor;
        }
    }
}
