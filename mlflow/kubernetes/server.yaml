apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  # The first start migrates the database, which two servers must not do at once.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mlflow
        # A Kubeflow profile's Istio policy admits callers by their sidecar's identity, and pipeline pods have no sidecar.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set MLFLOW_PORT to the Service's URL, and the server reads that variable as its port.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: diptych-mlflow
          args: [--host, 0.0.0.0]
          envFrom:
            - configMapRef: {name: mlflow}
            - secretRef: {name: mlflow}
          ports:
            - {name: http, containerPort: 5000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
