# Runs a cluster of one head and two members. You supply the object store. See docs/deploy.md.
# Put SHOAL_STORE, the store's credentials, SHOAL_TOKEN and the service's API keys in cluster/deploy/.env,
# and the gateway's certificate and key in cluster/deploy/tls/.
name: shoal

x-node: &node
  image: shoal
  pull_policy: never # the head's service builds it
  restart: unless-stopped
  shm_size: 512m
  stop_grace_period: 200s # gives agents time to save their variables, or to move to other nodes
  ulimits:
    nofile: 65536
  healthcheck:
    test: [CMD, shoal, status, --check]
    interval: 30s
    timeout: 15s
    start_period: 2m

services:
  head:
    <<: *node
    build:
      context: ../..
      dockerfile: cluster/deploy/Dockerfile
    command: [shoal, cluster, head, --foreground]
    env_file: .env
    environment:
      SHOAL_GATEWAY_HOST: 0.0.0.0
      SHOAL_GATEWAY_CERT: /run/secrets/tls.crt
      SHOAL_GATEWAY_KEY: /run/secrets/tls.key
    secrets: [tls.crt, tls.key]
    ports: ["7433:7433"]
    volumes: ["head:/home/shoal"]

  member:
    <<: *node
    command: [shoal, cluster, join, head, --foreground]
    environment:
      SHOAL_TOKEN: ${SHOAL_TOKEN:?set SHOAL_TOKEN in cluster/deploy/.env}
    volumes: [/home/shoal] # each replica gets its own, because a home has only one daemon
    depends_on:
      head: { condition: service_healthy }
    deploy:
      replicas: 2

volumes:
  head:

secrets:
  tls.crt: { file: tls/tls.crt }
  tls.key: { file: tls/tls.key }
