# Values for the Zero to JupyterHub chart, version 4.4.0, which runs JupyterHub 5.5.0. Edit the lines marked CHANGE.
# The chart generates the hub's secrets and the gateway's token, and keeps them in the Secret "hub".
hub:
  config:
    JupyterHub:
      authenticator_class: github
      # Membership is checked at login. Someone who has left the organization can start servers until then.
      cookie_max_age_days: 1
    GitHubOAuthenticator:
      oauth_callback_url: https://hub.example.org/hub/oauth_callback  # CHANGE
      allowed_organizations: []  # CHANGE: nobody can log in until this names your organization
      scope: ["read:org"]
      allow_existing_users: false
  extraEnv:
    OAUTH_CLIENT_ID:
      valueFrom:
        secretKeyRef: {name: hub-oauth, key: client-id}
    OAUTH_CLIENT_SECRET:
      valueFrom:
        secretKeyRef: {name: hub-oauth, key: client-secret}
  services:
    dask-gateway:
      url: http://traefik-dask-gateway
      display: false
  loadRoles:
    user:
      scopes: ["self", "access:services!service=dask-gateway"]
    server:
      scopes: ["users:activity!user", "access:servers!server", "access:services!service=dask-gateway"]

proxy:
  https:
    enabled: true
    hosts: [hub.example.org]  # CHANGE
    letsencrypt:
      contactEmail: operator@example.org  # CHANGE

singleuser:
  image:
    name: registry.example.org/pangeo-fi  # CHANGE, here and in dask-gateway.yaml
    tag: "0.2.0"
  cmd: /opt/pangeo-fi/deploy/singleuser.sh
  defaultUrl: /lab/tree/pangeo-fi/notebooks
  cpu: {guarantee: 1, limit: 4}
  memory: {guarantee: 4G, limit: 8G}
  storage:
    capacity: 20Gi
  serviceAccountName: pangeo-fi
  extraEnv:
    DASK_GATEWAY__ADDRESS: http://traefik-dask-gateway/services/dask-gateway
    DASK_GATEWAY__PROXY_ADDRESS: gateway://traefik-dask-gateway:80
    DASK_GATEWAY__PUBLIC_ADDRESS: /services/dask-gateway
    DASK_GATEWAY__AUTH__TYPE: jupyterhub
  # On GKE the account's credentials come from the metadata server, which the chart blocks by default.
  # Once every node pool has Workload Identity, CHANGE blockWithIptables to false and cloudMetadataServer to true.
  cloudMetadata:
    blockWithIptables: true
  networkPolicy:
    egressAllowRules:
      cloudMetadataServer: false
    egress:
      - to:
          - podSelector:
              matchLabels:
                app.kubernetes.io/name: dask-gateway
                app.kubernetes.io/component: traefik

cull:
  enabled: true
  timeout: 3600
