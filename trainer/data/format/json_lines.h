/* json_lines.h: files with one JSON object on each line. */
#pragma once

#include "trainer/data/format/file_format.h"

extern const struct file_format json_lines_format;
