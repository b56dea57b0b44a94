// Spends the CPU time that its argument gives, in milliseconds, in `hotOuter` and below.
// With a second argument it then waits to be killed.

// Recursion keeps the compiler from merging them, and puts many samples in prologues.
function hotInner(n) {
  return n < 2 ? n : hotInner(n - 1) + hotInner(n - 2);
}

function hotLeaf(values) {
  return JSON.stringify(values.map(Math.sqrt).sort((a, b) => b - a)).length;
}

function hotOuter(rounds) {
  const values = Array.from({ length: 300 }, (_, index) => (index * 7919) % 1000);
  return rounds === 0 ? 0 : hotInner(22) + hotLeaf(values) + hotOuter(rounds - 1);
}

const start = process.cpuUsage();
while (process.cpuUsage(start).user < 1000 * Number(process.argv[2])) hotOuter(20);
console.log("spent");
if (process.argv[3]) setInterval(() => {}, 1e6);
