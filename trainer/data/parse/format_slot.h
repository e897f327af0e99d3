/* format_slot.h: PaddleRec's lines: `slot:value ...`, or reversed, `feasign:slot ...`. Repeats make
 * a list. */
#pragma once

#include "trainer/data/parse/line_items.h"

extern const struct line_format slot_format, slot_reversed_format;
