#include "trainer/graph/compiled_program_private.h"

#include "common/base/cpu.h"
#include "common/base/hash.h"
#include "common/base/log.h"
#include "common/table/weight_unit.h"
#include "trainer/device/cpu/multiply.h"

#include <stdlib.h>

enum {
    LINE_FLOATS = CACHE_LINE_BYTES / sizeof(float),
    LARGE_SCOPE_FLOATS = 1 << 24
};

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

static enum status make_plan(struct compiled_program *program, struct error *err)
{
    const struct program_options *options = &program->options;
    struct model_output output;
    enum status status = model_output_init(&output, program->model, options->output, err);
    if (status == STATUS_OK) {
        program->columns = output.columns;
        struct plan_size size = {options->places, options->slices * options->batch_size,
                                 options->slices};
        status = plan_init(&program->plan, &output, program->job, size, err);
    }
    model_output_fini(&output);
    return status;
}

static enum status compile(struct compiled_program *program, struct error *err)
{
    const struct job_train *train = &program->job->train;
    const struct graph *graph = model_graph(program->model);
    const struct model_parameters *parameters = model_parameters(program->model);
    size_t places = program->options.places;
    TRY(make_plan(program, err));
    const struct device_ops *ops = &cpu_device_ops;
    if (train->device == DEVICE_CUDA) {
        TRY(device_load_cuda(&ops, err));
    } else {
        TRY(check_host_memory(program, err));
    }

    program->table_widths = memory_aligned(graph->features->table_count, sizeof(size_t));
    program->devices = memory_aligned(places, sizeof(struct device *));
    program->batches = memory_aligned(places, sizeof *program->batches);
    size_t regions = program->plan.has_entries ? places * graph->features->field_count : 0;
    program->regions = memory_aligned(regions, sizeof *program->regions);
    if (program->regions == NULL || program->table_widths == NULL || program->devices == NULL ||
        program->batches == NULL) {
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
                                   .result_columns = program->columns,
                                   .rows_max =
                                       program->options.slices * program->options.batch_size,
                                   .slices_max = program->options.slices,
                                   .clips = train->clip_norm > 0,
                                   .tf32 = train->tf32,
                                   .bf16 = train->precision == TRAIN_BF16};
    for (size_t place = 0; place < places; place++) {
        layout.ordinal =
            train->device == DEVICE_CUDA ? train->devices.items[place % train->devices.count] : 0;
        TRY(ops->create(&layout, &program->devices[place], err));
    }
    return STATUS_OK;
}

static bool all_gpus_have_bf16(const struct compiled_program *program)
{
    for (size_t place = 0; place < program->options.places; place++) {
        if (!program->devices[place]->has_bf16) {
            return false;
        }
    }
    return true;
}

void program_announce_precision(const struct compiled_program *program)
{
    const struct job_train *train = &program->job->train;
    if (train->precision == TRAIN_FP32) {
        return;
    }
    if (train->device == DEVICE_CUDA && !all_gpus_have_bf16(program)) {
        log_warning("train.precision bf16 needs compute capability 8.0; a GPU with less trains in "
                    "fp32");
    } else if (train->device == DEVICE_CUDA) {
        log_info("matrix products train in bf16; sums, weights and scoring stay in fp32");
    } else if (!cpu_has_bf16()) {
        log_warning("train.precision bf16 needs AVX-512 BF16, which is not available here; "
                    "training in fp32");
    } else if (bf16_kernels_find() == NULL) {
        log_warning("train.precision bf16 would be slower than fp32 on this CPU; training in fp32");
    } else {
        log_info(
            "matrix products train in bf16 where a slice's rows and both sides of a layer are at "
            "least %d; smaller ones, sums, weights and scoring stay in fp32",
            BF16_SIDE_MIN);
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
    program->options.slices = MAX_OF(options->slices, 1);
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
    free(program->regions);
    free(program->seconds);
    free(program->table_widths);
    plan_fini(&program->plan);
    free(program);
}

uint64_t program_random_key(const struct compiled_program *program, const struct batch *batch)
{
    return hash_draw(hash_draw(hash_mix(program->options.seed), batch->position), batch->worker);
}

/* Gives each field's entries their region of the scope. Returns the first, or NULL. */
static const struct entry_region *place_entries(struct compiled_program *program, size_t place,
                                                const struct batch *const *slices, size_t count,
                                                struct device_input *step)
{
    if (!program->plan.has_entries) {
        return NULL;
    }
    size_t field_count = model_graph(program->model)->features->field_count;
    struct entry_region *regions = program->regions + place * field_count;
    for (size_t field = 0; field < field_count; field++) {
        if (program->plan.entry_floats[field] > 0) {
            size_t entries = 0;
            for (size_t i = 0; i < count; i++) {
                entries += batch_first_entry(&slices[i]->fields[field], slices[i]->rows);
            }
            regions[field] = (struct entry_region){step->scope_floats, entries};
            step->scope_floats +=
                program->plan.entry_floats[field] * round_up(entries, LINE_FLOATS);
            step->rows_max = MAX_OF(step->rows_max, entries);
        }
    }
    return regions;
}

static void bind_views(struct kernel_call *call, size_t rows, const struct entry_region *regions)
{
    struct view *views[] = {&call->x,      &call->y,       &call->dx,   &call->dy,
                            &call->factor, &call->dfactor, &call->saved};
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        struct view *view = views[i];
        view->rows = rows;
        if (regions != NULL && view->entries_of != 0) {
            const struct entry_region *region = &regions[view->entries_of - 1];
            view->rows = region->entries;
            view->offset += region->start + view->region * round_up(region->entries, LINE_FLOATS);
        }
    }
}

