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

// From `first` to before `end`: the lowest and the highest of every `size` values, in the order in which they come.
function extremes(values, first, end, size) {
  end = Math.min(end, values.length);
  if (size <= 2) return Array.from(values.subarray(first, end), tidy);
  const kept = [];
  for (let start = first; start < end; start += size) {
    let [lowest, highest] = [start, start];
    for (let n = start; n < Math.min(start + size, end); n++) {
      if (values[n] < values[lowest] || Number.isNaN(values[lowest])) lowest = n;
      if (values[n] > values[highest] || Number.isNaN(values[highest])) highest = n;
    }
    kept.push(values[Math.min(lowest, highest)], values[Math.max(lowest, highest)]);
  }
  return kept.map(tidy);
}
