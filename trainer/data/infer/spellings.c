/* A category is its exact bytes, so "Fri" and "fri" are two. That is never guessed away, but it is
 * pointed out, as is a slot or a positive label that the job may have misspelled. Declared in
 * preview.h. */
#include "common/base/hash.h"
#include "common/base/log.h"
#include "trainer/data/infer/preview.h"
#include "trainer/data/parse/slot_routes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PLACES = 1 << 17 /* Filled at most half. */
};

struct spelling {
    uint64_t key; /* Alike for texts that differ only in letter case and last full stops. */
    const char *text;
};

/* 1.234 is ambiguous alone. Among whole numbers below 1000 and nothing else, it is suspect. */
struct number_forms {
    char grouped[16]; /* An example such as that, or "". */
    bool has_small_whole, has_other;
};

struct spellings {
    const struct features *features;
    struct spelling *places;
    size_t count;
    struct number_forms *columns; /* [dense_count] */
    bool *warned;                 /* [field_count] */
    bool *is_used;                /* [dense_count + field_count] */
    size_t rows;
    bool has_positive;
    struct arena arena;
};

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* As 1,234 and 12.345 are. */
static bool is_grouped(const char *text)
{
    size_t digits = count_digits(text);
    const char *rest = text + digits;
    return digits > 0 && digits <= 3 && text[0] != '0' && (rest[0] == ',' || rest[0] == '.') &&
           count_digits(rest + 1) == 3 && rest[4] == '\0';
}

/* What in the text is likely to have a twin that looks the same, or NULL. */
static const char *find_oddity(const char *text)
{
    static const char *const oddities[][2] = {
        {"\xc2\xa0", "a no-break space"},
        {"\xe2\x80\xaf", "a no-break space"},
        {"\xe2\x80\x99", "a curly apostrophe"},
        {"\xe2\x80\x93", "a long dash"},
        {"\xcc", "an accent as a separate character (Unicode NFD)"},
        {"\xef\xbc", "full-width characters"},
        {"\xef\xbd", "full-width characters"},
    };
    for (size_t i = 0; i < COUNT_OF(oddities); i++) {
        if (strstr(text, oddities[i][0]) != NULL) {
            return oddities[i][1];
        }
    }
    size_t digits = count_digits(text);
    if (digits > 0 && strcmp(text + digits, ".0") == 0) {
        return "a decimal point in a whole number";
    }
    return is_grouped(text) ? "what may be a thousands separator" : NULL;
}

static void note_number(struct number_forms *forms, struct bytes cell)
{
    char text[sizeof forms->grouped];
    snprintf(text, sizeof text, "%.*s", QUOTED(cell));
    const char *digits = text + (text[0] == '-');
    if (is_grouped(digits)) {
        memcpy(forms->grouped, text, sizeof text);
    } else if (!value_is_missing(cell)) {
        bool is_small_whole = strlen(digits) <= 3 && count_digits(digits) == strlen(digits);
        *(is_small_whole ? &forms->has_small_whole : &forms->has_other) = true;
    }
}

static void warn_of_numbers(const struct spellings *spellings)
{
    for (size_t i = 0; i < spellings->features->dense_count; i++) {
        const struct number_forms *forms = &spellings->columns[i];
        if (forms->grouped[0] != '\0' && forms->has_small_whole && !forms->has_other) {
            log_warning("dense column '%s': '%s' is read as a decimal fraction; if that is a "
                        "thousands separator, save the file without them",
                        spellings->features->dense_names[i], forms->grouped);
        }
    }
}

/* A header would refuse a wrong name, but a slot that no row has is just empty. */
static void warn_of_absent_slots(const struct spellings *spellings)
{
    const struct features *features = spellings->features;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < features->dense_count + features->field_count; i++) {
        size_t field = i - features->dense_count;
        bool is_dense = i < features->dense_count;
        const char *name = is_dense ? features->dense_names[i] : features->fields[field].name;
        bool is_slot = routes_slot_of(name).size == strlen(name) &&
                       (is_dense || recipe_of(features)->rules[field].crossed_count == 0);
        if (is_slot && !spellings->is_used[i]) {
            first = count++ == 0 ? name : first;
        }
    }
    if (count > 0) {
        log_warning("the first %zu rows have nothing in %zu of the job's inputs, such as '%s'; "
                    "check the names in data.sparse and data.dense",
                    spellings->rows, count, first);
    }
}

