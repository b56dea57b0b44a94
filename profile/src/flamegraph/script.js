const byId = (id) => document.getElementById(id);

// Parents come before their children, and siblings from left to right.
const boxes = Array.from(byId("frames").children, (group) => {
  const [title, rect, text] = group.children;
  return {
    group,
    rect,
    text,
    title: title.textContent,
    name: title.textContent.replace(/ \([^(]*\)$/, ""),
    left: parseFloat(rect.getAttribute("x")),
    width: parseFloat(rect.getAttribute("width")),
    y: parseFloat(rect.getAttribute("y")),
  };
});
boxes.reduce((open, box) => {
  while (open.length > 0 && open.at(-1).y >= box.y) open.pop();
  box.parent = open.at(-1);
  open.push(box);
  return open;
}, []);

let zoomed = boxes[0];
let pattern = null;

function fitted(name, pixels) {
  const room = Math.floor((pixels - 4) / CHARACTER_WIDTH);
  if (name.length <= room) return name;
  return room < 3 ? "" : Array.from(name).slice(0, room - 1).join("") + "…";
}

function draw() {
  const pixels = byId("frames").width.baseVal.value;
  const ancestors = new Set();
  for (let box = zoomed.parent; box; box = box.parent) ancestors.add(box);
  let matched = 0;
  for (const box of boxes) {
    const isAncestor = ancestors.has(box);
    box.isInside = box === zoomed || Boolean(box.parent?.isInside);
    const isMatch = Boolean(box.parent && pattern?.test(box.name));
    // Time counts once, however many frames of its stack match.
    box.isCounted = box.isInside && (isMatch || Boolean(box.parent?.isCounted));
    if (box.isCounted && !box.parent.isCounted) matched += box.width;
    box.group.classList.toggle("hidden", !box.isInside && !isAncestor);
    box.group.classList.toggle("ancestor", isAncestor);
    box.group.classList.toggle("match", isMatch);
    if (!box.isInside && !isAncestor) continue;
    const left = isAncestor ? 0 : (box.left - zoomed.left) / zoomed.width;
    const width = isAncestor ? 1 : box.width / zoomed.width;
    box.rect.setAttribute("x", `${100 * left}%`);
    box.rect.setAttribute("width", `${100 * width}%`);
    box.text.setAttribute("x", `${100 * left}%`);
    box.text.textContent = fitted(box.name, width * pixels);
  }
  byId("unzoom").classList.toggle("hidden", zoomed === boxes[0]);
  byId("search").textContent = pattern ? "Clear search" : "Search";
  const share = ((100 * matched) / zoomed.width).toFixed(1);
  byId("matched").textContent = pattern ? `Matched: ${share}%` : "";
}

function zoom(box) {
  zoomed = box;
  draw();
}

// Text that is no regular expression, such as `operator(`, is looked for as it is.
function search(term) {
  try {
    pattern = term ? new RegExp(term, "i") : null;
  } catch {
    pattern = { test: (name) => name.includes(term) };
  }
  draw();
}

const ask = () => search(prompt("Highlight the names that match this regular expression:"));

for (const box of boxes) {
  box.group.onclick = () => zoom(box);
  box.group.onmouseenter = () => (byId("details").textContent = box.title);
}
byId("unzoom").onclick = () => zoom(boxes[0]);
byId("search").onclick = () => (pattern ? search(null) : ask());
byId("search").classList.remove("hidden");
addEventListener("keydown", (event) => {
  if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    zoomed = boxes[0];
    search(null);
  }
});
addEventListener("resize", draw);
addEventListener("scroll", () => byId("bar").setAttribute("transform", `translate(0 ${scrollY})`));
byId("frames").ownerSVGElement.setAttribute("width", "100%");
search(new URLSearchParams(location.search).get("s"));
