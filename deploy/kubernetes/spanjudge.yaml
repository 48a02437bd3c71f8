# Two collectors with a store each. Before applying: set the image and the lake, and create two secrets.
#   spanjudge      SPANJUDGE_TOKEN, SPANJUDGE_INGEST_TOKEN, SPANJUDGE_METRICS_TOKEN, and the AWS_* variables for the lake
#   spanjudge-tls  tls.crt (naming spanjudge-0.spanjudge and so on), tls.key and ca.crt
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanjudge
data:
  spanjudge.toml: |
    [publish]
    lake = "s3://my-bucket/lake"

    [receiver]
    workers = 1
    tls_certificate = "/etc/spanjudge-tls/tls.crt"
    tls_key = "/etc/spanjudge-tls/tls.key"

    [store]
    threads = 2
---
apiVersion: v1
kind: Service
metadata:
  name: spanjudge
spec:
  clusterIP: None
  # A collector that is behind pushes back by itself; its name should still resolve.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: spanjudge}
  ports:
    - {name: grpc, port: 4317}
    - {name: https, port: 4318}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanjudge
spec:
  serviceName: spanjudge
  replicas: 2 # The list in balancer.yaml names each of them.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: spanjudge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanjudge}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spanjudge
          image: registry.example.com/spanjudge:0.1.2
          args: [serve, --host, 0.0.0.0, --config, /etc/spanjudge/spanjudge.toml]
          envFrom:
            - secretRef: {name: spanjudge}
          ports:
            - {name: grpc, containerPort: 4317}
            - {name: https, containerPort: 4318}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /data}
            - {name: config, mountPath: /etc/spanjudge, readOnly: true}
            - {name: tls, mountPath: /etc/spanjudge-tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: spanjudge}
        - name: tls
          secret: {secretName: spanjudge-tls}
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
