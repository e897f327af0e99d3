/* One step, on three streams. The host only queues work until step_finish:
 *
 *   upload     batch, parameters     index
 *   compute                forward   layers' backward      rows' backward
 *   download                              each layer's gradient       scores, rows' gradients
 */
#include "trainer/device/cuda/step.h"

#include "trainer/device/cuda/stage.h"

#include <string.h>

enum status step_begin(struct device *device, const struct device_input *input, struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    if (gpu->unfinished) {
        /* Its kernels have yet to read the batch that this step will overwrite. */
        CUDA(gpu, cudaStreamSynchronize(gpu->download));
    }
    gpu->input = *input;
    gpu->launched = 0;
    gpu->indexed = false;
    struct gpu_step *step = &gpu->step;
    *step = (struct gpu_step){.stream = gpu->compute,
                              .rows = input->batch->rows,
                              .heads = gpu->layout.result_columns,
                              .training = input->training,
                              .random_key = input->random_key,
                              .dense_count = features_dense_width(gpu->layout.features)};
    stage_batch(gpu);
    TRY(gpu_status(gpu, err));

    step->scope = (float *)gpu->scope.device;
    step->scratch = (float *)gpu->scratch.device;
    step->dense = (const float *)(input->dense == NULL ? gpu->model.device : gpu->dense.device);
    step->dense_gradient = (float *)gpu->gradient.device;
    step->row_gradients = (float *)gpu->row_gradients.device;
    step->results = (float *)gpu->results.device;
    step->fields = (const struct gpu_field *)gpu->batch.device;
    if (input->dense != NULL) {
        size_t bytes = gpu->layout.dense_floats * sizeof(float);
        memcpy(gpu->dense.host, input->dense, bytes);
        block_upload(gpu, &gpu->dense, 0, bytes, gpu->upload);
    }
    if (input->training && gpu->step.row_floats > 0) {
        CUDA(gpu, cudaMemsetAsync(step->row_gradients, 0, gpu->step.row_floats * sizeof(float),
                                  gpu->compute));
    }
    gpu_follow(gpu, gpu->compute, gpu->upload);
    return gpu_status(gpu, err);
}

/* Row-major, and read as its transpose if so marked. */
struct factor {
    const float *data;
    size_t stride;
    bool transposed;
};

/* c[rows][columns] = a[rows][depth] * b[depth][columns], or c += that. cuBLAS is column-major, so
 * it sees each matrix transposed, and is asked for transpose(c) = transpose(b) * transpose(a). */
static void multiply(struct gpu *gpu, struct factor a, struct factor b, size_t depth, float *c,
                     size_t rows, struct view shape, bool accumulate)
{
    const float one = 1;
    const float keep = accumulate ? 1 : 0;
    if (rows > 0 && shape.columns > 0 && depth > 0) {
        BLAS(gpu, cublasSgemm(gpu->blas, b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                              a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, (int)shape.columns,
                              (int)rows, (int)depth, &one, b.data, (int)b.stride, a.data,
                              (int)a.stride, &keep, c + shape.offset, (int)shape.stride));
    }
}

static void affine_product(struct gpu *gpu, const struct kernel_call *call)
{
    const struct gpu_step *step = &gpu->step;
    struct factor x = {step->scope + call->x.offset, call->x.stride, false};
    struct factor weights = {step->dense + call->weights, call->y.columns, false};
    multiply(gpu, x, weights, call->x.columns, step->scope, call->y.rows, call->y, false);
}

static void bring_down(struct gpu *gpu, const struct block *block, size_t first, size_t floats)
{
    gpu_follow(gpu, gpu->download, gpu->compute);
    block_download(gpu, block, first * sizeof(float), floats * sizeof(float), gpu->download);
}

/* Sends a layer's part of the dense gradient ahead, unless a later call may change it. */
static void bring_down_early(struct gpu *gpu, size_t first, size_t floats)
{
    if (!gpu->input.gradient_stays && !gpu->layout.adjusts_gradient) {
        bring_down(gpu, &gpu->gradient, first, floats);
    }
}

