#include "trainer/device/cuda/stage.h"

#include <stdlib.h>
#include <string.h>

enum {
    WORD_BYTES = 4,
    ALIGNMENT_WORDS = CACHE_LINE_BYTES / WORD_BYTES
};

/* A row of a slot's `starts`. A counter for each table follows those of the fields. */
enum {
    COUNT_ROWS,
    COUNT_USES,
    COUNT_RUNS,
    COUNT_FIELDS
};

static size_t table_counter(const struct features *features, size_t table)
{
    return COUNT_FIELDS + features_batch_fields(features) + table;
}

static size_t *starts_of(const struct gpu *gpu, const struct slot *slot, size_t slice)
{
    const struct features *features = gpu->layout.features;
    return slot->starts + slice * table_counter(features, features->table_count);
}

static void *host_at(const struct slot *slot, size_t word)
{
    return slot->batch.host + word * WORD_BYTES;
}

static const void *device_at(const struct slot *slot, size_t word)
{
    return word == 0 ? NULL : slot->batch.device + word * WORD_BYTES;
}

bool slot_init(struct slot *slot, const struct device_layout *layout)
{
    const struct features *features = layout->features;
    slot->starts = memory_aligned(layout->slices_max + 1,
                                  table_counter(features, features->table_count) * sizeof(size_t));
    slot->fields = memory_aligned(features_batch_fields(features), sizeof *slot->fields);
    slot->tables = memory_aligned(features->table_count, sizeof *slot->tables);
    return slot->starts != NULL && slot->fields != NULL && slot->tables != NULL;
}

void slot_fini(struct slot *slot)
{
    block_fini(&slot->batch);
    block_fini(&slot->rows);
    block_fini(&slot->gradients);
    free(slot->starts);
    free(slot->fields);
    free(slot->tables);
}

/* Each slice gets room for the most runs that its uses can make. */
static void count_slices(const struct gpu *gpu, struct slot *slot,
                         const struct batch *const *slices)
{
    const struct features *features = gpu->layout.features;
    for (size_t i = 0; i < slot->slice_count; i++) {
        const size_t *start = starts_of(gpu, slot, i);
        size_t *end = starts_of(gpu, slot, i + 1);
        size_t uses = 0;
        size_t ids = 0;
        for (size_t field = 0; field < features_batch_fields(features); field++) {
            size_t entries = batch_first_entry(&slices[i]->fields[field], slices[i]->rows);
            end[COUNT_FIELDS + field] = start[COUNT_FIELDS + field] + entries;
            uses += entries;
        }
        for (size_t table = 0; table < features->table_count; table++) {
            size_t counter = table_counter(features, table);
            end[counter] = start[counter] + slices[i]->tables[table].count;
            ids += slices[i]->tables[table].count;
        }
        end[COUNT_ROWS] = start[COUNT_ROWS] + slices[i]->rows;
        end[COUNT_USES] = start[COUNT_USES] + uses;
        end[COUNT_RUNS] = start[COUNT_RUNS] + ids + uses / RUN_LENGTH;
    }
}

/* Returns the word at which the array starts. That is never 0, which stands for none. */
static size_t take(struct slot *slot, size_t count, size_t item_bytes)
{
    size_t at = slot->words;
    slot->words += round_up(count * item_bytes / WORD_BYTES + 1, ALIGNMENT_WORDS);
    return at;
}

static void lay_out_tables(const struct gpu *gpu, struct slot *slot, const size_t *distinct)
{
    const struct features *features = gpu->layout.features;
    const size_t *totals = starts_of(gpu, slot, slot->slice_count);
    slot->id_count = slot->row_floats = slot->distinct_floats = 0;
    for (size_t i = 0; i < features->table_count; i++) {
        struct slot_table *table = &slot->tables[i];
        size_t ids = totals[table_counter(features, i)];
        *table = (struct slot_table){.first_id = slot->id_count,
                                     .id_count = ids,
                                     .first_float = slot->row_floats,
                                     .distinct = slot->has_copies ? distinct[i] : ids,
                                     .distinct_float = slot->distinct_floats};
        if (slot->has_copies) {
            table->first_copies_at = take(slot, table->distinct, sizeof(uint32_t));
            table->copies_at = take(slot, ids, sizeof(struct id_copy));
        }
        slot->id_count += ids;
        slot->row_floats += ids * gpu->layout.table_widths[i];
        slot->distinct_floats += table->distinct * gpu->layout.table_widths[i];
    }
}

