# libsherd_arrow.so, which the trainer loads for Parquet and Arrow files. Included by the top
# Makefile. `make` builds it where `scripts/deps arrow` has put Arrow's wheel, or where ARROW_ROOT
# names the folder of an installed pyarrow; `make ARROW_ROOT=` leaves it out.

ARROW_ROOT ?= $(firstword $(wildcard .tools/arrow/lib/python3*/site-packages/pyarrow))
ARROW_PLUGIN := $(BUILD)/libsherd_arrow.so
ARROW_LIBRARIES := $(if $(ARROW_ROOT),$(wildcard $(ARROW_ROOT)/libparquet.so.* \
    $(ARROW_ROOT)/libarrow.so.*))
ARROW_LICENSES := $(if $(ARROW_ROOT),$(wildcard $(ARROW_ROOT)-*.dist-info/licenses/*.txt))

ARROW_OBJECTS := $(addprefix $(BUILD)/obj/arrow/,arrow_plugin.o flat_column.o)

# arrow_plugin.cc only calls Arrow's library, so the cheapest optimization will do.
$(BUILD)/obj/arrow/arrow_plugin.o: ARROW_OPTIMIZATION := -O1
$(ARROW_OBJECTS): $(BUILD)/obj/arrow/%.o: trainer/data/arrow/%.cc \
    $(addprefix trainer/data/arrow/,arrow_plugin.h flat_column.h arrow.mk) $(ARROW_LIBRARIES)
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -I. -isystem $(ARROW_ROOT)/include -fPIC -fvisibility=hidden -DNDEBUG \
	    -Wall -Wextra $(FATAL_WARNINGS) $(CPPFLAGS) $(CFLAGS) $(ARROW_OPTIMIZATION) -g0 -c $< -o $@

# It finds Arrow's libraries beside itself: links here, and copies once it is installed.
$(ARROW_PLUGIN): $(ARROW_OBJECTS)
	ln -sfr $(ARROW_LIBRARIES) $(@D)
	$(CXX) -shared -pthread $(LDFLAGS) $^ $(ARROW_LIBRARIES) -Wl,--no-undefined,-rpath,'$$ORIGIN' -o $@

# A sanitizer can pass Arrow's exceptions on only if the C++ runtime is there from the start.
ifneq ($(SANITIZE),)
TRAINER_LIBS += -Wl,--no-as-needed -lstdc++
endif

.PHONY: arrow
all: arrow
ifneq ($(ARROW_LIBRARIES),)
arrow: $(ARROW_PLUGIN)
else
arrow:
	@echo "Not building $(ARROW_PLUGIN), which reads Parquet: run scripts/deps arrow."
endif
