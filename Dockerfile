FROM node:24-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts scripts
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:24-slim
ENV NODE_ENV=production
COPY --from=build /app/node_modules /app/node_modules
COPY --from=build /app/dist /app/dist
COPY package.json gateway.yaml /app/
RUN ln -s /app/dist/cli/main.js /usr/local/bin/weir && install -d -o node -g node /var/lib/weir
USER node
# Mount the folder that holds gateway.yaml here, and a volume on /var/lib/weir to keep counts.
WORKDIR /etc/weir
EXPOSE 8080 9901
# Set HEALTH_URL if the config moves the admin port.
ENV HEALTH_URL=http://127.0.0.1:9901/healthz
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s \
  CMD ["node", "-e", "fetch(process.env.HEALTH_URL).then((r) => process.exit(r.ok ? 0 : 1), () => process.exit(1))"]
ENTRYPOINT ["weir"]
CMD ["run", "gateway.yaml", "--state-dir", "/var/lib/weir"]
