// Comes before every shader. Each one declares a struct `Args` and its buffers; the engine fills both by name from
// the op's fields (src/kernels/ops.rs), and puts the shader's upper-case constants before this text. Element n of
// an array of matrices is in the buffer `name_n`.
//
// A loop from 0 that is marked "unrolled" is written out before compiling. Its counter is then a constant, so arrays
// that it indexes stay in registers, and FXC accepts a write to one part of a vector.

// Where a matrix lies in its buffer, in scalars. An absent matrix has no rows.
struct View { offset: u32, stride: u32, rows: u32, cols: u32 }

@group(0) @binding(0) var<uniform> args: Args;
// [0] is set when a loop was cut short, [1] always holds 2, and [2] counts the passes that ran to their end.
@group(0) @binding(1) var<storage, read_write> fault: array<u32>;

const NONE = 0xffffffffu;
const NEIGHBOURS = 16u;
const ZERO = vec4f(0.0);
const ONE = vec4f(1.0);

fn at(view: View, row: u32) -> u32 { return view.offset + row * view.stride; }

// The same, in a buffer of vec4s.
fn quad_at(view: View, row: u32) -> u32 { return (view.offset >> 2u) + row * (view.stride >> 2u); }

// A long list of workgroups is folded into rows of 32,768.
fn flat_group(group: vec3u) -> u32 { return group.x + group.y * 32768u; }

// The (row, quad) that an invocation owns, when each owns one quad of a matrix.
fn owned_quad(group: vec3u, thread: u32, cols: u32) -> vec2u {
    let index = flat_group(group) * THREADS + thread;
    return vec2u(index / (cols / 4u), index % (cols / 4u));
}

fn hash4(key: u32, counter: vec4u) -> vec4u {
    var x = vec4u(key) ^ ((counter + 1u) * 0x9e3779b9u);
    x = (x ^ (x >> vec4u(16u))) * 0x85ebca6bu;
    x = (x ^ (x >> vec4u(13u))) * 0xc2b2ae35u;
    return x ^ (x >> vec4u(16u));
}

fn hash(key: u32, counter: u32) -> u32 { return hash4(key, vec4u(counter)).x; }

// What dropout multiplies one quad of channels by.
fn dropout_scales(key: u32, purpose: u32, quad: u32, chance: f32) -> vec4f {
    let draws = hash4(hash(key, purpose), 4u * quad + vec4u(0u, 1u, 2u, 3u)) >> vec4u(16u);
    return select(vec4f(1.0 / (1.0 - chance)), ZERO, draws < vec4u(u32(chance * 65536.0)));
}

// Some drivers end every loop once an invocation has run 65,535 iterations. A kernel with long loops calls this
// last: if this loop of two cannot finish, an earlier one may not have either.
fn check_loops() {
    var mixed = 0u;
    for (var i = 0u; i < fault[1]; i++) { mixed = hash(mixed, i); }
    if mixed != hash(hash(0u, 0u), 1u) { fault[0] = 1u; }
}

fn sum4(x: vec4f) -> f32 { return (x.x + x.y) + (x.z + x.w); }

fn max4(x: vec4f) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }

// sum + m * v, as one chain of fused multiply-adds.
fn add_product(sum: vec4f, m: mat4x4f, v: vec4f) -> vec4f {
    return fma(m[3], v.wwww, fma(m[2], v.zzzz, fma(m[1], v.yyyy, fma(m[0], v.xxxx, sum))));
}

fn outer(a: vec4f, b: vec4f) -> mat4x4f { return mat4x4f(a.x * b, a.y * b, a.z * b, a.w * b); }

fn decay(x: vec4f) -> vec4f { return exp(-min(x, vec4f(44.0))); }

fn sigmoid(x: vec4f) -> vec4f { return 1.0 / (1.0 + exp(-clamp(x, vec4f(-60.0), vec4f(60.0)))); }

// The built-in gives NaN for large arguments on Metal.
fn safe_tanh(x: vec4f) -> vec4f { return 2.0 * sigmoid(2.0 * x) - 1.0; }

// For 0 <= x <= 1, as 2 atanh(s): `log` is only absolutely accurate near 1.
fn log1p(x: vec4f) -> vec4f {
    let s = x / (x + 2.0);
    let u = s * s;
    return s * (2.0 + u * (2.0 / 3.0 + u * (2.0 / 5.0 + u * (2.0 / 7.0 + u * (2.0 / 9.0 + u * (2.0 / 11.0))))));
}

struct Softplus { value: vec4f, slope: vec4f }

// Both parts stay accurate far below zero, where most logits of a large graph lie.
fn softplus(x: vec4f) -> Softplus {
    let small = exp(-min(abs(x), vec4f(60.0)));
    return Softplus(max(x, ZERO) + log1p(small), select(ONE, small, x < ZERO) / (1.0 + small));
}
