/* A block and the long row have one layout: the weights, then each kind of state as a plane of the
 * same size, then for Adam a count of steps. */
#include "trainer/run/workers/dense_row.h"

#include "common/client/embedded.h"

#include <stdlib.h>

static size_t plane_count(const struct table_spec *spec)
{
    return table_spec_floats(spec) / DENSE_BLOCK_FLOATS;
}

static bool has_count(const struct table_spec *spec)
{
    return table_spec_floats(spec) % DENSE_BLOCK_FLOATS != 0;
}

enum status dense_row_init(struct dense_row *row, const struct store *store, struct error *err)
{
    const struct parameters *parameters = store->parameters;
    const struct table_spec *spec = &parameters->schema.tables[parameters->sparse_tables];
    size_t blocks = MAX_OF(parameters->dense[0].blocks, parameters->dense[1].blocks);
    row->values = memory_aligned(plane_count(spec) * parameters->dense_floats + 1, sizeof(float));
    row->plane = memory_aligned(blocks, DENSE_BLOCK_FLOATS * sizeof(float));
    return row->values == NULL || row->plane == NULL ? FAIL_NO_MEMORY(err)
                                                     : transfer_init(&row->transfer, store, err);
}

void dense_row_fini(struct dense_row *row)
{
    free(row->values);
    free(row->plane);
    transfer_fini(&row->transfer);
}

static void copy_blocks(float *target, size_t target_stride, const float *source,
                        size_t source_stride, size_t blocks)
{
    for (size_t i = 0; i < blocks; i++) {
        memcpy(target + i * target_stride, source + i * source_stride,
               DENSE_BLOCK_FLOATS * sizeof(float));
    }
}

enum status dense_row_fetch(struct dense_row *row, struct error *err)
{
    const struct parameters *parameters = row->transfer.parameters;
    TRY(transfer_fetch(&row->transfer, NULL, true, READ_WHOLE, err));
    TRY(transfer_wait(&row->transfer, err));
    for (size_t t = parameters->sparse_tables; t < parameters->schema.count; t++) {
        const struct table_spec *spec = &parameters->schema.tables[t];
        const struct dense_layout *layout = &parameters->dense[t - parameters->sparse_tables];
        const float *blocks = row->transfer.rows[t].values;
        size_t width = table_spec_floats(spec);
        float *next = row->values;
        for (size_t i = 0; i < plane_count(spec); i++, next += parameters->dense_floats) {
            copy_blocks(row->plane, DENSE_BLOCK_FLOATS, blocks + i * DENSE_BLOCK_FLOATS, width,
                        layout->blocks);
            dense_from_blocks(layout, row->plane, next);
        }
        /* The blocks' counts differ only where a warm start has added a variable. */
        for (size_t i = 1; has_count(spec) && i <= layout->blocks; i++) {
            *next = MAX_OF(*next, blocks[i * width - 1]);
        }
    }
    return STATUS_OK;
}

static enum status cut_into_blocks(struct dense_row *row, struct error *err)
{
    const struct parameters *parameters = row->transfer.parameters;
    TRY(transfer_prepare(&row->transfer, NULL, true, READ_WHOLE, err));
    for (size_t t = parameters->sparse_tables; t < parameters->schema.count; t++) {
        const struct table_spec *spec = &parameters->schema.tables[t];
        const struct dense_layout *layout = &parameters->dense[t - parameters->sparse_tables];
        float *blocks = row->transfer.rows[t].values;
        size_t width = table_spec_floats(spec);
        const float *next = row->values;
        for (size_t i = 0; i < plane_count(spec); i++, next += parameters->dense_floats) {
            dense_to_blocks(layout, next, row->plane);
            copy_blocks(blocks + i * DENSE_BLOCK_FLOATS, width, row->plane, DENSE_BLOCK_FLOATS,
                        layout->blocks);
        }
        for (size_t i = 1; has_count(spec) && i <= layout->blocks; i++) {
            blocks[i * width - 1] = *next;
        }
    }
    return STATUS_OK;
}

enum status dense_row_send(struct dense_row *row, struct error *err)
{
    TRY(cut_into_blocks(row, err));
    transfer_send(&row->transfer, &(struct send_request){.kind = WRITE_WHOLE, .weight = 1});
    return transfer_wait(&row->transfer, err);
}

enum status dense_row_write(struct dense_row *row, uint64_t step, struct error *err)
{
    TRY(cut_into_blocks(row, err));
    return embedded_write_whole(row->transfer.call->link, row->transfer.rows, step, err);
}
