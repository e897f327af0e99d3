/* weight_unit.h: the unit in which rows' weights are counted. A gradient is a sum over rows, each
 * times its weight, so weights far from 1 would take it out of a float's range. Such a gradient
 * and its weight are both divided by a unit. That is a power of two, so nothing is rounded. Any
 * thread. */
#pragma once

#include <stddef.h>

/* Beyond those of any sum of floats. */
#define WEIGHT_UNIT_MIN 0x1p-256
#define WEIGHT_UNIT_MAX 0x1p256

/* The unit for weights with this sum: 1 for 0 and from 2^-16 to 2^24. In its unit, any other sum
 * lies in that range too. */
double weight_unit_of(double weight);

/* Converts a gradient in place. */
void weight_unit_convert(float *gradient, size_t count, double from_unit, double to_unit);
