#include "common/conf/conf.h"
#include "common/conf/format.h"
#include "common/conf/scalar.h"
#include "test/unit/data_rig.h"

#include <stdio.h>

struct settings {
    uint64_t count, colour, wait_ms, memory;
    double rate;
    bool flag;
    const char *listen;
    struct conf_path root;
    struct conf_strings names, files;
    struct conf_integers widths;
    struct conf_interval every;
};

#define KEY(name, kind, member)                                                                    \
    .path = (name), .type = (kind), .offset = offsetof(struct settings, member), .help = "Help."

static const struct conf_key keys[] = {
    {KEY("a.count", CONF_INTEGER, count), .fallback = "3", .min = 1, .max = 9},
    {KEY("a.rate", CONF_FLOAT, rate), .fallback = "0.5", .low_open = true, .high = 1},
    {KEY("a.flag", CONF_BOOL, flag), .fallback = "true"},
    {KEY("b.colour", CONF_CHOICE, colour), .choices = (const char *const[]){"red", "green", NULL}},
    {KEY("wait", CONF_DURATION, wait_ms), .fallback = "1s", .min = 100},
    {KEY("memory", CONF_SIZE, memory)},
    {KEY("listen", CONF_STRING, listen)},
    {KEY("root", CONF_PATH, root)},
    {KEY("names", CONF_NAMES, names)},
    {KEY("files", CONF_PATHS, files)},
    {KEY("widths", CONF_INTEGERS, widths), .fallback = "[4, 2]", .min = 1},
    {KEY("every", CONF_INTERVAL, every), .fallback = "10m"},
};

static struct settings settings;
static struct conf *conf;
static struct rig rig;
static struct error err;

static void set_up(void)
{
    rig_init(&rig);
    ASSERT_OK(conf_create(keys, COUNT_OF(keys), &settings, &conf, &err));
}

static void tear_down(void)
{
    conf_destroy(conf);
}

static enum status load(const char *yaml)
{
    return conf_load_file(conf, rig_write_text(&rig, "c.yaml", yaml), &err);
}

static void assert_value(const char *key, const char *expected)
{
    struct buffer text = {0};
    conf_format_value(conf_find_key(keys, COUNT_OF(keys), key), &settings, &text);
    ck_assert_str_eq(buffer_text(&text), expected);
    buffer_fini(&text);
}

/* The key, a value for it, and that value's canonical spelling. */
static const char *const accepted[][3] = {
    {"a.count", "1", "1"},
    {"a.count", "'9'", "9"},
    {"a.count", "null", "3"},
    {"a.rate", "1", "1"},
    {"a.rate", "1.0e-1", "0.1"},
    {"a.rate", "0.30000000000000004", "0.30000000000000004"},
    {"a.flag", "No", "false"},
    {"b.colour", "green", "green"},
    {"wait", "100ms", "100ms"},
    {"wait", "1.5s", "1500ms"},
    {"wait", "180s", "3m"},
    {"memory", "512M", "512MiB"},
    {"memory", "1.5 GiB", "1536MiB"},
    {"memory", "2kb", "2000"},
    {"listen", "\"a\\nb\\\"\"", "\"a\\x0ab\\\"\""},
    {"names", "[x, C9..C11, f08..f10, a..b]", "[x, C9, C10, C11, f08, f09, f10, a..b]"},
    {"names", "I1..I2", "[I1, I2]"},
    {"names", "[null, 'a, b']", "[\"null\", \"a, b\"]"},
    {"widths", "7", "[7]"},
    {"widths", "[]", "[]"},
    {"every", "20", "20"},
    {"every", "60m", "1h"},
};

START_TEST(values_are_read_and_spelled_canonically)
{
    char assignment[200];
    for (int column = 1; column <= 2; column++) {
        snprintf(assignment, sizeof assignment, "%s=%s", accepted[_i][0], accepted[_i][column]);
        ASSERT_OK(conf_set(conf, assignment, &err));
        assert_value(accepted[_i][0], accepted[_i][2]);
    }
}
END_TEST

