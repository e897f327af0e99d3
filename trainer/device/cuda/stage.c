#include "trainer/device/cuda/stage.h"

#include <string.h>

enum {
    WORD_BYTES = 4
};

/* Hands out consecutive parts of a block. With no `start`, it only measures. */
struct packer {
    char *start;
    size_t words;
};

/* Returns the word at which the copy starts; 0 if there is nothing to copy. */
static size_t pack(struct packer *packer, const void *data, size_t words)
{
    if (data == NULL || words == 0) {
        return 0;
    }
    size_t at = packer->words;
    if (packer->start != NULL) {
        memcpy(packer->start + at * WORD_BYTES, data, words * WORD_BYTES);
    }
    packer->words += words;
    return at;
}

static const float *pack_floats(struct gpu *gpu, struct packer *packer, const float *data,
                                size_t count)
{
    size_t at = pack(packer, data, count);
    return at == 0 || packer->start == NULL ? NULL : (const float *)gpu->batch.device + at;
}

static size_t staged_fields(const struct features *features)
{
    return features->field_count + (features->item_field != NULL);
}

/* The layout: the fields' descriptions, the tables' rows, the fields' entries, the rows' floats. */
static size_t pack_batch(struct gpu *gpu, char *start)
{
    const struct features *features = gpu->layout.features;
    const struct batch *batch = gpu->input.batch;
    /* One word more, so that no array starts at 0. */
    struct packer packer = {start,
                            staged_fields(features) * sizeof(struct gpu_field) / WORD_BYTES + 1};
    size_t rows_at = packer.words;
    for (size_t table = 0; table < features->table_count; table++) {
        size_t floats = batch->tables[table].count * gpu->layout.table_widths[table];
        pack(&packer, floats == 0 ? NULL : gpu->input.rows[table], floats);
    }
    gpu->step.table_rows = start == NULL ? NULL : (const float *)gpu->batch.device + rows_at;
    size_t column = 0;
    for (size_t i = 0; i < staged_fields(features); i++) {
        const struct batch_field *field = &batch->fields[i];
        size_t table = features->fields[i].table;
        size_t entries = batch_first_entry(field, batch->rows);
        /* A table's rows lie among the rows where its gradients lie among the gradients. */
        size_t table_at =
            (size_t)(gpu->table_gradients[table] - (const float *)gpu->row_gradients.host);
        struct gpu_field staged = {.rows = rows_at + table_at,
                                   .width = gpu->layout.table_widths[table],
                                   .dim = features->tables[table].dim,
                                   .column = column};
        staged.offsets = pack(&packer, field->offsets, batch->rows + 1);
        staged.slots = pack(&packer, field->slots, entries);
        staged.values = pack(&packer, field->values, entries);
        if (start != NULL) {
            ((struct gpu_field *)start)[i] = staged;
        }
        column += staged.dim;
    }
    gpu->step.columns =
        pack_floats(gpu, &packer, batch->dense, batch->rows * features_dense_width(features));
    if (gpu->input.training) {
        gpu->step.labels =
            pack_floats(gpu, &packer, batch->labels, batch->rows * features->label_count);
        gpu->step.weights = pack_floats(gpu, &packer, batch->weights, batch->rows);
    }
    return packer.words;
}

static void measure(struct gpu *gpu)
{
    const struct features *features = gpu->layout.features;
    const struct batch *batch = gpu->input.batch;
    gpu->step.weight = gpu->input.training ? batch_weight(batch) : 0;
    for (size_t table = 0; table < features->table_count; table++) {
        gpu->first_ids[table] = gpu->step.id_count;
        gpu->step.id_count += batch->tables[table].count;
        gpu->step.dim_max = MAX_OF(gpu->step.dim_max, features->tables[table].dim);
        gpu->step.width_max = MAX_OF(gpu->step.width_max, gpu->layout.table_widths[table]);
        gpu->step.row_floats += batch->tables[table].count * gpu->layout.table_widths[table];
    }
    gpu->use_count = 0;
    for (size_t i = 0; i < staged_fields(features); i++) {
        gpu->use_count += batch_first_entry(&batch->fields[i], batch->rows) -
                          batch_first_entry(&batch->fields[i], 0);
    }
    if (gpu->use_count > UINT32_MAX && gpu->status == STATUS_OK) {
        gpu->status =
            FAIL(&gpu->error, STATUS_INVALID,
                 "a batch has %zu sparse values, too many for a GPU; lower train.batch_size",
                 gpu->use_count);
    }
}

/* The index is the ids, the uses and then the runs, whose count is known last. */
static size_t index_bytes(const struct gpu *gpu, size_t runs)
{
    return gpu->step.id_count * sizeof(struct gpu_id) + gpu->use_count * sizeof(struct gpu_use) +
           runs * sizeof(struct gpu_run);
}

