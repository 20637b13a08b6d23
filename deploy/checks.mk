# Checks that need programs which pip does not install. docs/deploy.md says how to get them.
EXTERNAL := $(VENV)/bin/pytest -q -m external

.PHONY: test-deploy test-compose test-image

test-deploy: $(DEV)
	PATH="$(CURDIR)/.venvs/programs/bin:$$PATH" $(EXTERNAL) tests/deploy --ignore tests/deploy/engine

# The manual's `docker run` and compose commands, on a Docker engine.
test-compose: $(DEV)
	tests/deploy/engine/run cpu $(EXTERNAL) tests/deploy/engine -k "not cuda" $(ARGS)

# The CUDA image, which is gigabytes. It needs no GPU.
test-image: $(DEV)
	tests/deploy/engine/run cuda $(EXTERNAL) tests/deploy/engine -k cuda $(ARGS)
