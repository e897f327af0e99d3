#include "trainer/data/parse/header.h"

#include "common/base/hash.h"
#include "trainer/data/parse/number.h"
#include "trainer/data/parse/slot_routes.h"

#include <ctype.h>

enum {
    CELLS_COMPARED_MAX = 65536
};

/* The next byte of a line that counts, in lower case; 0 at the end. */
static inline char next_byte(struct bytes line, size_t *at)
{
    while (*at < line.size) {
        char byte = ((const char *)line.data)[(*at)++];
        if ((uint8_t)byte > '#' || (byte != '"' && byte != ' ' && byte != '#' && byte != '\r')) {
            return (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
        }
    }
    return 0;
}

static uint64_t hash_line(struct bytes line, bool is_exact)
{
    if (is_exact) {
        return hash_bytes(line.data, line.size, 0);
    }
    uint64_t hash = 0;
    for (size_t at = 0; at < line.size;) {
        char byte = next_byte(line, &at);
        hash = byte == 0 ? hash : hash_draw(hash, (uint8_t)byte);
    }
    return hash;
}

void header_note_line(struct header_summary *summary, struct bytes line, size_t column_count)
{
    /* A header such as 0,1,2 may well be a row too. */
    bool has_letter = false;
    for (size_t i = 0; i < line.size; i++) {
        uint8_t byte = ((const uint8_t *)line.data)[i];
        has_letter |= isalpha(byte) || byte >= 0x80;
    }
    for (size_t i = 0, at = 0; has_letter && i + 1 < sizeof summary->start; i++) {
        summary->start[i] = next_byte(line, &at);
    }
    summary->is_exact = column_count == 1;
    summary->hash = hash_line(line, summary->is_exact);
}

void header_note_name(struct header_summary *summary, struct bytes name)
{
    char padded[8] = {0};
    if (name.size > 0) {
        memcpy(padded, name.data, MIN_OF(name.size, sizeof padded));
        summary->has_digit_first |= isdigit((unsigned char)padded[0]) != 0;
        size_t bit = header_sketch_bit((struct bytes){padded, name.size});
        summary->sketch[bit / 64] |= UINT64_C(1) << bit % 64;
    }
}

bool header_is_repeated(const struct header_summary *summary, struct bytes line)
{
    size_t at = 0;
    for (const char *start = summary->start; *start != '\0'; start++) {
        if (next_byte(line, &at) != *start) {
            return false;
        }
    }
    return at > 0 && hash_line(line, summary->is_exact) == summary->hash;
}

struct bytes header_bare_name(struct bytes name)
{
    const char *start = name.data;
    const char *end = start + name.size;
    while (start < end && (*start == '#' || *start == ' ')) {
        start++;
    }
    if (end - start > 2 && (*start == '\'' || *start == '`' || *start == '"') &&
        end[-1] == *start) {
        start++;
        end--;
    }
    return start == end ? name : (struct bytes){start, (size_t)(end - start)};
}

static bool has_name(const struct cells *cells, struct bytes name)
{
    for (size_t i = 0; i < MIN_OF(cells->count, CELLS_COMPARED_MAX); i++) {
        struct bytes cell = cells_at(cells, i);
        struct bytes bare = header_bare_name(cell);
        if (value_names_match(cell, name) ||
            (bare.size < cell.size && value_names_match(bare, name))) {
            return true;
        }
    }
    return false;
}

bool header_has(const struct cells *cells, const char *name)
{
    struct bytes whole = routes_slot_of(name);
    return has_name(cells, text_bytes(name)) ||
           (name[whole.size] != '\0' && has_name(cells, whole));
}

struct header_fit header_fit(const struct job *job, const struct features *features,
                             const struct cells *cells)
{
    size_t named = 0;
    size_t inputs = 0;
    for (size_t i = 0; i < MIN_OF(features->dense_count, HEADER_NAMES_COMPARED_MAX); i++) {
        if (job_reads_input(&job->data, i)) {
            named += header_has(cells, features->dense_names[i]);
            inputs++;
        }
    }
    for (size_t i = 0; i < MIN_OF(features->field_count, HEADER_NAMES_COMPARED_MAX); i++) {
        if (recipe_of(features)->rules[i].crossed_count == 0 &&
            job_reads_input(&job->data, features->dense_count + i)) {
            named += header_has(cells, features->fields[i].name);
            inputs++;
        }
    }
    size_t labels = 0;
    for (size_t i = 0; i < job->data.labels.count; i++) {
        labels += has_name(cells, text_bytes(job->data.labels.items[i]));
    }
    return (struct header_fit){named + labels, labels == job->data.labels.count, named == inputs};
}

static bool is_input(const struct features *features, struct bytes name)
{
    for (size_t i = 0; i < features->dense_count; i++) {
        if (bytes_equal(name, text_bytes(features->dense_names[i]))) {
            return true;
        }
    }
    return features->field_count > 0 &&
           name_index_find(&recipe_of(features)->names, name).count > 0;
}

bool header_is_plausible(const struct features *features, const struct cells *cells)
{
    bool has_text = false;
    for (size_t i = 0; i < cells->count; i++) {
        struct bytes cell = cells_at(cells, i);
        if (!number_parse(cell.data, cell.size, &(float){0})) {
            has_text = true;
        } else if (cell.size > 0 && !is_input(features, cell)) {
            return false;
        }
    }
    return has_text;
}
