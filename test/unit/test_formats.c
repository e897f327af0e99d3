/* What each format and field option turns into, value by value. */
#include "common/base/hash.h"
#include "test/unit/data_rig.h"
#include "trainer/data/infer/roles.h"
#include "trainer/data/parse/line.h"

#include <inttypes.h>
#include <stdio.h>
#include <zstd.h>

static struct rig rig;
static struct error err;
static struct buffer rows;

static void set_up(void)
{
    rig_init(&rig);
}

static void tear_down(void)
{
    rig_fini(&rig);
    buffer_fini(&rows);
}

/* A hashed id shows as "space.text" if it is one of a few, else as "#". */
static void describe_id(const char *table, uint64_t id)
{
    static const char *const spaces[] = {"s", "t", "default"};
    static const char *const texts[] = {"", "a", "b", "c", "\xc3\xa9\xf0\x9f\x98\x80"};
    if (strncmp(table, "slot", 4) == 0) {
        buffer_printf(&rows, "%" PRIu64, id);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(spaces) * COUNT_OF(texts); i++) {
        const char *space = spaces[i / COUNT_OF(texts)];
        if (rig_id(space, texts[i % COUNT_OF(texts)]) == id) {
            buffer_printf(&rows, "%s.%s", space, texts[i % COUNT_OF(texts)]);
            return;
        }
    }
    buffer_printf(&rows, "#");
}

/* "label*weight dense... [id*value ...]...; " for each row. A "#" has its slot after it. */
static void describe_row(const struct batch *batch, size_t row)
{
    const struct features *features = rig.features;
    buffer_printf(&rows, "%g", batch->labels == NULL ? 9 : batch->labels[row]);
    if (batch->weights != NULL) {
        buffer_printf(&rows, "*%g", batch->weights[row]);
    }
    for (size_t i = 0; i < features->dense_count; i++) {
        buffer_printf(&rows, " %g", batch->dense[row * features->dense_count + i]);
    }
    for (size_t f = 0; f < features->field_count; f++) {
        const struct batch_field *field = &batch->fields[f];
        size_t table = features->fields[f].table;
        size_t first = field->offsets == NULL ? row : field->offsets[row];
        size_t end = field->offsets == NULL ? row + 1 : field->offsets[row + 1];
        buffer_printf(&rows, " [");
        for (size_t i = first; i < end; i++) {
            buffer_printf(&rows, "%s", i == first ? "" : " ");
            describe_id(features->tables[table].name, batch->tables[table].ids[field->slots[i]]);
            if (rows.data[rows.size - 1] == '#') {
                buffer_printf(&rows, "%" PRIu32, field->slots[i]);
            }
            if (field->values != NULL && field->values[i] != 1) {
                buffer_printf(&rows, "*%g", field->values[i]);
            }
        }
        buffer_printf(&rows, "]");
    }
    buffer_printf(&rows, "; ");
}

static void assert_ids_are_distinct(const struct batch *batch)
{
    for (size_t t = 0; t < rig.features->table_count; t++) {
        const struct batch_table *table = &batch->tables[t];
        for (size_t i = 0; i < MIN_OF(table->count, 30); i++) {
            for (size_t j = 0; j < i; j++) {
                ck_assert(table->ids[i] != table->ids[j]);
            }
        }
    }
}

