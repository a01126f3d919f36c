apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: diptych-search
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: diptych-search}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # Loading a promoted version occupies every replica's CPU briefly, which must not add replicas.
    scaleUp: {stabilizationWindowSeconds: 120}
    scaleDown: {stabilizationWindowSeconds: 600}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: diptych-search
spec:
  maxUnavailable: 1
  # Without a champion no replica is ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: diptych-search}
