# One image for gateways and workers.
FROM python:3.11-slim AS build
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src

# py-rattler only fetches a Redis for `regie dev`.
COPY requirements.txt requirements-dev.txt ./
RUN python -m venv /opt/regie \
    && grep -v '^py-rattler==' requirements.txt > pinned.txt \
    && /opt/regie/bin/pip install --no-deps -r pinned.txt

COPY deploy/agent-requirements.txt ./
RUN /opt/regie/bin/pip install -c pinned.txt -r agent-requirements.txt

COPY pyproject.toml README.md ./
COPY shared shared
COPY gateway gateway
COPY worker worker
RUN python -m venv builder \
    && builder/bin/pip install -c requirements-dev.txt hatchling \
    && builder/bin/hatchling build -t wheel \
    && /opt/regie/bin/pip install --no-deps dist/*.whl

FROM python:3.11-slim
COPY --from=build /opt/regie /opt/regie
RUN useradd --uid 10001 --create-home regie
ENV PATH=/opt/regie/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/regie
CMD ["regie", "gateway", "--host", "0.0.0.0"]
