// Keyword arguments as option structs. The defaults are the structs' own.
#pragma once

#include "bridge.hpp"

namespace shardkeep::python {

[[nodiscard]] Options options_from(const nb::dict& given);
[[nodiscard]] ReaderOptions reader_options_from(const nb::dict& given);
[[nodiscard]] Load load_from(const nb::dict& given);
[[nodiscard]] WarmStart warm_start_from(const nb::dict& given);

}  // namespace shardkeep::python
