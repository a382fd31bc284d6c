PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEST_GROUPS = --group test --group dev
PYTEST = pytest --numprocesses 2 --dist loadfile
# The two processes share the cores, so idle OpenMP threads must not spin.
test test-oldest: export OMP_WAIT_POLICY = passive

.PHONY: demo docs test test-oldest lint

demo: $(VENV)/.product
	$(BIN)/apportion demo

# The manual as a site, in build/manual.
docs: $(VENV)/.docs
	$(BIN)/python docs/site/build.py

test: lint
	$(BIN)/$(PYTEST)

# The tests, with each dependency at the oldest version that pyproject.toml admits.
test-oldest:
	mkdir -p $(VENV)-oldest
	grep -oE '"[a-z0-9-]+(\[[a-z,]+\])?>=[0-9.]+"' pyproject.toml \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > $(VENV)-oldest/floors.txt
	PIP_CONSTRAINT=$(VENV)-oldest/floors.txt $(MAKE) VENV=$(VENV)-oldest \
		TEST_GROUPS="--group test" $(VENV)-oldest/.tests
	$(VENV)-oldest/bin/$(PYTEST)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --editable .
	touch $@

# The reference imports every public name. The group dev holds the tests' version of torch.
$(VENV)/.docs: $(VENV)/.product
	$(BIN)/pip install --quiet --editable ".[api,audio,image,text]" --group docs --group dev
	touch $@

$(VENV)/.tests: $(VENV)/.product
	$(BIN)/pip install --quiet --editable ".[api,audio,dask,image,text]" $(TEST_GROUPS)
# It requires lifelines, which it does not import, and which would hold pandas back.
	$(BIN)/pip install --quiet --no-deps ngboost
	touch $@
