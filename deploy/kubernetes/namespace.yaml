# Apply this first, in the namespace of both charts. Edit the lines marked CHANGE.

# Notebooks, schedulers and workers reach buckets as this account. The cloud hands it short-lived credentials.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pangeo-fi
  annotations:  # CHANGE: keep the line for your cloud
    eks.amazonaws.com/role-arn: arn:aws:iam::ACCOUNT:role/ROLE
    iam.gke.io/gcp-service-account: NAME@PROJECT.iam.gserviceaccount.com
automountServiceAccountToken: false
---
# A ceiling for all users together. A quota on cores or memory would refuse the charts' own pods, which request none.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: pangeo-fi
spec:
  hard:
    pods: "400"
