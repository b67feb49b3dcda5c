# Three gateways on ports 8081 to 8083, sharing one Redis. Start them with: docker compose up --build
services:
  weir:
    build: ../..
    deploy: { replicas: 3 }
    ports: ['8081-8083:8080']
    environment: { REDIS_URL: 'redis://redis:6379' }
    volumes: ['.:/etc/weir:ro', 'state:/var/lib/weir']
    depends_on: [redis, service]
    stop_grace_period: 30s

  redis:
    image: redis:7-alpine
    command: [redis-server, --appendonly, 'yes', --maxmemory, 256mb, --maxmemory-policy, noeviction]
    volumes: ['redis:/data']

  # Stands in for your own.
  service:
    image: nginx:alpine

volumes:
  redis:
  state:
