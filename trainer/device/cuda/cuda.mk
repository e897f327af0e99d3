# libsherd_cuda.so, which the trainer loads for `train.device: cuda`. Included by the top Makefile.
# `make` builds it where it finds CUDA 11.8 or later, cuBLAS and NCCL;
# `make NVCC=` leaves it out.

NVCC ?= $(shell command -v nvcc)
CUDA_ROOT ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
# Machine code for each, and PTX of the last for newer GPUs.
CUDA_ARCHITECTURES ?= 75 80 86 89 90

CUDA_SOURCES := $(wildcard trainer/device/cuda/*.c trainer/device/cuda/*.cu)
CUDA_BASE := $(call objects,$(addprefix common/base/,clock.c error.c memory.c))
CUDA_LIBRARY := $(BUILD)/libsherd_cuda.so
CUDA_INCLUDE := $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_ROOT)/include))
CUDA_LIB_DIRS := $(wildcard $(CUDA_ROOT)/lib64 $(CUDA_ROOT)/lib)
# The runtime's version, if all the headers are there. cudaLaunchKernelEx came with 11.8.
CUDA_VERSION_FOUND := $(if $(NVCC),$(shell text=$$(echo CUDART_VERSION | $(CC) $(CUDA_INCLUDE) \
    $(CPPFLAGS) -E -P -include cuda_runtime_api.h -include cublas_v2.h -include nccl.h -x c - \
    2>/dev/null) && echo "$$text" | tail -n 1))
CUDA_FOUND := $(if $(CUDA_VERSION_FOUND),$(shell test $(CUDA_VERSION_FOUND) -ge 11080 && echo yes))
CUDA_LACK := $(if $(NVCC),$(if $(CUDA_VERSION_FOUND),it needs CUDA 11.8 or later,no cuBLAS or \
    NCCL headers),no nvcc)

# As on the CPU, no contraction into fused multiply-adds: the optimizers give the same bits.
NVCC_FLAGS := -std=c++17 -O3 -I. -fmad=false -Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra \
    $(if $(WERROR),-Werror all-warnings -Xcompiler -Werror) \
    $(foreach sm,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(sm),code=sm_$(sm)) \
    $(foreach sm,$(lastword $(CUDA_ARCHITECTURES)),-gencode arch=compute_$(sm),code=compute_$(sm))

$(BUILD)/obj/cuda/%.c.o: trainer/device/cuda/%.c Makefile trainer/device/cuda/cuda.mk
	@mkdir -p $(@D)
	$(CC) $(SHERD_CFLAGS) $(CUDA_INCLUDE) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/cuda/%.cu.o: trainer/device/cuda/%.cu Makefile trainer/device/cuda/cuda.mk
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) $(filter -D%,$(CPPFLAGS)) \
	    $(addprefix -Xcompiler ,$(filter -fstack-%,$(CFLAGS))) -MMD -MP -c $< -o $@

# NCCL is not linked: it is loaded when a job needs it.
$(CUDA_LIBRARY): $(CUDA_SOURCES:trainer/device/cuda/%=$(BUILD)/obj/cuda/%.o) $(CUDA_BASE) \
    $(call objects,common/base/plugin.c)
	$(CXX) -shared -pthread $(LDFLAGS) $^ -Wl,--no-undefined,--exclude-libs,ALL \
	    $(foreach dir,$(CUDA_LIB_DIRS),-L$(dir) -Wl,-rpath,$(dir)) \
	    -lcudart_static -lcublas -ldl -lrt -o $@

# The sanitizers cannot see into a GPU; they check this source through test/emulation.
.PHONY: cuda
ifeq ($(SANITIZE),)
all: cuda
endif
ifeq ($(CUDA_FOUND),yes)
cuda: $(CUDA_LIBRARY)
else
cuda:
	@echo "Not building $(CUDA_LIBRARY): $(CUDA_LACK)."
endif
