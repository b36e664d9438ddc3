// The read path and the lock with node-redis: `node main.js get 42`, `node main.js buy 42`.
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { createClient } = require("redis");

const redis = createClient({ url: process.env.REDIS_URL ?? "redis://127.0.0.1:6379" });
const send = (...args) => redis.sendCommand(args.map(String));

// Every caller shares one connection, so a WAIT would hold them all up. Ask again instead.
async function ask(command, done) {
  const deadline = Date.now() + 1000;
  for (;;) {
    const reply = await send(...command);
    if (done(reply) || Date.now() >= deadline) return reply;
    await sleep(10 + Math.random() * 20);
  }
}

const refreshes = new Set();

// `load` resolves to null for a row that does not exist.
async function getOrLoad(key, load) {
  const command = ["CACHE.GETORLOAD", key, "EX", 60, "STALE", 30000];
  const [status, value, token] = await ask(command, ([status]) => status !== "busy");
  async function reload() {
    let row;
    try {
      row = await load();
    } catch (error) {
      await send("CACHE.FAIL", key, token);
      throw error;
    }
    await (row === null ? send("CACHE.ABSENT", key, token) : send("CACHE.FILL", key, token, row));
    return row;
  }
  switch (status) {
    case "hit":
    case "stale":
      return value;
    case "absent":
      return null;
    case "load":
      return reload();
    case "refresh": {
      const refresh = reload().catch(console.error).finally(() => refreshes.delete(refresh));
      refreshes.add(refresh);
      return value;
    }
    default: // busy or unavailable: answer 503, and do not go to the database.
      throw new Error(`${key} is ${status}`);
  }
}

async function withLock(key, work) {
  const owner = randomUUID();
  const grant = await ask(["LOCK.ACQUIRE", key, "EX", 10, "OWNER", owner], Boolean);
  if (!grant) throw new Error(`${key} is busy`);
  try {
    return await work(grant[1]);
  } finally {
    if (!(await send("LOCK.RELEASE", key, owner))) throw new Error(`${key} was lost`);
  }
}

// Stands in for the database.
async function findProduct(id) {
  if (!/^\d+$/.test(id)) throw new Error("the query failed");
  return id === "42" ? "teapot" : null;
}

const verbs = {
  get: async (id) => (await getOrLoad(`product:${id}`, () => findProduct(id))) ?? "no such product",
  buy: (id) => withLock(`lock:${id}`, async (fence) => `bought with fence ${fence}`),
};

// Several ids run at once, as the requests of a server would.
async function main(verb, ...ids) {
  if (!Object.hasOwn(verbs, verb)) throw new Error("usage: get|buy ID...");
  await redis.connect();
  try {
    console.log((await Promise.all(ids.map(verbs[verb]))).join("\n"));
  } finally {
    await Promise.all(refreshes);
    await redis.quit();
  }
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
