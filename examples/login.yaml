# Slows password guessing without troubling people who sign in correctly.

limits:
  # Only failures count.
  failed-logins:
    algorithm: sliding_window
    rate: 5/10min
    key: ip
    count_status: [401, 403]
    refusal:
      headers: { Content-Type: text/html; charset=utf-8 }
      body: <h1>Too many failed attempts</h1><p>Please try again in a few minutes.</p>

  # Hashing passwords is costly, so bound all attempts together too.
  all-logins:
    rate: 20/s
    key: global

  per-client:
    rate: 50/s
    burst: 300

defaults:
  upstream: ${SERVICE_URL:-http://127.0.0.1:9000}
  limits: [per-client]

routes:
  - name: site
    path: /

  - name: login
    exact: /login
    methods: [POST]
    max_body: 4kb
    limits: [failed-logins, all-logins]
