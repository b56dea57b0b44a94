// The main thread waits for a value that never comes.
function transfer() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); // stuck
}

require("node:fs").writeSync(1, "ready\n");
transfer();
