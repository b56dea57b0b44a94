// As shop.c.
function inStock(catalog, wanted) {
  let found = 0;
  for (let at = 0; at < catalog.length; at++) found = (found * 31 + (catalog[at] ^ wanted)) | 0;
  return found;
}

function render(state) {
  for (let round = 0; round < 50000; round++) state = (Math.imul(state, state) + round) | 0;
  return state;
}

const catalog = new Int32Array(Number(process.argv[2]));
let state = 1;
for (const end = Date.now() + 1500; Date.now() < end; ) state = render(state + inStock(catalog, state));
console.log(state);
