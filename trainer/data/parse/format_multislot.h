/* format_multislot.h: Paddle's MultiSlot: for each slot of data.columns in turn, a count and then
 * that many values. */
#pragma once

#include "trainer/data/parse/line_items.h"

extern const struct line_format multislot_format;
