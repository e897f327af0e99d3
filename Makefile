# `make` builds build/pserver, build/trainer and build/libsherd.{a,so}.
# `make SANITIZE=address,undefined` or `make SANITIZE=thread` builds into a folder of its own.
# `make WERROR=1` makes warnings fatal, as the tests do. A user's newer compiler may have new ones.
# `make install` and `make deb` are in packaging/packaging.mk.

comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O3 -g)

MSGPACK := $(shell pkg-config --exists msgpack-c && echo msgpack-c || echo msgpack)
LIBRARY_PACKAGES := libuv $(MSGPACK) yaml-0.1 libssl libcrypto
PROGRAM_PACKAGES := libsystemd jansson libmicrohttpd
TRAINER_PACKAGES := libisal libzstd
FATAL_WARNINGS := $(if $(WERROR),-Werror)

# No contraction into fused multiply-adds: results must not depend on the compiler's choices.
SHERD_CFLAGS := -std=c11 -D_GNU_SOURCE -I. -pthread -fPIC -fvisibility=hidden \
    -ffp-contract=off -fno-math-errno -fno-trapping-math \
    -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes $(FATAL_WARNINGS) \
    $(shell pkg-config --cflags $(LIBRARY_PACKAGES) $(PROGRAM_PACKAGES) $(TRAINER_PACKAGES))
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
    -fno-omit-frame-pointer)
# Of libstdc++, only std::to_chars is linked in. The shared library would cost a MiB of memory.
LIBRARY_LIBS := $(shell pkg-config --libs $(LIBRARY_PACKAGES)) -l:libstdc++.a -lm -ldl
PROGRAM_LIBS := $(LIBRARY_LIBS) $(shell pkg-config --libs $(PROGRAM_PACKAGES))
TRAINER_LIBS := $(PROGRAM_LIBS) $(shell pkg-config --libs $(TRAINER_PACKAGES))
LINK = $(CC) -pthread $(SANITIZE_FLAGS) $(LDFLAGS)

# A file named *_avx2.c or *_avx512.c is compiled for that instruction set, on x86-64 only.
SOURCES := $(sort $(shell find common server trainer -name '*.c' 2>/dev/null))
SOURCES := $(filter-out trainer/device/cuda/%,$(SOURCES))
ifeq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
SOURCES := $(filter-out %_avx2.c %_avx512.c,$(SOURCES))
endif
$(BUILD)/obj/%_avx2.o: ISA_FLAGS := -mavx2 -mfma -mbmi -mbmi2
$(BUILD)/obj/%_avx512.o: ISA_FLAGS := -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mbmi -mbmi2
$(BUILD)/obj/%_bf16_avx512.o: ISA_FLAGS += -mavx512bf16

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
MAINS := $(filter %/main.c,$(SOURCES))
# Everything but the two `main`s; each program and each unit test takes what it needs.
PARTS := $(BUILD)/obj/parts.a
SONAME := libsherd.so.0

.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/pserver $(BUILD)/trainer $(BUILD)/libsherd.a $(BUILD)/libsherd.so

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(SHERD_CFLAGS) $(SANITIZE_FLAGS) $(ISA_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

# C++, for std::to_chars.
$(BUILD)/obj/common/base/decimal.o: common/base/decimal.cc common/base/decimal.h Makefile
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -I. -fPIC -fvisibility=hidden -fno-exceptions -Wall -Wextra $(FATAL_WARNINGS) \
	    $(SANITIZE_FLAGS) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

$(PARTS): $(call objects,$(filter-out $(MAINS),$(SOURCES))) $(BUILD)/obj/common/base/decimal.o
	@rm -f $@
	$(AR) qcsT $@ $^

$(BUILD)/pserver: $(BUILD)/obj/server/main.o $(PARTS)
	$(LINK) $^ $(PROGRAM_LIBS) -o $@

$(BUILD)/trainer: $(BUILD)/obj/trainer/cli/main.o $(PARTS)
	$(LINK) $^ $(TRAINER_LIBS) -o $@

# One object, in which only the sherd_* functions are global, so no inner name meets a user's.
# A static in a C++ template, _ZZ*, is "unique", and can be made local only once it is weak.
$(BUILD)/obj/libsherd.o: $(call objects,$(wildcard common/library/sherd_*.c \
    trainer/model/sherd_*.c)) $(PARTS)
	$(LD) -r --force-group-allocation $^ -o $@
	objcopy --localize-hidden --wildcard --weaken-symbol='_ZZ*' $@
	objcopy --wildcard --keep-global-symbol='sherd_*' $@

$(BUILD)/libsherd.a: $(BUILD)/obj/libsherd.o
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/$(SONAME): $(BUILD)/obj/libsherd.o
	$(LINK) -shared -Wl,-soname,$(SONAME),--exclude-libs,ALL $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/libsherd.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

clean:
	rm -rf build

include trainer/data/arrow/arrow.mk
include trainer/device/cuda/cuda.mk
include packaging/packaging.mk
include test/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
