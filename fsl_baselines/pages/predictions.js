// Users' names reach the page as text only, never as markup.
const PAGE = 50; // photos
const DOUBT = { unknown: 0, unsure: 1, unreadable: 2, sure: 3 };
const $ = (selector, within = document) => within.querySelector(selector);
const made = (template) => $(template).content.firstElementChild.cloneNode(true);
const percent = (share) => (share > 0.995 ? "over 99%" : share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);

const { photos, references, classes, key } = JSON.parse($("#data").textContent);
const answer = (photo) => photo.candidates[0] ?? ["", 0];
const collator = new Intl.Collator(undefined, { numeric: true });
const orders = {
  doubt: (a, b) => DOUBT[a.kind] - DOUBT[b.kind] || answer(a)[1] - answer(b)[1],
  name: (a, b) => collator.compare(a.name, b.name),
  class: (a, b) => collator.compare(answer(a)[0], answer(b)[0]) || answer(b)[1] - answer(a)[1],
};
let corrections = new Map(); // a photo's name to its class
let atRisk = false; // some corrections are neither in a file nor in the browser's storage
let page = 0;

function recall() {
  try {
    corrections = new Map(JSON.parse(localStorage.getItem(key)));
  } catch {} // a browser may forbid storage
}

function correct(photo, label) {
  if (!atRisk) recall(); // another tab may have added some
  if (label) corrections.set(photo.name, label);
  else corrections.delete(photo.name);
  try {
    localStorage.setItem(key, JSON.stringify([...corrections]));
  } catch {
    atRisk = true;
  }
  countCorrections();
}

function countCorrections() {
  $("#save").textContent = `Save corrections (${corrections.size})`;
  $("#save").disabled = !corrections.size;
}

function save() {
  // As in predictions.csv, an apostrophe keeps a spreadsheet from running a name as a formula.
  const cell = (text) => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const rows = [...corrections].map((row) => `${row.map(cell).join(",")}\r\n`);
  const file = new Blob(["\ufeffimage,label\r\n", ...rows], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
  $("#teach").hidden = false;
}

function show(image, picture) {
  if (picture) image.src = `data:image/webp;base64,${picture}`;
}

// The map has a digit for each place. The browser smooths it as it enlarges it.
function shade(canvas, map) {
  const side = (canvas.width = canvas.height = Math.sqrt(map.length));
  const pixels = [...map].flatMap((digit) => [10, 15, 30, 130 * Math.max(0, 1 - Math.sqrt(digit / 5))]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), side), 0, 0);
}

function candidate([label, probability, similar]) {
  const element = made("#candidate");
  $("span", element).textContent = $("button", element).value = label;
  $("b", element).textContent = percent(probability);
  for (const [name, picture] of similar.map((number) => references[number])) {
    const figure = $(".photos", element).appendChild(made("#reference"));
    show($("img", figure), picture);
    $("figcaption", figure).textContent = name.split("/").pop();
    figure.title = name;
  }
  return element;
}

function card(photo) {
  const element = made("#card");
  const remark = photo.problem ?? (photo.genus && `genus ${photo.genus[0]}, ${percent(photo.genus[1])}`);
  $("h3", element).textContent = photo.name;
  $(".aside", element).textContent = remark;
  $(".tag", element).textContent = photo.kind === "sure" ? "" : photo.kind;
  $(".tag", element).classList.add(photo.kind);
  if (photo.problem) {
    $(".subject", element).remove();
    return element;
  }
  show($("img", element), photo.picture);
  shade($("canvas", element), photo.evidence);
  element.append(...photo.candidates.map(candidate));

  const [input, buttons] = [$("input", element), [...element.querySelectorAll("button")]];
  const mark = () => {
    const label = corrections.get(photo.name);
    $(".yours", element).textContent = label ? `you say: ${label}` : "";
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === label);
  };
  input.oninput = () => {
    correct(photo, input.value.trim());
    mark();
  };
  for (const button of buttons) {
    button.onclick = () => {
      correct(photo, corrections.get(photo.name) === button.value ? "" : button.value);
      input.value = "";
      mark();
    };
  }
  mark();
  return element;
}

function turnTo(number) {
  const [kind, words] = [$("#kind").value, $("#class").value.trim().toLowerCase()];
  const chosen = photos
    .filter((photo) => !kind || (kind === "corrected" ? corrections.has(photo.name) : photo.kind === kind))
    .filter((photo) => [photo.name, answer(photo)[0]].some((text) => text.toLowerCase().includes(words)))
    .sort(orders[$("#order").value]);
  page = number;
  const [first, end] = [PAGE * page, Math.min(PAGE * (page + 1), chosen.length)];
  $("main").replaceChildren(...chosen.slice(first, end).map(card));
  $("#place").textContent = chosen.length ? `${first + 1} to ${end} of ${chosen.length}` : "No photo matches.";
  $("#previous").disabled = !page;
  $("#next").disabled = end >= chosen.length;
}

const counts = Object.keys(DOUBT).map((kind) => [photos.filter((photo) => photo.kind === kind).length, kind]);
const found = counts.filter(([count]) => count).map((each) => each.join(" "));
$("#summary").textContent = `${photos.length} photo${photos.length > 1 ? "s" : ""}: ${found.join(", ")}.`;
$("#classes").append(...classes.map((name) => new Option("", name)));
$("#evidence-choice").hidden = !photos.some((photo) => photo.evidence?.length > 1);
$("#order").oninput = $("#kind").oninput = $("#class").oninput = () => turnTo(0);
for (const [button, step] of [["#previous", -1], ["#next", 1]]) {
  $(button).onclick = () => {
    turnTo(page + step);
    scrollTo(0, 0);
  };
}
$("#save").onclick = save;
addEventListener("beforeunload", (event) => atRisk && event.preventDefault());
recall();
countCorrections();
turnTo(0);
