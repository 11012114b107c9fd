#include "device/driver.hpp"

#include <dlfcn.h>

#include <array>

#include "base/error.hpp"
#include "base/imports.hpp"

namespace shardkeep {
namespace {

struct Driver {
  int (*add)(void* address, std::size_t bytes, unsigned flags) = nullptr;
  int (*remove)(void* address) = nullptr;
  int (*forget_error)() = nullptr;
};

/// For CUDA these are the driver's calls, since a failure of the runtime's would also be that of
/// the program's next kernel. HIP has only a runtime, so there the error is taken back.
constexpr std::array<std::array<const char*, 3>, 2> driver_calls{
    {{"cuMemHostRegister_v2", "cuMemHostUnregister", ""},
     {"hipHostRegister", "hipHostUnregister", "hipGetLastError"}}};
constexpr unsigned for_all_contexts = 1;

Driver loaded_driver() {
  for (const std::string& path : loaded_libraries()) {
    // A driver stays for good, since its memory may be unregistered at any later time.
    void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    for (const auto& [add, remove, forget_error] : driver_calls) {
      const Driver driver{reinterpret_cast<decltype(Driver::add)>(::dlsym(library, add)),
                          reinterpret_cast<decltype(Driver::remove)>(::dlsym(library, remove)),
                          reinterpret_cast<int (*)()>(::dlsym(library, forget_error))};
      if (driver.add != nullptr && driver.remove != nullptr) return driver;
    }
    ::dlclose(library);
  }
  return {};
}

}  // namespace

bool register_memory(Device& device, Registration& registration) {
  if (registration.held) return *registration.held != nullptr;
  registration.held = nullptr;
  const auto memory = registration.memory;
  const Driver driver = memory.empty() ? Driver() : loaded_driver();
  if (driver.add == nullptr) return false;
  const auto succeeds = [&device, driver](const std::function<int()>& call) {
    int status = -1;
    device.in_context([&] {
      status = call();
      if (status != 0 && driver.forget_error != nullptr) driver.forget_error();
    });
    return status == 0;
  };
  if (!succeeds([&] { return driver.add(memory.data(), memory.size(), for_all_contexts); }))
    return false;
  registration.held.emplace(memory.data(), [succeeds, driver](void* address) {
    // It fails only if the device has, or the process is ending.
    FirstError().attempt([&] { succeeds([&] { return driver.remove(address); }); });
  });
  return true;
}

}  // namespace shardkeep
