/* text_format.h: delimited text such as CSV, and the line formats that data.format names. */
#pragma once

#include "trainer/data/format/file_format.h"

/* It claims any file. */
extern const struct file_format text_format;