static void affine_backward_products(struct gpu *gpu, const struct kernel_call *call)
{
    const struct gpu_step *step = &gpu->step;
    size_t outputs = call->dy.columns;
    struct factor x = {step->scope + call->x.offset, call->x.stride, true};
    struct factor dy = {step->scope + call->dy.offset, call->dy.stride, false};
    struct factor weights = {step->dense + call->weights, outputs, true};
    struct view dweights = {.offset = call->weights, .columns = outputs, .stride = outputs};
    if (call->y.rows == 0) {
        CUDA(gpu, cudaMemsetAsync(step->dense_gradient + call->weights, 0,
                                  call->x.columns * outputs * sizeof(float), gpu->compute));
    }
    multiply(gpu, x, dy, call->y.rows, step->dense_gradient, call->x.columns, dweights, false);
    /* A layer's bias follows its weights. */
    bring_down_early(gpu, call->weights, (call->x.columns + !call->no_bias) * outputs);
    multiply(gpu, dy, weights, outputs, step->scope, call->y.rows, call->dx, call->accumulate);
}

static void match_loss_products(struct gpu *gpu, const struct kernel_call *call)
{
    float *scope = gpu->step.scope;
    size_t rows = call->x.rows;
    struct view band = {.offset = call->saved.offset + 2 * rows, .columns = rows, .stride = rows};
    struct factor logits = {scope + band.offset, rows, false};
    struct factor items = {scope + call->factor.offset, call->factor.stride, false};
    for (size_t first = 0; first < rows; first += MATCH_BAND_ROWS) {
        size_t count = MIN_OF(rows - first, MATCH_BAND_ROWS);
        struct factor queries = {scope + call->x.offset + first * call->x.stride, call->x.stride,
                                 false};
        multiply(gpu, queries, (struct factor){items.data, items.stride, true}, call->x.columns,
                 scope, count, band, false);
        CUDA(gpu, kernels_match_band(&gpu->step, call, first, count));
        multiply(gpu, logits, items, rows, scope + first * call->dx.stride, count, call->dx, true);
        multiply(gpu, (struct factor){logits.data, rows, true}, queries, count, scope, rows,
                 call->dfactor, true);
    }
}

static bool needs_index(enum kernel kernel)
{
    return kernel == KERNEL_EMBED_BACKWARD || kernel == KERNEL_LINEAR_BACKWARD ||
           kernel == KERNEL_GATHER_BACKWARD || kernel == KERNEL_DECAY_ROWS ||
           kernel == KERNEL_FREEZE || kernel == KERNEL_COUNT;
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
    /* As late as can be: the host sorts while the GPU works on what is queued. */
    if (!gpu->indexed && needs_index(kernel)) {
        stage_index(gpu);
        gpu_follow(gpu, gpu->compute, gpu->upload);
        gpu->indexed = true;
    }
    mark(gpu, 2 * gpu->launched);
    if (kernel == KERNEL_AFFINE) {
        affine_product(gpu, call);
    }
    CUDA(gpu, kernels_launch(&gpu->step, call));
    if (kernel == KERNEL_AFFINE_BACKWARD) {
        affine_backward_products(gpu, call);
    } else if (kernel == KERNEL_NORM_BACKWARD) {
        bring_down_early(gpu, call->weights, 2 * call->x.columns);
        bring_down_early(gpu, call->statistics, 2 * call->x.columns);
    } else if (kernel == KERNEL_POSITIONS_BACKWARD) {
        bring_down_early(gpu, call->weights, call->dim * call->y.columns);
    } else if (kernel == KERNEL_MATCH_LOSS) {
        match_loss_products(gpu, call);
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

enum status step_end(struct device *device, struct error *err)
{
    struct gpu *gpu = (struct gpu *)device;
    if (gpu->input.training && !gpu->input.gradient_stays && gpu->layout.adjusts_gradient) {
        bring_down(gpu, &gpu->gradient, 0, gpu->layout.dense_floats);
    }
    bring_down(gpu, &gpu->results, 0,
               (gpu->input.training ? 3 : 2) * gpu->step.rows * gpu->step.heads);
    /* The download stream now follows all of the step's work, so one wait covers the three. */
    bring_down(gpu, &gpu->row_gradients, 0, gpu->input.training ? gpu->step.row_floats : 0);
    gpu->unfinished = true;
    return gpu_status(gpu, err);
}

enum status step_finish(struct device *device, struct device_output *output, struct error *err)
{
    struct gpu *gpu = gpu_enter(device);
    size_t count = gpu->step.rows * gpu->step.heads;
    CUDA(gpu, cudaStreamSynchronize(gpu->download));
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
        output->row_gradients = gpu->table_gradients;
        output->dense_gradient = (const float *)gpu->gradient.host;
    }
    return STATUS_OK;
}
