/* format_libffm.h: libffm: `label field:index:value ...`. */
#pragma once

#include "trainer/data/parse/line_items.h"

extern const struct line_format libffm_format;
