/* One step, on three streams. The host only queues work until step_finish:
 *
 *   upload     rows, parameters              the next step's slot
 *   compute                     forward   backward
 *   download                                         scores, gradients
 */
#include "trainer/device/cuda/step.h"

#include "trainer/device/cuda/products.h"
#include "trainer/device/cuda/stage.h"

#include <string.h>

static void make_room(struct gpu *gpu, const struct slot *slot)
{
    const struct gpu_step *step = &gpu->step;
    block_reserve(gpu, &gpu->scope, gpu->input.scope_floats, sizeof(float), false);
    block_reserve(gpu, &gpu->scratch, gpu->input.rows_max + 3 * step->slice_count,
                  gpu->layout.columns_max * sizeof(float), false);
    block_reserve(gpu, &gpu->scratch, step->run_count,
                  MAX_OF(step->dim_max, MAX_OF(step->width_max, 1)) * sizeof(float), false);
    if (slot->has_copies) {
        block_reserve(gpu, &gpu->copies, 2 * slot->row_floats, sizeof(float), false);
    }
}

static void point_at_memory(struct gpu *gpu, const struct slot *slot)
{
    struct gpu_step *step = &gpu->step;
    step->scope = (float *)gpu->scope.device;
    step->scratch = (float *)gpu->scratch.device;
    step->dense = (const float *)(gpu->input.dense == NULL ? gpu->model.device : gpu->dense.device);
    step->dense_gradient = (float *)gpu->gradient.device;
    step->results = (float *)gpu->results.device;
    step->table_rows = (float *)(slot->has_copies ? gpu->copies.device : slot->rows.device);
    step->row_gradients =
        slot->has_copies ? step->table_rows + slot->row_floats : (float *)slot->gradients.device;
    bool is_grouped = gpu->layout.clips && step->slice_count > 1;
    step->groups = is_grouped ? step->slices : step->slices + step->slice_count;
    step->group_count = is_grouped ? step->slice_count : 1;
    step->group_gradients =
        is_grouped ? (float *)gpu->slice_gradients.device : step->dense_gradient;
}

/* Hands the distinct rows to the slices, or sums the slices' gradients for them. */
static void follow_copies(struct gpu *gpu, const struct slot *slot, bool sums)
{
    const uint32_t *words = (const uint32_t *)slot->batch.device;
    for (size_t i = 0; slot->has_copies && i < gpu->layout.features->table_count; i++) {
        const struct slot_table *table = &slot->tables[i];
        struct gpu_copies copies = {
            .first_copies = words + table->first_copies_at,
            .copies = (const struct id_copy *)(words + table->copies_at),
            .count = table->distinct,
            .width = gpu->layout.table_widths[i],
            .distinct = (float *)(sums ? slot->gradients.device : slot->rows.device) +
                        table->distinct_float,
            .copied = (sums ? gpu->step.row_gradients : gpu->step.table_rows) + table->first_float};
        CUDA(gpu, kernels_follow_copies(gpu->compute, &copies, sums));
    }
}

enum status step_begin(struct device *device, const struct device_input *input, struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    if (gpu->unfinished) {
        /* Its kernels have yet to read what this step will overwrite. */
        CUDA(gpu, cudaStreamSynchronize(gpu->download));
    }
    gpu->input = *input;
    gpu->launched = 0;
    if (input->batch != NULL) {
        stage_batch(gpu);
    }
    TRY(gpu_status(gpu, err));
    const struct slot *slot = &gpu->ring[input->slot];
    gpu->step = (struct gpu_step){.stream = gpu->compute,
                                  .heads = gpu->layout.result_columns,
                                  .dense_floats = gpu->layout.dense_floats,
                                  .training = input->training};
    stage_describe(gpu, slot);
    make_room(gpu, slot);
    TRY(gpu_status(gpu, err));
    point_at_memory(gpu, slot);

    block_upload(gpu, &slot->rows, 0, slot->distinct_floats * sizeof(float), gpu->upload);
    if (input->dense != NULL) {
        size_t bytes = gpu->layout.dense_floats * sizeof(float);
        memcpy(gpu->dense.host, input->dense, bytes);
        block_upload(gpu, &gpu->dense, 0, bytes, gpu->upload);
    }
    if (input->training && slot->row_floats > 0) {
        CUDA(gpu, cudaMemsetAsync(gpu->step.row_gradients, 0, slot->row_floats * sizeof(float),
                                  gpu->compute));
    }
    gpu_follow(gpu, gpu->compute, gpu->upload);
    follow_copies(gpu, slot, false);
    return gpu_status(gpu, err);
}

