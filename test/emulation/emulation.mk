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
	$(LINK) -shared $^ -Wl,--wrap=plugin_open -lm -ldl -o $@

GPU_TESTS := $(BUILD)/test/test_gpu $(BUILD)/test/test_replicas
$(GPU_TESTS): | $(EMULATED_LIBRARY)
$(BUILD)/test/test_emulation: $(EMULATION) $(PLANTED)

test-programs: $(EMULATED_LIBRARY)
