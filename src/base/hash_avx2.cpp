// Compiled with -mavx2, and called only where the processor has it.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <cstdint>

namespace shardkeep {

std::uint64_t checksum_avx2(const void* data, std::size_t size) { return XXH3_64bits(data, size); }

void add_to_checksum_avx2(void* state, const void* data, std::size_t size) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), data, size);
}

}  // namespace shardkeep
