// transformers.js, on onnxruntime-node: MiniLM embeddings in float32 and int8. Run it beside node_modules.
import { readFileSync } from "node:fs";
import { cos_sim, env, pipeline } from "@huggingface/transformers";

env.allowRemoteModels = false;
env.localModelPath = process.argv[2];
const texts = ["A cat sits on the mat.", "A kitten lies on the rug.", "Interest rates rose again."];
const paragraphs = Array.from({ length: 16 }, (_, index) => texts[index % 3].repeat(12));
const rounds = Number(process.env.ROUNDS ?? 0);

async function medianSeconds(work) {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    const start = performance.now();
    await work();
    times.push(Math.round((performance.now() - start) * 100) / 1e5);
  }
  return times.sort((a, b) => a - b)[rounds >> 1];
}

const [result, timings] = [{}, {}];
for (const dtype of ["fp32", "q8"]) {
  const model = await pipeline("feature-extraction", "Xenova/all-MiniLM-L6-v2", { dtype });
  const embed = (batch) => model(batch, { pooling: "mean", normalize: true });
  const [a, b, c] = (await embed(texts)).tolist();
  result[dtype] = [cos_sim(a, b), cos_sim(a, c)].map((x) => +x.toFixed(4));
  timings[dtype] = {
    sentences_s: await medianSeconds(() => embed(texts)),
    paragraphs_s: await medianSeconds(() => embed(paragraphs)),
  };
  await model.dispose();
}
const loaded = [...new Set(readFileSync("/proc/self/maps", "utf8").match(/\S*\/libonnxruntime\.so\S*/g))].sort();
console.log(JSON.stringify({ client: "node", result, timings, loaded }));
