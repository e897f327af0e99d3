/* Damages small data files and their jobs, and reads them. Each must be read into sound batches or
 * refused as invalid. Run it under the sanitizers for long hunts:
 *
 *     fuzz_data TARGET FIRST_SEED CASES FOLDER
 */
#include "common/base/hash.h"
#include "trainer/data/feed.h"
#include "trainer/data/infer/roles.h"
#include "trainer/data/parse/builder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum {
    TEXT_BYTES_MAX = 1024,
    BATCH_ROWS = 3,
    RAW_CASES = 20 /* For each case that goes through a file, which costs far more. */
};

enum damage {
    DAMAGE_TEXT,
    DAMAGE_JOB,
    DAMAGE_GZIP,
    DAMAGE_ZSTD,
    DAMAGE_UTF16
};

#define TABLE                                                                                      \
    "label,w,n,s,t\n1,1,2.5,a|b,\"x:1 y:.5\"\n0,2,NA,,z\n1,0,-3e2,c,\n0,1,7,\"a\"\"\",x:2\n"
#define FIELDS                                                                                     \
    "weight: w, dense: n, fields: {s: {split: '|', pooling: mean}, n: {buckets: [0, 5]}, "         \
    "t: {split: ' ', valued: true, space: s}, c1..c2: {cross: [s, t, n], dim: 3}}"

static const struct target {
    const char *name, *settings, *text;
    enum damage damage;
} targets[] = {
    {"csv", FIELDS, TABLE, DAMAGE_TEXT},
    {"job", FIELDS, TABLE, DAMAGE_JOB},
    {"gzip", FIELDS, TABLE, DAMAGE_GZIP},
    {"zstd", FIELDS, TABLE, DAMAGE_ZSTD},
    {"utf16", FIELDS, TABLE, DAMAGE_UTF16},
    {"inferred", "positive: yes", "Title\nLabel;N;S\nyes;1,5;a\nno;2;b\n;;\nno;;c\n", DAMAGE_TEXT},
    {"tsv", "columns: [label, n, s], dense: n, sparse: s", "1\t5\t68fd1e64\n0\t\t\n", DAMAGE_TEXT},
    {"libsvm", "format: libsvm", "#c\n-1 qid:1 0:1 7:.5 # c\n+1 18446744073709551615:1\n",
     DAMAGE_TEXT},
    {"libffm", "format: libffm", "1 0:0:0.3 2:11:1\n0 1:19:1 1:4:2e1 2:11:1\n", DAMAGE_TEXT},
    {"multislot", "format: multislot, columns: [d, s, label]", "2 .5 1 2 0 9 1 1\n2 0 0 0 1 0\n",
     DAMAGE_TEXT},
    {"slot", "format: slot", "label:1 d:.5 d:1 1:7 1:8 2:0\nlabel:0 2:-1\n", DAMAGE_TEXT},
    {"slot_reversed", "format: slot_reversed", "1:label 7:2 8:2 9:3\n0:label 7:3\n", DAMAGE_TEXT},
    {"vw", "format: vw", "1 2 'a|u:2 x y:.5 |i 7\n-1 b| z |u x\n", DAMAGE_TEXT},
};

struct text {
    char data[TEXT_BYTES_MAX];
    size_t size;
};

static uint64_t seed, accepted;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "seed %" PRIu64 ": %s\n", seed, what);
        abort();
    }
}

static struct text text_of(const char *string)
{
    struct text text;
    text.size = (size_t)snprintf(text.data, sizeof text.data, "%s", string);
    return text;
}

static void mutate(struct text *text, uint64_t key)
{
    static const char alphabet[] = "\0\n\r\t \"',;:|#.-+e0199[]{}&*\xd8\xdc\xff";
    for (uint64_t i = 0, edits = key % 4; i < edits && text->size > 0; i++) {
        uint64_t draw = hash_draw(key, i);
        size_t at = (draw >> 32) % text->size;
        size_t span = MIN_OF(1 + (draw >> 24 & 15), text->size - at);
        char *place = text->data + at;
        if (draw % 4 == 0) {
            memmove(place, place + span, text->size - at - span);
            text->size -= span;
        } else if (draw % 4 == 1 && text->size + span <= TEXT_BYTES_MAX) {
            memmove(place + span, place, text->size - at);
            text->size += span;
        } else {
            *place = alphabet[(draw >> 8) % (sizeof alphabet - 1)];
        }
    }
}

static struct text pack(struct text plain, enum damage damage)
{
    struct text out = {"\xff\xfe", 2};
    if (damage == DAMAGE_ZSTD) {
        out.size = ZSTD_compress(out.data, sizeof out.data, plain.data, plain.size, 1);
    } else if (damage == DAMAGE_GZIP) {
        z_stream stream = {.next_in = (Bytef *)plain.data,
                           .avail_in = (uInt)plain.size,
                           .next_out = (Bytef *)out.data,
                           .avail_out = sizeof out.data};
        require(deflateInit2(&stream, 1, Z_DEFLATED, 15 + 16, 1, 0) == Z_OK &&
                    deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK,
                "cannot gzip");
        out.size = stream.total_out;
    }
    for (size_t i = 0; damage == DAMAGE_UTF16 && i < plain.size; i++, out.size += 2) {
        out.data[out.size] = plain.data[i];
    }
    return damage >= DAMAGE_GZIP ? out : plain;
}

static void save(const char *path, const struct text *text)
{
    unlink(path);
    FILE *file = fopen(path, "wb");
    require(file != NULL, "cannot open a file to write");
    require(fwrite(text->data, 1, text->size, file) == text->size && fclose(file) == 0,
            "cannot write a file");
}

