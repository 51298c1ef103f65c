// Leaf instructions. Every loop, address and barrier that uses them is printed from the verified program.

#include <metal_stdlib>
using namespace metal;

#if defined(__FAST_MATH__) && !EMULATES
#error "Fast math changes this kernel's bits. Compile it with -fno-fast-math, or with the math mode safe."
#endif
#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)
#else
#pragma clang fp contract(off)
#endif

#define LEAF inline

// Only a kernel's own parameters say where a thread is.
#define block_index() int(threadgroup_index)
#define block_count() int(threadgroup_count)
#define cluster_rank() 0
#define elected() int(lane == 0)

LEAF float as_real(int word) { return as_type<float>(word); }
LEAF int as_bits(float value) { return as_type<int>(value); }
LEAF int top_bit(uint word) { return 31 - int(clz(word)); }

#if !EMULATES
// All three are one instruction, so that is all that a device has to be checked for.
LEAF float fma_rn(float a, float b, float c) { return fma(a, b, c); }
LEAF float add_rn(float a, float b) { return fma(a, 1.0f, b); }
LEAF float mul_rn(float a, float b) { return fma(a, b, as_real(~0x7fffffff)); }
#endif

LEAF void block_barrier() { threadgroup_barrier(mem_flags::mem_threadgroup); }
LEAF void warp_barrier() { simdgroup_barrier(mem_flags::mem_threadgroup); }
LEAF float shuffle_xor(float value, int lanes) { return simd_shuffle_xor(value, ushort(lanes)); }
LEAF int shuffle_xor(int value, int lanes) { return simd_shuffle_xor(value, ushort(lanes)); }

// One access. A narrower one uses the first words, and two bytes are the low half of the first.
struct Words {
  int x, y, z, w;
};

LEAF Words words_of(ushort value) { return {int(value), 0, 0, 0}; }
LEAF Words words_of(int value) { return {value, 0, 0, 0}; }
LEAF Words words_of(int2 value) { return {value.x, value.y, 0, 0}; }
LEAF Words words_of(int4 value) { return {value.x, value.y, value.z, value.w}; }

template <int bytes> struct Access;
template <> struct Access<2> { typedef ushort Type; static Type of(Words from) { return ushort(from.x); } };
template <> struct Access<4> { typedef int Type; static Type of(Words from) { return from.x; } };
template <> struct Access<8> { typedef int2 Type; static Type of(Words from) { return int2(from.x, from.y); } };
template <> struct Access<16> { typedef int4 Type; static Type of(Words from) { return int4(from.x, from.y, from.z, from.w); } };

template <int bytes, typename Register> LEAF void set_registers(thread Register* to, Words from) {
  to[0] = as_type<Register>(from.x);
  if (bytes > 4) to[1] = as_type<Register>(from.y);
  if (bytes > 8) to[2] = as_type<Register>(from.z);
  if (bytes > 8) to[3] = as_type<Register>(from.w);
}

template <int bytes, typename Register> LEAF void load(thread Register* to, const device uchar* from, bool inside) {
  Words words = {0, 0, 0, 0};
  if (inside) words = words_of(*reinterpret_cast<const device typename Access<bytes>::Type*>(from));
  set_registers<bytes>(to, words);
}
template <int bytes, typename Register> LEAF void load(thread Register* to, const threadgroup uchar* from) {
  set_registers<bytes>(to, words_of(*reinterpret_cast<const threadgroup typename Access<bytes>::Type*>(from)));
}

template <int bytes> LEAF void store(Words words, device uchar* to, bool inside) {
  if (inside) *reinterpret_cast<device typename Access<bytes>::Type*>(to) = Access<bytes>::of(words);
}
template <int bytes> LEAF void store(Words words, threadgroup uchar* to) {
  *reinterpret_cast<threadgroup typename Access<bytes>::Type*>(to) = Access<bytes>::of(words);
}

// These use the leaves that follow.
#define read_i32(from) (*reinterpret_cast<const device int*>(from))
#define read_f32(from) as_real(*reinterpret_cast<const device int*>(from))
#define read_f16(from) widen_f16(int(*reinterpret_cast<const device ushort*>(from)))
#define read_bf16(from) widen_bf16(int(*reinterpret_cast<const device ushort*>(from)))
#define issue_fma(sum, a, b) *(sum) = fma_rn(*(a), *(b), *(sum))
