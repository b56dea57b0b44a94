// Uses a flame graph as a reader would, and leaves what it saw in the page.
const seen = { errors: [] };
window.boom = () => seen.errors.push("a name ran as code");
addEventListener("error", (event) => seen.errors.push(event.message));
addEventListener("load", () => {
  const element = (id) => document.getElementById(id);
  const frames = Array.from(element("frames").children);
  const frame = (name) => frames.findLast((it) => it.firstChild.textContent.startsWith(name));
  const width = (it) => it.children[1].getBoundingClientRect().width;
  const percent = (name) => Math.round((100 * width(frame(name))) / width(frames[0]));
  const click = (target) => {
    const { x, y, width, height } = target.getBoundingClientRect();
    const hit = document.elementFromPoint(x + width / 2, y + height / 2);
    hit.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  };
  const find = (term) => {
    window.prompt = () => term;
    dispatchEvent(new KeyboardEvent("keydown", { key: "f", ctrlKey: true }));
    const lit = frames.filter((it) => getComputedStyle(it.children[1]).fill === "rgb(224, 112, 240)");
    return [lit.length, element("matched").textContent];
  };
  const widths = () => [percent("parse"), percent("db::sort"), percent("web")];
  seen.atFirst = widths();
  seen.recursive = find("SORT$");
  seen.numbers = find("samples");
  seen.noRegex = find("boom(");
  click(frame("serve"));
  seen.zoomed = widths();
  seen.inZoom = find("parse|sort");
  click(element("unzoom"));
  click(element("search"));
  seen.reset = [...widths(), element("matched").textContent];
  click(frame("a;b"));
  seen.hostile = frame("a;b").lastChild.textContent;
  seen.strangers = document.querySelectorAll("img, parsererror").length;
  element("details").textContent = `SEEN${btoa(JSON.stringify(seen))}SEEN`;
});
