/* matrices.h: made-up matrices and products for the tests of the CPU's kernels. Guard values
 * surround each matrix and fill the gaps between its rows. */
#pragma once

#include "trainer/device/cpu/kernels.h"

/* The same key gives the same values. */
struct matrix make(size_t rows, size_t columns, size_t gap, uint64_t key);
/* Checks the guards, and frees. */
void release(struct matrix matrix);
void compare_and_release(struct matrix got, struct matrix want);
void compare_bits_and_release(struct matrix got, struct matrix want);

enum form {
    FORM_FORWARD,
    FORM_WEIGHTS_GRADIENT,
    FORM_INPUT_GRADIENT,
    FORM_INPUT_GRADIENT_ADDED,
    FORM_COUNT
};

/* One of a layer's products, and the matrices that it reads. */
struct operands {
    struct product product; /* Its c is for the caller to release. */
    struct matrix a, b, bias;
};

struct operands operands_make(size_t rows, size_t columns, size_t depth, enum form form);
void operands_release(const struct operands *operands);
/* The product again, with a c of its own. */
struct product operands_again(const struct operands *operands);
/* Zeroes about two thirds of a matrix, and the whole of its second row and column. */
void thin_out(struct matrix matrix);
/* In doubles. */
void multiply_plainly(const struct product *p);
