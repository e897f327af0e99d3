/* unit.h: what every unit test program shares. Each test_*.c is one program. */
#pragma once

#include "common/base/error.h"

#include <check.h>
#include <string.h>

/* Defined by each test_*.c: adds its tests to `tests`. */
void unit_register(TCase *tests);

/* An empty folder that is removed when the program ends. Each call makes a new one. */
const char *unit_scratch_dir(void);

/* Expects a variable `struct error err` in scope. */
#define ASSERT_OK(call) ck_assert_msg((call) == STATUS_OK, "%s: %s", #call, err.message)
#define ASSERT_CONTAINS(text, part)                                                                \
    ck_assert_msg(strstr((text), (part)) != NULL, "'%s' lacks '%s'", (text), (part))
