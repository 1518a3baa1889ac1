FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/hushtrace \
    && /opt/hushtrace/bin/pip install --no-cache-dir --constraint constraints.txt ".[server]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home hushtrace && install -d -o hushtrace -m 0700 /data /archive
COPY --from=build /opt/hushtrace /opt/hushtrace
ENV PATH=/opt/hushtrace/bin:$PATH HUSHTRACE_DATA=/data PYTHONUNBUFFERED=1
USER hushtrace
EXPOSE 4318 4317
ENTRYPOINT ["hushtrace"]
CMD ["serve", "--host", "0.0.0.0"]
