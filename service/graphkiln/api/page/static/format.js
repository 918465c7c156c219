// Numbers and names as a person reads them.
"use strict";

const LONGEST_NAME = 31;
const GROUPED = new Intl.NumberFormat("en");
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function number(value) {
  return GROUPED.format(value);
}

function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function scaled(value, step, units) {
  let power = 0;
  while (value >= step ** (power + 1) && power < units.length - 1) power++;
  return `${THREE_DIGITS.format(value / step ** power)} ${units[power]}`;
}

function byteSize(bytes) {
  return scaled(Number(bytes), 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

function flopCount(flops) {
  if (THREE_DIGITS.format(flops) === "1") return "1 flop";
  return scaled(flops, 1000, ["flops", "kflops", "Mflops", "Gflops", "Tflops", "Pflops"]);
}

function duration(seconds) {
  if (seconds > 0 && seconds < 0.001) return `${THREE_DIGITS.format(1e6 * seconds)} µs`;
  return seconds < 1 ? `${(1000 * seconds).toFixed(1)} ms` : `${seconds.toFixed(2)} s`;
}

/** Rounded down, so that 100% means all. */
function percent(compiled, host) {
  if (!host) return compiled ? "100%" : "–";
  return `${Math.min(999, Math.floor((1000 * compiled) / (compiled + host))) / 10}%`;
}

function sourceLine(frame) {
  return `${frame.file.split(/[\\/]/).at(-1)}:${frame.line}`;
}

/** One line of at most `length` characters, which keeps both ends of the text. */
function clipped(text, length) {
  const head = Math.floor(length / 3);
  const short =
    text.length > length ? `${text.slice(0, head)}…${text.slice(head + 1 - length)}` : text;
  return short.replace(/\s/g, " ");
}
