// The CPU version of the kernels' ptx.cuh, which says what each function means. The machine beside this file
// defines whatever is only declared here. Every kernel is compiled with this, so it includes no system header.
#pragma once
#include "types.cuh"

#define TW_DEVICE inline
#define TW_EXPORT extern "C" __attribute__((visibility("default")))
#define TW_KERNEL(threads, blocks_per_sm)                             \
  TW_EXPORT const int tw_launch_bounds[2] = {threads, blocks_per_sm}; \
  TW_EXPORT void
#define TW_PARAMS(Type) const Type&
#define TW_OFFSET(Type, member) __builtin_offsetof(Type, member)

// A call to an instruction that the target lacks does not compile, unless it is dead code. So it is with ptxas.
#define TW_LACKING __attribute__((noipa, error("this GPU has no such instruction")))
#if TW_CAPABILITY >= 80
#define FROM_80
#else
#define FROM_80 TW_LACKING
#endif
#if TW_CAPABILITY >= 89
#define FROM_89
#else
#define FROM_89 TW_LACKING
#endif
#if TW_CAPABILITY >= 90
#define FROM_90
#else
#define FROM_90 TW_LACKING
#endif
#if TW_CAPABILITY == 90
#define ONLY_90
#else
#define ONLY_90 TW_LACKING
#endif

namespace emulator {

struct Position {
  int thread;
  u32 block, blocks, shared_base;
};
extern Position position;  // of the thread that is running

enum Access { READ, WRITE };
enum Element { F16, BF16, E4M3, E5M2, S8, TF32, F64 };

// What the text of one wgmma instruction says.
struct MmaShape {
  int cols;
  Element x_element, y_element;
  bool x_transposed, y_transposed, negated;
};

void check_global(const void* address, u32 bytes, u32 alignment, Access access);
void* own_shared(u32 address, u32 bytes, u32 alignment, Access access);
void set_registers(int count, bool grow);
void store_matrices(u32 address, Vector<u32, 4> registers, int count, bool transposed);
void copy_exactly(u32 destination, const void* source, u32 bytes);
void wait_for_copies(int pending);
void wait_for_stores(int pending);
void issue_mma(MmaShape shape, void* sums, u64 x, u64 y, bool add);
void issue_mma(MmaShape shape, void* sums, const u32* x, u64 y, bool add);
void wait_for_mmas(int pending);

}  // namespace emulator

