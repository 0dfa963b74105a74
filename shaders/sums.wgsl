// The sums over events of a whole step, in two dispatches. Each sum passes through some `layers` of `partial`.
//   `sum_bands`: workgroup (x, y, z) owns up to 32 columns of layer y of sum z. It adds up every so many bands of the
//     rows of `sources[z]`, each row times its weight.
//   `sum_layers`: an invocation of workgroup (x, y) adds up one number of the layers of sum y, which may also be a
//     weight gradient's, and writes it to `places[y]`. A sum that FOLLOWS the one before adds to the same place, so
//     that one's invocations take it too.

struct Args {
    sources: array<View, 6>, weights: array<View, 6>, layers: array<View, 24>, places: array<View, 24>,
    flags: array<vec4u, 25>,
}

@group(0) @binding(2) var<storage, read_write> partial: array<f32>;
@group(0) @binding(3) var<storage, read_write> outs_0: array<f32>;
@group(0) @binding(4) var<storage, read_write> outs_1: array<f32>;
@group(0) @binding(5) var<storage, read> sources_0: array<f32>;
@group(0) @binding(6) var<storage, read> sources_1: array<f32>;
@group(0) @binding(7) var<storage, read> sources_2: array<f32>;
@group(0) @binding(8) var<storage, read> sources_3: array<f32>;
@group(0) @binding(9) var<storage, read> sources_4: array<f32>;
@group(0) @binding(10) var<storage, read> sources_5: array<f32>;
@group(0) @binding(11) var<storage, read> weights_0: array<f32>;
@group(0) @binding(12) var<storage, read> weights_1: array<f32>;
@group(0) @binding(13) var<storage, read> weights_2: array<f32>;
@group(0) @binding(14) var<storage, read> weights_3: array<f32>;
@group(0) @binding(15) var<storage, read> weights_4: array<f32>;
@group(0) @binding(16) var<storage, read> weights_5: array<f32>;

const POOL = THREADS;
const ADDS = 1u;
const FOLLOWS = 2u;
const IN_SECOND_OUT = 4u;

// A number of a source, and its weight.
fn term(sum: u32, value: u32, weight: u32) -> vec2f {
    switch sum {
        case 0u: { return vec2f(sources_0[value], weights_0[weight]); }
        case 1u: { return vec2f(sources_1[value], weights_1[weight]); }
        case 2u: { return vec2f(sources_2[value], weights_2[weight]); }
        case 3u: { return vec2f(sources_3[value], weights_3[weight]); }
        case 4u: { return vec2f(sources_4[value], weights_4[weight]); }
        default: { return vec2f(sources_5[value], weights_5[weight]); }
    }
}

@compute @workgroup_size(THREADS)
fn sum_bands(own: Invocation) {
    let source = args.sources[own.group.z];
    let weights = args.weights[own.group.z];
    let layers = args.layers[own.group.z];
    let lanes = 1u << firstLeadingBit(2u * min(source.cols, 32u) - 1u);
    let band = THREADS / lanes;
    let column = own.group.x * lanes + own.thread % lanes;
    let valid = column < source.cols && own.group.y < layers.rows;
    var sum = 0.0;
    for (var row = own.group.y * band + own.thread / lanes; valid && row < source.rows; row += band * layers.rows) {
        let both = term(own.group.z, at(source, row) + column, at(weights, row));
        sum += both.x * select(1.0, both.y, weights.rows > 0u);
    }
    sum = sum_runs(own, vec4f(sum), lanes).x;
    if valid && own.thread < lanes { partial[at(layers, own.group.y) + column] = sum; }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn sum_layers(own: Invocation) {
    let place = args.places[own.group.y];
    let flags = args.flags[own.group.y].x;
    let number = (own.group.x + own.group.z * 32768u) * THREADS + own.thread;
    if (flags & FOLLOWS) != 0u || number >= place.rows * place.cols { return; }
    let index = at(place, number / place.cols) + number % place.cols;
    let in_second = (flags & IN_SECOND_OUT) != 0u;
    var value = 0.0;
    if (flags & ADDS) != 0u {
        if in_second { value = outs_1[index]; } else { value = outs_0[index]; }
    }
    for (var sum = own.group.y; sum == own.group.y || (args.flags[sum].x & FOLLOWS) != 0u; sum++) {
        let layers = args.layers[sum];
        var total = 0.0;
        for (var layer = 0u; layer < layers.rows; layer += 8u) {
            for (var n = 0u; n < 8u; n++) { // unrolled
                let part = partial[at(layers, min(layer + n, layers.rows - 1u)) + number];
                total += select(0.0, part, layer + n < layers.rows);
            }
        }
        value += total;
    }
    if in_second { outs_1[index] = value; } else { outs_0[index] = value; }
}
