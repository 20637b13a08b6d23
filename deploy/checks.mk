# Checks that need programs which pip does not install. docs/deploy.md says how to get them.
PROGRAMS := $(CURDIR)/.venvs/programs/bin
EXTERNAL := PATH="$(PROGRAMS):$$PATH" $(VENV)/bin/pytest -q

.PHONY: test-deploy test-image

test-deploy: $(DEV)
	$(EXTERNAL) -m "external and not slow" tests/deploy

# As root, with buildah and debootstrap.
test-image: $(DEV)
	$(EXTERNAL) -m "external and slow" tests/deploy $(ARGS)
