PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test test-fast lint benchmark default-bundle pins

run: .venv/.run
	$(BIN)/oodgate serve $(ARGS)

test: .venv/.test
	$(BIN)/pytest $(ARGS)

test-fast: .venv/.test
	$(BIN)/pytest -m "not slow" $(ARGS)

lint: .venv/.test .venv/.benchmark
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: .venv/.benchmark
	$(BIN)/python -m benchmarks.compare $(ARGS)

# DATA holds imagenet/fit and imagenet/calibration; see docs/bundles.md.
default-bundle: .venv/.run
	$(BIN)/oodgate fit --model convnext_tiny.fb_in22k_ft_in1k --device cpu --only epa --only pca-fusion --no-bundle-weights \
		--images "$(DATA)/imagenet/fit" --calibration "$(DATA)/imagenet/calibration" \
		--out app/oodgate/default_bundle --force

# After upgrading packages in .venv, record their versions.
pins: .venv/.test .venv/.benchmark
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/.run: pyproject.toml client/pyproject.toml constraints.txt
	$(PYTHON) -I app/oodgate/platforms.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e . -e client
	touch $@

.venv/.test .venv/.benchmark: .venv/.%: .venv/.run
	$(BIN)/pip install -c constraints.txt -e '.[$*]'
	touch $@
