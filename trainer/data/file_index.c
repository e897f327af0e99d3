#include "trainer/data/file_index.h"

#include "trainer/data/input/stall.h"

#include <string.h>

#define CRC_POLYNOMIAL UINT64_C(0xc96c5795d7870f42) /* Of CRC-64/XZ, reflected. */

enum {
    BLOCK_ROWS_MIN = 64,
    CHUNK_BYTES = 2 << 20,
    LOOK_BYTES = 4096
};

void file_index_start(struct file_index *index, size_t blocks_max)
{
    index->rows = index->plain_bytes = 0;
    index->block_rows = BLOCK_ROWS_MIN;
    index->blocks_max = blocks_max;
    buffer_clear(&index->starts);
}

/* When the list is full, it drops every other start, and so doubles the blocks. */
static void note_start(struct file_index *index, struct text_place place)
{
    if (index->starts.size == index->blocks_max * sizeof place) {
        struct text_place *starts = (void *)index->starts.data;
        for (size_t i = 0; i < index->blocks_max / 2; i++) {
            starts[i] = starts[2 * i];
        }
        index->starts.size /= 2;
        index->block_rows *= 2;
    }
    buffer_append(&index->starts, &place, sizeof place);
}

/* After the last row of a block, the start that was noted next serves as the end. */
static void note_end(struct file_index *index, struct text_place place)
{
    if (index->rows % index->block_rows != 0) {
        buffer_append(&index->starts, &place, sizeof place);
    }
}

enum status file_index_count_block(struct file_index *index, struct row_file *file, bool is_stream,
                                   struct error *err)
{
    if (!is_stream) {
        note_start(index, records_tell(&file->records));
    }
    uint64_t count = 0;
    uint64_t bytes = 0;
    enum status status = STATUS_OK;
    for (struct record record;
         count < index->block_rows && (status = row_file_next(file, &record, err)) == STATUS_OK;
         count++) {
        bytes += record_plain_size(&record);
    }
    index->rows += count;
    index->plain_bytes += bytes;
    if (!is_stream && status == STATUS_END) {
        note_end(index, records_tell(&file->records));
    }
    return status;
}

/* ---- On several threads. ----
 *
 * Each thread takes a chunk of whole lines, and reads it as if a record started there. That is true
 * if all earlier chunks ended outside quotes. The chunks are then added to the index in order. */

struct counting {
    struct file_index *index;
    const struct row_file *file;
    uint64_t first_offset;
    atomic_size_t next_chunk;

    struct monitor monitor; /* Guards all below, and the index. */
    size_t chunks_added;
    struct text_place end; /* Of those. */
    struct data_checksum checksum;
    bool has_failed;
};

/* From the start of its chunk. */
struct row_end {
    uint32_t bytes, lines;
};

struct chunk {
    struct row_file file;
    struct data_checksum known; /* For its name. */
    struct buffer row_ends;
    uint64_t plain_bytes;
};

static uint64_t crc_multiply(uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (; a != 0; a <<= 1) {
        product ^= (a >> 63) * b;
        b = b >> 1 ^ (b & 1) * CRC_POLYNOMIAL;
    }
    return product;
}

/* The CRC of two runs of bytes together. The top bit stands for x^0. */
static uint64_t crc_join(uint64_t first, uint64_t second, uint64_t second_bytes)
{
    for (uint64_t power = UINT64_C(1) << (63 - 8); second_bytes > 0; second_bytes /= 2) {
        first = second_bytes % 2 == 1 ? crc_multiply(first, power) : first;
        power = crc_multiply(power, power);
    }
    return first ^ second;
}

static size_t count_chunks(const struct counting *counting)
{
    return (counting->file->name.size - counting->first_offset) / CHUNK_BYTES;
}

/* The last chunk takes the rest of the file. False if the file fails, or has a very long line. */
static bool find_chunk(const struct counting *counting, int fd, size_t number, uint64_t *offset)
{
    const struct source_name *name = &counting->file->name;
    *offset = number == count_chunks(counting) ? name->size
                                               : counting->first_offset + number * CHUNK_BYTES;
    if (number == 0 || number == count_chunks(counting)) {
        return true;
    }
    for (uint64_t end = *offset + CHUNK_BYTES / 2; *offset < end;) {
        char text[LOOK_BYTES];
        size_t size;
        struct error ignored;
        if (source_read_at(name->path, fd, *offset, text, sizeof text, &size, &ignored) !=
                STATUS_OK ||
            size == 0) {
            return false;
        }
        const char *newline = memchr(text, '\n', size);
        *offset += newline == NULL ? size : (size_t)(newline + 1 - text);
        if (newline != NULL) {
            return true;
        }
    }
    return false;
}