/* Reads the file "d". */
static enum status read_all(const char *settings)
{
    char yaml[400];
    snprintf(yaml, sizeof yaml, "data: {train: d, dense_transform: none, %s}", settings);
    rig_fini(&rig);
    buffer_clear(&rows);
    TRY(job_load(&rig.job, rig_write_text(&rig, "job.yaml", yaml), NULL, 0, &err));
    TRY(roles_infer(&rig.job, &err));
    TRY(features_create(&rig.job, &rig.features, &err));
    TRY(dataset_open_train(&rig.job, &rig.dataset, &err));
    struct feed_options options = {.workers = 1, .batch_size = 8, .epochs = 1};
    struct feed *feed;
    TRY(feed_create(rig.dataset, rig.features, &options, &feed, &err));
    struct batch *batch = batch_create(rig.features, options.batch_size);
    enum status status;
    while ((status = feed_next(feed, 0, batch, &err)) == STATUS_OK) {
        assert_ids_are_distinct(batch);
        for (size_t row = 0; row < batch->rows; row++) {
            describe_row(batch, row);
        }
    }
    batch_destroy(batch);
    feed_destroy(feed);
    return status == STATUS_END ? STATUS_OK : status;
}

/* The settings, the file, and its rows. */
static const char *const readable[][3] = {
    {"format: libsvm", "# note\n-1 qid:4 0:1 7:.5 # note\n+1 18446744073709551615:1 \n",
     "0 [0] [7*0.5]; 1 [18446744073709551615] []; "},
    {"format: libfm, dense: 7, sparse: feature.1..feature.2", "1 3:1 7:2.5 4:1 5:2\n0\n",
     "1 2.5 [3] [4 5*2]; 0 0 [] []; "},
    {"format: libffm", "1 2:5:1 0:5:.25\n0 0:0:1 0:1:1\n", "1 [5*0.25] [5]; 0 [0 1] []; "},
    {"format: multislot, columns: [d, s, label]", "2 .5 1 2 0 9 1 1\n2 3 4 0 1 0\t\n",
     "1 0.5 1 [0 9]; 0 3 4 []; "},
    {"format: slot, dense: d, sparse: 1, weight: w",
     "label:1 w:2 d:1 d:2 1:7 1:7 x:y\nw:1 1:-1 label:0\n",
     "1*2 1 2 [7 7]; 0*1 0 0 [18446744073709551615]; "},
    {"format: slot_reversed, label: 1", "1:1 70:2 80:3\n0:1 90:2\n", "1 [70] [80]; 0 [90] []; "},
    {"format: vw", "1 2 'x|s:2 a b:.25 |t a\n-1 tag| c |s a\n",
     "1*2 [] [s.a*2 s.b*0.5] [t.a]; 0*1 [default.c] [s.a] []; "},
    {"format: vw, dense: n, sparse: s", "1 |s a n:3 |t b\n", "1 3 [s.a]; "},
    {"fields: {s: {split: '|', pooling: mean}}", "label,s\n1,a| b|\n0,\n0,NA\n1,c\n",
     "1 [s.a*0.5 s.b*0.5]; 0 []; 0 []; 1 [s.c]; "},
    {"fields: {s: {split: ' ', valued: true}, t: {space: s}}", "label,s,t\n1,a:2 b,a\n0,c:-1,\n",
     "1 [s.a*2 s.b] [s.a]; 0 [s.c*-1] [s.]; "},
    {"fields: {s: {buckets: [1, 5]}}", "label,s\n0,0.5\n0,1\n0,4.9\n0,5\n0,-7\n0,\n",
     "0 [#0]; 0 [#1]; 0 [#1]; 0 [#2]; 0 [#0]; 0 [s.]; "},
    {"fields: {s: {buckets: log}}", "label,s\n0,32\n0,35\n0,36\n0,-32\n0,0\n0,-0\n",
     "0 [#0]; 0 [#0]; 0 [#1]; 0 [#2]; 0 [#3]; 0 [#3]; "},
    {"fields: {s: {split: ' ', valued: true}, x: {cross: [s, t], dim: 2}}",
     "label,s,t\n1,a:2 b,a\n0,b,a\n0,a,b\n0,,a\n",
     "1 [s.a*2 s.b] [t.a] [#0*2 #1]; 0 [s.b] [t.a] [#1]; 0 [s.a] [t.b] [#2]; 0 [] [t.a] []; "},
    {"fields: {s: {split: '|'}, t: {valued: true}}, on_error: skip, max_error_rate: 1",
     "label,s,t\n1,a|b,a:x\n0,c,b\n", "0 [s.c] [t.b]; "},
    {"fields: {s: {split: '|', valued: true}, t: {valued: true}}, on_error: skip, max_error_rate: "
     "1",
     "label,s,t\n0,a,b\n1,a:2|b:3,a:x\n0,c|b:4|a,b\n", "0 [s.a] [t.b]; 0 [s.c s.b*4 s.a] [t.b]; "},
    {"positive: [Yes, 4]", "label,s\nyes.,a\n4.0,a\nno,a\n1,a\n",
     "1 [s.a]; 1 [s.a]; 0 [s.a]; 0 [s.a]; "},
    {"weight: w", "w,T,Price,label,,S\n2,b,1.5,1,0,a\n", "1*2 1.5 [s.a] [t.b]; "},
    {"label: y", "y,n,user_id\n1,3,4\n", "1 3 [#0] [#1]; "},
    {"pipe_command: 'tr x a'", "label,s\n1,x\n", "1 [s.a]; "},
};

