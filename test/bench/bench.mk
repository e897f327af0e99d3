# `make bench`, or with options: `make bench BENCH='lr save --repeats 1'`. See BENCH=--help.

.PHONY: bench bench-docs
bench: all $(BUILD)/tools/clickgen $(EMULATED_LIBRARY)
	@scripts/deps bench
	@$(MAKE) --silent $(BUILD)/tools/limits $(BUILD)/tools/row_store $(BUILD)/tools/scale_driver
	@SHERD_BUILD=$(BUILD) python3 test/bench/bench.py $(BENCH)

# Puts the last results into docs/performance.md and its chart.
bench-docs:
	@SHERD_BUILD=$(BUILD) python3 test/bench/report.py

$(BUILD)/obj/test/bench/limits.o: CFLAGS += -O2 -ffp-contract=fast

$(BUILD)/tools/limits: $(BUILD)/obj/test/bench/limits.o $(PARTS)
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/tools/row_store: $(BUILD)/obj/test/bench/row_store.o $(BUILD)/libsherd.a
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBRARY_LIBS) -lhiredis -o $@

$(BUILD)/tools/scale_driver: $(BUILD)/obj/test/bench/scale_driver.o $(BUILD)/libsherd.a
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBRARY_LIBS) -o $@
