# Every target sets up what it needs, in virtual environments inside this folder.
PYTHON ?= python3
VENV := .venv
PEERS := .venvs/peers
STUBS := .venvs/stubs
PINNED := -q -c requirements/constraints.txt
OWN_NETWORK := unshare --map-root-user --net

SERVER := $(VENV)/.server-installed
DEV := $(VENV)/.dev-installed

.PHONY: demo test lint test-gpu test-slow test-soak test-chaos test-install test-peers bench bench-link profile docs stubs

demo: $(SERVER)
	$(VENV)/bin/jagtree demo

# Triton's interpreter and its compiler cannot share a process, hence two runs.
test: lint
	$(VENV)/bin/pytest -q -n 2 --dist loadfile
	TRITON_INTERPRET=1 $(VENV)/bin/pytest -q -n 2 -m "backends and not slow" tests/kernels

lint: $(DEV)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/buf lint

# Triton's compiled kernels and the code around them, on an emulated GPU. It needs gcc on x86-64.
test-gpu: $(DEV)
	EMULATED_GPU=1 $(VENV)/bin/pytest -q -n 2 -m "(emulated or backends) and not slow" tests

# Arrays of more than 2^31 elements, and the like.
test-slow: $(DEV)
	$(VENV)/bin/pytest -q -m slow --ignore tests/install --ignore tests/server/test_soak.py

test-soak: $(DEV)
	$(VENV)/bin/pytest -q -s -m slow tests/server/test_soak.py

# Replicas that freeze, lose their network and their store, and die. It needs unshare and ip.
test-chaos: $(DEV)
	$(OWN_NETWORK) $(VENV)/bin/pytest -q -s -m external tests/chaos

# The wheel, a git URL, the oldest dependencies, and the op of CONTRIBUTING.md.
test-install: $(DEV)
	$(VENV)/bin/pytest -q -m slow tests/install

# Results against Paddle, FBGEMM and torchrec themselves.
test-peers: $(PEERS)/.installed
	$(PEERS)/bin/pytest -q tests/peers

bench: $(PEERS)/.installed
	$(PEERS)/bin/python -m benchmarks.run $(ARGS)

bench-link: $(DEV)
	$(OWN_NETWORK) $(VENV)/bin/python -m benchmarks.link

profile: $(DEV)
	$(VENV)/bin/python -m benchmarks.cpu_profile

docs: $(DEV)
	$(VENV)/bin/python docs/reference.py site

stubs: $(STUBS)/.installed
	$(STUBS)/bin/python -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto \
		proto/jagtree/v1/*.proto

$(SERVER): pyproject.toml requirements/constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install $(PINNED) -e ".[server]"
	touch $@

$(DEV): $(SERVER) requirements/dev.txt
	$(VENV)/bin/pip install $(PINNED) -r requirements/dev.txt
	touch $@

$(PEERS)/.installed: pyproject.toml requirements/constraints.txt requirements/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install $(PINNED) -e ".[server]" -r requirements/peers.txt
	$(PEERS)/bin/pip install -q --no-deps torchrec==1.9.2
	touch $@

$(STUBS)/.installed: requirements/stubs.txt
	$(PYTHON) -m venv $(STUBS)
	$(STUBS)/bin/pip install -q -r requirements/stubs.txt
	touch $@

include deploy/checks.mk
