#include <algorithm>
#include <array>
#include <bit>

#include <shardkeep/sampler.hpp>

#include "base/error.hpp"
#include "base/hash.hpp"

namespace shardkeep {

Sampler::Sampler(std::int64_t size, std::uint64_t seed) : size_(size), seed_(seed) {
  if (size < 1) fail(ErrorKind::misuse, "a sampler needs at least one sample");
}

// A Feistel network permutes the numbers of an even count of bits. Applying it until the result is
// in range permutes the range. Stored positions depend on this order, so it must never change.
std::int64_t Sampler::sample_at(std::int64_t position) const {
  const auto size = static_cast<std::uint64_t>(size_);
  const auto half = std::max<int>(2, (std::bit_width(size - 1) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(position);
  do {
    for (std::uint64_t round = 0; round < 6; ++round) {
      const std::array key{seed_, static_cast<std::uint64_t>(epoch_), round, value & mask};
      value = (value & mask) << half |
              ((value >> half) ^ (checksum(std::as_bytes(std::span(key))) & mask));
    }
  } while (value >= size);
  return static_cast<std::int64_t>(value);
}

std::int64_t Sampler::next_size(std::int64_t batch) const {
  return std::min(batch, size_ - position_);
}

std::vector<std::int64_t> Sampler::next(std::int64_t batch, int rank, int ranks) {
  if (batch < 1 || rank < 0 || rank >= ranks) {
    fail(ErrorKind::misuse, "there is no share of a batch of {} for rank {} of {}", batch, rank,
         ranks);
  }
  const auto count = next_size(batch);
  std::vector<std::int64_t> samples;
  for (std::int64_t i = rank; i < count; i += ranks) samples.push_back(sample_at(position_ + i));
  position_ += count;
  if (position_ == size_) {
    position_ = 0;
    ++epoch_;
  }
  return samples;
}

Json Sampler::state_dict() const {
  return {{"size", size_}, {"seed", seed_}, {"epoch", epoch_}, {"position", position_}};
}

void Sampler::load_state_dict(const Json& state) {
  if (state.at("size") != size_ || state.at("position") < 0 || state.at("position") >= size_) {
    fail(ErrorKind::mismatch,
         "the sampler was saved at {} of {} samples, and now has {}; name it in leave_out to start "
         "on new data",
         state.at("position").dump(), state.at("size").dump(), size_);
  }
  state.at("seed").get_to(seed_);
  state.at("epoch").get_to(epoch_);
  state.at("position").get_to(position_);
}

}  // namespace shardkeep
