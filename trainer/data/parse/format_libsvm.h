/* format_libsvm.h: libsvm and libfm: `label[:weight] index:value ...`. All features belong to one
 * slot, "feature". */
#pragma once

#include "trainer/data/parse/line_items.h"

extern const struct line_format libsvm_format;
