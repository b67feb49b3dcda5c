# A sample config. `weir demo` runs it in front of a slow sample service,
# and `weir check` says in plain words what it allows.

listen: ${PORT:-8080}
admin: ${ADMIN:-127.0.0.1:9901} # the dashboard, metrics and health checks

# Behind a load balancer, name it here. Otherwise all its clients count as one.
# trusted_proxies: [10.0.0.0/8]

upstreams:
  service:
    url: ${SERVICE_URL:-http://127.0.0.1:9000}
    # How much the service can take. The rest wait in a fair queue, or get 503.
    protect:
      concurrency: 4
      max_wait: 2s

# How much one client may send. The rest get 429.
limits:
  # A token bucket: 300 at once, which is room for whole web pages, then 50 a second.
  per-client:
    rate: 50/s
    burst: 300

  # A leaky bucket: requests wait, and leave evenly.
  reports:
    algorithm: leaky_bucket
    rate: 1/s
    queue: 5

  # A sliding window: no minute ever holds more than three.
  logins:
    algorithm: sliding_window
    rate: 3/min
    key: ip

  # A dry run refuses nobody. The log and the dashboard show whom it would.
  stricter:
    algorithm: sliding_window
    rate: 150/min
    dry_run: true

# For every route.
defaults:
  upstream: service
  limits: [per-client, stricter]

# The most specific route wins, whatever the order.
routes:
  - name: everything-else
    path: /

  - name: reports
    path: /reports
    limits: [reports]

  - name: login
    exact: /login
    methods: [POST]
    limits: [logins]
