#include "partitions/schema.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/buffer.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace shardkeep {

Shape Field::shape(std::int64_t rows) const {
  Shape whole{rows};
  whole.insert(whole.end(), row_shape.begin(), row_shape.end());
  return whole;
}

Schema::Schema(EntityType given) : type(std::move(given)) {
  const auto require = [&](bool holds, const std::string& rule) {
    if (!holds) fail(ErrorKind::misuse, "the entity type {:?}: {}", type.name, rule);
  };
  require(!type.name.empty() && is_utf8(type.name), "its name must be UTF-8, and not empty");
  require(type.dim > 0, "dim must be positive");
  require(!type.rows.empty(), "it needs the row count of at least one partition");
  require(type.max_opaque_bytes >= 0 && type.max_opaque_bytes <= std::int64_t{1} << 40,
          "max_opaque_bytes must be from 0 to 2^40");
  for (const auto rows : type.rows) {
    require(rows >= 0 && rows <= max_tensor_bytes - offsets.back(), "a row count is out of range");
    offsets.push_back(offsets.back() + rows);
  }
  fields.push_back({{}, dataset::embeddings, type.dtype, {type.dim}});
  for (const auto& [name, dtype, shape] : type.state) {
    require(std::ranges::count(fields, name, &Field::name) == 0,
            fmt::format("the state name {:?} is empty or given twice", name));
    fields.push_back({name, dataset::state + name, dtype, shape});
  }
  for (Field& field : fields) {
    const auto problem =
        shape_problem(field.shape(std::max<std::int64_t>(offsets.back(), 1)), field.dtype);
    require(!problem, problem.value_or(""));
    field.row_bytes = volume(field.row_shape) * element_bytes(field.dtype);
    require(field.row_bytes > 0, fmt::format("a row of {} is empty", field.dataset));
  }
}

std::int64_t Schema::start_of(int part, std::size_t field) const {
  std::int64_t start = 0;
  for (std::size_t i = 0; i < field; ++i)
    start += round_up(type.rows[part] * fields[i].row_bytes, 64);
  return start;
}

LocalTensor Schema::allocate(int part, std::size_t field) const {
  const auto memory = std::make_shared<Buffer>();
  const auto rows = type.rows[part];
  return host_tensor(memory->get(std::max<std::int64_t>(rows * fields[field].row_bytes, 1)).data(),
                     fields[field].dtype, fields[field].shape(rows), {}, memory);
}

void Schema::check(int part, std::size_t field, const LocalTensor& tensor) const {
  const Field& wanted = fields[field];
  const Shape shape = wanted.shape(type.rows[part]);
  if (tensor.dtype != wanted.dtype || tensor.shape != shape) {
    fail(ErrorKind::misuse, "{} should be {} {}, and is {} {}", wanted.dataset,
         dtype_name(wanted.dtype), shape_text(shape), dtype_name(tensor.dtype),
         shape_text(tensor.shape));
  }
  if (!tensor.bytes && type.rows[part] > 0)
    fail(ErrorKind::misuse, "{} has no bytes", wanted.dataset);
}

std::string Schema::fingerprint() const {
  std::string text =
      fmt::format("{:?}: {} partitions with checksum {}, opaque {}", type.name, parts(),
                  to_hex(checksum(std::as_bytes(std::span(offsets)))), type.max_opaque_bytes);
  for (const Field& field : fields) {
    text += fmt::format(", {:?} {} {}", field.dataset, dtype_name(field.dtype), field.row_shape);
  }
  return text + "; ";
}

}  // namespace shardkeep
