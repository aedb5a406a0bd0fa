// A game server's whole life, through Agones's own SDK. It prints "ready" when it wants to be allocated.
const assert = require("node:assert/strict");
const { EventEmitter, once } = require("node:events");
const AgonesSDK = require("@google-cloud/agones-sdk");

async function main() {
  const sdk = new AgonesSDK();
  await sdk.connect();
  const pings = setInterval(() => sdk.health(assert.ifError), 100);

  const updates = new EventEmitter();
  let latest;
  sdk.watchGameServer((server) => updates.emit("update", (latest = server)), assert.ifError);
  async function until(done) {
    while (!latest || !done(latest)) await once(updates, "update");
    return latest;
  }
  const state = (name) => until((server) => server.status.state === name);

  const server = await sdk.getGameServer();
  assert.equal(server.objectMeta.name, "game");
  assert.equal(server.status.state, "Scheduled");
  assert.equal(server.status.address, "127.0.0.1");
  assert.deepEqual(server.status.portsList, [{ name: "default", port: 7001 }]);
  assert.deepEqual(server.status.countersMap, [["rooms", { count: 1, capacity: 10 }]]);
  assert.deepEqual(server.status.listsMap, [["players", { capacity: 3, valuesList: ["ann"] }]]);
  assert.equal(server.spec.health.periodSeconds, 2);

  await sdk.setLabel("map", "dust");
  await sdk.setAnnotation("motd", "good luck");
  await assert.rejects(sdk.setLabel("map", "not a label"), { code: 3 });

  await sdk.reserve(1);
  await state("Reserved");
  await state("Ready");
  console.log("ready");
  const match = await state("Allocated");
  assert.equal(new Map(match.objectMeta.labelsMap).get("mode"), "duel");

  const { beta } = sdk;
  await beta.setCounterCapacity("rooms", 20);
  await beta.setCounterCount("rooms", 12);
  await beta.incrementCounter("rooms", 5);
  await beta.decrementCounter("rooms", 2);
  await assert.rejects(beta.incrementCounter("rooms", 6), /out of range/);
  await assert.rejects(beta.getCounterCount("doors"), /not found/);
  assert.equal(await beta.getCounterCount("rooms"), 15);
  assert.equal(await beta.getCounterCapacity("rooms"), 20);

  await beta.setListCapacity("players", 5);
  await beta.appendListValue("players", "bo");
  await beta.appendListValue("players", "cy");
  await beta.deleteListValue("players", "ann");
  await assert.rejects(beta.appendListValue("players", "bo"), /already exists/);
  assert.equal(await beta.getListCapacity("players"), 5);
  assert.equal(await beta.listContains("players", "cy"), true);
  assert.deepEqual(await beta.getListValues("players"), ["bo", "cy"]);

  const { alpha } = sdk;
  await alpha.setPlayerCapacity(2);
  assert.equal(await alpha.playerConnect("ann"), true);
  assert.equal(await alpha.playerConnect("ann"), false);
  assert.equal(await alpha.playerConnect("bo"), true);
  await assert.rejects(alpha.playerConnect("cy"), /already at capacity/);
  assert.equal(await alpha.playerDisconnect("ann"), true);
  assert.equal(await alpha.isPlayerConnected("bo"), true);
  assert.equal(await alpha.getPlayerCount(), 1);
  assert.equal(await alpha.getPlayerCapacity(), 2);
  assert.deepEqual(await alpha.getConnectedPlayers(), ["bo"]);

  await sdk.ready();
  await state("Ready");
  await sdk.allocate();
  await state("Allocated");
  // Outlast the health check's verdict, which only the pings hold off.
  await new Promise((resolve) => setTimeout(resolve, 7000));
  await sdk.shutdown();
  await state("Shutdown");
  clearInterval(pings);
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
