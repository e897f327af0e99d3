#include "trainer/exchange/onnx_table.h"

#include "trainer/exchange/row_arrays.h"

#include <stdlib.h>

enum {
    /* Ids that are numbers often have a small stride, which must not be the prime. */
    BUCKETS_MIN = 1000,
    /* The index is sorted in its file: first into windows of buckets, a chunk of rows at a time,
     * and then each window by bucket. */
    WINDOW_BITS = 18,
    WINDOW_BUCKETS = 1 << WINDOW_BITS,
    CHUNK_ROWS = 1 << 19,
    /* A runtime can map an array that starts on a page. */
    PAGE_BYTES = 4096
};

struct array {
    struct onnx_tensor tensor;
    uint64_t offset;
};

struct indexing {
    const struct atomic_file *data;
    struct atomic_file row_ids; /* A scratch file: each row's id. */
    const _Atomic bool *stop;
    uint64_t row_count, prime;
    struct array weights, starts, ids, rows;
    uint64_t longest;
    size_t windows;
    uint64_t *window_ends; /* [windows]: how far each is filled in `ids` and `rows`. */

    /* One chunk or window, as read and as sorted. */
    size_t count;
    struct buffer memory;
    int64_t *read_ids, *sorted_ids;
    uint64_t *read_rows, *sorted_rows, *keys;
    uint64_t *places; /* [keys + 1]: where each key starts once sorted. */
};

static uint64_t prime_from(uint64_t number)
{
    for (uint64_t divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) {
            number++;
            divisor = 1;
        }
    }
    return number;
}

/* As ONNX's Mod, which is never negative. */
static uint64_t bucket_of(int64_t id, uint64_t prime)
{
    int64_t remainder = id % (int64_t)prime;
    return (uint64_t)(remainder < 0 ? remainder + (int64_t)prime : remainder);
}

/* Makes room for `count` entries with `key_count` keys, and reads their ids. */
static enum status read_ids(struct indexing *indexing, const struct atomic_file *file,
                            uint64_t offset, size_t count, size_t key_count, struct error *err)
{
    if (*indexing->stop) {
        return FAIL(err, STATUS_CANCELLED, "interrupted");
    }
    buffer_clear(&indexing->memory);
    uint64_t *words = buffer_extend(&indexing->memory, (5 * count + key_count + 1) * sizeof *words);
    if (words == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    indexing->count = count;
    indexing->read_ids = (int64_t *)words;
    indexing->sorted_ids = (int64_t *)words + count;
    indexing->read_rows = words + 2 * count;
    indexing->sorted_rows = words + 3 * count;
    indexing->keys = words + 4 * count;
    indexing->places = words + 5 * count;
    return atomic_file_read(file, &offset, indexing->read_ids, count * sizeof *words, err);
}

/* A counting sort. Each key's run is filled from its end, which leaves `places` at its start. */
static void sort_by_key(const struct indexing *indexing, size_t key_count)
{
    uint64_t *places = indexing->places;
    size_t count = indexing->count;
    memset(places, 0, (key_count + 1) * sizeof *places);
    for (size_t i = 0; i < count; i++) {
        places[indexing->keys[i]]++;
    }
    for (size_t key = 0; key < key_count; key++) {
        places[key + 1] += places[key];
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t place = --places[indexing->keys[i]];
        indexing->sorted_ids[place] = indexing->read_ids[i];
        indexing->sorted_rows[place] = indexing->read_rows[i];
    }
}

static uint64_t offset_in(const struct array *array, uint64_t place)
{
    return array->offset + place * sizeof(uint64_t);
}

/* Writes `count` of the sorted entries, from `first` on, at `place` in the index. */
static enum status write_sorted(const struct indexing *indexing, size_t first, size_t count,
                                uint64_t place, struct error *err)
{
    struct bytes ids = {indexing->sorted_ids + first, count * sizeof(int64_t)};
    struct bytes rows = {indexing->sorted_rows + first, count * sizeof(uint64_t)};
    TRY(atomic_file_write(indexing->data, &(uint64_t){offset_in(&indexing->ids, place)}, ids, err));
    return atomic_file_write(indexing->data, &(uint64_t){offset_in(&indexing->rows, place)}, rows,
                             err);
}

/* Reads the chunk that starts at row `first`, with each id's window as its key. */
static enum status read_chunk(struct indexing *indexing, uint64_t first, struct error *err)
{
    size_t count = MIN_OF(indexing->row_count - first, CHUNK_ROWS);
    TRY(read_ids(indexing, &indexing->row_ids, first * sizeof(int64_t), count, indexing->windows,
                 err));
    for (size_t i = 0; i < count; i++) {
        indexing->keys[i] = bucket_of(indexing->read_ids[i], indexing->prime) >> WINDOW_BITS;
        indexing->read_rows[i] = first + i;
    }
    return STATUS_OK;
}

/* Starts each window, empty, where those before it will end. */
static enum status place_windows(struct indexing *indexing, struct error *err)
{
    uint64_t *ends = indexing->window_ends;
    for (uint64_t first = 0; first < indexing->row_count; first += CHUNK_ROWS) {
        TRY(read_chunk(indexing, first, err));
        for (size_t i = 0; i < indexing->count; i++) {
            ends[indexing->keys[i]]++;
        }
    }
    for (uint64_t window = 0, start = 0; window < indexing->windows; window++) {
        uint64_t count = ends[window];
        ends[window] = start;
        start += count;
    }
    return STATUS_OK;
}

static enum status distribute_chunk(struct indexing *indexing, uint64_t first, struct error *err)
{
    TRY(read_chunk(indexing, first, err));
    sort_by_key(indexing, indexing->windows);
    for (size_t window = 0; window < indexing->windows; window++) {
        size_t count = indexing->places[window + 1] - indexing->places[window];
        if (count > 0) {
            TRY(write_sorted(indexing, indexing->places[window], count,
                             indexing->window_ends[window], err));
            indexing->window_ends[window] += count;
        }
    }
    return STATUS_OK;
}

static enum status sort_window(struct indexing *indexing, size_t window, struct error *err)
{
    uint64_t start = window == 0 ? 0 : indexing->window_ends[window - 1];
    size_t count = indexing->window_ends[window] - start;
    uint64_t first_bucket = (uint64_t)window << WINDOW_BITS;
    size_t buckets = MIN_OF(indexing->prime - first_bucket, WINDOW_BUCKETS);
    TRY(read_ids(indexing, indexing->data, offset_in(&indexing->ids, start), count, buckets, err));
    TRY(atomic_file_read(indexing->data, &(uint64_t){offset_in(&indexing->rows, start)},
                         indexing->read_rows, count * sizeof(uint64_t), err));
    for (size_t i = 0; i < count; i++) {
        indexing->keys[i] = bucket_of(indexing->read_ids[i], indexing->prime) - first_bucket;
    }
    sort_by_key(indexing, buckets);
    uint64_t *places = indexing->places;
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        indexing->longest = MAX_OF(indexing->longest, places[bucket + 1] - places[bucket]);
        places[bucket] += start;
    }
    TRY(atomic_file_write(indexing->data, &(uint64_t){offset_in(&indexing->starts, first_bucket)},
                          (struct bytes){places, buckets * sizeof *places}, err));
    return write_sorted(indexing, 0, count, start, err);
}

