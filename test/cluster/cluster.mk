# What the tests in test/cluster need besides the product.

PROGRAMS := test/cluster/programs
SHIMS := $(patsubst $(PROGRAMS)/%.c,$(BUILD)/test/%.so,$(wildcard $(PROGRAMS)/*_shim.c))
LIBRARY_USERS := library_threads_static library_arrow_shared

test-programs: $(SHIMS) $(addprefix $(BUILD)/test/,$(LIBRARY_USERS))

# A shim is loaded before a sanitizer's runtime, so it is built without one.
$(BUILD)/test/%_shim.so: $(PROGRAMS)/%_shim.c
	@mkdir -p $(@D)
	$(CC) $(SHERD_CFLAGS) -O1 -g -shared $< -ldl -o $@

$(BUILD)/obj/$(PROGRAMS)/library_%.o: CPPFLAGS += -Icommon/client

$(BUILD)/test/library_%_static: $(BUILD)/obj/$(PROGRAMS)/library_%.o $(BUILD)/libsherd.a
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/test/library_%_shared: $(BUILD)/obj/$(PROGRAMS)/library_%.o $(BUILD)/libsherd.so
	@mkdir -p $(@D)
	$(LINK) $< -L$(BUILD) -lsherd -lm '-Wl,-rpath,$$ORIGIN/..' -o $@

test-programs: $(addprefix $(BUILD)/examples/,score train train_static embedding_layer)
$(BUILD)/obj/examples/%.o: CPPFLAGS += -Icommon/client

$(BUILD)/examples/%: $(BUILD)/obj/examples/%.o $(BUILD)/libsherd.so
	@mkdir -p $(@D)
	$(LINK) $< -L$(BUILD) -lsherd -lm '-Wl,-rpath,$$ORIGIN/..' -o $@

$(BUILD)/examples/%_static: $(BUILD)/obj/examples/%.o $(BUILD)/libsherd.a
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBRARY_LIBS) -o $@

# Python cannot load a sanitized library, so its tests use the plain one.
ifneq ($(SANITIZE),)
.PHONY: plain-library
test-programs: plain-library
plain-library:
	$(MAKE) SANITIZE= BUILD=build build/libsherd.so
endif
