// node call.mjs URL IMAGE: prints the reply to each form of body, with fetch at its defaults.
import { readFile } from "node:fs/promises";

const [url, path] = process.argv.slice(2);
const image = await readFile(path);
const form = new FormData();
form.append("image", new Blob([image]));

for (const body of [image, form, JSON.stringify({ image: image.toString("base64") })]) {
  console.log(await (await fetch(url, { method: "POST", body })).text());
}
