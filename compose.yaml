# One server, published on this machine's loopback only:
#     REDIS_PASSWORD=... docker compose up --build
services:
  redis:
    build: .
    image: ${CACHEGUARD_IMAGE:-cacheguard}
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    ports:
      - 127.0.0.1:${CACHEGUARD_PORT:-6379}:6379
    volumes:
      - data:/data
    restart: unless-stopped

volumes:
  data:
