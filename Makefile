PYTHON ?= python3
BIN := .venv/bin
DEMO ?= runs/demo

.PHONY: install demo test shipped-model

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,dev]'
	touch $@

demo: install
	$(BIN)/python 01_prepare_data.py $(DEMO)/glomeruli --study glomeruli
	$(BIN)/python 02_register.py $(DEMO)/glomeruli
	$(BIN)/python 03_train.py $(DEMO)/glomeruli --minutes 2
	$(BIN)/python 04_detect.py $(DEMO)/glomeruli
	$(BIN)/python 05_evaluate.py $(DEMO)/glomeruli
	$(BIN)/python 06_applications.py $(DEMO)/glomeruli

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# Every slide of the sheet KIDNEY is trained on. docs/glomeruli.md says where the slides come from.
shipped-model: install
	$(BIN)/python 01_prepare_data.py runs/shipped --study glomeruli --recipe robust --slides $(KIDNEY)
	sed -i.bak -E 's/,(val|test),/,train,/' runs/shipped/slides.csv
	$(BIN)/python 03_train.py runs/shipped
	cp runs/shipped/model/model.onnx runs/shipped/model/card.toml data/models/glomeruli/
