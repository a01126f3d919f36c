apiVersion: apps/v1
kind: Deployment
metadata:
  name: diptych-search
spec:
  # `replicas` is unset, so that applying this file does not undo the autoscaler's count.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: diptych-search}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: diptych-search
        # A Kubeflow profile's Istio policy would reject clients without a sidecar, such as pipeline pods.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: diptych-search}
      containers:
        - name: search
          image: diptych-serving
          args:
            - $(MODEL)
            - --allow-host=diptych-search
            - --allow-host=diptych-search.$(POD_NAMESPACE)
            - --allow-host=diptych-search.$(POD_NAMESPACE).svc
            - --allow-host=diptych-search.$(POD_NAMESPACE).svc.cluster.local
          envFrom:
            - configMapRef: {name: diptych-search}
            - secretRef: {name: diptych-search}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # torch would otherwise start one thread for each core of the node.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: http, containerPort: 8000}
          # The first start downloads the version and its encoders.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          # A replica stays ready while it loads a new version, and while MLflow is unreachable.
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Connections keep arriving until every node has removed this pod from the Service.
            preStop:
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            # During a promotion, two versions are in memory.
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
