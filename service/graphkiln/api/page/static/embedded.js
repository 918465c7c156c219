// The data of a page that was written as one file, which stands in for the service.
"use strict";

function readEmbedded(element) {
  const { label, compilation, blobs } = JSON.parse(element.textContent);
  async function blob(digest) {
    if (!(digest in blobs)) throw new Error("This was not saved in the file.");
    const packed = Uint8Array.from(atob(blobs[digest]), (character) => character.charCodeAt(0));
    const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Response(unpacked).blob();
  }
  return { label, compilation, source: { blob, lacks: (digest) => !(digest in blobs) } };
}
