#include "trainer/device/cuda/products.h"

#include "trainer/device/cuda/gpu_multiply.h"
#include "trainer/device/cuda/stage.h"

/* Neighbouring slices of one size, which cuBLAS takes in one call. */
struct slice_run {
    size_t first_row, rows, count;
};

static struct slice_run run_from(const struct gpu *gpu, size_t slice, const struct view *view)
{
    const struct slot *slot = &gpu->ring[gpu->input.slot];
    struct slice_run run = {.first_row = stage_first_row(gpu, slot, slice, view), .count = 1};
    run.rows = stage_first_row(gpu, slot, slice + 1, view) - run.first_row;
    while (slice + run.count < slot->slice_count &&
           stage_first_row(gpu, slot, slice + run.count + 1, view) ==
               run.first_row + (run.count + 1) * run.rows) {
        run.count++;
    }
    return run;
}

/* The run's part of a view, as a matrix for each slice. */
static struct factor part_of(const struct gpu *gpu, struct view view, struct slice_run run)
{
    return (struct factor){.data = gpu->step.scope + view.offset + run.first_row * view.stride,
                           .shape = {run.rows, view.columns, view.stride, run.rows * view.stride}};
}

static struct factor all_of(const struct gpu *gpu, struct view view)
{
    return part_of(gpu, view, (struct slice_run){0, view.rows, 1});
}

static struct factor transposed(struct factor factor)
{
    factor.transposed = true;
    return factor;
}

static struct factor weights_of(const struct gpu *gpu, const struct kernel_call *call, size_t rows)
{
    return (struct factor){.data = gpu->step.dense + call->weights,
                           .shape = {rows, call->y.columns, call->y.columns, 0}};
}

static void multiply_into(struct gpu *gpu, struct factor a, struct factor b, struct factor c,
                          size_t count, bool accumulate)
{
    gpu_multiply(gpu, a, b, (float *)c.data, c.shape, count, accumulate);
}

void products_forward(struct gpu *gpu, const struct kernel_call *call)
{
    multiply_into(gpu, all_of(gpu, call->x), weights_of(gpu, call, call->x.columns),
                  all_of(gpu, call->y), 1, false);
}

static void weight_gradients(struct gpu *gpu, const struct kernel_call *call, size_t group,
                             struct slice_run run)
{
    const struct gpu_step *step = &gpu->step;
    float *gradient = step->group_gradients + group * step->dense_floats + call->weights;
    struct gpu_matrix shape = {call->x.columns, call->y.columns, call->y.columns,
                               step->dense_floats};
    for (size_t i = 0; run.rows == 0 && i < run.count; i++) {
        CUDA(gpu, cudaMemsetAsync(gradient + i * shape.step, 0,
                                  shape.rows * shape.columns * sizeof(float), gpu->compute));
    }
    gpu_multiply(gpu, transposed(part_of(gpu, call->x, run)), part_of(gpu, call->dy, run), gradient,
                 shape, run.count, false);
}

void products_backward(struct gpu *gpu, const struct kernel_call *call)
{
    struct slice_run run = {0, call->y.rows, 1};
    for (size_t group = 0; group < gpu->step.group_count; group += run.count) {
        if (gpu->step.group_count > 1) {
            run = run_from(gpu, group, &call->y);
        }
        weight_gradients(gpu, call, group, run);
    }
    multiply_into(gpu, all_of(gpu, call->dy), transposed(weights_of(gpu, call, call->dx.columns)),
                  all_of(gpu, call->dx), 1, call->accumulate);
}

/* The same few of each slice's rows. */
static struct factor band_of(struct factor factor, size_t first, size_t rows)
{
    factor.data += first * factor.shape.stride;
    factor.shape.rows = rows;
    return factor;
}

static void match_band(struct gpu *gpu, const struct kernel_call *call, struct slice_run run,
                       size_t first)
{
    struct gpu_band band = {.first_row = run.first_row,
                            .slice_rows = run.rows,
                            .first = first,
                            .rows = MIN_OF(run.rows - first, MATCH_BAND_ROWS),
                            .logits = call->saved.offset + 2 * call->x.rows +
                                      MATCH_BAND_ROWS * run.first_row};
    struct factor logits = {.data = gpu->step.scope + band.logits,
                            .shape = {band.rows, run.rows, run.rows, band.rows * run.rows}};
    struct factor queries = band_of(part_of(gpu, call->x, run), first, band.rows);
    struct factor items = part_of(gpu, call->factor, run);
    multiply_into(gpu, queries, transposed(items), logits, run.count, false);
    CUDA(gpu, kernels_match_band(&gpu->step, call, &band, run.count));
    multiply_into(gpu, logits, items, band_of(part_of(gpu, call->dx, run), first, band.rows),
                  run.count, true);
    multiply_into(gpu, transposed(logits), queries, part_of(gpu, call->dfactor, run), run.count,
                  true);
}

void products_match(struct gpu *gpu, const struct kernel_call *call)
{
    struct slice_run run;
    for (size_t slice = 0; slice < gpu->step.slice_count; slice += run.count) {
        run = run_from(gpu, slice, &call->x);
        for (size_t first = 0; first < run.rows; first += MATCH_BAND_ROWS) {
            match_band(gpu, call, run, first);
        }
    }
}
