#include "trainer/exchange/row_arrays.h"

enum {
    WRITE_BYTES = 64 << 10
};

struct splitting {
    struct row_array *arrays;
    size_t count;
    struct buffer bytes;
};

static enum status split_block(void *context, const struct row_block *block, struct error *err)
{
    struct splitting *splitting = context;
    for (size_t p = 0; p < splitting->count; p++) {
        struct row_array *array = &splitting->arrays[p];
        for (size_t i = 0; array->size > 0 && i < block->count; i++) {
            buffer_append(&splitting->bytes, (const uint8_t *)row_block_at(block, i) + array->start,
                          array->size);
            if (splitting->bytes.size >= WRITE_BYTES) {
                TRY(atomic_file_flush(array->output, &array->offset, &splitting->bytes, err));
            }
        }
        TRY(atomic_file_flush(array->output, &array->offset, &splitting->bytes, err));
    }
    return STATUS_OK;
}

enum status row_arrays_write(struct model_reader *reader, size_t table, struct row_array *arrays,
                             size_t count, struct error *err)
{
    struct splitting splitting = {arrays, count, {0}};
    enum status status = model_reader_visit_table(reader, table, split_block, &splitting, err);
    buffer_fini(&splitting.bytes);
    return status;
}
