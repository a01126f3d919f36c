# Lets a step's pod start Kubeflow Trainer jobs, which cluster.nodes > 1 needs. Name your own service account below.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: diptych-trainer
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: diptych-trainer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: diptych-trainer}
subjects:
  - {kind: ServiceAccount, name: default-editor}
