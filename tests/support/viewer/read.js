// Reads a log through its index, with the libraries that Lichtblick uses: node read.js LOG [FROM_NS TO_NS]
// Prints a line of JSON for each message, and fails on a log or a schema that the viewer would not take.
import assert from "node:assert";
import { readFileSync } from "node:fs";

import zstd from "@lichtblick/wasm-zstd";
import { McapIndexedReader } from "@mcap/core";

// The viewer takes one plain type for each field, and needs the members of every object and array.
function checkSchema(schema, name) {
  if (schema.type === "object") {
    assert(schema.properties, `${name} has no properties`);
    for (const [key, field] of Object.entries(schema.properties)) checkSchema(field, `${name}.${key}`);
  } else if (schema.type === "array") {
    assert(schema.items && schema.items.type !== "array", `${name} has no plain items`);
    checkSchema(schema.items, `${name}[]`);
  } else {
    assert(["boolean", "string", "number", "integer"].includes(schema.type), `${name} has no plain type`);
    assert(!schema.oneOf && !schema.contentEncoding, `${name} is not plain`);
  }
}

const [path, ...span] = process.argv.slice(2);
const [startTime, endTime] = span.map(BigInt);
const bytes = readFileSync(path);
const text = (data) => new TextDecoder().decode(data);

await zstd.isLoaded;
const reader = await McapIndexedReader.Initialize({
  readable: {
    size: async () => BigInt(bytes.length),
    read: async (offset, size) => bytes.subarray(Number(offset), Number(offset + size)),
  },
  decompressHandlers: { zstd: (data, size) => zstd.decompress(data, Number(size)) },
});
for (const channel of reader.channelsById.values()) {
  const { encoding, data } = reader.schemasById.get(channel.schemaId);
  const schema = JSON.parse(text(data));
  assert.deepEqual([channel.messageEncoding, encoding, schema.type], ["json", "jsonschema", "object"]);
  checkSchema(schema, channel.topic);
}
assert(reader.chunkIndexes.length, "the log has no index");

for await (const { channelId, data } of reader.readMessages({ startTime, endTime, validateCrcs: true })) {
  console.log(JSON.stringify([reader.channelsById.get(channelId).topic, JSON.parse(text(data))]));
}
