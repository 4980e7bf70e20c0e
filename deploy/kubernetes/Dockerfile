# One image for the notebook server, the scheduler and the workers. Build it from the root of the repository.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 jovyan

COPY . /opt/pangeo-fi
WORKDIR /opt/pangeo-fi
RUN pip install --no-cache-dir --constraint requirements.lock ".[gateway]" jupyterhub jupyterlab

USER 1000
WORKDIR /home/jovyan
ENTRYPOINT ["tini", "--"]
CMD ["/opt/pangeo-fi/deploy/singleuser.sh"]
