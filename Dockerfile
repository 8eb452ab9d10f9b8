FROM python:3.15-slim

RUN --mount=target=/source,readwrite pip install --no-cache-dir /source

RUN useradd --create-home rulescore && install --directory --owner=rulescore /exports
USER rulescore
WORKDIR /home/rulescore

ENTRYPOINT ["rulescore"]
CMD ["--help"]
