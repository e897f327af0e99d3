/* format_vw.h: Vowpal Wabbit: `label [importance] ['tag]|namespace[:scale] feature[:value] ...
 * |...`. */
#pragma once

#include "trainer/data/parse/line_items.h"

extern const struct line_format vw_format;