namespace ptx {

constexpr int CAPABILITY = TW_CAPABILITY;

// ---- Threads and blocks

inline int thread_index() { return emulator::position.thread; }
inline u32 block_index() { return emulator::position.block; }
inline u32 block_count() { return emulator::position.blocks; }
int warp_index();
bool elect();
float exchange(float value, int mask);
bool any(bool value);
u32 shuffle(u32 value, int lane);
inline double shuffle_double(double value, int lane) {
  const u64 bits = __builtin_bit_cast(u64, value), high = shuffle(bits >> 32, lane);
  return __builtin_bit_cast(double, high << 32 | shuffle(bits, lane));
}

void sync_warp();
void sync_block();
void barrier_sync(int id, int threads);
void barrier_arrive(int id, int threads);
FROM_90 void sync_cluster();

template <int COUNT> ONLY_90 void shrink_registers() { emulator::set_registers(COUNT, false); }
template <int COUNT> ONLY_90 void grow_registers() { emulator::set_registers(COUNT, true); }

// ---- Dependent launch

void wait_for_previous_kernel();
inline void allow_next_kernel() {}

// ---- Global and shared memory

template <class T> T load_global(const T* address) {
  emulator::check_global(address, sizeof(T), alignof(T), emulator::READ);
  return *address;
}
template <class T> void store_global(T* address, T value) {
  emulator::check_global(address, sizeof(T), alignof(T), emulator::WRITE);
  *address = value;
}
inline void store_global_if(bool wanted, Vector<u32, 4>* address, Vector<u32, 4> value) {
  if (wanted) store_global(address, value);
}
template <class T> T* settled(T* address) { return address; }
inline void add_global(u64* address, u64 value) { store_global(address, load_global(address) + value); }
inline void max_global(u32* address, u32 value) {
  store_global(address, load_global(address) < value ? value : *address);
}
inline void prefetch_l2(const void*) {}

inline void publish(u64* address, u64 value) { store_global(address, value); }
void await_value(const u64* address, u64 value);

inline u32 shared_base() { return emulator::position.shared_base; }
template <class T> T load_shared(u32 address) {
  return *(const T*)emulator::own_shared(address, sizeof(T), alignof(T), emulator::READ);
}
template <class T> void store_shared(u32 address, T value) {
  *(T*)emulator::own_shared(address, sizeof(T), alignof(T), emulator::WRITE) = value;
}

FROM_80 void copy_async(u32 destination, const void* source, int bytes);
FROM_80 void copy_word_async(u32 destination, const void* source, int bytes);
template <int BYTES> FROM_80 void copy_async_if(bool wanted, u32 destination, const void* source) {
  if (wanted) emulator::copy_exactly(destination, source, BYTES);
}
FROM_80 void hold_for_copies(u32 barrier);
FROM_80 void copy_async_commit();
template <int PENDING> FROM_80 void copy_async_wait() { emulator::wait_for_copies(PENDING); }

FROM_90 u32 peer_address(u32 address, u32 rank);
FROM_90 void store_peer(u32 address, Vector<float, 4> value, u32 barrier);

FROM_90 inline void store_matrices(u32 address, u32 a, u32 b, u32 c, u32 d) {
  emulator::store_matrices(address, {a, b, c, d}, 4, false);
}
FROM_90 inline void store_matrices_transposed(u32 address, u32 a, u32 b, u32 c, u32 d) {
  emulator::store_matrices(address, {a, b, c, d}, 4, true);
}
FROM_90 inline void store_matrices_transposed(u32 address, u32 a, u32 b) {
  emulator::store_matrices(address, {a, b}, 2, true);
}

// ---- mbarriers

FROM_90 void mbarrier_init(u32 barrier, int arrivals);
FROM_90 inline void mbarrier_init_fence() {}
FROM_90 void mbarrier_arrive(u32 barrier);
FROM_90 void mbarrier_arrive_peer(u32 barrier);
FROM_90 void mbarrier_arrive_expecting(u32 barrier, int bytes);
FROM_90 void mbarrier_wait(u32 barrier, u32 parity);
FROM_90 inline void mbarrier_wait_for_peers(u32 barrier, u32 parity) { mbarrier_wait(barrier, parity); }

// ---- TMA

FROM_90 inline void tma_prefetch_map(const TensorMap*) {}
FROM_90 inline void tma_prefetch(const TensorMap*, Coordinates) {}
FROM_90 void tma_load(u32 destination, const TensorMap* map, Coordinates at, u32 barrier);
FROM_90 void tma_load_multicast(u32 destination, const TensorMap* map, Coordinates at, u32 barrier, u16 ranks);
FROM_90 void async_read_fence();
FROM_90 void tma_store(const TensorMap* map, Coordinates at, u32 source);
FROM_90 void tma_store_commit();
template <int PENDING> FROM_90 void tma_store_wait() { emulator::wait_for_stores(PENDING); }

// ---- wgmma

ONLY_90 inline void wgmma_fence() {}
ONLY_90 void wgmma_commit();
template <int PENDING> ONLY_90 void wgmma_wait() { emulator::wait_for_mmas(PENDING); }
template <class T> void pin(T&) {}

// ---- Arithmetic

inline u32 funnel_right(u32 low, u32 high, u32 bits) { return ((u64)high << 32 | low) >> bits % 32; }
u32 permute(u32 low, u32 high, u32 selector);
FROM_90 inline u32 max_halves(u32 a, u32 b) { return ((a < b ? b : a) & ~0xFFFF) | (u16)((u16)a < (u16)b ? b : a); }
inline u32 to_bits(float value) { return __builtin_bit_cast(u32, value); }
inline float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
float widen(fp16 value);
u32 pack_fp16(float low, float high);
FROM_80 u32 pack_bf16(float low, float high);
FROM_80 u32 pack_finite_bf16(float low, float high);
FROM_80 inline u32 round_to_tf32(float value) {
  const u32 bits = to_bits(value), tie = CAPABILITY >= 90 ? bits >> 13 & 1 : 1;
  return value != value ? 0x7FFFE000 : bits + 0xFFF + tie & ~0x1FFF;
}
FROM_89 u16 pack_e4m3(float low, float high);
FROM_89 u16 pack_e5m2(float low, float high);
FROM_89 u32 widen_e4m3(u16 pair);
inline u32 both_halves(u32 pair, bool high) { return (u16)(pair >> 16 * high) * 0x10001u; }
u32 multiply_fp16(u32 a, u32 b);
FROM_80 u32 multiply_bf16(u32 a, u32 b);
float fast_exp2(float x);
float fast_reciprocal(float x);

}  // namespace ptx
