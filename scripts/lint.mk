# The static checks that need the compiler's flags or its objects; scripts/lint runs them.

C_SOURCES := $(shell find common daemon tests -name '*.c')

.PHONY: check-core tidy

check-core: $(CORE_OBJECTS) $(COMMON_OBJECTS)
	scripts/check-core $(CORE_OBJECTS) -- $(COMMON_OBJECTS)

tidy: $(C_SOURCES:%.c=$(BUILD)/%.tidy)

# The object stands in for the file's headers, generated ones included.
$(BUILD)/%.tidy: %.c $(BUILD)/%.o .clang-tidy
	clang-tidy --quiet $< -- $(PROJECT_FLAGS) $(CPPFLAGS) -fno-caret-diagnostics
	touch $@