/* In a timed step, records mark number `index`. */
static void mark(struct gpu *gpu, size_t index)
{
    if (gpu->input.seconds == NULL || gpu->status != STATUS_OK) {
        return;
    }
    if (index == gpu->marks.size / sizeof(cudaEvent_t)) {
        if (!buffer_reserve(&gpu->marks, gpu->marks.size + sizeof(cudaEvent_t))) {
            gpu->status = FAIL_NO_MEMORY(&gpu->error);
            return;
        }
        cudaEvent_t event = NULL;
        CUDA(gpu, cudaEventCreateWithFlags(&event, cudaEventDefault));
        if (event != NULL) {
            buffer_append(&gpu->marks, &event, sizeof(cudaEvent_t));
        }
    }
    CUDA(gpu, cudaEventRecord(((cudaEvent_t *)gpu->marks.data)[index], gpu->compute));
}

void step_launch(struct device *device, const struct kernel_call *call)
{
    struct gpu *gpu = (struct gpu *)device;
    enum kernel kernel = call->kernel;
    if (gpu->status != STATUS_OK) {
        return;
    }
    mark(gpu, 2 * gpu->launched);
    if (kernel == KERNEL_AFFINE) {
        products_forward(gpu, call);
    }
    CUDA(gpu, kernels_launch(&gpu->step, call));
    if (kernel == KERNEL_AFFINE_BACKWARD) {
        products_backward(gpu, call);
    } else if (kernel == KERNEL_MATCH_LOSS) {
        products_match(gpu, call);
    }
    mark(gpu, 2 * gpu->launched + 1);
    gpu->launched++;
}

static void add_times(struct gpu *gpu)
{
    const cudaEvent_t *marks = (const cudaEvent_t *)gpu->marks.data;
    for (size_t i = 0; gpu->input.seconds != NULL && i < gpu->launched; i++) {
        float elapsed_ms = 0;
        CUDA(gpu, cudaEventElapsedTime(&elapsed_ms, marks[2 * i], marks[2 * i + 1]));
        gpu->input.seconds[i] += elapsed_ms / 1000;
    }
}

static void bring_down(struct gpu *gpu, const struct block *block, size_t floats)
{
    block_download(gpu, block, 0, floats * sizeof(float), gpu->download);
}

enum status step_end(struct device *device, struct error *err)
{
    struct gpu *gpu = (struct gpu *)device;
    const struct slot *slot = &gpu->ring[gpu->input.slot];
    bool training = gpu->input.training;
    follow_copies(gpu, slot, true);
    /* The download stream then follows all of the step's work, so one wait covers the three. */
    gpu_follow(gpu, gpu->download, gpu->compute);
    bring_down(gpu, &gpu->results, (training ? 3 : 2) * gpu->step.rows * gpu->step.heads);
    if (training) {
        bring_down(gpu, &slot->gradients, slot->distinct_floats);
        bring_down(gpu, &gpu->gradient, gpu->input.gradient_stays ? 0 : gpu->layout.dense_floats);
    }
    gpu->unfinished = true;
    return gpu_status(gpu, err);
}

enum status step_finish(struct device *device, struct device_output *output, struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    size_t count = gpu->step.rows * gpu->step.heads;
    if (gpu->unfinished) {
        CUDA(gpu, cudaStreamSynchronize(gpu->download));
    }
    gpu->unfinished = false;
    add_times(gpu);
    TRY(gpu_status(gpu, err));

    const float *results = (const float *)gpu->results.host;
    *output = (struct device_output){.logits = results, .scores = results + count};
    if (gpu->input.training) {
        for (size_t i = 0; i < count; i++) {
            output->loss_sum += results[2 * count + i];
        }
        output->weight = gpu->step.weight;
        output->row_gradients = gpu->input.batch == NULL ? NULL : gpu->table_gradients;
        output->dense_gradient = (const float *)gpu->gradient.host;
    }
    return STATUS_OK;
}
