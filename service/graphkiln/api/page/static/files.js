// Finds the one input among what a person dropped or chose: a file, or a SavedModel's folder.
"use strict";

const MODEL_FILE = /(^|\/)saved_model\.pb(txt)?$/;
const DEBUG_INFO = "debug/saved_model_debug_info.pb";
const DATA_FOLDERS = ["variables", "assets", "assets.extra", "__MACOSX"];
const MODEL_PARTS = [...DATA_FOLDERS, "debug", "fingerprint.pb", "keras_metadata.pb"];
const MOST_DROPPED_ENTRIES = 10_000;
const TAR_BLOCK = 512;

/** Call it during the event, after which the browser hides the items. */
async function droppedInput({ items, files }) {
  const pending = Array.from(items, (item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!pending.some((entry) => entry.isDirectory)) return chosenInput(files);
  const names = pending.map((entry) => entry.name);
  const found = new Map();
  for (const entry of pending) {
    if (pending.length > MOST_DROPPED_ENTRIES)
      throw new Error("That folder holds too many files. Drop the SavedModel's own folder.");
    if (entry.isFile) found.set(entry.fullPath.slice(1), await new Promise(entry.file.bind(entry)));
    else if (!DATA_FOLDERS.includes(entry.name)) pending.push(...(await entriesOf(entry)));
  }
  return modelInput(names, found);
}

async function entriesOf(folder) {
  const reader = folder.createReader();
  const entries = [];
  for (;;) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (!batch.length || entries.push(...batch) > MOST_DROPPED_ENTRIES) return entries;
  }
}

async function chosenInput([...files]) {
  if (files.length === 1 && !files[0].webkitRelativePath)
    return { name: files[0].name, file: files[0] };
  const found = new Map(files.map((file) => [file.webkitRelativePath || file.name, file]));
  return modelInput([...new Set(Array.from(found.keys(), (path) => path.split("/")[0]))], found);
}

/** `names` are those of the outermost files and folders, and `found` has each file by its path. */
function modelInput(names, found) {
  const others = names.filter((name) => !MODEL_PARTS.includes(name));
  if (others.length > 1 || (names.length > 1 && !others.every((name) => MODEL_FILE.test(name))))
    throw new Error(`Send one graph at a time. This was ${names.slice(0, 5).join(", ")}.`);
  const isModel = (path) =>
    MODEL_FILE.test(path) &&
    !path.split("/").some((part) => DATA_FOLDERS.includes(part)) &&
    !(path.endsWith(".pbtxt") && found.has(path.replace(/txt$/, "")));
  const models = Array.from(found.keys()).filter(isModel).sort();
  if (!models.length)
    throw new Error(`${names[0]} has no saved_model.pb. Send a SavedModel's folder, or one file.`);
  if (models.length > 1)
    throw new Error(`${names[0]} has several models. Send one: ${models.slice(0, 5).join(", ")}.`);
  const [path] = models;
  const folder = path.slice(0, path.lastIndexOf("/") + 1);
  const [model, traces] = [found.get(path), found.get(folder + DEBUG_INFO)];
  // The variables are not needed, so they stay here.
  const file = traces ? tarOf({ [model.name]: model, [DEBUG_INFO]: traces }) : model;
  return { name: folder.slice(0, -1) || model.name, file };
}

/** In the ustar format. The paths are short and ASCII. */
function tarOf(filesByPath) {
  const members = Object.entries(filesByPath).flatMap(([path, file]) => {
    const header = new Uint8Array(TAR_BLOCK);
    const put = (offset, text) => header.set(new TextEncoder().encode(text), offset);
    put(0, path);
    put(100, "0000644");
    put(124, file.size.toString(8).padStart(11, "0"));
    put(148, "        0");
    put(257, "ustar\u000000");
    const checksum = header.reduce((sum, byte) => sum + byte);
    put(148, `${checksum.toString(8).padStart(6, "0")}\0`);
    return [header, file, new Uint8Array(-file.size & (TAR_BLOCK - 1))];
  });
  return new Blob([...members, new Uint8Array(2 * TAR_BLOCK)]);
}
