// Conversions between floating-point dtypes. They round to the nearest, and ties to even.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "layout/pieces.hpp"

namespace shardkeep {
namespace {

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

/// A 16-bit float that has `FractionBits` after the point.
template <int FractionBits>
struct Narrow {
  static constexpr int one = 1 << FractionBits;
  static constexpr int top_exponent = (1 << (15 - FractionBits)) - 1;
  static constexpr int bias = top_exponent / 2;

  static double widen(std::uint16_t bits) {
    const int exponent = (bits & 0x7fff) / one;
    const int fraction = bits % one;
    double size = fraction == 0 ? INFINITY : NAN;
    if (exponent < top_exponent) {
      size = std::ldexp(exponent == 0 ? fraction : one + fraction,
                        std::max(exponent, 1) - bias - FractionBits);
    }
    return bits >= 0x8000 ? -size : size;
  }

  static std::uint16_t narrow(double value) {
    constexpr int infinity = top_exponent * one;
    int bits = std::isnan(value) ? infinity + one / 2 : infinity;
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias);
      // A fraction that rounds up to two carries into the exponent, as it should.
      const auto steps =
          static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), FractionBits - exponent)));
      bits = std::min((exponent + bias - 1) * one + steps, infinity);
    }
    return static_cast<std::uint16_t>(std::signbit(value) ? bits + 0x8000 : bits);
  }
};

using Half = Narrow<10>;
using Brain = Narrow<7>;

double read_number(DType dtype, const std::byte* from) {
  if (dtype == DType::float32) return load<float>(from);
  if (dtype == DType::float64) return load<double>(from);
  const auto bits = load<std::uint16_t>(from);
  return dtype == DType::float16 ? Half::widen(bits) : Brain::widen(bits);
}

void write_number(double value, DType dtype, std::byte* to) {
  if (dtype == DType::float32) {
    store(static_cast<float>(value), to);
  } else if (dtype == DType::float64) {
    store(value, to);
  } else {
    store(dtype == DType::float16 ? Half::narrow(value) : Brain::narrow(value), to);
  }
}

void convert(std::span<const std::byte> in, DType from, std::span<std::byte> out, DType to) {
  const auto in_size = element_bytes(from);
  const auto out_size = element_bytes(to);
  for (std::int64_t i = 0; i * in_size < std::ssize(in); ++i) {
    write_number(read_number(from, &in[i * in_size]), to, &out[i * out_size]);
  }
}

class CastPiece final : public Piece {
 public:
  CastPiece(std::shared_ptr<Piece> base, DType inner, DType outer)
      : base_(std::move(base)), inner_(inner), outer_(outer) {}

  void read(std::int64_t offset, std::span<std::byte> out) override {
    std::vector<std::byte> kept(inner_bytes(std::ssize(out)));
    base_->read(inner_bytes(offset), kept);
    convert(kept, inner_, out, outer_);
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    std::vector<std::byte> kept(inner_bytes(std::ssize(in)));
    convert(in, outer_, kept, inner_);
    base_->write(inner_bytes(offset), kept);
  }

 private:
  [[nodiscard]] std::int64_t inner_bytes(std::int64_t outer_bytes) const {
    return outer_bytes / element_bytes(outer_) * element_bytes(inner_);
  }

  std::shared_ptr<Piece> base_;
  DType inner_;
  DType outer_;
};

}  // namespace

bool can_cast(DType from, DType to) {
  const auto is_float = [](DType dtype) {
    return dtype == DType::float16 || dtype == DType::bfloat16 || dtype == DType::float32 ||
           dtype == DType::float64;
  };
  return is_float(from) && is_float(to);
}

std::shared_ptr<Piece> cast_piece(std::shared_ptr<Piece> piece, DType inner, DType outer) {
  return std::make_shared<CastPiece>(std::move(piece), inner, outer);
}

}  // namespace shardkeep
