// What a driver does not tell. `probe` runs one long loop, to learn whether loops are cut short. `count` ends every
// pass, so that work which was reported as finished, but was not, shows in the count.

struct Args {
    out: View, iterations: u32,
}

@group(0) @binding(2) var<storage, read_write> out: array<u32>;

@compute @workgroup_size(1)
fn probe() {
    var mixed = 0u;
    for (var i = 0u; i < args.iterations; i++) { mixed = hash(mixed, i); }
    out[0] = mixed;
    check_loops();
}

@compute @workgroup_size(1)
fn count() { fault[2] += 1u; }