/* A field has offsets or values if it has them in any slice. */
static void lay_out_fields(const struct gpu *gpu, struct slot *slot,
                           const struct batch *const *slices)
{
    const struct features *features = gpu->layout.features;
    const size_t *totals = starts_of(gpu, slot, slot->slice_count);
    for (size_t i = 0, column = 0; i < features_batch_fields(features); i++) {
        size_t table = features->fields[i].table;
        size_t entries = totals[COUNT_FIELDS + i];
        struct gpu_field *field = &slot->fields[i];
        *field = (struct gpu_field){.slots = take(slot, entries, sizeof(uint32_t)),
                                    .rows = slot->tables[table].first_float,
                                    .width = gpu->layout.table_widths[table],
                                    .dim = features->tables[table].dim,
                                    .column = column};
        column += field->dim;
        for (size_t slice = 0; slice < slot->slice_count; slice++) {
            if (field->offsets == 0 && slices[slice]->fields[i].offsets != NULL) {
                field->offsets = take(slot, totals[COUNT_ROWS] + 1, sizeof(uint32_t));
            }
            if (field->values == 0 && slices[slice]->fields[i].values != NULL) {
                field->values = take(slot, entries, sizeof(float));
            }
        }
    }
}

/* The index counts in 32 bits. */
static bool is_countable(const struct gpu *gpu, const struct slot *slot)
{
    const size_t *totals = starts_of(gpu, slot, slot->slice_count);
    return MAX_OF(MAX_OF(totals[COUNT_USES], totals[COUNT_RUNS]), slot->row_floats) < UINT32_MAX;
}

static bool lay_out(const struct gpu *gpu, struct slot *slot, const struct batch *const *slices,
                    size_t count, const size_t *distinct)
{
    const struct features *features = gpu->layout.features;
    ASSERT(count > 0 && count <= gpu->layout.slices_max);
    slot->slice_count = count;
    slot->has_copies = distinct != NULL;
    count_slices(gpu, slot, slices);
    const size_t *totals = starts_of(gpu, slot, count);
    slot->words = 0;
    take(slot, features_batch_fields(features), sizeof(struct gpu_field));
    slot->slices_at = take(slot, count + 1, sizeof(struct gpu_slice));
    lay_out_tables(gpu, slot, distinct);
    lay_out_fields(gpu, slot, slices);
    slot->columns_at = take(slot, totals[COUNT_ROWS], features_dense_width(features) * WORD_BYTES);
    slot->labels_at = slot->weights_at = slot->ids_at = slot->runs_at = slot->uses_at = 0;
    if (slot->training) {
        slot->labels_at = take(slot, totals[COUNT_ROWS], features->label_count * sizeof(float));
        slot->weights_at = take(slot, totals[COUNT_ROWS], sizeof(float));
        slot->ids_at = take(slot, slot->id_count, sizeof(struct gpu_id));
        slot->runs_at = take(slot, totals[COUNT_RUNS], sizeof(struct gpu_run));
        slot->uses_at = take(slot, totals[COUNT_USES], sizeof(struct gpu_use));
    }
    size_t row_bytes = slot->distinct_floats * sizeof(float);
    return is_countable(gpu, slot) && slot->words * WORD_BYTES <= slot->batch.bytes &&
           row_bytes <= MIN_OF(slot->rows.bytes, slot->gradients.bytes);
}

static bool cuda_lay_out(struct device *device, size_t slot, const struct batch *const *slices,
                         size_t count, const size_t *distinct)
{
    struct gpu *gpu = (struct gpu *)device;
    gpu->ring[slot].training = true;
    return lay_out(gpu, &gpu->ring[slot], slices, count, distinct);
}

static enum status cuda_reserve(struct device *device, size_t number, struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    struct slot *slot = &gpu->ring[number];
    if (!is_countable(gpu, slot) && gpu->status == STATUS_OK) {
        gpu->status = FAIL(&gpu->error, STATUS_INVALID,
                           "a batch has too many sparse values for a GPU; lower train.batch_size");
    }
    block_reserve(gpu, &slot->batch, slot->words, WORD_BYTES, true);
    block_reserve(gpu, &slot->rows, slot->distinct_floats, sizeof(float), true);
    block_reserve(gpu, &slot->gradients, slot->distinct_floats, sizeof(float), true);
    return gpu_status(gpu, err);
}

static struct staged_table cuda_table(const struct device *device, size_t number, size_t index)
{
    const struct slot *slot = &((const struct gpu *)device)->ring[number];
    const struct slot_table *table = &slot->tables[index];
    return (struct staged_table){.rows = (float *)slot->rows.host + table->distinct_float,
                                 .gradients = (float *)slot->gradients.host + table->distinct_float,
                                 .first_copies = host_at(slot, table->first_copies_at),
                                 .copies = host_at(slot, table->copies_at)};
}

/* With no `values`, each is 1. */
static void pack_floats(const struct slot *slot, size_t at, const float *values, size_t count)
{
    float *packed = host_at(slot, at);
    if (values != NULL) {
        memcpy(packed, values, count * sizeof *packed);
    }
    for (size_t i = 0; values == NULL && i < count; i++) {
        packed[i] = 1;
    }
}

static void pack_field(const struct gpu *gpu, const struct slot *slot, const size_t *starts,
                       const struct batch *batch, size_t index)
{
    const struct features *features = gpu->layout.features;
    const struct batch_field field = batch->fields[index];
    const struct gpu_field *staged = &slot->fields[index];
    size_t first = starts[COUNT_FIELDS + index];
    size_t entries = batch_first_entry(&field, batch->rows);
    uint32_t first_id = (uint32_t)starts[table_counter(features, features->fields[index].table)];
    uint32_t *slots = host_at(slot, staged->slots + first);
    for (size_t i = 0; i < entries; i++) {
        slots[i] = first_id + field.slots[i];
    }
    if (staged->values != 0) {
        pack_floats(slot, staged->values + first, field.values, entries);
    }
    if (staged->offsets != 0) {
        /* The slice before writes this one's first offset, as its last. */
        uint32_t *offsets = host_at(slot, staged->offsets + starts[COUNT_ROWS]);
        for (size_t row = starts[COUNT_ROWS] > 0; row <= batch->rows; row++) {
            offsets[row] = (uint32_t)(first + batch_first_entry(&field, row));
        }
    }
}

static struct gpu_id *ids_of(const struct gpu *gpu, const struct slot *slot, const size_t *starts,
                             size_t table)
{
    return (struct gpu_id *)host_at(slot, slot->ids_at) + slot->tables[table].first_id +
           starts[table_counter(gpu->layout.features, table)];
}

/* Until its uses are dealt, an id's `end_run` counts them. */
static void count_uses(const struct gpu *gpu, const struct slot *slot, size_t slice,
                       const struct batch *batch)
{
    const struct features *features = gpu->layout.features;
    const size_t *starts = starts_of(gpu, slot, slice);
    for (size_t table = 0; table < features->table_count; table++) {
        struct gpu_id *ids = ids_of(gpu, slot, starts, table);
        size_t width = gpu->layout.table_widths[table];
        size_t first =
            slot->tables[table].first_float + starts[table_counter(features, table)] * width;
        /* A table that no op embeds has rows narrower than its dim. */
        struct gpu_id id = {.gradient = (uint32_t)first,
                            .width = (uint32_t)width,
                            .dim = (uint32_t)MIN_OF(features->tables[table].dim, width),
                            .slice = (uint32_t)slice};
        for (size_t i = 0, count = batch->tables[table].count; i < count; i++) {
            ids[i] = id;
            id.gradient += id.width;
        }
    }
    for (size_t i = 0; i < features_batch_fields(features); i++) {
        const uint32_t *slots = batch->fields[i].slots;
        struct gpu_id *ids = ids_of(gpu, slot, starts, features->fields[i].table);
        size_t entries = batch_first_entry(&batch->fields[i], batch->rows);
        for (size_t entry = 0; entry < entries; entry++) {
            ids[slots[entry]].end_run++;
        }
    }
}

/* Cutting an id's uses into runs spreads a very common id over many threads. From here on,
 * its `end_run` is where its next use goes. */
static void start_runs(const struct gpu *gpu, const struct slot *slot, size_t slice,
                       const struct batch *batch)
{
    const size_t *starts = starts_of(gpu, slot, slice);
    struct gpu_run *runs = host_at(slot, slot->runs_at);
    uint32_t use = (uint32_t)starts[COUNT_USES];
    uint32_t run = (uint32_t)starts[COUNT_RUNS];
    for (size_t table = 0; table < gpu->layout.features->table_count; table++) {
        struct gpu_id *id = ids_of(gpu, slot, starts, table);
        for (const struct gpu_id *end = id + batch->tables[table].count; id < end; id++) {
            uint32_t end_use = use + id->end_run;
            id->first_run = run;
            id->end_run = use;
            for (; use < end_use; use = MIN_OF(use + RUN_LENGTH, end_use)) {
                runs[run++] = (struct gpu_run){use, MIN_OF(use + RUN_LENGTH, end_use)};
            }
        }
    }
    memset(runs + run, 0, (starts_of(gpu, slot, slice + 1)[COUNT_RUNS] - run) * sizeof *runs);
}

/* Visits the entries by field and then by row, which fixes the order of each id's sum. */
static void deal_uses(const struct gpu *gpu, const struct slot *slot, const size_t *starts,
                      const struct batch *batch)
{
    const struct features *features = gpu->layout.features;
    struct gpu_use *uses = host_at(slot, slot->uses_at);
    const uint32_t first_row = (uint32_t)starts[COUNT_ROWS];
    for (uint32_t i = 0; i < features_batch_fields(features); i++) {
        const struct batch_field field = batch->fields[i];
        const uint32_t first_entry = (uint32_t)starts[COUNT_FIELDS + i];
        /* A count is no weight, so a value of 0 keeps L2 from it. */
        const float unit = i < features->field_count ? 1.0F : 0.0F;
        struct gpu_id *ids = ids_of(gpu, slot, starts, features->fields[i].table);
        for (uint32_t row = 0, entry = 0, rows = (uint32_t)batch->rows; row < rows; row++) {
            for (size_t end = batch_first_entry(&field, row + 1); entry < end; entry++) {
                uses[ids[field.slots[entry]].end_run++] =
                    (struct gpu_use){i, first_row + row, first_entry + entry,
                                     field.values == NULL ? unit : unit * field.values[entry]};
            }
        }
    }
}

/* Gives each id's `end_run` its own meaning. */
static void end_runs(const struct gpu *gpu, const struct slot *slot, const size_t *starts,
                     const struct batch *batch)
{
    uint32_t use = (uint32_t)starts[COUNT_USES];
    for (size_t table = 0; table < gpu->layout.features->table_count; table++) {
        struct gpu_id *id = ids_of(gpu, slot, starts, table);
        for (const struct gpu_id *end = id + batch->tables[table].count; id < end; id++) {
            uint32_t uses = id->end_run - use;
            use += uses;
            id->end_run = id->first_run + (uses + RUN_LENGTH - 1) / RUN_LENGTH;
        }
    }
}

static void cuda_pack(const struct device *device, size_t number, size_t slice,
                      const struct batch *batch, uint64_t random_key)
{
    const struct gpu *gpu = (const struct gpu *)device;
    const struct features *features = gpu->layout.features;
    const struct slot *slot = &gpu->ring[number];
    const size_t *starts = starts_of(gpu, slot, slice);
    size_t first_row = starts[COUNT_ROWS];
    ((struct gpu_slice *)host_at(slot, slot->slices_at))[slice] = (struct gpu_slice){
        first_row, batch->rows, random_key, slot->training ? batch_weight(batch) : 0};
    for (size_t i = 0; i < features_batch_fields(features); i++) {
        pack_field(gpu, slot, starts, batch, i);
    }
    size_t columns = features_dense_width(features);
    pack_floats(slot, slot->columns_at + first_row * columns, batch->dense, batch->rows * columns);
    if (!slot->training) {
        return;
    }
    pack_floats(slot, slot->labels_at + first_row * features->label_count, batch->labels,
                batch->rows * features->label_count);
    pack_floats(slot, slot->weights_at + first_row, batch->weights, batch->rows);
    /* A counting sort of the entries by id. */
    count_uses(gpu, slot, slice, batch);
    start_runs(gpu, slot, slice, batch);
    deal_uses(gpu, slot, starts, batch);
    end_runs(gpu, slot, starts, batch);
}

