# The context is the image/ folder that `gputop bundle` writes, or the top of the repository.
# NVIDIA's runtime mounts the host's libnvidia-ml.so.1, which needs glibc.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY constraints.txt exporter/requirements.txt ./
RUN python -m venv /opt/gputop \
 && /opt/gputop/bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt \
 && /opt/gputop/bin/pip uninstall --yes pip setuptools
COPY gputop app/gputop
COPY exporter/gputop_exporter app/gputop_exporter
# The root filesystem is read-only in the cluster, so the bytecode is compiled here.
RUN site=$(echo /opt/gputop/lib/python*/site-packages) \
 && cp -R app/gputop app/gputop_exporter "$site" \
 && python -m compileall -q "$site/gputop" "$site/gputop_exporter" \
 && script='#!/opt/gputop/bin/python\nfrom %s import main\nmain()\n' \
 && printf "$script" gputop_exporter.main > /opt/gputop/bin/gputop-exporter \
 && printf "$script" gputop.cli.main > /opt/gputop/bin/gputop \
 && chmod 755 /opt/gputop/bin/gputop-exporter /opt/gputop/bin/gputop \
 && chmod -R a+rX "$site"

FROM ${BASE}
COPY --from=build /opt/gputop /opt/gputop
ENV PATH=/opt/gputop/bin:$PATH PYTHONUNBUFFERED=1
# The node role is run as root, since only root may open the kubelet's socket.
USER 65534:65534
EXPOSE 9450
ENTRYPOINT ["gputop-exporter"]