START_TEST(rows_are_read_as_documented)
{
    rig_write_text(&rig, "d", readable[_i][1]);
    ASSERT_OK(read_all(readable[_i][0]));
    ck_assert_str_eq(buffer_text(&rows), readable[_i][2]);
}
END_TEST

/* The settings, the file, and the message. */
static const char *const unreadable[][3] = {
    {"format: libsvm", "1 3:1\n1 3\n", "d:2: '3' is not index:value"},
    {"format: libsvm", "1 3:x\n", "d:1: in '3:x', the value 'x' is not a finite number"},
    {"format: libsvm", "1 18446744073709551616:1\n", "not a whole number that fits 64 bits"},
    {"format: libsvm", "3:1\n", "the label is ''"},
    {"format: libsvm, weight: w", "1 3:1\n", "no column to name"},
    {"format: libsvm, sparse: [feature.2]", "1 3:1\n", "'feature.2' is out of place"},
    {"format: libffm", "1 3:1\n", "'3:1' is not field:index:value"},
    {"format: multislot", "1 1\n", "list them in data.columns"},
    {"format: multislot, columns: [label, s]", "1 1 2 5\n", "ends inside slot 's'"},
    {"format: multislot, columns: [label, s]", "1 1 1 5 1 6\n", "follows the last slot"},
    {"format: slot", "click:1 1:5\n", "there is no slot 'label'"},
    {"format: slot", "label:1 d:.5 d:1\nlabel:1 d:1\n", "d:2: 'd' has 1 values"},
    {"format: vw", "1 a b\n", "there is no '|'"},
    {"format: vw", "1 |s:1e30 a:1e30\n", "too large for a float"},
    {"fields: {s: {spilt: x}}", "label,s\n1,a\n", "job.yaml:1: data.fields: s.spilt: unknown"},
    {"fields: {s: {dim: 2, dim: 3}}", "label,s\n1,a\n", "s.dim: given twice"},
    {"fields: {s: {buckets: [2, 1]}}", "label,s\n1,1\n", "rising bounds"},
    {"fields: {s: {buckets: log}}", "label,s\n1,a\n", "d:2: column 2 (s): 'a' is not a finite"},
    {"fields: {x: {cross: [s, u]}}", "label,s\n1,a\n", "'u' is not a field"},
    {"fields: {s: {dim: 2}, t: {dim: 3, space: s}}", "label,s,t\n1,a,b\n", "but not a dim"},
    {"fields: {label: {dim: 2}}", "label,s\n1,a\n", "'label' is the label"},
    {"fields: [s]", "", "needs pairs of 'name: {option: value}'"},
    {"format: vw", "1 |s a:0,5\n", "the value '0,5' is not a finite number"},
    {"weight: w", "label,s\n1,a\n", "no column 'w' (data.weight)"},
    {"format: slot, weight: w", "label:1 1:5\n", "the weight is ''"},
    {"sparse: s", "label,s\n4.5,a\n", "set model.task to regression"},
    {"pipe_command: 'gzip | head -c -9'", "label,s\n1,a\n", "must start with zcat"},
    {"eval: d, eval_fraction: 0.1", "", "cannot go with data.eval"},
};