static enum status write_arrays(struct indexing *indexing, struct model_reader *reader,
                                size_t table, struct error *err)
{
    size_t width = indexing->weights.tensor.shape[1];
    struct row_array arrays[] = {
        row_array_of_weights(0, width, indexing->data, indexing->weights.offset),
        row_array_of_ids(&indexing->row_ids, 0)};
    TRY(row_arrays_write(reader, table, arrays, COUNT_OF(arrays), err));
    indexing->windows = (indexing->prime + WINDOW_BUCKETS - 1) / WINDOW_BUCKETS;
    indexing->window_ends = calloc(indexing->windows, sizeof *indexing->window_ends);
    if (indexing->window_ends == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(place_windows(indexing, err));
    for (uint64_t first = 0; first < indexing->row_count; first += CHUNK_ROWS) {
        TRY(distribute_chunk(indexing, first, err));
    }
    for (size_t window = 0; window < indexing->windows; window++) {
        TRY(sort_window(indexing, window, err));
    }
    /* The last place leads to the last row. That row and the last id are gaps in the file, which
     * read as zeros; `rows` is the last array, so the file reaches past them. */
    struct bytes last_row = {&indexing->row_count, sizeof indexing->row_count};
    uint64_t offset = offset_in(&indexing->rows, indexing->row_count);
    return atomic_file_write(indexing->data, &offset, last_row, err);
}

static struct array reserve(struct onnx_data *data, struct onnx_tensor tensor)
{
    uint64_t offset = round_up(data->size, PAGE_BYTES);
    data->size = offset + onnx_tensor_bytes(&tensor);
    return (struct array){tensor, offset};
}

static enum status publish(struct onnx *onnx, const struct onnx_data *data,
                           const struct array *array, const char **name, struct error *err)
{
    if (data->name != NULL) {
        *name = onnx_external(onnx, &array->tensor, data->name, array->offset);
        return STATUS_OK;
    }
    size_t size = onnx_tensor_bytes(&array->tensor);
    void *bytes = malloc(size);
    enum status status = bytes == NULL ? FAIL_NO_MEMORY(err)
                                       : atomic_file_read(&data->output, &(uint64_t){array->offset},
                                                          bytes, size, err);
    if (status == STATUS_OK) {
        *name = onnx_constant(onnx, &array->tensor, bytes);
    }
    free(bytes);
    return status;
}

static enum status publish_all(struct onnx *onnx, const struct onnx_data *data,
                               const struct indexing *indexing, struct onnx_table *out,
                               struct error *err)
{
    TRY(publish(onnx, data, &indexing->weights, &out->weights, err));
    TRY(publish(onnx, data, &indexing->starts, &out->starts, err));
    TRY(publish(onnx, data, &indexing->ids, &out->ids, err));
    TRY(publish(onnx, data, &indexing->rows, &out->rows, err));
    out->prime = ONNX_INTEGERS(onnx, (int64_t)indexing->prime);
    out->end = ONNX_INTEGERS(onnx, (int64_t)indexing->row_count);
    out->no_step = ONNX_INTEGERS(onnx, (int64_t)indexing->longest);
    int64_t *steps = memory_aligned(indexing->longest, sizeof *steps);
    if (steps == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < indexing->longest; i++) {
        steps[i] = (int64_t)i;
    }
    out->steps = onnx_integers(onnx, steps, indexing->longest);
    free(steps);
    return STATUS_OK;
}

uint64_t onnx_table_bytes(const struct model_reader *reader, size_t table)
{
    return model_reader_row_count(reader, table) *
           (reader->manifest.schema.tables[table].dim * sizeof(float) + 3 * sizeof(int64_t));
}

enum status onnx_table_write(struct onnx *onnx, struct onnx_data *data, struct model_reader *reader,
                             size_t table, struct onnx_table *out, struct error *err)
{
    uint64_t rows = model_reader_row_count(reader, table);
    uint64_t width = reader->manifest.schema.tables[table].dim;
    struct indexing indexing = {.data = &data->output,
                                .stop = reader->store.session.stop,
                                .row_count = rows,
                                .prime = prime_from(MAX_OF(rows, BUCKETS_MIN)),
                                .longest = 1};
    indexing.weights = reserve(data, (struct onnx_tensor){ONNX_FLOAT, 2, {rows + 1, width}});
    indexing.starts = reserve(data, (struct onnx_tensor){ONNX_INT64, 1, {indexing.prime}});
    indexing.ids = reserve(data, (struct onnx_tensor){ONNX_INT64, 1, {rows + 1}});
    indexing.rows = reserve(data, (struct onnx_tensor){ONNX_INT64, 1, {rows + 1}});
    TRY(atomic_file_open(&indexing.row_ids, data->output.path, err));
    enum status status = write_arrays(&indexing, reader, table, err);
    atomic_file_discard(&indexing.row_ids);
    buffer_fini(&indexing.memory);
    free(indexing.window_ends);
    return status == STATUS_OK ? publish_all(onnx, data, &indexing, out, err) : status;
}

const char *onnx_table_lookup(struct onnx *onnx, const struct onnx_table *table, const char *ids)
{
    /* [a][b][1] */
    const char *wanted = ONNX_OP(onnx, "Unsqueeze", ids, ONNX_INTEGERS(onnx, 2));
    const char *start =
        onnx_gather(onnx, table->starts, 0, ONNX_OP(onnx, "Mod", wanted, table->prime));
    /* [a][b][steps]. A run may reach into later buckets, whose ids cannot match. */
    const char *places =
        ONNX_OP(onnx, "Min", ONNX_OP(onnx, "Add", start, table->steps), table->end);
    const char *matches = ONNX_OP(onnx, "Equal", onnx_gather(onnx, table->ids, 0, places), wanted);
    /* Some runtimes reduce integers as floats, so the least is taken of steps, which are small. */
    const char *hits = ONNX_OP(onnx, "Where", matches, table->steps, table->no_step);
    const char *step = onnx_node(
        onnx, &(struct onnx_node){.op = "ReduceMin",
                                  .inputs = ONNX_INPUTS(hits),
                                  .attributes = {{"axes", {2}, 1}, {"keepdims", {1}, 0}}});
    const char *is_absent = ONNX_OP(onnx, "Equal", step, table->no_step);
    const char *found =
        ONNX_OP(onnx, "Where", is_absent, table->end, ONNX_OP(onnx, "Add", start, step));
    /* [a][b] */
    const char *place = ONNX_OP(onnx, "Squeeze", found, ONNX_INTEGERS(onnx, 2));
    return onnx_gather(onnx, table->weights, 0, onnx_gather(onnx, table->rows, 0, place));
}
