// Checked calls and owned ids. Only this folder includes HDF5.
#pragma once

#include <hdf5.h>

#include <string_view>
#include <utility>

#include <shardkeep/tensor.hpp>

namespace shardkeep::hdf5 {

/// Throws an I/O error with HDF5's own account of the call that just failed.
[[noreturn]] void fail_call(std::string_view call);

template <class Result>
Result check(Result result, std::string_view call) {
  if (result < 0) fail_call(call);
  return result;
}

/// Owns an id of any kind.
class Handle {
 public:
  Handle() = default;
  Handle(hid_t id, std::string_view call) : id_(check(id, call)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  [[nodiscard]] hid_t get() const { return id_; }
  [[nodiscard]] hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// Keeps HDF5 from printing errors on this thread, and then restores the application's setting.
class Quiet {
 public:
  Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet();

 private:
  H5E_auto2_t printer_ = nullptr;
  void* argument_ = nullptr;
};

[[nodiscard]] Handle type_of(DType dtype);
/// Whether `type_of` is only an unsigned integer of the right size.
[[nodiscard]] bool lacks_hdf5_type(DType dtype);
[[nodiscard]] Handle space_of(const Shape& shape);

/// Access properties for the HDF5 1.10 file format, whose metadata has checksums.
[[nodiscard]] Handle file_access();

}  // namespace shardkeep::hdf5
