#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace shardkeep {

/// A copy into memory that will not be read soon. Storing past the cache saves fetching each line
/// first; `memcpy` does so only for copies far larger than most tensors.
inline void copy_past_cache(const std::byte* from, std::span<std::byte> to) {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t line = 64;
  if (to.size() >= 4096) {
    done = -reinterpret_cast<std::uintptr_t>(to.data()) % line;
    std::memcpy(to.data(), from, done);
    for (; done + line <= to.size(); done += line) {
      const auto* in = reinterpret_cast<const __m128i*>(from + done);
      auto* out = reinterpret_cast<__m128i*>(to.data() + done);
      // The processor's own prefetcher stops at the end of each page.
      __builtin_prefetch(from + done + 4096, 0, 2);
      // Loads come first. One that follows a store at its own offset in a page waits for that
      // store, which makes a copy into memory from malloc ten times slower on Intel's processors.
      const __m128i first = _mm_loadu_si128(in);
      const __m128i second = _mm_loadu_si128(in + 1);
      const __m128i third = _mm_loadu_si128(in + 2);
      const __m128i fourth = _mm_loadu_si128(in + 3);
      _mm_stream_si128(out, first);
      _mm_stream_si128(out + 1, second);
      _mm_stream_si128(out + 2, third);
      _mm_stream_si128(out + 3, fourth);
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to.data() + done, from + done, to.size() - done);
}

}  // namespace shardkeep
