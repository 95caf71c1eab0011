PYTHON ?= python3
BIN := .venv/bin
DEMO ?= runs/demo

.PHONY: install demo test shipped-model

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,czi,cluster,dev]'
	touch $@

demo: install
	set -e; for study in glomeruli liver epithelium; do \
		$(BIN)/python 01_prepare_data.py $(DEMO)/$$study --study $$study; \
		$(BIN)/python 02_register.py $(DEMO)/$$study; \
		$(BIN)/python 03_train.py $(DEMO)/$$study --minutes 2; \
		$(BIN)/python 04_detect.py $(DEMO)/$$study; \
		$(BIN)/python 05_evaluate.py $(DEMO)/$$study; \
		$(BIN)/python 06_applications.py $(DEMO)/$$study; \
	done

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Every slide of the sheet KIDNEY is trained on. docs/glomeruli.md says where the slides come from.
shipped-model: install
	$(BIN)/python 01_prepare_data.py runs/shipped --study glomeruli --recipe robust --slides $(KIDNEY)
	sed -i.bak -E 's/,(val|test),/,train,/' runs/shipped/slides.csv
	$(BIN)/python 03_train.py runs/shipped
	cp runs/shipped/model/model.onnx runs/shipped/model/card.toml data/models/glomeruli/
	$(BIN)/python -c "from lib.models.checkpoint import *; copy_for_fine_tuning(Path('runs/shipped/model'), Path('data/models/glomeruli'))"