static bool read_chunk(const struct counting *counting, struct chunk *chunk, size_t number)
{
    struct records *records = &chunk->file.records;
    struct text_part part = {.fd = -1, .takes_crc = true};
    if (!find_chunk(counting, records->source.fd, number, &part.start.offset) ||
        !find_chunk(counting, records->source.fd, number + 1, &part.end_offset)) {
        return false;
    }
    records_seek_part(records, &part);
    buffer_clear(&chunk->row_ends);
    chunk->plain_bytes = 0;
    struct error ignored;
    enum status status;
    for (struct record record;
         (status = row_file_next(&chunk->file, &record, &ignored)) == STATUS_OK;) {
        struct text_place place = records_tell(records);
        struct row_end *end = buffer_extend(&chunk->row_ends, sizeof *end);
        if (end == NULL) {
            return false;
        }
        *end = (struct row_end){(uint32_t)(place.offset - part.start.offset),
                                (uint32_t)place.lines_before};
        chunk->plain_bytes += record_plain_size(&record);
    }
    return status == STATUS_END;
}

static void add_chunk(struct counting *counting, const struct chunk *chunk)
{
    struct file_index *index = counting->index;
    const struct records *records = &chunk->file.records;
    const struct row_end *ends = (const void *)chunk->row_ends.data;
    size_t count = chunk->row_ends.size / sizeof *ends;
    for (size_t rows = index->block_rows - index->rows % index->block_rows; rows <= count;
         rows += index->block_rows) {
        note_start(index, (struct text_place){counting->end.offset + ends[rows - 1].bytes,
                                              counting->end.lines_before + ends[rows - 1].lines});
    }
    index->rows += count;
    index->plain_bytes += chunk->plain_bytes;
    counting->checksum.crc = crc_join(counting->checksum.crc, records->part.crc,
                                      records->part.end_offset - counting->end.offset);
    counting->checksum.bytes = counting->end.offset = records->part.end_offset;
    counting->end.lines_before += records->lines_given;
    counting->chunks_added++;
}

static void *read_chunks(void *argument)
{
    struct counting *counting = argument;
    struct source_name name = counting->file->name;
    struct chunk chunk = {.known = *name.checksum};
    name.checksum = &chunk.known;
    struct error ignored;
    bool is_sound =
        row_file_open_parts(&chunk.file, &name, counting->file->layout, &ignored) == STATUS_OK;
    for (size_t number; is_sound && (number = counting->next_chunk++) < count_chunks(counting);) {
        is_sound = read_chunk(counting, &chunk, number);
        monitor_lock(&counting->monitor);
        while (counting->chunks_added < number && !counting->has_failed && !*name.stop) {
            monitor_wait_ms(&counting->monitor, STALL_LOOK_MS);
        }
        is_sound &= !counting->has_failed && !*name.stop;
        if (is_sound) {
            add_chunk(counting, &chunk);
        }
        counting->has_failed = !is_sound;
        monitor_notify(&counting->monitor);
        monitor_unlock(&counting->monitor);
    }
    row_file_fini(&chunk.file);
    buffer_fini(&chunk.row_ends);
    return NULL;
}

enum status file_index_count_chunks(struct file_index *index, const struct row_file *file,
                                    size_t threads, struct error *err)
{
    struct text_place first = records_tell(&file->records);
    struct counting counting = {.index = index,
                                .file = file,
                                .first_offset = first.offset,
                                .end = first,
                                .checksum = {index->checksum.file, 0, 0, index->checksum.time_ns}};
    if (threads < 2 || index->is_converted || count_chunks(&counting) < 2) {
        return STATUS_AGAIN;
    }
    TRY(source_extend_checksum(&file->name, first.offset, &counting.checksum, err));
    note_start(index, first);
    monitor_init(&counting.monitor);
    enum status status = stall_run_threads(MIN_OF(threads, count_chunks(&counting)), read_chunks,
                                           &counting, file->name.stop, err);
    monitor_fini(&counting.monitor);
    TRY(status);
    if (counting.chunks_added < count_chunks(&counting)) {
        return STATUS_AGAIN;
    }
    note_end(index, counting.end);
    index->checksum = counting.checksum;
    return STATUS_OK;
}