void stage_batch(struct gpu *gpu)
{
    measure(gpu);
    block_reserve(gpu, &gpu->scope, gpu->input.scope_floats, sizeof(float), false);
    block_reserve(gpu, &gpu->scratch, gpu->input.rows_max, gpu->layout.columns_max * sizeof(float),
                  false);
    block_reserve(gpu, &gpu->row_gradients, gpu->step.row_floats, sizeof(float), true);
    if (gpu->input.training) {
        size_t runs_max = gpu->step.id_count + gpu->use_count / RUN_LENGTH;
        block_reserve(gpu, &gpu->index, index_bytes(gpu, runs_max), 1, true);
        block_reserve(gpu, &gpu->scratch, runs_max,
                      MAX_OF(gpu->step.dim_max, MAX_OF(gpu->step.width_max, 1)) * sizeof(float),
                      false);
    }
    if (gpu->status != STATUS_OK) {
        return;
    }
    const float *next = (const float *)gpu->row_gradients.host;
    for (size_t table = 0; table < gpu->layout.features->table_count; table++) {
        gpu->table_gradients[table] = next;
        next += gpu->input.batch->tables[table].count * gpu->layout.table_widths[table];
    }
    block_reserve(gpu, &gpu->batch, pack_batch(gpu, NULL), WORD_BYTES, true);
    if (gpu->status == STATUS_OK) {
        block_upload(gpu, &gpu->batch, 0, pack_batch(gpu, gpu->batch.host) * WORD_BYTES,
                     gpu->upload);
    }
}

/* Visits the entries by field and then by row, which fixes the order of each id's sum. An id's
 * `end_run` serves as its counter: of its uses if `uses` is NULL, or else as where the next goes.
 */
static void deal_uses(const struct gpu *gpu, struct gpu_id *ids, struct gpu_use *uses)
{
    const struct features *features = gpu->layout.features;
    const struct batch *batch = gpu->input.batch;
    for (uint32_t i = 0; i < staged_fields(features); i++) {
        const struct batch_field field = batch->fields[i];
        struct gpu_id *table_ids = ids + gpu->first_ids[features->fields[i].table];
        for (uint32_t row = 0; row < batch->rows; row++) {
            for (size_t entry = batch_first_entry(&field, row);
                 entry < batch_first_entry(&field, row + 1); entry++) {
                uint32_t at = table_ids[field.slots[entry]].end_run++;
                if (uses != NULL) {
                    /* A count is no weight, so a value of 0 keeps L2 from it. */
                    float value = field.values == NULL ? 1 : field.values[entry];
                    uses[at] = (struct gpu_use){i, row, (uint32_t)entry,
                                                i < features->field_count ? value : 0};
                }
            }
        }
    }
}

static void describe_ids(const struct gpu *gpu, struct gpu_id *id)
{
    const struct features *features = gpu->layout.features;
    size_t gradient = 0;
    for (size_t table = 0; table < features->table_count; table++) {
        uint32_t width = (uint32_t)gpu->layout.table_widths[table];
        /* A table that no op embeds has rows narrower than its dim. */
        uint32_t dim = (uint32_t)MIN_OF(features->tables[table].dim, width);
        for (size_t i = 0; i < gpu->input.batch->tables[table].count; i++, gradient += width) {
            *id++ = (struct gpu_id){.gradient = gradient, .width = width, .dim = dim};
        }
    }
}

/* A counting sort. Cutting an id's uses into runs spreads a very common id over many threads. */
void stage_index(struct gpu *gpu)
{
    struct gpu_step *step = &gpu->step;
    size_t uses_at = step->id_count * sizeof(struct gpu_id);
    size_t runs_at = index_bytes(gpu, 0);
    struct gpu_id *ids = (struct gpu_id *)gpu->index.host;
    struct gpu_run *runs = (struct gpu_run *)(gpu->index.host + runs_at);

    describe_ids(gpu, ids);
    deal_uses(gpu, ids, NULL);
    uint32_t use = 0;
    for (size_t i = 0; i < step->id_count; i++) {
        uint32_t count = ids[i].end_run;
        ids[i].end_run = use;
        use += count;
    }
    deal_uses(gpu, ids, (struct gpu_use *)(gpu->index.host + uses_at));
    uint32_t run = 0;
    use = 0;
    for (size_t i = 0; i < step->id_count; i++) {
        ids[i].first_run = run;
        while (use < ids[i].end_run) {
            uint32_t length = MIN_OF(ids[i].end_run - use, RUN_LENGTH);
            runs[run++] = (struct gpu_run){use, use + length};
            use += length;
        }
        ids[i].end_run = run;
    }

    step->run_count = run;
    step->ids = (const struct gpu_id *)gpu->index.device;
    step->uses = (const struct gpu_use *)(gpu->index.device + uses_at);
    step->runs = (const struct gpu_run *)(gpu->index.device + runs_at);
    block_upload(gpu, &gpu->index, 0, index_bytes(gpu, run), gpu->upload);
}
