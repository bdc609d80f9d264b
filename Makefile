PYTHON ?= python3
SEED ?= 0
BIN := .venv/bin
READY := .venv/.installed
LENS_4 := .venv/lens-4
DEMO := runs/demo-$(SEED)

.PHONY: demo test quick lint install notebooks docs

demo: $(READY)
	$(BIN)/python -m interp train bigram --seed $(SEED) --out $(DEMO)
	$(BIN)/python -m interp.report $(DEMO) -o $(DEMO)/report.html --json $(DEMO)/findings.json

# The models are tiny, so two processes are faster than two threads.
test: lint docs $(LENS_4)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

quick: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

notebooks: $(READY)
	$(BIN)/python notebooks/refresh.py

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# The newest TransformerLens 4, and the transformers that it asks for, apart from the pinned ones.
$(LENS_4): $(READY)
	rm -rf $@ $@.partial
	$(BIN)/python -m pip install --quiet --no-deps --target $@.partial "transformer-lens>=4,<5"
	$(BIN)/python -m pip install --quiet --no-deps --target $@.partial \
		"$$(sed -n 's/^Requires-Dist: \(transformers[<>=][^;]*\)$$/\1/p' $@.partial/transformer_lens-*/METADATA)"
	mv $@.partial $@