static enum status check_step(const struct compiled_program *program,
                              const struct device_input *step, struct error *err)
{
    if (step->scope_floats > LARGE_SCOPE_FLOATS && program->plan.has_entries &&
        model_check_memory((double)step->scope_floats * (double)program->options.places,
                           "the entries of its lists", err) != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "lower a list's max_length, or train.batch_size");
    }
    return STATUS_OK;
}

enum status program_launch(struct compiled_program *program, size_t place, struct device_input step,
                           const struct batch *const *slices, size_t count, struct error *err)
{
    ASSERT(place < program->options.places);
    ASSERT(!step.training || program->options.output == NULL);
    struct device *device = program->devices[place];
    const struct buffer *list = step.training ? &program->plan.train : &program->plan.predict;
    const struct kernel_call *calls = (const struct kernel_call *)list->data;
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        ASSERT(slices[i]->rows > 0 && slices[i]->rows <= program->options.batch_size);
        rows += slices[i]->rows;
    }
    step.scope_floats = program->plan.scope_floats;
    step.rows_max = rows;
    if (step.training && program->seconds != NULL) {
        step.seconds = program->seconds + place * plan_call_count(list);
    }
    const struct entry_region *regions = place_entries(program, place, slices, count, &step);
    TRY(check_step(program, &step, err));
    TRY(device->ops->begin(device, &step, err));
    for (size_t i = 0; i < plan_call_count(list); i++) {
        struct kernel_call call = calls[i];
        bind_views(&call, rows, regions);
        device->ops->launch(device, &call);
    }
    return device->ops->end(device, err);
}

static enum status start(struct compiled_program *program, size_t place, bool training,
                         const struct program_input *input, struct error *err)
{
    const struct features *features = model_graph(program->model)->features;
    ASSERT(place < program->options.places);
    ASSERT(!training || features->label_count == 0 || input->batch->labels != NULL);
    struct scaled_batch *scaled = &program->batches[place];
    double unit = training ? weight_unit_of(batch_weight(input->batch)) : 1;
    TRY(scaled_batch_set(scaled, input->batch, unit, err));
    if (training && labels_are_scaled(features)) {
        TRY(scaled_batch_scale_labels(scaled, features, err));
    }
    struct device_input step = {.batch = &scaled->batch,
                                .rows = input->rows,
                                .dense = input->dense,
                                .random_key = program_random_key(program, input->batch),
                                .training = training};
    return program_launch(program, place, step, &input->batch, 1, err);
}

enum status program_start_training(struct compiled_program *program, size_t place,
                                   const struct program_input *input, struct error *err)
{
    return start(program, place, true, input, err);
}

enum status program_finish(struct compiled_program *program, size_t place,
                           struct program_output *output, struct error *err)
{
    struct device *device = program->devices[place];
    struct device_output result;
    TRY(device->ops->finish(device, &result, err));
    double unit = program->batches[place].unit;
    if (program->options.output != NULL) {
        *output = (struct program_output){.vectors = result.logits, .columns = program->columns};
        return STATUS_OK;
    }
    *output = (struct program_output){.scores = result.scores,
                                      .logits = result.logits,
                                      .columns = program->columns,
                                      .loss_sum = result.loss_sum * unit,
                                      .weight = result.weight * unit,
                                      .unit = unit,
                                      .row_gradients = result.row_gradients,
                                      .dense_gradient = result.dense_gradient};
    const struct features *features = model_graph(program->model)->features;
    if (!labels_are_scaled(features)) {
        return STATUS_OK;
    }
    if (features->label_count == 1) {
        output->loss_sum *= features->labels[0].scale * features->labels[0].scale;
    }
    output->scores = scaled_batch_scores(&program->batches[place], features, result.scores);
    return output->scores == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

size_t program_places(const struct compiled_program *program)
{
    return program->options.places;
}

size_t program_columns(const struct compiled_program *program)
{
    return program->columns;
}

enum status program_predict(struct compiled_program *program, size_t place,
                            const struct program_input *input, struct program_output *output,
                            struct error *err)
{
    TRY(start(program, place, false, input, err));
    return program_finish(program, place, output, err);
}
