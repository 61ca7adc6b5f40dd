# All that cronlock needs to keep its locks in a namespace of the cluster:
#   kubectl create namespace cronlock
#   kubectl apply --namespace cronlock -f kubernetes-role.yml
# The Role reaches every Lease and ConfigMap in its namespace, so keep nothing else there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cronlock
rules:
  # One Lease for each key.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  # Older claims, history and output.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cronlock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cronlock
subjects:
  # The accounts that your jobs' pods run as. Put yours here.
  - kind: ServiceAccount
    name: jobs
    namespace: default