static const char *const refused[][2] = {
    {"a:\n  count: 0", "c.yaml:2: a.count: must be at least 1"},
    {"a:\n  count: 10", "must be at most 9"},
    {"a: {count: -1}", "must be at least 1"},
    {"a: {count: 18446744073709551617}", "must be at most 9"},
    {"a: {count: 2.0}", "'2.0' is not a whole number"},
    {"a: {count: [1]}", "needs one value, not a list"},
    {"a:\n  count:\n", "c.yaml:2: a.count: needs a value"},
    {"a: {rate: 0}", "must be above 0"},
    {"a: {rate: 1.01}", "must be at most 1"},
    {"a: {rate: nan}", "not a finite number"},
    {"a: {rate: 1e999}", "not a finite number"},
    {"a: {flag: 1}", "not true or false"},
    {"b: {colour: gren}", "did you mean 'green'?"},
    {"wait: 99ms", "must be at least 100ms"},
    {"wait: 180", "not a duration"},
    {"memory: -1G", "not a size"},
    {"memory: 99999999999T", "not a size"},
    {"every: 0", "neither a duration"},
    {"every: 0s", "neither a duration"},
    {"names: [C3..C1]", "not a rising range"},
    {"names: [C1..D3]", "not a rising range"},
    {"names: [C1..C999999999999]", "more than 16384 items"},
    {"names:\n- a\n- [b]", "c.yaml:3: names: needs a list of plain values"},
    {"widths: [1, 0]", "must be at least 1"},
    {"\na:\n  cuont: 1", "c.yaml:3: unknown key 'a.cuont'; did you mean 'a.count'?"},
    {"a: {speed: 1}", "unknown key 'a.speed'; the choices are: count, rate"},
    {"wait:\xc2\xa0 1s\nlater: 1", "c.yaml:1: there is a no-break space (U+00A0) here"},
    {"# a \xc2\xa0\nwait: 1s\xc2\xa0\r\n", "c.yaml:2: there is a no-break space"},
    {"a:\n\xc2\xa0\xc2\xa0rate: 1", "c.yaml:2: there is a no-break space"},
    {"wait: 1s\n\n\xe3\x80\x80\nlater: 1", "c.yaml:3: there is an ideographic space"},
    {"names: [a,\n  b,\xe2\x80\xafz]", "c.yaml:2: there is a narrow no-break space"},
    {"names: ['\xc2\xa0z', y\xc2\xa0z]\nwait: 1", "c.yaml:2: wait: '1' is not a duration"},
    {"b: {count: 1}", "did you mean 'a.count'?"},
    {"a: {count: 1}\nb:\na: {rate: 1}", "c.yaml:3: duplicate key 'a', first on line 1"},
    {"a: {count: 1}\na.count: 2", "c.yaml:2: duplicate key 'a.count'"},
    {"a: 1", "a must hold 'key: value' pairs"},
    {"- 1", "the file must hold"},
    {"? [a]\n: 1", "a key must be a plain name"},
    {"a: {<<: {count: 1}}", "merge keys"},
    {"wait: 1s\n---\nwait: 2s", "c.yaml:2: a second YAML document"},
    {"names: &a [*a]", "names no anchor"},
    {"files: *.csv", "quote a value that starts with '*'"},
    {"a:\n\tcount: 1", "indent with spaces"},
    {"listen: \"a\\0b\"", "NUL"},
    {"listen: !env HOST", "the tag '!env'"},
    {"wait: 1s\nlisten: \xff", "c.yaml:2: not YAML"},
    {"names: [a", "not valid YAML"},
};

START_TEST(wrong_files_are_refused_with_line_and_cause)
{
    ck_assert_int_eq(load(refused[_i][0]), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, refused[_i][1]);
}
END_TEST

START_TEST(paths_are_relative_to_where_they_were_written)
{
    ASSERT_OK(load("root: out\nfiles: [a, /b]"));
    ck_assert_str_eq(settings.root.local, rig_path(&rig, "out"));
    ck_assert_str_eq(settings.root.written, "out");
    ck_assert_str_eq(settings.files.items[0], rig_path(&rig, "a"));
    ck_assert_str_eq(settings.files.items[1], "/b");
    ck_assert_str_eq(conf_origin(conf, "files"), rig_path(&rig, "c.yaml:2"));
    ASSERT_OK(conf_set(conf, "root=out", &err));
    ck_assert_str_eq(settings.root.local, "out");
    ck_assert_str_eq(conf_origin(conf, "root"), "--set");
}
END_TEST

