# A daemon, two CPU workers and a shared tier on one host. See docs/deployment.md.
name: uopd

x-uopd: &uopd
  image: uopd:0.1.0
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  daemon:
    <<: *uopd
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - uopd
      - --listen=0.0.0.0:7411
      - --metrics_listen=0.0.0.0:7412
      - --local_workers=0
      - --tls_cert=/run/secrets/tls.crt
      - --tls_key=/run/secrets/tls.key
      - --token_file=/run/secrets/tokens
      - --shared_cache=redis://valkey:6379
      - --shared_cache_password_file=/run/secrets/valkey.password
      - --cluster_secret_file=/run/secrets/cluster.secret
    environment:
      UOPD_TLS_CA: /run/secrets/ca.crt
      UOPD_TOKEN_FILE: /run/secrets/client.token
    secrets: [ca.crt, tls.crt, tls.key, tokens, client.token, valkey.password, cluster.secret]
    # The workers wait for this. Podman builds OCI images by default, which lose the Dockerfile's own check.
    healthcheck: { test: [CMD, uop, ping], interval: 10s, timeout: 5s, start_period: 60s }
    ports: ["7411:7411", "127.0.0.1:7412:7412"]
    volumes: ["cache:/var/cache/uopd"]
    stop_grace_period: 30s
    depends_on: [valkey]

  worker:
    <<: *uopd
    pull_policy: never
    command:
      - uopd-worker
      - --daemon=daemon:7411
      - --device=cpu
      - --tls_ca=/run/secrets/ca.crt
      - --token_file=/run/secrets/worker.token
    secrets: [ca.crt, worker.token]
    # The daemon watches its workers.
    healthcheck:
      disable: true
    deploy:
      replicas: 2
    depends_on:
      daemon:
        condition: service_healthy

  valkey:
    image: docker.io/valkey/valkey:8
    restart: unless-stopped
    command:
      [valkey-server, /run/secrets/valkey.conf, --save, "", --maxmemory, 2gb, --maxmemory-policy, allkeys-lru]
    secrets: [valkey.conf]

volumes:
  cache:

secrets:
  ca.crt: { file: secrets/ca.crt }
  tls.crt: { file: secrets/tls.crt }
  tls.key: { file: secrets/tls.key }
  tokens: { file: secrets/tokens }
  client.token: { file: secrets/client.token }
  worker.token: { file: secrets/worker.token }
  cluster.secret: { file: secrets/cluster.secret }
  valkey.password: { file: secrets/valkey.password }
  valkey.conf: { file: secrets/valkey.conf }
