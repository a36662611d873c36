# Debian's own Python, which is the one that sees Debian's pytest.
PYTHON ?= /usr/bin/python3
PYTEST = BUILD=$(BUILD) scripts/pytest $(PYTEST_FLAGS)

.PHONY: test test-system test-lab list-test-programs

test:
	BUILD=$(BUILD) scripts/test

test-system: all test-programs
	$(PYTEST) tests/system

test-lab: all
	$(PYTEST) tests/lab

list-test-programs:
	@printf '%s\n' $(SIM_TESTS) $(UNIT_TESTS) $(FUZZ_TESTS)
