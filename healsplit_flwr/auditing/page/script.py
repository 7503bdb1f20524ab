"""The review in the browser. Only one page of cards exists at a time, however many findings there are."""

SCRIPT = r"""
"use strict";
const $ = id => document.getElementById(id), count = number => number.toLocaleString("en");
const {file, classes, formula, findings} = JSON.parse($("data").textContent);
const PAGE = 60, PREFIX = "hs:";
const ISSUES = {label: "wrong label", duplicate: "duplicate", outlier: "outlier", corrupt: "corrupt"};
// A choice is what becomes of the sample: it is kept, left out, or given the label after the ">".
const OPEN = "", KEEP = "=", DROP = "-", labeled = name => ">" + name;
// A simulated client may hold the samples of several sites, each with its own names for the classes.
const names = new Map(classes), groups = new Map(), history = [];
const valid = new Map(classes.map(([speaker, own]) => [speaker, new Set([KEEP, DROP, ...own.map(labeled)])]));
const proposal = finding => finding.issue === "label" ? labeled(finding.suggested_label) : DROP;
const state = ({choice}) => choice === OPEN ? "open" : choice === KEEP ? "kept" : "changed";
let shown = [], place = 0;

// Users' text enters the page only through `append`, and so stays text.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function stored(use) {
  try { return use(localStorage); } catch {
    $("notice").textContent = "This browser cannot keep your choices. Save them before you leave.";
  }
}

function recall() {
  for (const finding of findings) {
    const choice = stored(store => store.getItem(PREFIX + finding.key));
    finding.choice = valid.get(finding.speaker).has(choice) ? choice : OPEN;
  }
}

function set(finding, choice) {
  const key = PREFIX + finding.key;
  finding.choice = choice;
  stored(store => choice ? store.setItem(key, choice) : store.removeItem(key));
}

const isLastCopy = finding => finding.issue === "duplicate" &&
  (finding.keeper || groups.get(finding.group)?.every(other => other === finding || other.choice === DROP));

function decide(choice) {
  const finding = shown[place], last = choice === DROP && isLastCopy(finding);
  const why = finding.keeper ? `${finding.twin.site} can leave out its copy` : "it is the last copy";
  $("notice").textContent = last ? `${finding.sample} is kept: ${why}.` : "";
  history.push([[finding, finding.choice]]);
  set(finding, last || choice === labeled(finding.label) ? KEEP : choice);
  go(place + (choice !== OPEN));
}

function acceptAll() {
  const open = shown.filter(finding => finding.choice === OPEN);
  history.push(open.map(finding => [finding, OPEN]));
  for (const finding of open) set(finding, isLastCopy(finding) ? KEEP : proposal(finding));
  go(place);
}

function undo() {
  const step = history.pop() ?? [], at = shown.indexOf(step[0]?.[0]);
  $("notice").textContent = "";
  for (const [finding, choice] of step) set(finding, choice);
  go(at < 0 ? place : at);
}

function save() {
  const cell = text => `"${String(text).replace(/\p{Cc}/gu, " ").replace(new RegExp("^" + formula), "'")
    .replaceAll('"', '""')}"`;
  const rows = findings.filter(finding => finding.choice).map(finding => {
    const {sample, label, issue, score, fingerprint, choice} = finding;
    // A row without a suggestion is left out, unless its issue is the label.
    const why = choice === DROP && issue === "label" ? "outlier" : issue;
    const suggested = choice === KEEP ? finding.suggested_label : choice.slice(1);
    return [sample, label, why, suggested, score, fingerprint, choice === KEEP ? "no" : "x"].map(cell).join();
  });
  const header = "\ufeffsample,label,issue,suggested_label,score,fingerprint,accept";
  const content = new Blob([[header, ...rows, ""].join("\n")], {type: "text/csv"});
  make("a", {href: URL.createObjectURL(content), download: file}).click();
}

function figure({image, text, sample, label, split, site}) {
  const where = [split && `${split} sample`, site && `at ${site}`].filter(Boolean).join(" ");
  return make("figure", {},
    image ? make("img", {alt: "", src: "data:image/jpeg;base64," + image}) : make("q", {tabIndex: -1}, text),
    make("figcaption", {}, "labeled ", make("b", {}, label),
      make("small", {}, sample), make("small", {}, where)));
}

function card(finding, at) {
  const {issue, twin, choice} = finding, accepted = choice === proposal(finding);
  const what = twin ? "the left one" : "it", outcome = choice || proposal(finding);
  const words = outcome === KEEP ? "Kept as it is"
    : outcome === DROP ? (choice ? "Left out" : `Leave ${what} out?`)
    : choice ? `Now ${outcome.slice(1)}` : `Is it ${outcome.slice(1)}?`;
  const button = (name, ariaPressed, act) =>
    make("button", {tabIndex: -1, ariaPressed, onclick() { place = at; act(); }}, name);
  const className = state(finding) + (twin ? " pair" : "");
  return make("article", {className, tabIndex: at === place ? 0 : -1, onfocus() { place = at; }},
    make("small", {}, `${ISSUES[issue]}${issue === "duplicate" && !twin ? " of another site's" : ""}, ` +
      `score ${finding.score.toFixed(2)}`),
    make("div", {}, ...(twin ? [finding, twin] : [finding]).map(figure)),
    make("p", {}, words),
    make("div", {}, button("Accept", accepted, KEYS.a), button("Reject", choice === KEEP, KEYS.r),
      button("Label", state(finding) === "changed" && !accepted, KEYS.l)));
}

function draw() {
  const first = place - place % PAGE, page = shown.slice(first, first + PAGE);
  const tally = {open: 0, kept: 0, changed: 0}, open = shown.filter(finding => !finding.choice).length;
  for (const finding of findings) tally[state(finding)]++;
  $("cards").replaceChildren(...page.map((finding, offset) => card(finding, first + offset)));
  $("range").textContent = page.length
    ? `${count(first + 1)} to ${count(first + page.length)} of ${count(shown.length)}`
    : "No finding matches.";
  $("progress").textContent =
    `${count(tally.changed)} corrected, ${count(tally.kept)} rejected, ${count(tally.open)} open`;
  $("all").textContent = `Accept these ${count(open)} open ones`;
  $("all").disabled = !open;
  $("undo").disabled = !history.length;
  $("back").disabled = !first;
  $("on").disabled = first + PAGE >= shown.length;
}

function go(to, scroll = true) {
  place = Math.max(0, Math.min(to, shown.length - 1));
  draw();
  const current = $("cards").children[place % PAGE];
  current?.focus({preventScroll: true});
  if (scroll) current?.scrollIntoView({block: "nearest"});
}

// A card stays in view after it has been decided on, until a filter changes.
function filter() {
  const [issue, label, score, wanted] = ["issue", "label", "score", "state"].map(id => $(id).value);
  shown = findings.filter(finding => finding.score >= Number(score) && (!issue || finding.issue === issue)
    && (!label || finding.label === label) && (!wanted || state(finding) === wanted));
  place = 0;
  draw();
}

function listLabels() {
  const typed = $("typed").value.trim(), part = typed.toLowerCase();
  const rank = name => name === typed ? 0 : name.toLowerCase() === part ? 1
    : name.toLowerCase().startsWith(part) ? 2 : 3;
  const fitting = names.get(shown[place].speaker).filter(name => name.toLowerCase().includes(part))
    .sort((a, b) => rank(a) - rank(b));
  const button = name => make("button", {onclick: () => choose(labeled(name))}, name);
  $("labels").replaceChildren(...fitting.map(button));
}

function choose(choice) {
  $("chooser").close();
  decide(choice);
}

const KEYS = {
  a: () => decide(proposal(shown[place])),
  r: () => decide(KEEP), x: () => decide(DROP), c: () => decide(OPEN),
  l() { $("typed").value = ""; listLabels(); $("chooser").showModal(); },
  u: undo, s: save, f: () => $("issue").focus(),
  arrowright: () => go(place + 1), arrowleft: () => go(place - 1),
  pagedown: () => go(place - place % PAGE + PAGE), pageup: () => go(place - place % PAGE - PAGE),
};

document.onkeydown = event => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || $("chooser").open) return;
  if (key === "escape") return go(place);
  if (event.target.matches("input, select") || !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  if (event.repeat && key.length === 1) return;  // A key that is held down must not decide on unseen cards.
  if (shown.length || "usf".includes(key)) KEYS[key]();
};
$("typed").oninput = listLabels;
$("typed").onkeydown = event => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  if ($("typed").value.trim()) $("labels").firstChild?.click();
};
$("filters").oninput = filter;
$("filters").onsubmit = event => { event.preventDefault(); go(place); };
const clicks = {all: acceptAll, undo, save, back: KEYS.pageup, on: KEYS.pagedown, drop: () => choose(DROP),
                cancel: () => $("chooser").close()};
for (const [id, act] of Object.entries(clicks)) $(id).onclick = act;
let waiting;
window.onstorage = () => {  // The same page is open in another tab.
  clearTimeout(waiting);
  waiting = setTimeout(() => { recall(); draw(); }, 200);
};

for (const finding of findings.filter(finding => "group" in finding)) {
  if (!groups.has(finding.group)) groups.set(finding.group, []);
  groups.get(finding.group).push(finding);
}
for (const field of ["issue", "label"]) {
  const sizes = new Map();
  for (const finding of findings) sizes.set(finding[field], (sizes.get(finding[field]) ?? 0) + 1);
  for (const value of [...sizes.keys()].sort(new Intl.Collator(undefined, {numeric: true}).compare)) {
    const name = field === "issue" ? ISSUES[value] : value;
    $(field).append(make("option", {value}, `${name} (${count(sizes.get(value))})`));
  }
}
$("cards").classList.toggle("texts", !findings[0].image);
recall();
filter();
const next = Math.max(0, findings.findIndex(finding => !finding.choice));
go(next, next > 0);
"""
