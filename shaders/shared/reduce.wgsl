// Sums and maxima across invocations: within a subgroup of any width, and then through workgroup memory.
// The including shader supplies POOL, at least THREADS. Whoever writes to `pool` first waits at a barrier.

var<workgroup> pool: array<vec4f, POOL>;

fn join(a: vec4f, b: vec4f, largest: bool) -> vec4f { return select(a + b, max(a, b), largest); }

// Joins the invocations whose indices differ only in the bits from `first` up to `end`, both powers of two.
// Every invocation must call it, and all that are joined get the same bits.
fn reduce(own: Invocation, value: vec4f, first: u32, end: u32, largest: bool) -> vec4f {
    let width = subgroup_width(own);
    var joined = value;
    for (var bit = 0u; bit < 7u; bit++) { // unrolled
        let reach = 1u << bit;
        if reach >= first && reach < min(end, width) { joined = join(joined, partner_value(joined, reach), largest); }
    }
    for (var reach = max(first, width); reach < end; reach *= 8u) {
        let count = min(end / reach, 8u);
        let start = own.thread & ~((count - 1u) * reach);
        workgroupBarrier();
        pool[own.thread] = joined;
        workgroupBarrier();
        joined = pool[start];
        for (var other = 1u; other < count; other++) { joined = join(joined, pool[start + other * reach], largest); }
    }
    return joined;
}

// Over each run of `lanes` neighbouring invocations.
fn sum_lanes(own: Invocation, value: vec4f, lanes: u32) -> vec4f { return reduce(own, value, 1u, lanes, false); }

// Over all those runs, lane by lane.
fn sum_runs(own: Invocation, value: vec4f, lanes: u32) -> vec4f { return reduce(own, value, lanes, THREADS, false); }
