#include "trainer/data/parse/packed_row.h"

void packed_row_end(struct buffer *row, uint32_t *starts, size_t count)
{
    starts[count++] = (uint32_t)row->size;
    if (row->size + count * sizeof(uint16_t) > UINT16_MAX) {
        buffer_append(row, starts, count * sizeof(uint32_t));
        return;
    }
    uint8_t *table = buffer_extend(row, count * sizeof(uint16_t));
    for (size_t i = 0; table != NULL && i < count; i++) {
        memcpy(table + i * sizeof(uint16_t), &(uint16_t){(uint16_t)starts[i]}, sizeof(uint16_t));
    }
}

enum status packed_row_split(const struct layout *layout, struct bytes row, struct cells *cells,
                             struct error *err)
{
    size_t count = layout->column_count + 1;
    if (!buffer_reserve(&cells->start_storage, count * sizeof(uint32_t))) {
        return FAIL_NO_MEMORY(err);
    }
    uint32_t *starts = (uint32_t *)(void *)cells->start_storage.data;
    const uint8_t *end = (const uint8_t *)row.data + row.size;
    if (row.size > UINT16_MAX) {
        memcpy(starts, end - count * sizeof(uint32_t), count * sizeof(uint32_t));
    }
    for (size_t i = 0; row.size <= UINT16_MAX && i < count; i++) {
        uint16_t start;
        memcpy(&start, end - (count - i) * sizeof start, sizeof start);
        starts[i] = start;
    }
    cells->count = layout->column_count;
    cells->text = row.data;
    cells->starts = starts;
    return STATUS_OK;
}
