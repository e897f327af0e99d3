/* header.h: tells a header from a row, wherever in a file it stands. Any thread. */
#pragma once

#include "trainer/data/parse/cells.h"
#include "trainer/job/features.h"
#include "trainer/job/job.h"

enum {
    HEADER_NAMES_COMPARED_MAX = 64, /* Enough to tell a header from a title or a row. */
    HEADER_START_BYTES = 16,
    HEADER_SKETCH_BITS = 4096
};

/* What is kept of a file's column names, to rule most rows out at a glance. Starts as {0}. */
struct header_summary {
    /* Of the header's line, less quotes, spaces and letter case. `start` is "" if there is none. */
    char start[HEADER_START_BYTES];
    uint64_t hash;
    bool has_digit_first;                     /* Some name starts with a digit. */
    bool is_exact;                            /* One name alone must be repeated byte for byte. */
    uint64_t sketch[HEADER_SKETCH_BITS / 64]; /* A bit for each name. */
};

void header_note_line(struct header_summary *summary, struct bytes line, size_t column_count);
void header_note_name(struct header_summary *summary, struct bytes name);

/* Whether `line` is the header once more, as where files were joined. */
bool header_is_repeated(const struct header_summary *summary, struct bytes line);

/* Eight bytes of `name` must be readable. */
static inline size_t header_sketch_bit(struct bytes name)
{
    uint64_t start;
    __builtin_memcpy(&start, name.data, sizeof start);
    start = (start | UINT64_C(0x2020202020202020)) << ((64 - 8 * MIN_OF(name.size, 8)) & 63);
    return start * UINT64_C(0x9e3779b97f4a7c15) >> 52;
}

/* False if the cell is surely none of the names. */
static inline bool header_may_have(const struct header_summary *summary, struct bytes cell)
{
    size_t bit = header_sketch_bit(cell);
    return (summary->sketch[bit / 64] >> bit % 64 & 1) != 0 && cell.size > 0;
}

/* False for nearly every row, and true for a header with one of the names at either end. */
static inline bool header_may_be(const struct header_summary *summary, const struct cells *cells)
{
    if (cells->text[0] >= '0' && cells->text[0] <= '9' && !summary->has_digit_first) {
        return false;
    }
    return header_may_have(summary, cells_at(cells, 0)) ||
           header_may_have(summary, cells_at(cells, cells->count - 1));
}

/* A name less what writers put around it: NumPy's "# ", and single quotes or backticks. */
struct bytes header_bare_name(struct bytes name);

/* Whether a cell names that column or, for a name such as emb.3, the vector `emb`. */
bool header_has(const struct cells *cells, const char *name);

struct header_fit {
    size_t named;    /* How many of the job's labels and inputs the cells name. */
    bool has_labels; /* All the labels are among them. */
    bool has_inputs; /* All are, as far as they are compared. */
};

struct header_fit header_fit(const struct job *job, const struct features *features,
                             const struct cells *cells);

/* Whether the cells could be names: some are not numbers, and those that are name inputs. */
bool header_is_plausible(const struct features *features, const struct cells *cells);