/* It leaves the device's status alone, which belongs to the device's own thread. */
static enum status cuda_upload(const struct device *device, size_t number, struct error *err)
{
    const struct gpu *gpu = (const struct gpu *)device;
    const struct slot *slot = &gpu->ring[number];
    memcpy(slot->batch.host, slot->fields,
           features_batch_fields(gpu->layout.features) * sizeof *slot->fields);
    struct gpu_slice *slices = host_at(slot, slot->slices_at);
    struct gpu_slice whole = {0};
    for (size_t i = 0; i < slot->slice_count; i++) {
        whole.rows += slices[i].rows;
        whole.weight += slices[i].weight;
    }
    slices[slot->slice_count] = whole;
    cudaError_t result = cudaSetDevice((int)gpu->layout.ordinal);
    if (result == cudaSuccess) {
        result = cudaMemcpyAsync(slot->batch.device, slot->batch.host, slot->words * WORD_BYTES,
                                 cudaMemcpyHostToDevice, gpu->upload);
    }
    return result == cudaSuccess ? STATUS_OK
                                 : FAIL(err, STATUS_IO, "GPU %zu: uploading a batch: %s",
                                        gpu->layout.ordinal, cudaGetErrorString(result));
}

void stage_batch(struct gpu *gpu)
{
    const struct device_input *input = &gpu->input;
    struct error ignored; /* The device keeps its failure. */
    gpu->ring->training = input->training;
    lay_out(gpu, gpu->ring, &input->batch, 1, NULL);
    if (cuda_reserve(&gpu->base, 0, &ignored) != STATUS_OK) {
        return;
    }
    cuda_pack(&gpu->base, 0, 0, input->batch, input->random_key);
    for (size_t i = 0; i < gpu->layout.features->table_count; i++) {
        struct staged_table table = cuda_table(&gpu->base, 0, i);
        size_t floats = input->batch->tables[i].count * gpu->layout.table_widths[i];
        if (floats > 0) {
            memcpy(table.rows, input->rows[i], floats * sizeof(float));
        }
        gpu->table_gradients[i] = table.gradients;
    }
    gpu->status = cuda_upload(&gpu->base, 0, &gpu->error);
}

void stage_describe(struct gpu *gpu, const struct slot *slot)
{
    const struct features *features = gpu->layout.features;
    const size_t *totals = starts_of(gpu, slot, slot->slice_count);
    struct gpu_step *step = &gpu->step;
    step->rows = totals[COUNT_ROWS];
    step->fields = (const struct gpu_field *)slot->batch.device;
    step->slices = device_at(slot, slot->slices_at);
    step->slice_count = slot->slice_count;
    step->columns = device_at(slot, slot->columns_at);
    step->labels = device_at(slot, slot->labels_at);
    step->weights = device_at(slot, slot->weights_at);
    step->ids = device_at(slot, slot->ids_at);
    step->runs = device_at(slot, slot->runs_at);
    step->uses = device_at(slot, slot->uses_at);
    step->id_count = slot->id_count;
    step->run_count = slot->training ? totals[COUNT_RUNS] : 0;
    step->weight =
        ((const struct gpu_slice *)host_at(slot, slot->slices_at))[slot->slice_count].weight;
    step->dense_count = features_dense_width(features);
    for (size_t table = 0; table < features->table_count; table++) {
        step->dim_max = MAX_OF(step->dim_max, features->tables[table].dim);
        step->width_max = MAX_OF(step->width_max, gpu->layout.table_widths[table]);
    }
}

size_t stage_first_row(const struct gpu *gpu, const struct slot *slot, size_t slice,
                       const struct view *view)
{
    size_t counter = view->entries_of == 0 ? COUNT_ROWS : COUNT_FIELDS + view->entries_of - 1;
    return starts_of(gpu, slot, slice)[counter];
}

const struct staging_ops cuda_staging = {.lay_out = cuda_lay_out,
                                         .reserve = cuda_reserve,
                                         .table = cuda_table,
                                         .pack = cuda_pack,
                                         .upload = cuda_upload};
