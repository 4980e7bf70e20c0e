# One image for the notebook server, the scheduler and the workers. Build it from the root of the repository.
FROM python:3.14-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 jovyan

COPY . /opt/pangeo-fi
WORKDIR /opt/pangeo-fi
# A notebook server must have the major version of JupyterHub that the hub's chart runs. The lock file's is newer.
RUN grep --invert-match '^jupyterhub==' requirements.lock > /tmp/constraints.txt \
    && pip install --no-cache-dir --constraint /tmp/constraints.txt ".[gateway]" jupyterlab jupyterhub==5.5.0

USER 1000
WORKDIR /home/jovyan
ENTRYPOINT ["tini", "--"]
CMD ["/opt/pangeo-fi/deploy/singleuser.sh"]
