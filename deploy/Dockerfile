# From the repository's root:
#   docker build -f deploy/Dockerfile -t jagtree:cpu .
#   docker build -f deploy/Dockerfile -t jagtree:cuda --build-arg DEVICE=cuda .

# Debian or Ubuntu, with Python 3.11 or later in its archive. No CUDA base is needed: torch's
# wheels bring the libraries, and the container runtime brings the driver.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

ARG DEVICE=cpu

# Triton compiles a launcher in C for each kernel, at run time.
RUN case "$DEVICE" in \
        cpu) compiler= ;; \
        cuda) compiler="gcc libc6-dev python3-dev" ;; \
        *) echo "DEVICE is '$DEVICE'; expected cpu or cuda" >&2; exit 1 ;; \
    esac \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        python3-venv $compiler \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/jagtree \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home jagtree \
    && install --directory --owner jagtree --group jagtree /data /data/trees
ENV PATH=/opt/jagtree/bin:$PATH

# The libraries have a layer of their own, which a change to jagtree's code leaves alone.
# The optional secret is a pip.conf, for a mirror whose address or password must not be in a layer.
COPY pyproject.toml requirements/constraints.txt deploy/image/requirements.py /usr/src/jagtree/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    cd /usr/src/jagtree \
    && python requirements.py "$DEVICE" > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

COPY . /usr/src/jagtree/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    pip install --no-cache-dir --no-deps /usr/src/jagtree \
    && install /usr/src/jagtree/deploy/image/entrypoint /opt/jagtree/bin/ \
    && NUMBA_CACHE_DIR=/opt/jagtree/compiled python /usr/src/jagtree/deploy/image/compile_kernels.py

# Nothing is written outside /tmp, so the root can be read-only, and the user can be any.
ENV HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# With these addresses the server starts only if it has a token, a client CA or --insecure.
ENV JAGTREE_DEVICE=$DEVICE \
    JAGTREE_TREES=/data/trees \
    JAGTREE_LISTEN=0.0.0.0:50051 \
    JAGTREE_METRICS=0.0.0.0:9464 \
    JAGTREE_LOG_FORMAT=json

# A number, because Kubernetes cannot tell from a name that a user is not root.
USER 10001:10001
WORKDIR /data
EXPOSE 50051 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m CMD ["jagtree", "status", "--quiet"]
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
