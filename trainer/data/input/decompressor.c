#include "trainer/data/input/decompressor.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    PACKED_BYTES = 64 << 10
};

enum packing {
    PACKING_NONE,
    PACKING_GZIP,
    PACKING_ZSTD
};

struct input {
    struct source source;
    enum packing packing;
    bool in_member; /* A gzip member or a zstd frame has begun and not ended. */
    bool source_ended;
    uint64_t bytes_given;
    struct inflate_state gzip;
    struct isal_gzip_header gzip_header;
    bool in_gzip_header;
    ZSTD_DStream *zstd;
    size_t next, end; /* The part of `packed` that is not yet used. */
    uint8_t packed[PACKED_BYTES];
};

static enum status refill(struct input *input, struct error *err)
{
    input->next = 0;
    TRY(source_read(&input->source, input->packed, PACKED_BYTES, &input->end, err));
    input->source_ended = input->end < PACKED_BYTES;
    return STATUS_OK;
}

static bool starts_with(const struct input *input, const char *magic)
{
    return input->end >= strlen(magic) && memcmp(input->packed, magic, strlen(magic)) == 0;
}

/* What the bytes are, if that is something that cannot be read here; else NULL. */
static const char *name_foreign_format(const struct input *input)
{
    static const char *const magics[][2] = {
        {"\xfd\x37\x7a\x58\x5a", "xz"},
        {"\x04\x22\x4d\x18", "lz4"},
        {"\x02\x21\x4c\x18", "lz4"},
        {"\x82SNAPPY", "snappy"},
        {"PK\x03\x04", "a zip archive or a spreadsheet"},
        {"Obj\x01\x04", "Avro"},
    };
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        if (starts_with(input, magics[i][0])) {
            return magics[i][1];
        }
    }
    const uint8_t *start = input->packed;
    if (input->end >= 10 && starts_with(input, "BZh") && memcmp(start + 4, "1AY&SY", 6) == 0) {
        return "bzip2";
    }
    if (input->end >= 10 && memcmp(start + 4, "sNaPpY", 6) == 0) {
        return "snappy";
    }
    /* Hadoop's framing and bare snappy have no magic bytes, so only the name tells. */
    const char *ending = strrchr(input->source.name.path, '.');
    bool is_named = input->source.is_file && ending != NULL &&
                    (strcmp(ending, ".snappy") == 0 || strcmp(ending, ".lz4") == 0);
    return is_named ? ending + 1 : NULL;
}

/* Frames that are to be skipped may come first, with any of sixteen magic numbers. */
static bool is_zstd(const struct input *input)
{
    const uint8_t *start = input->packed;
    return starts_with(input, "\x28\xb5\x2f\xfd") ||
           (input->end >= 4 && start[0] >> 4 == 5 && memcmp(start + 1, "\x2a\x4d\x18", 3) == 0);
}

