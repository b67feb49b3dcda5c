# Three gateways sharing the Redis of redis.yaml. Build the image from the Dockerfile, and name it below.
apiVersion: v1
kind: ConfigMap
metadata: { name: weir }
data:
  # A change here is reloaded without a restart.
  gateway.yaml: |
    admin: 0.0.0.0:9901 # with no token, only /metrics, /healthz and /readyz answer
    state_dir: /var/lib/weir # holds what is spent while Redis is away
    trusted_proxies: [10.0.0.0/8] # where your ingress controller's pods are
    shutdown: { delay: 5s, timeout: 20s }

    redis:
      url: ${REDIS_URL}
      expected_instances: 3

    upstreams:
      service:
        url: ${SERVICE_URL:-http://service:80}
        protect: { concurrency: 8, max_wait: 2s } # for all three together

    routes:
      - path: /
        upstream: service
        limits: [{ rate: 50/s, burst: 300 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: weir }
spec:
  replicas: 3
  selector: { matchLabels: { app: weir } }
  template:
    metadata:
      labels: { app: weir }
      annotations: { prometheus.io/scrape: 'true', prometheus.io/port: '9901' }
    spec:
      # More than shutdown.delay and shutdown.timeout together.
      terminationGracePeriodSeconds: 30
      containers:
        - name: weir
          image: weir-gateway:0.1.0
          env: [{ name: REDIS_URL, value: 'redis://weir-redis:6379' }]
          ports: [{ name: http, containerPort: 8080 }, { name: admin, containerPort: 9901 }]
          readinessProbe: { httpGet: { path: /readyz, port: admin }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: admin }, timeoutSeconds: 3 }
          resources:
            requests: { cpu: 250m, memory: 192Mi }
            limits: { memory: 768Mi }
          securityContext:
            { runAsNonRoot: true, runAsUser: 1000, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          # The whole folder, as a subPath would never be updated.
          volumeMounts: [{ name: config, mountPath: /etc/weir }, { name: state, mountPath: /var/lib/weir }]
      # An emptyDir outlasts a container but not its pod. With quotas, use a persistent volume, which pods may share.
      volumes: [{ name: config, configMap: { name: weir } }, { name: state, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata: { name: weir }
spec:
  selector: { app: weir }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: weir }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: weir } }