START_TEST(wrong_input_is_refused_with_place_and_cause)
{
    rig_write_text(&rig, "d", unreadable[_i][1]);
    ck_assert_int_eq(read_all(unreadable[_i][0]), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, unreadable[_i][2]);
}
END_TEST

START_TEST(the_limit_on_a_rows_values_is_inclusive)
{
    struct buffer text = {0};
    buffer_printf(&text, "label,s\n1,");
    for (int i = 0; i < ROW_VALUES_MAX + _i; i++) {
        buffer_printf(&text, "%d|", i);
    }
    rig_write(&rig, "d", buffer_bytes(&text));
    buffer_fini(&text);
    ck_assert_int_eq(read_all("fields: {s: {split: '|'}}"), _i ? STATUS_INVALID : STATUS_OK);
    ASSERT_CONTAINS(_i ? err.message : buffer_text(&rows), _i ? "limit of 65536" : "#65535]");
}
END_TEST

START_TEST(utf16_is_read_in_both_byte_orders_with_or_without_a_mark)
{
    static const uint16_t units[] = {0xfeff, 'y', ',', 's', '\n', '1', ',', 0xe9, 0xd83d, 0xde00};
    struct buffer text = {0};
    for (size_t i = _i / 2; i < COUNT_OF(units); i++) {
        uint16_t unit = _i % 2 ? __builtin_bswap16(units[i]) : units[i];
        buffer_append(&text, &unit, sizeof unit);
    }
    rig_write(&rig, "d", buffer_bytes(&text));
    /* A mark wins over the key. */
    const char *settings =
        _i == 3 ? "label: y, encoding: UTF-16BE" : "label: y, encoding: UTF-16LE";
    ASSERT_OK(read_all(settings));
    ck_assert_str_eq(buffer_text(&rows), "1 [s.\xc3\xa9\xf0\x9f\x98\x80]; ");
    rig_write(&rig, "d", (struct bytes){text.data, text.size - 2});
    ck_assert_int_eq(read_all(settings), STATUS_INVALID);
    buffer_fini(&text);
}
END_TEST

START_TEST(zstd_frames_join_and_a_cut_is_never_the_end_of_the_data)
{
    char packed[200];
    size_t first = ZSTD_compress(packed, sizeof packed, "label,s\n1,a\n", 12, 1);
    size_t size = first + ZSTD_compress(packed + first, sizeof packed - first, "0,b\n", 4, 1);
    rig_write(&rig, "d", (struct bytes){packed, size});
    ASSERT_OK(read_all("sparse: s"));
    ck_assert_str_eq(buffer_text(&rows), "1 [s.a]; 0 [s.b]; ");
    for (size_t cut = 4; cut < size; cut++) {
        rig_write(&rig, "d", (struct bytes){packed, cut});
        ck_assert_int_eq(read_all("sparse: s"), cut == first ? STATUS_OK : STATUS_INVALID);
    }
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, rows_are_read_as_documented, 0, COUNT_OF(readable));
    tcase_add_loop_test(tests, wrong_input_is_refused_with_place_and_cause, 0,
                        COUNT_OF(unreadable));
    tcase_add_loop_test(tests, the_limit_on_a_rows_values_is_inclusive, 0, 2);
    tcase_add_loop_test(tests, utf16_is_read_in_both_byte_orders_with_or_without_a_mark, 0, 4);
    tcase_add_test(tests, zstd_frames_join_and_a_cut_is_never_the_end_of_the_data);
}
