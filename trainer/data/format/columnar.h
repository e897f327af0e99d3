/* columnar.h: Parquet and Arrow IPC files, which libsherd_arrow.so decodes. */
#pragma once

#include "trainer/data/format/file_format.h"

extern const struct file_format columnar_format;
