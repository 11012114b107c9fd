/// @file
/// Tensors as the core sees them: a dtype, a shape and bytes. Nothing here is collective.
#pragma once

#include <shardkeep/requirements.hpp>
// The rest may need what that has checked.
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace shardkeep {

/// Element types, named as in PyTorch. Types narrower than a byte take one byte an element.
// clang-format off
enum class DType : std::uint8_t {
  boolean, uint8, uint16, uint32, uint64, int8, int16, int32, int64,
  float16, bfloat16, float32, float64, complex32, bcomplex32, complex64, complex128,
  float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu, float4_e2m1fn_x2,
  bits1x8, bits2x4, bits4x2, bits8, bits16,
  uint1, uint2, uint3, uint4, uint5, uint6, uint7, int1, int2, int3, int4, int5, int6, int7,
};
// clang-format on

[[nodiscard]] std::string_view dtype_name(DType dtype);
[[nodiscard]] std::optional<DType> dtype_named(std::string_view name);
[[nodiscard]] std::int64_t element_bytes(DType dtype);

using Shape = std::vector<std::int64_t>;

/// The bytes of a local tensor, in row-major order, wherever they live. Implement it for storage
/// that `host_tensor` cannot describe. Ranges never cut an element. A background save may
/// read it on the I/O thread, until the save's call or fence returns.
class Piece {
 public:
  Piece() = default;
  Piece(const Piece&) = delete;
  Piece& operator=(const Piece&) = delete;
  virtual ~Piece() = default;

  virtual void read(std::int64_t offset_bytes, std::span<std::byte> out) = 0;
  virtual void write(std::int64_t offset_bytes, std::span<const std::byte> bytes) = 0;
  /// The first byte, if all of them are contiguous in host memory. They are then used in place.
  [[nodiscard]] virtual std::byte* address() { return nullptr; }
};

/// Where a tensor's elements lie, by which a view or a second name for the same memory is known.
struct Footprint {
  int space = 0;  ///< 0 for host memory, and any other number for each device.
  std::int64_t address = 0;
  Shape strides{};  ///< In elements, one for each axis.
  std::int64_t element_bytes = 0;
  int reading = 0;  ///< Tells apart tensors that give different values for the same bytes.

  auto operator<=>(const Footprint&) const = default;
};

/// An accelerator. Only the adapters for PyTorch make one.
class Device;

/// What one rank has of a tensor.
struct LocalTensor {
  DType dtype = DType::float32;
  Shape shape{};
  std::shared_ptr<Piece> bytes{};
  /// Optional: a number that moves when the tensor changes. Overlapped capture checks it.
  std::function<std::int64_t()> revision{};
  /// Optional, and set by `host_tensor`. The memory must live as long as `bytes` does.
  std::optional<Footprint> footprint{};
  /// Optional: keeps the memory from being freed or moved for as long as its result lives.
  /// Overlapped capture holds that result until the fence.
  std::function<std::shared_ptr<void>()> lock_memory{};
  /// The program may change it before the fence, so overlapped capture copies it at the call.
  bool unwatched = false;
  /// For pinned host memory, the current device. Work that is queued there may still copy into it.
  Device* pinned_for = nullptr;
};

/// Describes host memory. `strides` count elements; without them the memory is contiguous.
/// `owner`, if given, is kept alive for as long as the memory is in use.
[[nodiscard]] LocalTensor host_tensor(void* data, DType dtype, Shape shape,
                                      const Shape& strides = {}, std::shared_ptr<void> owner = {});

/// Describes one field of an array of structs: each row is contiguous, and starts so many bytes
/// after the one before.
[[nodiscard]] LocalTensor host_field(void* first, DType dtype, Shape shape,
                                     std::int64_t row_stride_bytes,
                                     std::shared_ptr<void> owner = {});

/// Describes a tensor that is not in memory, and can only be saved. `read` gives any of its bytes.
[[nodiscard]] LocalTensor streamed_tensor(
    DType dtype, Shape shape,
    std::function<void(std::int64_t offset_bytes, std::span<std::byte> out)> read);

namespace detail {
/// Describes a dense tensor of PyTorch, which is on the host if `device` is null. `reading` has 1
/// for a lazy conjugation and 2 for a lazy negation.
[[nodiscard]] LocalTensor framework_tensor(Device* device, std::int64_t address, DType dtype,
                                           Shape shape, Shape strides, int reading,
                                           std::shared_ptr<void> owner);
}  // namespace detail

}  // namespace shardkeep
