admin: 0.0.0.0:9901 # with no token, only /metrics, /healthz and /readyz answer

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
