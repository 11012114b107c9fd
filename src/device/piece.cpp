#include "device/piece.hpp"

#include <array>

#include "base/error.hpp"
#include "device/ring.hpp"
#include "layout/pieces.hpp"
#include "layout/strided.hpp"

namespace shardkeep {
namespace {

constexpr int conjugated = 1;
constexpr int negated = 2;

class DevicePiece final : public Piece {
 public:
  DevicePiece(DeviceArray given, std::shared_ptr<void> owner)
      : array(std::move(given)), owner_(std::move(owner)) {}

  void read(std::int64_t offset, std::span<std::byte> out) override {
    array.device->follow_program();
    read_through_ring(std::array{DeviceRead{{&array, {offset, offset + std::ssize(out)}}, out}});
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    array.device->follow_program();
    DeviceWriter writer(*array.device, std::min<std::int64_t>(std::ssize(in), 4 << 20));
    writer.write(in, {&array, {offset, offset + std::ssize(in)}});
    writer.finish();
  }

  const DeviceArray array;

 private:
  std::shared_ptr<void> owner_;
};

/// Floating-point or complex elements, some of whose signs are the opposite of those in `base`.
class FlippedPiece final : public Piece {
 public:
  FlippedPiece(std::shared_ptr<Piece> given, DType dtype, int reading)
      : base(std::move(given)), element_bytes_(element_bytes(dtype)) {
    const bool is_complex = dtype_name(dtype).find("complex") != std::string_view::npos;
    const bool is_negated = (reading & negated) != 0;
    if (is_complex && is_negated) sign_bytes_.push_back(element_bytes_ / 2 - 1);
    if (is_negated != ((reading & conjugated) != 0)) sign_bytes_.push_back(element_bytes_ - 1);
  }

  void read(std::int64_t offset, std::span<std::byte> out) override {
    base->read(offset, out);
    flip(out);
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    std::vector<std::byte> flipped(in.begin(), in.end());
    flip(flipped);
    base->write(offset, flipped);
  }

  const std::shared_ptr<Piece> base;

 private:
  void flip(std::span<std::byte> bytes) const {
    for (const auto first : sign_bytes_) {
      for (auto at = first; at < std::ssize(bytes); at += element_bytes_)
        bytes[at] ^= std::byte{0x80};
    }
  }

  std::int64_t element_bytes_;
  std::vector<std::int64_t> sign_bytes_;
};

/// `skip` counts the elements of the shape that come before the piece.
DeviceArray array_at(Device* device, std::int64_t address, std::int64_t size, const Shape& shape,
                     const Shape& strides, std::int64_t skip) {
  if (Strided(shape, strides, 0, size).contiguous()) return {device, address + skip * size, size};
  return {device, address, size, shape, strides, skip * size};
}

}  // namespace

LocalTensor detail::framework_tensor(Device* device, std::int64_t address, DType dtype, Shape shape,
                                     Shape strides, int reading, std::shared_ptr<void> owner) {
  LocalTensor local;
  if (device == nullptr) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    local = host_tensor(reinterpret_cast<void*>(address), dtype, std::move(shape), strides,
                        std::move(owner));
  } else {
    const auto size = element_bytes(dtype);
    local.dtype = dtype;
    local.bytes = std::make_shared<DevicePiece>(array_at(device, address, size, shape, strides, 0),
                                                std::move(owner));
    local.shape = std::move(shape);
    local.footprint = {device->index() + 1, address, std::move(strides), size};
  }
  if (reading == 0) return local;
  if (const auto name = dtype_name(dtype); name.find("float") == std::string_view::npos &&
                                           name.find("complex") == std::string_view::npos) {
    fail(ErrorKind::misuse, "a lazily negated {} cannot be stored; store resolve_neg()", name);
  }
  local.footprint.value().reading = reading;
  local.bytes = std::make_shared<FlippedPiece>(std::move(local.bytes), dtype, reading);
  return local;
}

const DeviceArray* array_of(const Piece& piece) {
  return typeid(piece) == typeid(DevicePiece) ? &static_cast<const DevicePiece&>(piece).array
                                              : nullptr;
}

Device* device_of(const Piece& piece) {
  const bool is_flipped = typeid(piece) == typeid(FlippedPiece);
  const auto* array = array_of(is_flipped ? *static_cast<const FlippedPiece&>(piece).base : piece);
  return array == nullptr ? nullptr : array->device;
}

std::shared_ptr<Piece> region_of(const LocalTensor& local, const Shape& shape, std::int64_t first,
                                 const Region& region) {
  const DeviceArray* whole = array_of(*local.bytes);
  const bool is_all = region.size() == volume(local.shape);
  if (whole == nullptr || is_all || (!whole->is_contiguous() && shape != local.shape))
    return piece_of_region(local.bytes, shape, first, region, local.dtype);
  const Shape strides = whole->is_contiguous() ? row_major_strides(shape) : whole->strides;
  std::int64_t corner = -first;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    corner += region.box.offset[axis] * strides[axis];
  const auto size = whole->element_bytes;
  return std::make_shared<DevicePiece>(array_at(whole->device, whole->address + corner * size, size,
                                                region.box.shape, strides, region.elements.begin),
                                       local.bytes);
}

}  // namespace shardkeep
