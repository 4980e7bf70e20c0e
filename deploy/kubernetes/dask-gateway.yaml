# Values for the dask-gateway chart, version 2026.3.0, released as "dask-gateway". Edit the lines marked CHANGE.
# Install it with --set-file gateway.extraConfig.policy=deploy/gateway_policy.py, which holds the users' options,
# their number of clusters, the idle shutdown and the check of the token's scope.
gateway:
  prefix: /services/dask-gateway
  auth:
    type: jupyterhub
    jupyterhub:
      apiUrl: http://hub:8081/hub/api
      apiTokenFromSecretName: hub
      apiTokenFromSecretKey: hub.services.dask-gateway.apiToken
  backend:
    image:
      name: registry.example.org/pangeo-fi  # CHANGE, here and in jupyterhub.yaml
      tag: "0.2.0"
    scheduler:
      cores: {request: 1, limit: 2}
      memory: {request: 4G, limit: 8G}
      extraPodConfig:
        serviceAccountName: pangeo-fi
    worker:
      extraPodConfig:
        serviceAccountName: pangeo-fi
  extraConfig:
    clusters: |
      c.ClusterConfig.scheduler_cmd = ["python", "-m", "dask", "scheduler"]
      c.ClusterConfig.worker_cmd = ["python", "-m", "dask", "worker"]
      c.ClusterConfig.cluster_max_cores = 65
      c.ClusterConfig.cluster_max_memory = "264 G"
    # This stands in for the policy, so that the gateway never runs without it.
    policy: raise SystemExit("Add --set-file gateway.extraConfig.policy=deploy/gateway_policy.py")

traefik:
  service:
    type: ClusterIP  # users come through the hub
