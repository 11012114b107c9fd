#include "comm/open_mpi.hpp"

#include <dlfcn.h>

namespace shardkeep {

int* open_mpi_setting(const char* name) {
  using Find = int (*)(const char* name, int* index);
  using Get = int (*)(int index, void* place, void* source, const char** source_file);
  const auto find = reinterpret_cast<Find>(::dlsym(RTLD_DEFAULT, "mca_base_var_find_by_name"));
  const auto get = reinterpret_cast<Get>(::dlsym(RTLD_DEFAULT, "mca_base_var_get_value"));
  int index = 0;
  int* place = nullptr;
  if (find == nullptr || get == nullptr || find(name, &index) != 0) return nullptr;
  return get(index, static_cast<void*>(&place), nullptr, nullptr) == 0 ? place : nullptr;
}

}  // namespace shardkeep
