#include "trainer/run/workers/gpu_batch.h"

#include "common/table/weight_unit.h"
#include "trainer/run/workers/slice.h"

#include <stdlib.h>

struct dealt_slice {
    struct slice slice;
    size_t gpu;
    size_t index, first_row; /* In that GPU's step, if it has any weight. */
};

/* One GPU's distinct ids in one thread's part of one table. */
struct piece {
    _Alignas(CACHE_LINE_BYTES) struct tree_sum ids;
    size_t first;          /* Where they start among the GPU's. */
    struct buffer numbers; /* Of uint32_t: each one's among those of all GPUs. */
};

static const struct parameters *parameters_of(const struct gpu_batch *batch)
{
    return &batch->pool->setup->parameters;
}

static size_t width_of(const struct gpu_batch *batch, size_t table)
{
    return parameters_of(batch)->schema.tables[table].dim;
}

static struct tree_sum *sum_of(const struct gpu_batch *batch, size_t thread, size_t table)
{
    return &batch->sums[thread * parameters_of(batch)->sparse_tables + table];
}

static struct piece *piece_of(const struct gpu_batch *batch, size_t thread, size_t table,
                              size_t gpu)
{
    return &batch->pieces[(thread * parameters_of(batch)->sparse_tables + table) * batch->gpus +
                          gpu];
}

struct rows *gpu_batch_part(const struct gpu_batch *batch, size_t thread)
{
    return batch->parts + thread * parameters_of(batch)->stored.count;
}

/* The first slice of one of `count` threads or GPUs. Where there are few, the first get them. */
static struct dealt_slice *first_slice(const struct gpu_batch *batch, size_t index, size_t count)
{
    return batch->slices + (index * batch->pool->share.count + count - 1) / count;
}

#define FOR_SLICES(own, batch, index, count)                                                       \
    for (struct dealt_slice * (own) = first_slice(batch, index, count),                            \
                              *end = first_slice(batch, (index) + 1, count);                       \
         (own) < end; (own)++)

enum status gpu_batch_init(struct gpu_batch *batch, struct worker_pool *pool, size_t slot,
                           struct error *err)
{
    const struct parameters *parameters = &pool->setup->parameters;
    size_t gpus = program_places(pool->program);
    size_t sums = pool->threads * parameters->sparse_tables;
    *batch = (struct gpu_batch){
        .pool = pool,
        .gpus = gpus,
        .steps = memory_aligned(gpus, sizeof *batch->steps),
        .has_ended = pool->share.count == 0,
        .slices = memory_aligned(pool->share.count, sizeof *batch->slices),
        .pieces = memory_aligned(sums * gpus, sizeof *batch->pieces),
        .sums = memory_aligned(sums, sizeof *batch->sums),
        .fetches = memory_aligned(pool->threads, sizeof *batch->fetches),
        .parts = memory_aligned(pool->threads * parameters->stored.count, sizeof *batch->parts)};
    if (!batch->steps || !batch->slices || !batch->pieces || !batch->sums || !batch->fetches ||
        !batch->parts) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t gpu = 0; gpu < gpus; gpu++) {
        TRY(staged_step_init(&batch->steps[gpu], pool->program, gpu, slot, err));
        FOR_SLICES(own, batch, gpu, gpus)
        {
            own->gpu = gpu;
            own->slice.batch = batch_create(pool->setup->features, pool->share.slice_rows);
            if (own->slice.batch == NULL) {
                return FAIL_NO_MEMORY(err);
            }
        }
    }
    for (size_t thread = 0; thread < pool->threads; thread++) {
        TRY(transfer_init(&batch->fetches[thread], pool->store, err));
    }
    return STATUS_OK;
}

