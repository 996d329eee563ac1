# One image for the Prefect server, `deploy` and the workers. From the top of the repository:
#     docker build -f infra/Dockerfile -t nightschool .
FROM python:3.12.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY infra/requirements.txt ./
RUN python -m venv /opt/nightschool && /opt/nightschool/bin/pip install --no-deps -r requirements.txt
COPY . .
RUN /opt/nightschool/bin/pip install --no-deps . && /opt/nightschool/bin/pip check

FROM python:3.12.11-slim-bookworm
RUN useradd --uid 10001 --create-home --home-dir /var/lib/nightschool nightschool
COPY --from=build /opt/nightschool /opt/nightschool
ENV PATH=/opt/nightschool/bin:$PATH \
    NIGHTSCHOOL_HOME=/var/lib/nightschool/home \
    PREFECT_HOME=/var/lib/nightschool/prefect \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/var/lib/nightschool/ui \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DO_NOT_TRACK=1 \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/nightschool
CMD ["prefect", "worker", "start", "--pool", "nightschool", "--limit", "2"]
