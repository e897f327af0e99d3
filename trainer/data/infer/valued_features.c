#include "trainer/data/infer/valued_features.h"

#include <math.h>

enum {
    TALLIES_MAX = 1 << 16,
    SIGHTINGS_MIN = 3,
    NUMBERS_MAX = 256
};

struct tally {
    const char *key, *slot_name;
    size_t slot, rows, last_row;
    float first_value;
    bool varies, is_large;
    bool is_unfit; /* It came twice in a row, or with a word for its value. */
};

static struct tally *tallies_of(const struct valued_features *features)
{
    return (struct tally *)(void *)features->tallies.data;
}

static size_t count_of(const struct valued_features *features)
{
    return features->tallies.size / sizeof(struct tally);
}

static enum status add_tally(struct valued_features *features, const struct line_item *item,
                             size_t slot, size_t row, struct error *err)
{
    struct tally tally = {.key = arena_printf(&features->arena, "%s", buffer_text(&features->key)),
                          .slot_name = arena_printf(&features->arena, "%.*s", (int)item->slot.size,
                                                    (const char *)item->slot.data),
                          .slot = slot,
                          .rows = 1,
                          .last_row = row,
                          .first_value = item->value,
                          .is_large = fabsf(item->value) > 1,
                          .is_unfit = item->word_bytes > 0};
    buffer_append(&features->tallies, &tally, sizeof tally);
    if (tally.key == NULL || tally.slot_name == NULL || features->tallies.failed) {
        return FAIL_NO_MEMORY(err);
    }
    name_index_add(&features->index, text_bytes(tally.key), count_of(features) - 1);
    return STATUS_OK;
}

enum status valued_features_note(struct valued_features *features, const struct line_item *item,
                                 size_t slot, size_t row, struct error *err)
{
    if (features->index.entries == NULL) {
        TRY(name_index_init(&features->index, &exact_names, TALLIES_MAX, err));
    }
    buffer_clear(&features->key);
    buffer_printf(&features->key, "%.*s^%.*s", (int)item->slot.size, (const char *)item->slot.data,
                  (int)(item->text.size - item->word_bytes), (const char *)item->text.data);
    if (features->key.failed) {
        return FAIL_NO_MEMORY(err);
    }
    struct name_entry found = name_index_find(&features->index, buffer_bytes(&features->key));
    if (found.count == 0) {
        features->is_full |= count_of(features) == TALLIES_MAX;
        return features->is_full ? STATUS_OK : add_tally(features, item, slot, row, err);
    }
    struct tally *tally = &tallies_of(features)[found.first];
    tally->is_unfit |= tally->last_row == row || item->word_bytes > 0;
    tally->varies |= item->value != tally->first_value;
    tally->is_large |= fabsf(item->value) > 1;
    tally->last_row = row;
    tally->rows++;
    return STATUS_OK;
}

/* A column that is mostly 0 is mostly left out, but so is a word with its count. Only an index of
 * libsvm is sure not to come twice in a later row, which a column must not. A name with a dot may
 * read as a part of another. */
static bool is_number(const struct tally *tally, uint64_t format, size_t rows)
{
    bool is_libsvm = format == FORMAT_LIBSVM || format == FORMAT_LIBFM;
    size_t rows_min = is_libsvm && tally->is_large ? rows / 20 : rows / 2;
    return tally->varies && !tally->is_unfit && tally->rows >= MAX_OF(rows_min, SIGHTINGS_MIN) &&
           strchr(tally->key, '.') == NULL;
}

static const char *dense_name(const struct tally *tally, uint64_t format)
{
    if (format == FORMAT_VW) {
        return tally->key;
    }
    return format == FORMAT_LIBFFM ? tally->slot_name : tally->key + strlen(tally->slot_name) + 1;
}

size_t valued_features_take_numbers(struct valued_features *features, uint64_t format, size_t slot,
                                    size_t values_max, size_t rows, struct buffer *names)
{
    const struct tally *first = tallies_of(features);
    size_t in_slot = features->is_full;
    for (size_t i = 0; i < count_of(features); i++) {
        in_slot += first[i].slot == slot;
    }
    /* In libffm, only a whole field can be a column. */
    if (format == FORMAT_LIBFFM && (in_slot - features->is_full > 1 || values_max > 1)) {
        return values_max;
    }
    size_t taken = 0;
    for (size_t i = 0; i < count_of(features) && features->taken < NUMBERS_MAX; i++) {
        if (first[i].slot == slot && is_number(&first[i], format, rows)) {
            const char *name = dense_name(&first[i], format);
            buffer_append(names, (const void *)&name, sizeof name);
            features->taken++;
            taken++;
        }
    }
    bool has_others = format == FORMAT_LIBFFM ? taken == 0 : taken < in_slot;
    return has_others ? MAX_OF(values_max, taken + 1) - taken : 0;
}

void valued_features_fini(struct valued_features *features)
{
    name_index_fini(&features->index);
    buffer_fini(&features->tallies);
    buffer_fini(&features->key);
    arena_fini(&features->arena);
}
