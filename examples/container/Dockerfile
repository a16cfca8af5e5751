# From the top of the checkout, on the release of Debian or Ubuntu that BASE has:
#   scripts/package.sh deb
#   docker build -f examples/container/Dockerfile --build-arg BASE=YOUR-IMAGE -t trainer .
#   docker run --gpus all --device /dev/infiniband --ulimit memlock=-1 --network host trainer railyard doctor
# BASE brings CUDA, PyTorch and the libfabric of AWS's EFA installer. It may have aws-ofi-nccl too.
ARG BASE
FROM ${BASE}

COPY build/railyard_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/railyard_*.deb \
    && rm -rf /tmp/railyard_*.deb /var/lib/apt/lists/*
COPY examples/torchrun/all_reduce.py /workspace/

# Naming the plugin and the tuner overrides whatever BASE has chosen.
ENV LD_LIBRARY_PATH=/opt/railyard/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    NCCL_NET_PLUGIN=railyard NCCL_TUNER_PLUGIN=railyard NCCL_NET=Libfabric
