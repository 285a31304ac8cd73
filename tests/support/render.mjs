// Renders a template for each of its contexts, both from standard input, with @huggingface/jinja.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const { Template } = createRequire(import.meta.url)(process.argv[2]);
const { text, contexts } = JSON.parse(readFileSync(0, "utf8"));
const template = new Template(text);
console.log(JSON.stringify(contexts.map((context) => template.render(context))));
