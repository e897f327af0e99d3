/* The knots are quantiles, with two changes. A common value, such as the 0 of a column that is
 * mostly 0, counts for no more than one interval, so that the others get knots too. And the outer
 * knots leave out the sample's extremes. */
#include "trainer/data/infer/knots.h"

#include "trainer/data/parse/number_encoding.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TAIL_SHARE 0.005

enum {
    CAP_ROUNDS = 8
};

static int compare_floats(const void *left, const void *right)
{
    float a = *(const float *)left;
    float b = *(const float *)right;
    return (a > b) - (a < b);
}

/* Drops the missing ones, and returns how many are left. */
static size_t sort_present(float *numbers, size_t count)
{
    size_t present = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isnan(numbers[i])) {
            /* The sum turns -0 into 0. */
            numbers[present++] = fminf(fmaxf(numbers[i], -KNOT_MAX), KNOT_MAX) + 0.0F;
        }
    }
    qsort(numbers, present, sizeof *numbers, compare_floats);
    return present;
}

static size_t run_length(const float *sorted, size_t count, size_t first)
{
    size_t end = first + 1;
    while (end < count && sorted[end] == sorted[first]) {
        end++;
    }
    return end - first;
}

/* The sample's size, if no value counts more than `cap` times. */
static double capped_count(const float *sorted, size_t count, double cap)
{
    double total = 0;
    for (size_t i = 0, run; i < count; i += run) {
        run = run_length(sorted, count, i);
        total += fmin((double)run, cap);
    }
    return total;
}

/* The share of the sample below knot `index`. Intervals are shorter in the tails, where the numbers
 * lie farther apart. */
static double knot_level(size_t index, size_t ramps)
{
    double even = (double)index / (double)ramps;
    return TAIL_SHARE + (1 - 2 * TAIL_SHARE) * even * even * (3 - 2 * even);
}

/* In the fewest digits that read back as the same float. */
static void append_number(float number, const char *before, struct buffer *out)
{
    char text[32];
    for (int digits = 6; digits <= 9; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, (double)number);
        if (strtof(text, NULL) == number) {
            break;
        }
    }
    buffer_printf(out, "%s%s", before, text);
}

/* Returns how many it has appended. Neighbouring floats could read back as one. */
static size_t append_knots(const float *sorted, size_t count, size_t ramps, struct buffer *out)
{
    double total = (double)count;
    double cap = total;
    for (int round = 0; round < CAP_ROUNDS; round++) {
        cap = fmax(total / (double)ramps, 1);
        total = capped_count(sorted, count, cap);
    }
    size_t knots = 0;
    size_t next = 0;
    double below = 0;
    float last = 0;
    for (size_t i = 0, run; i < count && next <= ramps; i += run) {
        run = run_length(sorted, count, i);
        below += fmin((double)run, cap);
        size_t reached = next;
        while (next <= ramps && knot_level(next, ramps) * total <= below) {
            next++;
        }
        float gap_min = fmaxf(2 * KNOT_GAP_MIN, fabsf(last) * 0x1p-21F);
        if (next > reached && (knots == 0 || sorted[i] - last >= gap_min)) {
            last = sorted[i];
            append_number(last, knots++ == 0 ? "{knots: [" : ", ", out);
        }
    }
    return knots;
}

void knots_describe(float *numbers, size_t count, size_t ramps, struct buffer *out)
{
    count = sort_present(numbers, count);
    size_t start = out->size;
    if (append_knots(numbers, count, ramps, out) >= 2) {
        buffer_printf(out, "], ");
    } else {
        /* The column may vary later, so it gets the knots that suit any. */
        out->size = start;
        buffer_printf(out, "{");
    }
    append_number(count == 0 ? 0 : numbers[count / 2], "center: ", out);
    buffer_printf(out, "}");
}
