// Runs as many workers as its argument says, one after another. Their scripts have the same shape,
// and each thread has the name of its function.
const { Worker } = require("node:worker_threads");

function start(left) {
  const name = left % 2 ? "Oddd" : "Even";
  const source = `(function ${name}(end) { while (Date.now() < end); })(Date.now() + 100)`;
  if (left > 0) new Worker(source, { eval: true, name }).on("exit", () => start(left - 1));
}

process.title = "started";
start(Number(process.argv[2]));