START_TEST(a_mapping_changes_the_keys_it_names_and_null_restores_defaults)
{
    ASSERT_OK(load("a: {count: &n 5, rate: 1}\nwidths: [*n, *n]"));
    assert_value("widths", "[5, 5]");
    ASSERT_OK(conf_set(conf, "a={rate: 0.25, flag: false}", &err));
    ck_assert(settings.count == 5 && settings.rate == 0.25 && !settings.flag);
    ASSERT_OK(conf_set(conf, "a=null", &err));
    ck_assert(settings.count == 3 && settings.rate == 0.5 && settings.flag);
    ck_assert_ptr_null(conf_origin(conf, "a.count"));
    ck_assert_int_eq(conf_set(conf, "root=", &err), STATUS_INVALID);
    ck_assert_int_eq(conf_set(conf, "root", &err), STATUS_INVALID);
}
END_TEST

START_TEST(a_flag_is_literal_and_named_in_errors)
{
    ASSERT_OK(conf_set_flag(conf, "listen", "--listen", "[::1]:6164", &err));
    ck_assert_str_eq(settings.listen, "[::1]:6164");
    ck_assert_int_eq(conf_set_flag(conf, "a.count", "--count", "x", &err), STATUS_INVALID);
    ck_assert_str_eq(err.message, "--count: 'x' is not a whole number");
    uint64_t value = 0;
    ASSERT_OK(scalar_integer("18446744073709551615", 0, UINT64_MAX, &value, &err));
    ck_assert_uint_eq(value, UINT64_MAX);
    ck_assert_int_eq(scalar_integer("18446744073709551616", 0, UINT64_MAX, &value, &err),
                     STATUS_INVALID);
}
END_TEST

START_TEST(limits_are_inclusive)
{
    size_t over = _i;
    struct buffer yaml = {0};
    buffer_printf(&yaml, "names: C1..C%zu", CONF_LIST_ITEMS_MAX + over);
    ck_assert_int_eq(load(buffer_text(&yaml)), over ? STATUS_INVALID : STATUS_OK);

    buffer_clear(&yaml);
    buffer_printf(&yaml, "#%*s", (int)(CONF_FILE_BYTES_MAX + over - 1), "");
    ck_assert_int_eq(load(buffer_text(&yaml)), over ? STATUS_INVALID : STATUS_OK);

    buffer_clear(&yaml);
    buffer_printf(&yaml, "names:\n");
    for (size_t i = 0; i < CONF_ANCHORS_MAX + over; i++) {
        buffer_printf(&yaml, "- &a%zu x\n", i);
    }
    ck_assert_int_eq(load(buffer_text(&yaml)), over ? STATUS_INVALID : STATUS_OK);

    buffer_clear(&yaml);
    for (size_t i = 0; i < CONF_DEPTH_MAX + over; i++) {
        buffer_printf(&yaml, "- ");
    }
    ck_assert_int_eq(load(buffer_text(&yaml)), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, over ? "levels deep" : "the file must hold");
    buffer_fini(&yaml);
}
END_TEST

START_TEST(aliases_that_double_at_each_step_are_not_expanded)
{
    struct buffer yaml = {0};
    buffer_printf(&yaml, "names:\n- &a0 x\n");
    for (int i = 0; i < 200; i++) {
        buffer_printf(&yaml, "- &a%d [*a%d, *a%d]\n", i + 1, i, i);
    }
    ck_assert_int_eq(load(buffer_text(&yaml)), STATUS_INVALID);
    ASSERT_CONTAINS(err.message, "c.yaml:3");
    buffer_fini(&yaml);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, values_are_read_and_spelled_canonically, 0, COUNT_OF(accepted));
    tcase_add_loop_test(tests, wrong_files_are_refused_with_line_and_cause, 0, COUNT_OF(refused));
    tcase_add_test(tests, paths_are_relative_to_where_they_were_written);
    tcase_add_test(tests, a_mapping_changes_the_keys_it_names_and_null_restores_defaults);
    tcase_add_test(tests, a_flag_is_literal_and_named_in_errors);
    tcase_add_loop_test(tests, limits_are_inclusive, 0, 2);
    tcase_add_test(tests, aliases_that_double_at_each_step_are_not_expanded);
}
