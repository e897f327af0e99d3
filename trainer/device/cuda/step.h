/* step.h: the CUDA device's part of device_ops that runs a step. */
#pragma once

#include "trainer/device/cuda/gpu.h"

enum status step_begin(struct device *device, const struct device_input *input, struct error *err);
void step_launch(struct device *device, const struct kernel_call *call);
enum status step_end(struct device *device, struct error *err);
enum status step_finish(struct device *device, struct device_output *output, struct error *err);