static enum status detect_packing(struct input *input, struct error *err)
{
    if (starts_with(input, "\x1f\x8b")) {
        input->packing = PACKING_GZIP;
        return STATUS_OK;
    }
    if (is_zstd(input)) {
        input->packing = PACKING_ZSTD;
        if ((input->zstd = ZSTD_createDStream()) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        ZSTD_DCtx_setParameter(input->zstd, ZSTD_d_windowLogMax,
                               ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
        return STATUS_OK;
    }
    if (starts_with(input, "PAR1\x15") || starts_with(input, "ARROW1")) {
        return FAIL(err, STATUS_INVALID,
                    "%s is Parquet or Arrow, which can be read only as a local file of rows, and "
                    "not through a pipe or data.pipe_command",
                    input->source.name.path);
    }
    const char *foreign = name_foreign_format(input);
    if (foreign != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s is %s; convert it to text, or set data.pipe_command to a command that does",
                    input->source.name.path, foreign);
    }
    return STATUS_OK;
}

enum status input_open(const struct source_name *name, struct input **out, struct error *err)
{
    *out = NULL;
    struct input *input = calloc(1, sizeof *input);
    if (input == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    enum status status = source_open(&input->source, name, err);
    status = status == STATUS_OK ? refill(input, err) : status;
    status = status == STATUS_OK ? detect_packing(input, err) : status;
    if (status != STATUS_OK) {
        input_close(input);
        return status;
    }
    *out = input;
    return STATUS_OK;
}

void input_close(struct input *input)
{
    if (input == NULL) {
        return;
    }
    ZSTD_freeDStream(input->zstd);
    source_close(&input->source);
    free(input);
}

static enum status fail_packing(const struct input *input, const char *state, const char *detail,
                                struct error *err)
{
    const char *advice = input->source.name.job->data.pipe_command == NULL
                             ? "copy the file again"
                             : "data.pipe_command gets the file still packed, so a command that "
                               "wants text must start with zcat or zstdcat";
    return FAIL(err, STATUS_INVALID, "%s: the %s data is %s (%s); %s", input->source.name.path,
                input->packing == PACKING_GZIP ? "gzip" : "zstd", state, detail, advice);
}

/* isal_inflate can read a header itself, but then loses its place in one that spans two reads. */
static int inflate_some(struct input *input)
{
    struct inflate_state *stream = &input->gzip;
    if (input->in_gzip_header) {
        int result = isal_read_gzip_header(stream, &input->gzip_header);
        if (result != ISAL_DECOMP_OK) {
            return result == ISAL_END_INPUT ? ISAL_DECOMP_OK : result;
        }
        input->in_gzip_header = false;
        stream->crc_flag = ISAL_GZIP_NO_HDR_VER; /* Verifies the checksum and the length. */
    }
    return isal_inflate(stream);
}

/* Each of these two unpacks what it can of `packed` to the end of `out`. */
static enum status unpack_gzip(struct input *input, ZSTD_outBuffer *out, struct error *err)
{
    struct inflate_state *stream = &input->gzip;
    if (!input->in_member) {
        if (input->packed[input->next] != 0x1f) {
            return FAIL(err, STATUS_INVALID, "%s has junk after the end of its gzip data",
                        input->source.name.path);
        }
        isal_inflate_init(stream);
        input->gzip_header = (struct isal_gzip_header){0};
        input->in_gzip_header = true;
    }
    stream->next_in = input->packed + input->next;
    stream->avail_in = (uint32_t)(input->end - input->next);
    stream->next_out = (uint8_t *)out->dst + out->pos;
    stream->avail_out = (uint32_t)(out->size - out->pos);
    int result = inflate_some(input);
    input->next = input->end - stream->avail_in;
    out->pos = out->size - stream->avail_out;
    input->in_member = stream->block_state != ISAL_BLOCK_FINISH;
    if (result != ISAL_DECOMP_OK) {
        return fail_packing(input, "damaged",
                            result == ISAL_INCORRECT_CHECKSUM ? "wrong checksum" : "invalid code",
                            err);
    }
    return STATUS_OK;
}

static enum status unpack_zstd(struct input *input, ZSTD_outBuffer *out, struct error *err)
{
    ZSTD_inBuffer in = {input->packed, input->end, input->next};
    size_t result = ZSTD_decompressStream(input->zstd, out, &in);
    input->next = in.pos;
    input->in_member = result != 0;
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) {
        return FAIL(err, STATUS_NO_MEMORY,
                    "%s: no memory for its zstd window; pack it with a smaller --long",
                    input->source.name.path);
    }
    return ZSTD_isError(result) ? fail_packing(input, "damaged", ZSTD_getErrorName(result), err)
                                : STATUS_OK;
}

static enum status read_packed(struct input *input, char *data, size_t capacity, size_t *size,
                               struct error *err)
{
    ZSTD_outBuffer out = {data, capacity, 0};
    while (out.pos < capacity) {
        if (input->next == input->end && !input->source_ended) {
            TRY(refill(input, err));
        }
        bool is_dry = input->next == input->end;
        if (is_dry && !input->in_member) {
            break;
        }
        /* Even with no more input, the decoder may hold output that did not fit last time. */
        size_t before = out.pos;
        TRY(input->packing == PACKING_GZIP ? unpack_gzip(input, &out, err)
                                           : unpack_zstd(input, &out, err));
        if (is_dry && input->in_member && out.pos == before) {
            return fail_packing(input, "truncated", "it ends in the middle", err);
        }
    }
    *size = out.pos;
    return STATUS_OK;
}

static enum status read_plain(struct input *input, char *data, size_t capacity, size_t *size,
                              struct error *err)
{
    size_t held = MIN_OF(capacity, input->end - input->next);
    memcpy(data, input->packed + input->next, held);
    input->next += held;
    *size = 0;
    if (!input->source_ended) {
        TRY(source_read(&input->source, data + held, capacity - held, size, err));
        input->source_ended = *size < capacity - held;
    }
    *size += held;
    return STATUS_OK;
}

enum status input_read(struct input *input, char *data, size_t capacity, size_t *size,
                       struct error *err)
{
    TRY(input->packing == PACKING_NONE ? read_plain(input, data, capacity, size, err)
                                       : read_packed(input, data, capacity, size, err));
    input->bytes_given += *size;
    return STATUS_OK;
}

bool input_is_plain_file(const struct input *input)
{
    return input->source.is_file && input->packing == PACKING_NONE;
}

double input_position(const struct input *input, size_t unused)
{
    double used_share = 1 - (double)unused / (double)MAX_OF(input->bytes_given, MAX_OF(unused, 1));
    return (double)(input->source.bytes_read - (input->end - input->next)) * used_share;
}
