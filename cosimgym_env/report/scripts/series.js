// The numbers of the plots. series.py packs them.

let packed;
const unpacked = new Map();

async function inflateSeries() {
  const text = atob(data.series);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  packed = new Uint8Array(await new Response(stream).arrayBuffer());
}

function series([first, length]) {
  if (!unpacked.has(first)) {
    const bits = new Uint32Array(length);
    for (let n = 0, at = first, sum = 0; n < length; n++, at++) {
      const [second, third, fourth] = [at + length, at + 2 * length, at + 3 * length];
      bits[n] = sum = (sum + (packed[at] | (packed[second] << 8) | (packed[third] << 16) | (packed[fourth] << 24))) | 0;
    }
    unpacked.set(first, new Float32Array(bits.buffer));
  }
  return unpacked.get(first);
}

// Without the digits that a 32-bit float does not have.
const tidy = (value) => (Number.isFinite(value) ? Number(value.toPrecision(7)) : null);

// The "mean", "min" or "max" of every `size` values. NaN is left out.
function merged(values, size, part) {
  return Array.from({ length: Math.ceil(values.length / size) }, (_, group) => {
    let [sum, count, min, max] = [0, 0, Infinity, -Infinity];
    for (let n = group * size; n < Math.min((group + 1) * size, values.length); n++) {
      if (Number.isNaN(values[n])) continue;
      sum += values[n];
      count++;
      min = Math.min(min, values[n]);
      max = Math.max(max, values[n]);
    }
    return tidy({ mean: sum / count, min, max }[part]);
  });
}