void gpu_batch_fini(struct gpu_batch *batch)
{
    if (batch->pool == NULL) {
        return;
    }
    size_t sums = batch->pool->threads * parameters_of(batch)->sparse_tables;
    for (size_t i = 0; batch->steps != NULL && i < batch->gpus; i++) {
        staged_step_fini(&batch->steps[i]);
    }
    for (size_t i = 0; batch->slices != NULL && i < batch->pool->share.count; i++) {
        slice_fini(&batch->slices[i].slice, parameters_of(batch));
    }
    for (size_t i = 0; batch->pieces != NULL && i < sums * batch->gpus; i++) {
        tree_sum_fini(&batch->pieces[i].ids);
        buffer_fini(&batch->pieces[i].numbers);
    }
    for (size_t i = 0; batch->sums != NULL && i < sums; i++) {
        tree_sum_fini(&batch->sums[i]);
    }
    for (size_t i = 0; batch->fetches != NULL && i < batch->pool->threads; i++) {
        transfer_fini(&batch->fetches[i]);
    }
    buffer_fini(&batch->ids);
    buffer_fini(&batch->values);
    free(batch->steps);
    free(batch->slices);
    free(batch->pieces);
    free(batch->sums);
    free(batch->fetches);
    free(batch->parts);
}

/* The data ends for all of a trainer's workers on the same turn. */
enum status gpu_batch_read(struct gpu_batch *batch, size_t thread, bool heeds_stop,
                           struct error *err)
{
    struct worker_pool *pool = batch->pool;
    struct division parts = {pool->threads, !pool->store->is_remote};
    FOR_SLICES(own, batch, thread, pool->threads)
    {
        size_t worker = (size_t)(own - batch->slices);
        if (heeds_stop && !feed_await(pool->feed, worker, &pool->group.should_stop)) {
            batch->is_cut = true;
            return STATUS_OK;
        }
        enum status status = feed_next(pool->feed, worker, own->slice.batch, err);
        if (status == STATUS_END) {
            batch->has_ended = true;
            continue;
        }
        TRY(status);
        TRY(slice_sort(&own->slice, parameters_of(batch), parts, err));
    }
    return STATUS_OK;
}

void gpu_batch_deal(struct gpu_batch *batch)
{
    bool is_empty = batch->has_ended || batch->is_cut;
    batch->position = is_empty ? 0 : batch->slices->slice.batch->position;
    batch->weight = 0;
    for (size_t gpu = 0; gpu < batch->gpus; gpu++) {
        struct staged_step *step = &batch->steps[gpu];
        size_t rows = step->count = 0;
        FOR_SLICES(own, batch, gpu, batch->gpus)
        {
            own->slice.weight = is_empty ? 0 : own->slice.weight;
            own->index = step->count;
            own->first_row = rows;
            if (own->slice.weight > 0) {
                step->slices[step->count++] = own->slice.batch;
                rows += own->slice.batch->rows;
                batch->weight += own->slice.weight;
            }
        }
    }
}

static enum status index_piece(const struct gpu_batch *batch, size_t thread, size_t table,
                               size_t gpu, struct error *err)
{
    struct tree_sum *ids = &piece_of(batch, thread, table, gpu)->ids;
    TRY(tree_sum_reset(ids, 0, ids->count, err));
    FOR_SLICES(own, batch, gpu, batch->gpus)
    {
        if (own->slice.weight > 0) {
            const struct slice_table *sorted = &own->slice.tables[table];
            struct rows part = slice_part(&own->slice, table, thread, 0);
            TRY(tree_sum_add(ids, 0, &part, sorted->numbers + sorted->starts[thread], err));
        }
    }
    return STATUS_OK;
}

enum status gpu_batch_index(struct gpu_batch *batch, size_t thread, struct error *err)
{
    for (size_t table = 0; table < parameters_of(batch)->sparse_tables; table++) {
        for (size_t gpu = 0; gpu < batch->gpus; gpu++) {
            TRY(index_piece(batch, thread, table, gpu, err));
        }
    }
    return STATUS_OK;
}

bool gpu_batch_lay_out(struct gpu_batch *batch, double unit)
{
    bool fits = true;
    for (size_t gpu = 0; gpu < batch->gpus; gpu++) {
        size_t distinct[TABLES_MAX];
        for (size_t table = 0; table < parameters_of(batch)->sparse_tables; table++) {
            distinct[table] = 0;
            for (size_t thread = 0; thread < batch->pool->threads; thread++) {
                struct piece *piece = piece_of(batch, thread, table, gpu);
                piece->first = distinct[table];
                distinct[table] += piece->ids.count;
            }
        }
        fits &= staged_step_lay_out(&batch->steps[gpu], distinct, unit);
    }
    return fits;
}

/* A copy lies where its slice has sorted it, so each thread writes runs of its own. */
static void link_copies(const struct gpu_batch *batch, size_t thread, size_t table, size_t gpu)
{
    const struct piece *piece = piece_of(batch, thread, table, gpu);
    struct staged_table staged = staged_step_table(&batch->steps[gpu], table);
    uint32_t *firsts = staged.first_copies + piece->first;
    _Static_assert(NO_COPY == UINT32_MAX, "all its bytes are alike");
    memset(firsts, UINT8_MAX, piece->ids.count * sizeof *firsts);
    uint32_t before = 0;
    FOR_SLICES(own, batch, gpu, batch->gpus)
    {
        if (own->slice.weight == 0) {
            continue;
        }
        const struct slice_table sorted = own->slice.tables[table];
        for (uint32_t i = sorted.starts[thread], last = sorted.starts[thread + 1]; i < last; i++) {
            uint32_t *first = &firsts[sorted.numbers[i]];
            staged.copies[before + i] = (struct id_copy){before + sorted.places[i], *first};
            *first = before + i;
        }
        before += (uint32_t)own->slice.batch->tables[table].count;
    }
}

/* Finds the part's distinct ids across the GPUs, and where their gradients will come down. */
static enum status join_pieces(const struct gpu_batch *batch, size_t thread, size_t table,
                               struct error *err)
{
    struct tree_sum *sum = sum_of(batch, thread, table);
    size_t width = width_of(batch, table);
    TRY(tree_sum_reset(sum, width, 0, err));
    for (size_t gpu = 0; gpu < batch->gpus; gpu++) {
        struct piece *piece = piece_of(batch, thread, table, gpu);
        if (piece->ids.count == 0) {
            continue;
        }
        if (!buffer_reserve(&piece->numbers, piece->ids.count * sizeof(uint32_t))) {
            return FAIL_NO_MEMORY(err);
        }
        link_copies(batch, thread, table, gpu);
        const float *gradients = staged_step_table(&batch->steps[gpu], table).gradients;
        struct rows rows = {tree_sum_ids(&piece->ids), (float *)gradients + piece->first * width,
                            piece->ids.count};
        TRY(tree_sum_add(sum, (uint32_t)gpu, &rows, (uint32_t *)piece->numbers.data, err));
    }
    return STATUS_OK;
}

enum status gpu_batch_pack(struct gpu_batch *batch, size_t thread, struct error *err)
{
    FOR_SLICES(own, batch, thread, batch->pool->threads)
    {
        if (own->slice.weight > 0) {
            TRY(staged_step_pack(&batch->steps[own->gpu], own->index, err));
        }
    }
    for (size_t table = 0; table < parameters_of(batch)->sparse_tables; table++) {
        TRY(join_pieces(batch, thread, table, err));
    }
    return STATUS_OK;
}

enum status gpu_batch_upload(struct gpu_batch *batch, struct error *err)
{
    for (size_t gpu = 0; gpu < batch->gpus; gpu++) {
        TRY(staged_step_upload(&batch->steps[gpu], err));
    }
    return STATUS_OK;
}

static void hand_out_rows(const struct gpu_batch *batch, size_t thread, size_t table, size_t gpu)
{
    const struct piece *piece = piece_of(batch, thread, table, gpu);
    if (piece->ids.count == 0) {
        return;
    }
    size_t width = width_of(batch, table);
    const uint32_t *numbers = (const uint32_t *)piece->numbers.data;
    const float *fetched = batch->fetches[thread].values[table];
    float *rows = staged_step_table(&batch->steps[gpu], table).rows + piece->first * width;
    for (size_t i = 0, count = piece->ids.count; i < count; i++) {
        copy_floats(rows + i * width, fetched + numbers[i] * width, width);
    }
}

