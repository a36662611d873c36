# These tests run daemon/share on sim/fluid.c, which stands in for the rest of the core. It is
# linked ahead of the archives, so that the real modules stay out.
FLUID := $(BUILD)/tests/sim/fluid.o
FLUID_TESTS := $(addprefix $(BUILD)/tests/sim/test_,placement send_order auction)

$(FLUID_TESTS:=.o): $(FLUID)
$(FLUID_TESTS): private override LDFLAGS += $(FLUID)
