# Checks that need programs which pip does not install. docs/deploy.md says how to get them.
EXTERNAL := PATH="$(CURDIR)/.venvs/programs/bin:$$PATH" $(VENV)/bin/pytest -q -m external

.PHONY: test-deploy test-image

test-deploy: $(DEV)
	$(EXTERNAL) tests/deploy --ignore tests/deploy/test_image.py

# As root, with buildah and debootstrap. ARGS="-k cpu" leaves out the CUDA variant.
test-image: $(DEV)
	$(EXTERNAL) tests/deploy/test_image.py $(ARGS)
