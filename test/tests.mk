# Programs that only the tests use. Included by the top Makefile.

UNIT_NAMES := $(basename $(notdir $(wildcard test/unit/test_*.c))) test_simulation
# These never run two threads at once, so ThreadSanitizer would find nothing in them.
ifeq ($(SANITIZE),thread)
UNIT_NAMES := $(filter-out $(addprefix test_,conf gradients job kernels layers ledger \
    ledger_schedules metrics model multiply parse placement_schedules precision regularization report simulation \
    tree_sum), \
    $(UNIT_NAMES))
endif
UNIT_TESTS := $(addprefix $(BUILD)/test/,$(UNIT_NAMES))
UNIT_SUPPORT := $(call objects,$(filter-out test/unit/test_%,$(wildcard test/unit/*.c)))

.PHONY: test-programs unit-test-names
test-programs: all $(UNIT_TESTS)
unit-test-names:
	@echo $(sort $(UNIT_NAMES))

# Check's macros narrow and widen their arguments freely.
$(BUILD)/obj/test/unit/%.o: CPPFLAGS += -Wno-conversion -Wno-format-extra-args

# It builds 64-byte vectors without AVX-512: the compilers warn, and are slow to optimize them.
$(BUILD)/obj/test/unit/test_kernels.o: CFLAGS += $(if $(SANITIZE),-O0,-O1)
$(BUILD)/obj/test/unit/test_kernels.o: CPPFLAGS += -Wno-psabi

$(BUILD)/test/test_%: $(BUILD)/obj/test/unit/test_%.o $(UNIT_SUPPORT) $(PARTS)
	@mkdir -p $(@D)
	$(LINK) $^ $(TRAINER_LIBS) $(shell pkg-config --libs check zlib) -o $@

include test/cluster/cluster.mk
include test/emulation/emulation.mk
include test/gpu_kit/gpu_kit.mk
include test/simulation/simulation.mk
include test/tools/tools.mk
include test/bench/bench.mk
include test/fuzz/data.mk
include test/fuzz/wire.mk
include test/fuzz/checkpoint.mk
