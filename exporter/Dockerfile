# Build from the top of the repository, with `make image`.
# NVIDIA's runtime mounts the host's libnvidia-ml.so.1, which needs glibc.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY gputop gputop
COPY exporter/gputop_exporter exporter/gputop_exporter
RUN python -m venv /opt/gputop \
 && /opt/gputop/bin/pip install --no-cache-dir --constraint constraints.txt . \
 && /opt/gputop/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/gputop /opt/gputop
ENV PATH=/opt/gputop/bin:$PATH PYTHONUNBUFFERED=1
# The node role is run as root, since only root may open the kubelet's socket.
USER 65534:65534
EXPOSE 9450
ENTRYPOINT ["gputop-exporter"]
