# The CUDA device's own source, built for the CPU against the stand-ins in this folder.

EMULATION := $(call objects,$(wildcard test/emulation/*.c))
EMULATED_DEVICE := $(patsubst %,$(BUILD)/obj/%.o,$(basename $(CUDA_SOURCES)))
EMULATED_LIBRARY := $(BUILD)/emulation/libsherd_cuda.so
PLANTED := $(BUILD)/obj/test/emulation/planted.o

$(EMULATION) $(EMULATED_DEVICE) $(PLANTED) $(BUILD)/obj/test/unit/test_emulation.o: \
    CPPFLAGS += -Itest/emulation/include

# GCC 12's LeakSanitizer can crash on a loaded library's thread-locals, unless they are static.
$(EMULATION) $(EMULATED_DEVICE): CPPFLAGS += -ftls-model=initial-exec

$(BUILD)/obj/%.o: %.cu Makefile
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -I. -fPIC -fvisibility=hidden -fno-exceptions -ffp-contract=off \
	    -Wall -Wextra -Wconversion $(FATAL_WARNINGS) $(SANITIZE_FLAGS) $(CPPFLAGS) $(CFLAGS) \
	    -MMD -MP -x c++ -c $< -o $@

$(EMULATED_LIBRARY): $(EMULATED_DEVICE) $(EMULATION) $(CUDA_BASE)
	@mkdir -p $(@D)
	$(LINK) -shared $^ -lm -o $@

GPU_TESTS := $(BUILD)/test/test_gpu $(BUILD)/test/test_replicas
$(GPU_TESTS): | $(EMULATED_LIBRARY)
$(BUILD)/test/test_emulation: $(EMULATION) $(PLANTED)

test-programs: $(EMULATED_LIBRARY)

# `make gpu-programs` gathers all that `make test-gpu` and `make bench-gpu` need. Those two build
# and download nothing, so they run on a machine with GPUs and no compiler or network. With
# GPUS=emulated they use the emulation.
GPU_PACKAGES := $(BUILD)/gpu-python
GPU_PROGRAMS := $(BUILD)/trainer $(BUILD)/pserver $(BUILD)/tools/clickgen $(GPU_TESTS) \
    $(BUILD)/test/fault_shim.so
GPUS ?= $(shell nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
GPU_LIBRARY = $(if $(filter emulated,$(GPUS)),$(EMULATED_LIBRARY),$(CUDA_LIBRARY))
GPU_ENV = NCCL_SOCKET_IFNAME=lo SHERD_BUILD=$(BUILD) SHERD_CUDA_LIBRARY=$(abspath $(GPU_LIBRARY)) \
    $(if $(filter emulated,$(GPUS)),,SHERD_TEST_GPUS=$(GPUS))
GPU_PYTHON = $(or $(SHERD_PYTHON),python3)

.PHONY: gpu-programs gpu-check test-gpu bench-gpu
gpu-programs: cuda $(GPU_PROGRAMS) $(GPU_PACKAGES)/done

$(GPU_PACKAGES)/done: test/requirements.txt
	rm -rf $(@D)
	$(GPU_PYTHON) -m pip install --quiet --target $(@D) --requirement $<
	touch $@

gpu-check:
	@ls $(GPU_LIBRARY) $(GPU_PROGRAMS) >/dev/null || { echo "Run make gpu-programs."; exit 1; }
	@test "$(GPUS)" != 0 || { echo "nvidia-smi lists no GPU."; exit 1; }

test-gpu: gpu-check
	for program in $(GPU_TESTS); do $(GPU_ENV) $$program || exit; done
	$(GPU_ENV) PYTHONPATH=$(GPU_PACKAGES) $(GPU_PYTHON) -m pytest -q -rs test/cluster/test_gpu.py

# Options go in BENCH; see BENCH=--help.
bench-gpu: gpu-check
	@$(GPU_ENV) $(GPU_PYTHON) test/bench/gpu.py $(BENCH)