static void warn_of_job(const struct spellings *spellings)
{
    const struct recipe *recipe = recipe_of(spellings->features);
    if (recipe->format != NULL) {
        warn_of_absent_slots(spellings);
    }
    if (recipe->job->data.positive.count > 0 && !spellings->has_positive) {
        log_warning("none of the first %zu rows has a label that data.positive lists; unless "
                    "positives are that rare, check its spelling",
                    spellings->rows);
    }
}

static uint64_t key_of(size_t field, const char *text)
{
    size_t size = strlen(text);
    while (size > 0 && text[size - 1] == '.') {
        size--;
    }
    uint64_t key = hash_mix(field);
    for (size_t i = 0; i < size; i++) {
        key = hash_draw(key, (uint64_t)tolower((unsigned char)text[i]));
    }
    return key;
}

static enum status note_value(struct spellings *spellings, const struct preview_row *row,
                              const struct preview_value *value, struct error *err)
{
    uint64_t key = key_of(value->field, value->text);
    size_t at = key % PLACES;
    while (spellings->places[at].text != NULL && spellings->places[at].key != key) {
        at = (at + 1) % PLACES;
    }
    struct spelling *known = &spellings->places[at];
    const char *name = spellings->features->fields[value->field].name;
    const char *oddity = find_oddity(value->text);
    if (oddity != NULL) {
        spellings->warned[value->field] = true;
        log_warning("%s:%" PRIu64 ": %s: '%.48s' has %s, so it is another category than the plain "
                    "spelling",
                    row->path, row->line, name, value->text, oddity);
    } else if (known->text != NULL && strcmp(known->text, value->text) != 0) {
        spellings->warned[value->field] = true;
        log_warning("%s:%" PRIu64 ": %s: '%.48s' and '%.48s' differ only in letter case or a full "
                    "stop, but are two categories",
                    row->path, row->line, name, known->text, value->text);
    } else if (known->text == NULL && spellings->count < PLACES / 2) {
        *known = (struct spelling){key, arena_printf(&spellings->arena, "%s", value->text)};
        spellings->count++;
        return known->text == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
    }
    return STATUS_OK;
}

static enum status note_row(void *context, const struct preview_row *row, struct error *err)
{
    struct spellings *spellings = context;
    size_t dense_count = spellings->features->dense_count;
    spellings->rows++;
    spellings->has_positive |= row->label != 0;
    for (size_t i = 0; i < dense_count; i++) {
        spellings->is_used[i] |= row->dense[i] != 0;
    }
    for (size_t i = 0; row->dense_cells != NULL && i < dense_count; i++) {
        note_number(&spellings->columns[i], row->dense_cells[i]);
    }
    for (size_t i = 0; i < row->value_count; i++) {
        size_t field = row->values[i].field;
        const struct field_rule *rule = &recipe_of(spellings->features)->rules[field];
        spellings->is_used[dense_count + field] = true;
        if (!spellings->warned[field] && !rule->has_buckets && !rule->is_numeric) {
            TRY(note_value(spellings, row, &row->values[i], err));
        }
    }
    return STATUS_OK;
}

enum status preview_warn_of_spellings(const struct dataset *dataset,
                                      const struct features *features, size_t rows_max,
                                      struct error *err)
{
    struct spellings spellings = {
        .features = features,
        .columns = memory_aligned(features->dense_count, sizeof(struct number_forms)),
        .is_used = memory_aligned(features->dense_count + features->field_count, sizeof(bool)),
        .places = calloc(PLACES, sizeof(struct spelling)),
        .warned = memory_aligned(features->field_count, sizeof(bool))};
    enum status status =
        spellings.places == NULL || spellings.warned == NULL || spellings.columns == NULL ||
                spellings.is_used == NULL
            ? FAIL_NO_MEMORY(err)
            : preview_visit(dataset, features, rows_max, note_row, &spellings, err);
    if (status == STATUS_OK && spellings.rows > 0) {
        warn_of_numbers(&spellings);
        warn_of_job(&spellings);
    }
    free(spellings.is_used);
    free(spellings.columns);
    free(spellings.places);
    free(spellings.warned);
    arena_fini(&spellings.arena);
    return status;
}
