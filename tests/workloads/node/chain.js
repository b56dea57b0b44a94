// Works for the seconds in its argument, and prints how many calls it has made. With the frames that
// start Node.js 20 and load a module, its stack has 35.
function f1(n) { return f2(n) + 1; }
function f2(n) { return f3(n) + 1; }
function f3(n) { return f4(n) + 1; }
function f4(n) { return f5(n) + 1; }
function f5(n) { return f6(n) + 1; }
function f6(n) { return f7(n) + 1; }
function f7(n) { return f8(n) + 1; }
function f8(n) { return f9(n) + 1; }
function f9(n) { return f10(n) + 1; }
function f10(n) { return f11(n) + 1; }
function f11(n) { return f12(n) + 1; }
function f12(n) { return f13(n) + 1; }

function f13(n) {
  for (let round = 0; round < 2000; round++) n = (n * 31 + (n >>> 7)) & 0xffff;
  return n;
}

let calls = 0;
for (const end = Date.now() + 1000 * Number(process.argv[2]); Date.now() < end; calls++) f1(calls);
console.log(calls);
