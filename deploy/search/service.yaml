apiVersion: v1
kind: Service
metadata:
  name: diptych-search
spec:
  selector: {app.kubernetes.io/name: diptych-search}
  ports:
    - {name: http, port: 8000, targetPort: http}
