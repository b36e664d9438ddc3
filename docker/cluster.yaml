# A cluster of three primaries and three replicas:
#     REDIS_PASSWORD=... docker compose -p cluster -f docker/cluster.yaml up --build
# A cluster hands out addresses, so they are fixed, and clients must be able to reach them.

x-image: &image
  image: ${CACHEGUARD_IMAGE:-cacheguard}
  environment:
    REDIS_PASSWORD: ${REDIS_PASSWORD:?set REDIS_PASSWORD}

x-node: &node
  <<: *image
  command: [--cluster-enabled, "yes", --cluster-node-timeout, "5000"]
  depends_on: [redis-1]
  restart: unless-stopped

services:
  redis-1:
    <<: *node
    build: ..
    depends_on: []
    volumes: ["redis-1:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.11"}}
  redis-2:
    <<: *node
    volumes: ["redis-2:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.12"}}
  redis-3:
    <<: *node
    volumes: ["redis-3:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.13"}}
  redis-4:
    <<: *node
    volumes: ["redis-4:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.14"}}
  redis-5:
    <<: *node
    volumes: ["redis-5:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.15"}}
  redis-6:
    <<: *node
    volumes: ["redis-6:/data"]
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.16"}}
  # Forms the cluster on the first start, then exits.
  create:
    <<: *image
    command:
      - cluster
      - ${CACHEGUARD_NET:-172.29.11}.11:6379
      - ${CACHEGUARD_NET:-172.29.11}.12:6379
      - ${CACHEGUARD_NET:-172.29.11}.13:6379
      - ${CACHEGUARD_NET:-172.29.11}.14:6379
      - ${CACHEGUARD_NET:-172.29.11}.15:6379
      - ${CACHEGUARD_NET:-172.29.11}.16:6379
    healthcheck: {disable: true}
    networks: {default: {ipv4_address: "${CACHEGUARD_NET:-172.29.11}.20"}}
    depends_on:
      redis-1: {condition: service_healthy}
      redis-2: {condition: service_healthy}
      redis-3: {condition: service_healthy}
      redis-4: {condition: service_healthy}
      redis-5: {condition: service_healthy}
      redis-6: {condition: service_healthy}

networks:
  default:
    ipam:
      config:
        - subnet: ${CACHEGUARD_NET:-172.29.11}.0/24

volumes:
  redis-1:
  redis-2:
  redis-3:
  redis-4:
  redis-5:
  redis-6:
