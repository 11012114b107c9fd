#include "base/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <charconv>
#include <random>

#include "base/error.hpp"

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

namespace shardkeep {

#ifdef __x86_64__
std::uint64_t checksum_avx2(const void* data, std::size_t size);
void add_to_checksum_avx2(void* state, const void* data, std::size_t size);
#endif

std::uint64_t checksum(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return checksum_avx2(bytes.data(), bytes.size());
#endif
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::uint64_t checksum_in_parts(std::int64_t bytes, const GetPart& get) {
  constexpr std::int64_t part_bytes = 256 << 10;
  if (bytes <= part_bytes) return checksum(get(0, bytes));
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (std::int64_t at = 0; at < bytes; at += part_bytes) {
    const auto part = get(at, std::min(part_bytes, bytes - at));
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
      add_to_checksum_avx2(&state, part.data(), part.size());
      continue;
    }
#endif
    XXH3_64bits_update(&state, part.data(), part.size());
  }
  return XXH3_64bits_digest(&state);
}

std::string to_hex(std::uint64_t value) { return fmt::format("{:016x}", value); }

std::uint64_t from_hex(std::string_view text) {
  std::uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (to_hex(value) != text) fail(ErrorKind::damaged, "{:?} is not a checksum", text.substr(0, 40));
  return value;
}

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

bool is_id(std::string_view text) {
  return text.size() == 32 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace shardkeep
