// Leaf instructions. Every loop, address and barrier that uses them is printed from the verified program.

#define LEAF
#define ulong uint64_t

// A grid above the device's limit is cut into several dispatches.
layout(push_constant) uniform Grid {
  int first_block;
  int blocks;
} grid;

int block_index() { return grid.first_block + int(gl_WorkGroupID.x); }
int block_count() { return grid.blocks; }
int cluster_rank() { return 0; }

// Lavapipe 22 takes exponential time over a long expression of uniforms alone, such as a chain of emulated fma.
#define NOT_UNIFORM(word) ((word) | int(gl_WorkGroupID.y))

float as_real(int word) { return intBitsToFloat(word); }
int as_bits(float value) { return floatBitsToInt(value); }
int top_bit(uint word) { return findMSB(word); }

#if !EMULATES
// The compiler never fuses or reorders these. Whether fma is fused, and what becomes of subnormals, the probe finds.
float fma_rn(float a, float b, float c) { precise float sum = fma(a, b, c); return sum; }
// NVIDIA's driver flushes subnormals in fma, and keeps them in a sum or a product. So those are fma too, with a 1 and a
// -0 that the compiler cannot see.
float add_rn(float a, float b) { return fma_rn(a, as_real(0x3f800000 | (grid.blocks >> 31)), b); }
float mul_rn(float a, float b) { return fma_rn(a, b, as_real(~0x7fffffff | (grid.blocks >> 31))); }
#endif

// Tensors are reached by address, so no binding's range limits their size.
layout(buffer_reference, buffer_reference_align = 2) buffer Bytes2 { uint16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Bytes4 { int value; };
layout(buffer_reference, buffer_reference_align = 8) buffer Bytes8 { ivec2 value; };
layout(buffer_reference, buffer_reference_align = 16) buffer Bytes16 { ivec4 value; };

ivec4 load2(int64_t from, bool inside) { ivec4 words = ivec4(0); if (inside) words.x = int(Bytes2(ulong(from)).value); return words; }
ivec4 load4(int64_t from, bool inside) { ivec4 words = ivec4(0); if (inside) words.x = Bytes4(ulong(from)).value; return words; }
ivec4 load8(int64_t from, bool inside) { ivec4 words = ivec4(0); if (inside) words.xy = Bytes8(ulong(from)).value; return words; }
ivec4 load16(int64_t from, bool inside) { ivec4 words = ivec4(0); if (inside) words = Bytes16(ulong(from)).value; return words; }

void store2(int word, int64_t to, bool inside) { if (inside) Bytes2(ulong(to)).value = uint16_t(word); }
void store4(int word, int64_t to, bool inside) { if (inside) Bytes4(ulong(to)).value = word; }
void store8(ivec2 words, int64_t to, bool inside) { if (inside) Bytes8(ulong(to)).value = words; }
void store16(ivec4 words, int64_t to, bool inside) { if (inside) Bytes16(ulong(to)).value = words; }

#define read_i32(from) load4(from, true).x
#define read_f32(from) as_real(load4(from, true).x)
#define read_f16(from) widen_f16(load2(from, true).x)
#define read_bf16(from) widen_bf16(load2(from, true).x)

#define block_barrier() barrier()
