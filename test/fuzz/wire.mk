# The fuzzer of frames, TLS and the request handlers.

test-programs: $(BUILD)/test/fuzz_wire

$(BUILD)/test/fuzz_wire: $(call objects,$(wildcard test/fuzz/*wire*.c)) $(PARTS)
	@mkdir -p $(@D)
	$(LINK) $^ $(PROGRAM_LIBS) -o $@
