// What node-llama-cpp learns from each model: node wrapper.mjs PACKAGE MODEL...
import { pathToFileURL } from "node:url";

const [folder, ...models] = process.argv.slice(2);
const { getLlama, resolveChatWrapper } = await import(pathToFileURL(`${folder}/dist/index.js`));
const llama = await getLlama({ gpu: false, build: "never", skipDownload: true, logLevel: "fatal" });
const learnt = [];
for (const modelPath of models) {
  const model = await llama.loadModel({ modelPath, vocabOnly: true });
  const { wrapperName, settings } = resolveChatWrapper(model);
  learnt.push({ wrapperName, settings });
  await model.dispose();
}
console.log(JSON.stringify(learnt));
