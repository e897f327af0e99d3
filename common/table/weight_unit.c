#include "common/table/weight_unit.h"

#include <math.h>

enum {
    /* Units are far apart, so that most batches of a job have the same one. */
    EXPONENT_STEP = 16
};

double weight_unit_of(double weight)
{
    if (weight == 0 || (weight >= 0x1p-16 && weight <= 0x1p24)) {
        return 1;
    }
    return ldexp(1, EXPONENT_STEP * (int)floor(logb(weight) / EXPONENT_STEP));
}

void weight_unit_convert(float *gradient, size_t count, double from_unit, double to_unit)
{
    if (from_unit == to_unit) {
        return;
    }
    double factor = from_unit / to_unit;
    for (size_t i = 0; i < count; i++) {
        gradient[i] = (float)(gradient[i] * factor);
    }
}
