// The Markdown that models write, as DOM nodes. HTML stays text, and an image becomes a link, so nothing is fetched.
// Text that is cut off, as it is while it streams, is shown as far as it goes.

import { h } from "./dom.js";

const MAX_DEPTH = 8;
const FENCE = /^\s*(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})\s+(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;

// Each reader takes the lines of its block off the front of `lines`.
const BLOCKS = [
  [([line]) => FENCE.test(line), code],
  [([line]) => HEADING.test(line), heading],
  [([line]) => RULE.test(line), rule],
  [([line]) => QUOTE.test(line), quote],
  [([line]) => ITEM.test(line), list],
  [([line, next = ""]) => line.includes("|") && TABLE_RULE.test(next), table],
];

// Lengths are bounded, so that a text full of unclosed marks takes linear time.
const SPANS = [
  [/\\([!-/:-@[-`{-~])/, (mark) => mark],
  [/``(.{1,2000}?)``/, (text) => h("code", text.trim())],
  [/`([^`\n]{1,2000})`/, (text) => h("code", text)],
  [/!?\[([^[\]\n]{0,500})\]\(((?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/, link],
  [/(https?:\/\/[^\s<>*]{1,2000}[^\s<>*.,;:!?)"'])/, (address) => link(address, address)],
  [/\*\*(?=\S)(.{1,1000}?)\*\*(?!\*)/, (text) => h("strong", inline(text))],
  [/(?<!\w)__(?=\S)(.{1,1000}?)__(?!\w)/, (text) => h("strong", inline(text))],
  [/~~(.{1,1000}?)~~/, (text) => h("del", inline(text))],
  [/\*(?=\S)([^*\n]{1,1000})(?<=\S)\*/, (text) => h("em", inline(text))],
  [/(?<!\w)_(?=\S)([^_\n]{1,1000})_(?!\w)/, (text) => h("em", inline(text))],
];
const ANY_SPAN = new RegExp(SPANS.map(([pattern]) => pattern.source).join("|"), "g");

export const markdown = (text) => h(".markdown", blocks(text.split(/\r?\n/), 0));

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return h("p", lines.join("\n"));
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push((readerFor(lines) ?? paragraph)(lines, depth + 1));
    else lines.shift();
  }
  return nodes;
}

const readerFor = (lines) => BLOCKS.find(([starts]) => starts(lines))?.[1];

function takeWhile(lines, holds) {
  const taken = [];
  while (lines.length && holds(lines[0])) taken.push(lines.shift());
  return taken;
}

function paragraph(lines) {
  return h("p", inline(takeWhile(lines, (line) => line.trim() && !readerFor(lines)).join("\n")));
}

function code(lines) {
  const [, fence] = lines.shift().match(FENCE);
  const body = takeWhile(lines, (line) => !line.trim().startsWith(fence));
  lines.shift();
  return h("pre", h("code", body.join("\n")));
}

function heading(lines) {
  const [, marks, text] = lines.shift().match(HEADING);
  return h(`h${Math.min(marks.length + 2, 6)}`, inline(text));
}

function rule(lines) {
  lines.shift();
  return h("hr");
}

function quote(lines, depth) {
  const body = takeWhile(lines, (line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return h("blockquote", blocks(body, depth));
}

function list(lines, depth) {
  const [, indent, firstMark] = lines[0].match(ITEM);
  const isNumbered = (mark) => /\d/.test(mark);
  const items = [];
  for (let item; (item = lines[0]?.match(ITEM)) && isNumbered(item[2]) === isNumbered(firstMark);) {
    const first = lines.shift().slice(item[0].length);
    const rest = takeWhile(lines, (line) => !line.trim() || line.search(/\S/) > indent.length);
    const body = rest.map((line) => line.slice(Math.min(item[0].length, Math.max(line.search(/\S/), 0))));
    items.push(h("li", blocks([first, ...body], depth)));
  }
  return isNumbered(firstMark) ? h("ol", { start: parseInt(firstMark) }, items) : h("ul", items);
}

function table(lines) {
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||(?<!\\)\|$/g, "")
      .split(/(?<!\\)\|/);
  const row = (line, tag) =>
    h(
      "tr",
      cells(line).map((cell) => h(tag, inline(cell.trim()))),
    );
  return h(
    ".scroll",
    h(
      "table",
      h("thead", row(head, "th")),
      h(
        "tbody",
        body.map((line) => row(line, "td")),
      ),
    ),
  );
}

function inline(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(ANY_SPAN)) {
    const [pattern, build] = SPANS.find(([one]) => match[0].match(one)?.[0] === match[0]);
    nodes.push(text.slice(end, match.index), build(...match[0].match(pattern).slice(1)));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function link(text, address) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return text;
  const label = text.includes("://") ? text : inline(text || address.replace(/^\w+:\/*/, ""));
  return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, label);
}
