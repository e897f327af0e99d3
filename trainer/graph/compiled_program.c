#include "trainer/graph/compiled_program_private.h"

#include "common/base/cpu.h"
#include "common/base/hash.h"
#include "common/base/log.h"
#include "common/table/weight_unit.h"

#include <stdlib.h>

static enum status check_gpus(const struct job *job, size_t places, struct error *err)
{
    const struct conf_integers *gpus = &job->train.devices;
    if (places > gpus->count) {
        return FAIL(err, STATUS_INVALID, "%zu workers need a GPU each, but train.devices lists %zu",
                    places, gpus->count);
    }
    return STATUS_OK;
}

static enum status check_host_memory(const struct compiled_program *program, struct error *err)
{
    size_t places = program->options.places;
    double place_floats =
        (double)program->plan.scope_floats + (double)model_parameters(program->model)->dense_floats;
    if (model_check_memory((double)places * place_floats, "its activations and gradients", err) !=
        STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "with train.batch_size %zu and train.threads %zu",
                         program->options.batch_size, places);
    }
    return STATUS_OK;
}

static enum status compile(struct compiled_program *program, struct error *err)
{
    const struct job_train *train = &program->job->train;
    const struct graph *graph = model_graph(program->model);
    const struct model_parameters *parameters = model_parameters(program->model);
    size_t places = program->options.places;
    TRY(plan_init(&program->plan, graph, program->job, places, program->options.batch_size, err));
    const struct device_ops *ops = &cpu_device_ops;
    if (train->device == DEVICE_CUDA) {
        TRY(check_gpus(program->job, places, err));
        TRY(device_load_cuda(&ops, err));
    } else {
        TRY(check_host_memory(program, err));
    }

    program->table_widths = memory_aligned(graph->features->table_count, sizeof(size_t));
    program->devices = memory_aligned(places, sizeof(struct device *));
    program->batches = memory_aligned(places, sizeof *program->batches);
    if (program->table_widths == NULL || program->devices == NULL || program->batches == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t table = 0; table < graph->features->table_count; table++) {
        program->table_widths[table] = parameters->tables[table].width;
    }
    struct device_layout layout = {.features = graph->features,
                                   .table_widths = program->table_widths,
                                   .dense_floats = parameters->dense_floats,
                                   .scope_floats = program->plan.scope_floats,
                                   .columns_max = program->plan.columns_max,
                                   .rows_max = program->options.batch_size,
                                   .adjusts_gradient = program->plan.adjusts_gradient,
                                   .tf32 = train->tf32,
                                   .bf16 = train->precision == TRAIN_BF16};
    for (size_t place = 0; place < places; place++) {
        layout.ordinal = train->device == DEVICE_CUDA ? train->devices.items[place] : 0;
        TRY(ops->create(&layout, &program->devices[place], err));
    }
    return STATUS_OK;
}

void program_announce_precision(const struct job_train *train)
{
    if (train->precision == TRAIN_FP32) {
        return;
    }
    if (train->device == DEVICE_CUDA) {
        log_warning("train.precision bf16 is for CPUs and has no effect on a GPU; see train.tf32");
    } else if (!cpu_has_bf16()) {
        log_warning("train.precision bf16 needs AVX-512 BF16, which is not available here; "
                    "training in fp32");
    } else {
        log_info("matrix products train in bf16; sums, weights and scoring stay in fp32");
    }
}

enum status program_compile(const struct job *job, const struct model *model,
                            const struct program_options *options, struct compiled_program **out,
                            struct error *err)
{
    *out = NULL;
    struct compiled_program *program = calloc(1, sizeof *program);
    if (program == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *program = (struct compiled_program){.job = job, .model = model, .options = *options};
    enum status status = compile(program, err);
    if (status != STATUS_OK) {
        program_destroy(program);
        return status;
    }
    *out = program;
    return STATUS_OK;
}

void program_destroy(struct compiled_program *program)
{
    if (program == NULL) {
        return;
    }
    for (size_t place = 0; program->devices != NULL && place < program->options.places; place++) {
        if (program->devices[place] != NULL) {
            program->devices[place]->ops->destroy(program->devices[place]);
        }
    }
    for (size_t place = 0; program->batches != NULL && place < program->options.places; place++) {
        scaled_batch_fini(&program->batches[place]);
    }
    free(program->batches);
    free(program->devices);
    free(program->seconds);
    free(program->table_widths);
    plan_fini(&program->plan);
    free(program);
}

static uint64_t random_key(const struct compiled_program *program, const struct batch *batch)
{
    return hash_draw(hash_draw(hash_mix(program->options.seed), batch->position), batch->worker);
}

enum status program_start(struct compiled_program *program, size_t place, enum pass pass,
                          const struct program_input *input, double unit, struct error *err)
{
    bool training = pass != PASS_PREDICT;
    ASSERT(place < program->options.places);
    ASSERT(input->batch->rows > 0 && input->batch->rows <= program->options.batch_size);
    ASSERT(!training || input->batch->labels != NULL);
    struct device *device = program->devices[place];
    const struct buffer *list = training ? &program->plan.train : &program->plan.predict;
    const struct kernel_call *calls = (const struct kernel_call *)list->data;

    TRY(scaled_batch_set(&program->batches[place], input->batch, unit, err));
    if (training && label_is_scaled(&program->job->model)) {
        TRY(scaled_batch_scale_labels(&program->batches[place], &program->job->model, err));
    }
    struct device_input step = {.batch = &program->batches[place].batch,
                                .rows = input->rows,
                                .dense = input->dense,
                                .random_key = random_key(program, input->batch),
                                .training = training,
                                .gradient_stays = pass == PASS_TRAIN_REPLICA};
    if (training && program->seconds != NULL) {
        step.seconds = program->seconds + place * plan_call_count(list);
    }
    TRY(device->ops->begin(device, &step, err));
    for (size_t i = 0; i < plan_call_count(list); i++) {
        device->ops->launch(device, &calls[i]);
    }
    return device->ops->end(device, err);
}

enum status program_start_training(struct compiled_program *program, size_t place,
                                   const struct program_input *input, struct error *err)
{
    double unit = weight_unit_of(batch_weight(input->batch));
    return program_start(program, place, PASS_TRAIN, input, unit, err);
}

enum status program_finish(struct compiled_program *program, size_t place,
                           struct program_output *output, struct error *err)
{
    struct device *device = program->devices[place];
    struct device_output result;
    TRY(device->ops->finish(device, &result, err));
    double unit = program->batches[place].unit;
    *output = (struct program_output){.scores = result.scores,
                                      .logits = result.logits,
                                      .loss_sum = result.loss_sum * unit,
                                      .weight = result.weight * unit,
                                      .unit = unit,
                                      .row_gradients = result.row_gradients,
                                      .dense_gradient = result.dense_gradient};
    const struct job_model *model = &program->job->model;
    if (!label_is_scaled(model)) {
        return STATUS_OK;
    }
    output->loss_sum *= model->label_scale * model->label_scale;
    output->scores = scaled_batch_scores(&program->batches[place], model, result.scores);
    return output->scores == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status program_predict(struct compiled_program *program, size_t place,
                            const struct program_input *input, struct program_output *output,
                            struct error *err)
{
    TRY(program_start(program, place, PASS_PREDICT, input, 1, err));
    return program_finish(program, place, output, err);
}