static void check_batch(const struct batch *batch, const struct features *features)
{
    for (size_t i = 0; i < batch->rows * features->dense_count; i++) {
        require(isfinite(batch->dense[i]), "a dense value is not finite");
    }
    for (size_t row = 0; batch->labels != NULL && row < batch->rows; row++) {
        require(batch->labels[row] == 0 || batch->labels[row] == 1, "a label is not 0 or 1");
        require(batch->weights == NULL || batch->weights[row] >= 0, "a weight is negative");
    }
    for (size_t f = 0; f < features->field_count; f++) {
        const struct batch_field *field = &batch->fields[f];
        size_t count = field->offsets == NULL ? batch->rows : field->offsets[batch->rows];
        for (size_t i = 0; i < count; i++) {
            require(field->slots[i] < batch->tables[features->fields[f].table].count,
                    "a slot lies outside its table");
            require(field->values == NULL || isfinite(field->values[i]), "a value is not finite");
        }
    }
}

static enum status read_file(const struct job *job, const struct features *features,
                             struct error *err)
{
    struct job small = *job;
    small.data.shuffle_rows = 1;
    struct dataset *dataset;
    TRY(dataset_open_train(&small, &dataset, err));
    /* Every other file is shuffled in a window too small for it, and so counted and cut. */
    static bool training;
    training = !training;
    struct feed_options options = {
        .workers = 1, .batch_size = BATCH_ROWS, .epochs = 1, .training = training};
    struct feed *feed;
    struct batch *batch = batch_create(features, BATCH_ROWS);
    enum status status = feed_create(dataset, features, &options, &feed, err);
    while (status == STATUS_OK && (status = feed_next(feed, 0, batch, err)) == STATUS_OK) {
        check_batch(batch, features);
    }
    feed_destroy(feed);
    batch_destroy(batch);
    dataset_close(dataset);
    return status == STATUS_END ? STATUS_OK : status;
}

/* Returns the text in `padded`, with the padding that the parsers may read. */
static struct bytes pad(struct buffer *padded, const char *text, size_t size)
{
    buffer_clear(padded);
    require(buffer_reserve(padded, size + CELLS_PADDING_BYTES), "no memory");
    buffer_append(padded, text, size);
    return buffer_bytes(padded);
}

/* Damaged rows with no labels and no file around them, as libsherd gets them. */
static void read_raw(const struct job *job, const struct features *features, const char *text)
{
    struct error err;
    struct layout_request request = {.job = job, .features = features};
    struct layout *layout = layout_create(&request);
    struct batch *batch = batch_create(features, 1);
    struct builder builder;
    struct buffer padded = {0};
    require(builder_init(&builder, &request, 1, &err) == STATUS_OK && layout && batch, "no memory");
    struct bytes first = pad(&padded, text, strcspn(text, "\n"));
    enum status placed = STATUS_OK;
    if (builder.recipe->format == NULL) {
        layout_guess_delimiter(&request, first, &builder.cells, &layout->delimiter);
        placed = layout_place(&request, first, &builder.cells, layout, &err);
    }
    const char *second = text + first.size + 1;
    for (uint64_t i = 0; i < RAW_CASES && placed == STATUS_OK; i++) {
        struct text row = text_of(second);
        row.size = strcspn(second, "\n");
        mutate(&row, hash_draw(seed, i));
        struct bytes damaged = pad(&padded, row.data, row.size);
        layout_place_slots(&request, damaged, layout);
        builder_start(&builder, batch);
        enum status status = builder_add(&builder, layout, damaged, &err);
        status = status == STATUS_OK ? builder_finish(&builder, &err) : status;
        require(status == STATUS_OK || status == STATUS_INVALID, err.message);
        if (status == STATUS_OK) {
            check_batch(batch, features);
        }
    }
    buffer_fini(&padded);
    builder_fini(&builder);
    batch_destroy(batch);
    layout_destroy(layout);
}

static void run_case(const struct target *target)
{
    struct text settings;
    settings.size = (size_t)snprintf(settings.data, sizeof settings.data,
                                     "data: {train: d, max_error_rate: 1, on_error: %s, %s}",
                                     seed % 2 == 0 ? "skip" : "fail", target->settings);
    struct text data = pack(text_of(target->text), target->damage);
    mutate(target->damage == DAMAGE_JOB ? &settings : &data, hash_mix(seed));
    save("job.yaml", &settings);
    save("d", &data);
    struct error err = {""};
    struct job job;
    struct features *features = NULL;
    enum status status = job_load(&job, "job.yaml", NULL, 0, &err);
    /* Damage can turn the path into anything, and only the file written here may be read. */
    if (status == STATUS_OK) {
        job.data.train = (struct conf_strings){(const char *[]){"d"}, 1};
        status = roles_infer(&job, &err);
        status = status == STATUS_OK ? features_create(&job, &features, &err) : status;
        if (status == STATUS_OK) {
            read_raw(&job, features, target->text);
            status = read_file(&job, features, &err);
        }
    }
    require(status == STATUS_OK || (status == STATUS_INVALID && err.message[0] != '\0'),
            err.message);
    accepted += status == STATUS_OK;
    features_destroy(features);
    job_fini(&job);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 5 && i < COUNT_OF(targets); i++) {
        if (strcmp(targets[i].name, argv[1]) == 0 && chdir(argv[4]) == 0) {
            seed = strtoull(argv[2], NULL, 10);
            for (uint64_t end = seed + strtoull(argv[3], NULL, 10); seed < end; seed++) {
                run_case(&targets[i]);
            }
            printf("%" PRIu64 " accepted\n", accepted);
            return 0;
        }
    }
    fprintf(stderr, "usage: fuzz_data TARGET FIRST_SEED CASES FOLDER\n");
    return 2;
}