enum status gpu_batch_fetch(struct gpu_batch *batch, size_t thread, float *dense, struct error *err)
{
    size_t tables = parameters_of(batch)->sparse_tables;
    struct transfer *fetch = &batch->fetches[thread];
    struct batch_table ids[TABLES_MAX];
    for (size_t table = 0; table < tables; table++) {
        const struct tree_sum *sum = sum_of(batch, thread, table);
        ids[table] = (struct batch_table){tree_sum_ids(sum), sum->count};
    }
    bool with_dense = dense != NULL && thread == 0;
    TRY(transfer_fetch(fetch, ids, with_dense, READ_TRAINING, err));
    TRY(transfer_wait(fetch, err));
    if (with_dense) {
        transfer_read_dense(fetch, dense);
    }
    for (size_t table = 0; table < tables; table++) {
        for (size_t gpu = 0; gpu < batch->gpus; gpu++) {
            hand_out_rows(batch, thread, table, gpu);
        }
    }
    return STATUS_OK;
}

enum status gpu_batch_place_gradients(struct gpu_batch *batch, struct rows *rows, struct error *err)
{
    size_t tables = parameters_of(batch)->sparse_tables;
    size_t ids = 1;
    size_t floats = 1;
    for (size_t i = 0; i < batch->pool->threads * tables; i++) {
        ids += batch->sums[i].count;
        floats += batch->sums[i].count * batch->sums[i].width;
    }
    if (!buffer_reserve(&batch->ids, ids * sizeof(uint64_t)) ||
        !buffer_reserve(&batch->values, floats * sizeof(float))) {
        return FAIL_NO_MEMORY(err);
    }
    struct rows next = {(const uint64_t *)batch->ids.data, (float *)batch->values.data, 0};
    for (size_t table = 0; table < tables; table++) {
        rows[table] = (struct rows){next.ids, next.values, 0};
        for (size_t thread = 0; thread < batch->pool->threads; thread++) {
            next.count = sum_of(batch, thread, table)->count;
            gpu_batch_part(batch, thread)[table] = next;
            rows[table].count += next.count;
            next.ids += next.count;
            next.values += next.count * width_of(batch, table);
        }
    }
    return STATUS_OK;
}

/* A GPU's loss is counted with its first slice. */
static void count_slice(const struct gpu_batch *batch, const struct dealt_slice *own,
                        const struct program_output *whole)
{
    struct program_output output = {0};
    if (own->slice.weight > 0) {
        output = own->index == 0 ? *whole : output;
        output.scores = whole->scores + own->first_row * whole->columns;
    }
    progress_add(batch->pool->progress, own->slice.batch, &output);
}

enum status gpu_batch_sum(struct gpu_batch *batch, size_t thread,
                          const struct program_output *outputs, double from_unit, double unit,
                          struct error *err)
{
    const struct parameters *parameters = parameters_of(batch);
    const struct rows *part = gpu_batch_part(batch, thread);
    for (size_t table = 0; table < parameters->sparse_tables; table++) {
        struct tree_sum *sum = sum_of(batch, thread, table);
        memcpy((uint64_t *)part[table].ids, tree_sum_ids(sum), sum->count * sizeof(uint64_t));
        tree_sum_write(sum, part[table].values);
        weight_unit_convert(part[table].values, sum->count * sum->width, from_unit, unit);
    }
    struct schema sparse = {parameters->schema.tables, parameters->sparse_tables};
    TRY(rows_check_sound(&sparse, WRITE_GRADIENT, part, err));
    FOR_SLICES(own, batch, thread, batch->pool->threads)
    {
        if (!batch->has_ended && own->slice.batch->rows > 0) {
            count_slice(batch, own, &outputs[own->gpu]);
        }
    }
    return STATUS_OK;
}
