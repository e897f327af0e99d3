#include "common/base/activity.h"

static _Atomic(enum activity_phase) current_phase;
static _Atomic uint64_t current_step, total_rows;

void activity_set_phase(enum activity_phase phase)
{
    current_phase = phase;
}

void activity_set_step(uint64_t step)
{
    current_step = step;
}

void activity_add_rows(uint64_t rows)
{
    total_rows += rows;
}

struct activity activity_now(void)
{
    return (struct activity){current_phase, current_step, total_rows};
}
