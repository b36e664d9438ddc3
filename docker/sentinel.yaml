# A primary, two replicas and three Sentinels, which know the primary as `cacheguard`:
#     REDIS_PASSWORD=... docker compose -p sentinel -f docker/sentinel.yaml up --build
# Sentinel hands out addresses, so they are fixed, and clients must be able to reach them.

x-node: &node
  image: ${CACHEGUARD_IMAGE:-cacheguard}
  environment:
    REDIS_PASSWORD: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
  restart: unless-stopped

x-replica: &replica
  <<: *node
  command: [watched, "${CACHEGUARD_NET:-172.29.10}.11"]
  depends_on: [redis-1]

x-sentinel: &sentinel
  <<: *node
  command: [sentinel, "${CACHEGUARD_NET:-172.29.10}.11"]
  environment:
    REDIS_PASSWORD: ${REDIS_PASSWORD}
    REDIS_PORT: 26379
  depends_on:
    redis-2: {condition: service_healthy}
    redis-3: {condition: service_healthy}

services:
  redis-1:
    <<: *node
    build: ..
    command: [watched]
    volumes: ["redis-1:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.10}.11"}}
  redis-2:
    <<: *replica
    volumes: ["redis-2:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.10}.12"}}
  redis-3:
    <<: *replica
    volumes: ["redis-3:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.10}.13"}}
  sentinel-1:
    <<: *sentinel
    volumes: ["sentinel-1:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.10}.21"}}
  sentinel-2:
    <<: *sentinel
    volumes: ["sentinel-2:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.10}.22"}}
  sentinel-3:
    <<: *sentinel
    volumes: ["sentinel-3:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.10}.23"}}

networks:
  default:
    ipam:
      config:
        - subnet: ${CACHEGUARD_NET:-172.29.10}.0/24

volumes:
  redis-1:
  redis-2:
  redis-3:
  sentinel-1:
  sentinel-2:
  sentinel-3:
