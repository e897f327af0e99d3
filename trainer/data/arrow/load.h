/* load.h: loads libsherd_arrow.so when it is first needed. Any thread. */
#pragma once

#include "trainer/data/arrow/arrow_plugin.h"

/* Without the library it is STATUS_INVALID, with a message that names `path` and the remedy. */
MUST_USE enum status arrow_load(const char *path, const struct arrow_ops **ops, struct error *err);
