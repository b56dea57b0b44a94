// Spends CPU time in stacks that are known. The arguments are a shape, the milliseconds, and perhaps
// "wait" to stay afterwards. Tests find lines by the words in the comments.
// This ☃ makes V8 keep the source in two bytes a character.
const vm = require("node:vm");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const [shape, milliseconds, stay] = isMainThread ? process.argv.slice(2) : workerData;
let end;
let total = 0;

function spin() {
  while (Date.now() < end) for (let i = 0; i < 1e5; i++) total = (total * 31 + i) % 65521; // spin
}

class Cart {
  größeΩ() {
    spin(); // method
  }
}

function outer() {
  new Cart().größeΩ(); // outer
}

function recurse(depth) {
  if (depth > 1) recurse(depth - 1); // recurse
  else outer(); // bottom
}

function leaf(n) {
  return n & 255;
}

const areas = [1, 2, 3, 4, 5].map(() => (function area(n) { return leaf(n) + 1; }));

function sum() {
  // The spare argument makes the callee's epilogue drop it.
  for (const each of areas) total = each(total, 0);
}

// Little but prologues and epilogues.
function call() {
  while (Date.now() < end) for (let i = 0; i < 1000; i++) sum();
}

// Functions of the same shape come and go at the same addresses.
function define(name) {
  const source = `(function ${name}(n) { let x = ${total++ % 100}; while (n--) x = (x * 31 + n) % 65521; return x; })`;
  return vm.runInThisContext(source, { filename: `${name}.js` });
}

function even() {
  define("Even")(2e5);
}

function odd() {
  define("Oddd")(2e5);
}

function churn() {
  for (let round = 0; Date.now() < end; round++) {
    if (Math.random() < 0.5) even();
    else odd();
    if (round % 4 === 0) globalThis.gc();
  }
}

// `inner` counts its argument down, and `entry` calls it.
function instantiate() {
  const sized = (bytes) => [bytes.length, ...bytes];
  const text = (name) => sized(Buffer.from(name));
  const inner = [0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x0b];
  const sections = [
    [1, [1, 0x60, 1, 0x7f, 0]],
    [3, [2, 0, 0]],
    [7, [1, ...text("entry"), 0, 1]],
    [10, [2, ...sized(inner), ...sized([0, 0x20, 0, 0x10, 0, 0x0b])]],
    [0, [...text("name"), 1, ...sized([1, 0, ...text("inner")])]],
  ];
  const bytes = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, ...sections.flatMap(([id, it]) => [id, ...sized(it)])];
  return new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array(bytes))).exports;
}

function repeat(work) {
  while (Date.now() < end) work(); // repeat
}

function scan() {
  total += /(a+)+b/.test("aaaaaaaaaaa"); // scan
}

const shapes = {
  plain: outer,
  calls: call,
  churn,
  deep() {
    recurse(600); // deep
  },
  builtin() {
    [1].forEach(outer); // builtin
  },
  addon() {
    require("./addon.node")(outer); // addon
  },
  worker() {
    new Worker(__filename, { workerData: ["plain", milliseconds] });
  },
  regexp() {
    repeat(function match() { total += /(a+)+b/.test("a".repeat(18)); }); // match
  },
  inlined() {
    repeat(function wrap() { scan(); }); // wrap
  },
  wasm() {
    const { entry } = instantiate();
    repeat(function enter() { entry(1e7); }); // enter
  },
  // Node's own modules are external strings.
  inspect() {
    repeat(() => require("node:util").inspect(shapes));
  },
  nap() {
    while (Date.now() < end) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5); // nap
  },
};

function run() {
  shapes[shape](); // run
}

// The first collections move each function, and a busy daemon cannot name one that has moved.
if (shape === "calls") for (let i = 0; i < 2e5; i++) sum();
end = Date.now() + Number(milliseconds);
if (isMainThread) {
  process.title = "started";
  require("node:fs").writeSync(1, "started\n");
}
run();
// Node.js 18 goes on to load modules, and ends before their names can be read.
if (isMainThread && shape !== "worker") process.title = "ended";
if (stay) {
  console.log("spent");
  setInterval(() => {}, 1000);
}
