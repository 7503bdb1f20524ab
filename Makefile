PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-slow setup lint proto choices docs results

run: $(READY)
	$(BIN)/healsplit run $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

proto: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. --grpc_python_out=. \
		healsplit_flwr/transport/v1/main_server.proto

choices: $(READY)
	$(BIN)/python -W ignore -m healsplit_flwr.cli.listing

docs: $(READY)
	$(BIN)/python -m tools.settings_page
	$(BIN)/python -m results

results: $(READY)
	$(BIN)/pip install --quiet 'cleanlab==2.9.*'
	$(BIN)/python -m results --data '$(or $(DATA),data)' $(ARGS)
