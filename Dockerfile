# Two images, each of which runs any part of the service; docs/reference/fleet.md has the commands.
#   --target cpu (the default) also compiles for GPUs ahead of time.
#   --target cuda carries CUDA's libraries, and takes only the driver from its host.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
ENV UV_PROJECT_ENVIRONMENT=/opt/graphkiln UV_PYTHON_DOWNLOADS=never UV_NO_DEV=1
# The versions are the pins in pyproject.toml. They come first, so that an edit keeps their layer.
COPY pyproject.toml ./
COPY scripts/uv.py scripts/

FROM build AS build-cpu
RUN python scripts/uv.py sync --group tensorflow-cpu --extra cluster --extra cuda-compiler --no-install-project
COPY clients clients
COPY service service
RUN python scripts/uv.py sync --group tensorflow-cpu --extra cluster --extra cuda-compiler --no-editable

FROM build AS build-cuda
RUN python scripts/uv.py sync --group tensorflow-cpu --extra cluster --group cuda13 --no-install-project
COPY clients clients
COPY service service
RUN python scripts/uv.py sync --group tensorflow-cpu --extra cluster --group cuda13 --no-editable

FROM ${PYTHON_IMAGE} AS runtime
RUN useradd --uid 10001 --user-group --create-home graphkiln
USER 10001:10001
WORKDIR /home/graphkiln
ENV HOME=/home/graphkiln PATH=/opt/graphkiln/bin:${PATH}
# Bound like this, `serve` starts only with --tokens or --allow-anonymous.
ENV GRAPHKILN_HOST=0.0.0.0
EXPOSE 8080 8081
ENTRYPOINT ["graphkiln"]
CMD ["serve"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and tells the loader nothing.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib
COPY --from=build-cuda /opt/graphkiln /opt/graphkiln

FROM runtime AS cpu
COPY --from=build-cpu /opt/graphkiln /opt/graphkiln
