// ldmatrix, stmatrix, mma and wgmma. The layouts are those of the PTX manual's matrix fragments:
// a lane's row is its quad, and its place in the quad picks its columns.
#include "memory.h"

#pragma GCC push_options
#pragma GCC optimize("O2")  // these loops are hot even in a kernel too long to optimize

#define QUAD (LANE / 4)
#define IN_QUAD (LANE % 4)

// One of this lane's two elements of an 8x8 matrix. `lanes` has the address of each row.
static u16 *matrix_element(int matrix, bool transposed, int half) {
  int row = transposed ? 2 * IN_QUAD + half : QUAD, column = transposed ? QUAD : 2 * IN_QUAD + half;
  return (u16 *)shared_memory(lanes[8 * matrix + row], 16, LOAD) + column;
}

static u32 load_matrix(int matrix, bool transposed) {
  return *matrix_element(matrix, transposed, 0) | *matrix_element(matrix, transposed, 1) << 16;
}

static void store_matrix(int matrix, bool transposed, u32 pair) {
  *matrix_element(matrix, transposed, 0) = pair;
  *matrix_element(matrix, transposed, 1) = pair >> 16;
}

// A warp's lanes fill in the operands together, and then each computes its own results.
static double a_rows[16][32], b_columns[256][32];
typedef struct { double (*decode)(u64); int bits; } Element;

static void unpack_register(Element e, u64 word, double *line, int step) {
  int count = e.bits < 32 ? 32 / e.bits : 1;
  for (int n = 0; n < count; n++)
    line[(4 * step + IN_QUAD) * count + n] = e.decode(word >> n * e.bits);
}

static void a_from_registers(Element e, const u64 *words, int count) {
  for (int n = 0; n < count; n++) unpack_register(e, words[n], a_rows[QUAD + n % 2 * 8], n / 2);
}

static void b_from_registers(Element e, const u64 *words, int count) {
  for (int n = 0; n < count; n++) unpack_register(e, words[n], b_columns[QUAD], n);
}

// Element k of a row of A or a column of B, in the tile that a wgmma descriptor describes.
static double described(Element e, u64 descriptor, bool transposed, int line, int k) {
  u32 address = (descriptor & 0x3fff) << 4;
  u32 leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
  int size = e.bits / 8, swizzle = descriptor >> 62, span = swizzle ? 256 >> swizzle : 16;
  if (transposed) {
    address += line * size % span + line * size / span * (swizzle ? leading : stride);
    address += k % 8 * span + k / 8 * (swizzle ? stride : leading);
  } else {
    address += line % 8 * span + line / 8 * stride;
    address += swizzle ? k * size : k * size % 16 + k * size / 16 * leading;
  }
  address ^= (address >> 7 & (span / 16 - 1)) << 4;
  u64 word = 0;
  memcpy(&word, shared_memory(address, size, LOAD), size);
  return e.decode(word);
}

// Four warps share a tile of 64 rows.
static void a_from_shared(Element e, u64 descriptor, bool transposed, int depth) {
  int row = LANE / 2, first_row = thread / 32 % 4 * 16;
  for (int k = LANE % 2; k < depth; k += 2)
    a_rows[row][k] = described(e, descriptor, transposed, first_row + row, k);
}

static void b_from_shared(Element e, u64 descriptor, bool transposed, int depth, int columns) {
  for (int column = LANE; column < columns; column += 32)
    for (int k = 0; k < depth; k++)
      b_columns[column][k] = described(e, descriptor, transposed, column, k);
}

static void accumulate(u64 *results, int count, int depth, bool is_f64) {
  pause_at(WARP_BARRIER);
  for (int n = 0; n < count; n++) {
    double *a = a_rows[QUAD + n / 2 % 2 * 8], *b = b_columns[n / 4 * 8 + 2 * IN_QUAD + n % 2];
    double sum = is_f64 ? from_f64(results[n]) : from_f32(results[n]);
    for (int k = 0; k < depth; k++) sum += a[k] * b[k];
    results[n] = is_f64 ? to_f64(sum) : to_f32(sum);
  }
  pause_at(WARP_BARRIER);
}

#pragma GCC pop_options
