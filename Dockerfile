# docker build -t oodgate .                       the CPU image
# docker build -t oodgate:cuda --target cuda .    the GPU image
ARG BASE=python:3.14.8-slim-bookworm

FROM ${BASE} AS source
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE NOTICE deploy/image/install.sh ./
COPY app app
COPY detectors detectors

FROM source AS install-cpu
RUN sh install.sh cpu /opt/oodgate

FROM source AS install-cuda
RUN sh install.sh cuda /opt/oodgate

FROM ${BASE} AS runtime
# tini reaps the decoders of an engine that has died. The base image has no bytecode, and cannot write any at run time.
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
    && python3 -m compileall -q -x '/(tests?|site-packages)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"
COPY deploy/image/ready.sh /usr/local/bin/oodgate-ready
RUN useradd --uid 10001 --no-create-home --home-dir /cache oodgate && install -d -o oodgate -g oodgate /cache
ENV PATH=/opt/oodgate/venv/bin:$PATH \
    HF_HUB_CACHE=/opt/oodgate/weights \
    HF_HUB_OFFLINE=1 \
    HOME=/cache \
    XDG_CACHE_HOME=/cache \
    OODGATE_HOST=0.0.0.0
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=10m CMD ["bash", "/usr/local/bin/oodgate-ready"]
ENTRYPOINT ["tini", "--", "oodgate"]
CMD ["serve"]

FROM runtime AS cuda
# Triton and torch.compile build small C modules at run time. The base image has Python's headers.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ libc6-dev && rm -rf /var/lib/apt/lists/*
COPY --from=install-cuda /opt/oodgate /opt/oodgate
# Not `auto`: without a GPU this image must fail, and not quietly serve at a hundredth of the rate.
# `video` brings libnvcuvid, which nvJPEG needs for the GPU's JPEG engines. GKE mounts the driver in /usr/local/nvidia.
ENV OODGATE_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    TRITON_CACHE_DIR=/cache/triton \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor
USER 10001

FROM runtime AS cpu
COPY --from=install-cpu /opt/oodgate /opt/oodgate
USER 10001
