# Whole jobs under seeded schedules. Its files take the place of the product's threads, clock and
# channels, so the linker takes none of those from $(PARTS). Included by test/tests.mk.

$(BUILD)/obj/test/simulation/test_%.o: CPPFLAGS += -Wno-conversion -Wno-format-extra-args

$(BUILD)/test/test_simulation: $(call objects,$(wildcard test/simulation/*.c) test/unit/unit.c) \
    $(PARTS)
	@mkdir -p $(@D)
	$(LINK) -Wl,--wrap=pthread_mutex_lock,--wrap=fsync $^ $(TRAINER_LIBS) \
	    $(shell pkg-config --libs check) -o $@
