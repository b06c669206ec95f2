FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/steptape
# The pins only choose versions: no development tool is installed.
RUN python -m pip --python /opt/steptape/bin/python install --no-cache-dir --constraint requirements/dev.txt ".[team]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home steptape \
    && install --directory --owner steptape --mode 700 /data /token
COPY --from=build /opt/steptape /opt/steptape
ENV PATH=/opt/steptape/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STEPTAPE_HOST=0.0.0.0 \
    STEPTAPE_DATA=/data
USER 10001
VOLUME /data
EXPOSE 4747
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('STEPTAPE_PORT', 4747))); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["python", "-m", "steptape.cli.container"]
CMD ["serve"]
