# A worker. From the root of nightbench's repository:
#
#   docker build -f deployments/Dockerfile -t nightbench-worker .
#   docker run -d --init --restart always --gpus all --ipc host --hostname "$(hostname)" \
#       --env-file /etc/nightbench/env -v nightbench:/home/nightbench -v /tmp:/host-tmp \
#       nightbench-worker --tag gpu --tag h100
#
# The volume keeps the environments between restarts. The host's /tmp has the device locks: it is mounted whole, since
# Docker would make their folder root's alone after a reboot. PREFECT_API_URL cannot be 127.0.0.1, which is the
# container itself. torch's wheels bring their own CUDA libraries, so only the host's driver is needed.
FROM python:3.15-slim

# git checks the project out, and Inductor needs a C++ compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY deployments /source/deployments
COPY flows /source/flows
COPY suites /source/suites
COPY tasks /source/tasks
COPY src /source/src
RUN pip install --no-cache-dir "/source[s3]"

RUN useradd --create-home nightbench && install -d -m 1777 /host-tmp
USER nightbench
WORKDIR /home/nightbench
ENV NIGHTBENCH_LOCKS=/host-tmp/nightbench-locks NVIDIA_DRIVER_CAPABILITIES=compute,utility

ENTRYPOINT ["nightbench", "worker"]
