#pragma once

#include <functional>

#include "base/value.h"
#include "bindings.h"

// Conversions between Python objects and Values, in the tagged encoding of docs/formats.md. All of
// them need the GIL.
namespace waypost::python {

// A tag that has no Python type of its own.
struct Tagged {
  std::string tag;
  nb::object payload;
};

// Bytes that are not UTF-8 pass through as surrogate escapes, as in Python's own file names.
nb::str to_str(std::string_view text);
std::string from_str(nb::handle text);

// The most that one tree may hold. A shared object counts each time that it occurs.
struct SizeLimit {
  std::string_view subject;
  std::size_t values = 0;
  std::size_t bytes = 0;  // It counts the bytes of text, which are fewer than its JSON takes.
  std::string_view advice;
};

inline constexpr SizeLimit kStateLimit{"The dict", 20'000'000, 1U << 30U,
                                       "Store long lists as arrays."};

// Converts a Python object to a Value, within a size limit. It only borrows the objects that it
// visits, and is not thread-safe.
class Encoder {
 public:
  // A fallback encodes an object whose type has no encoding. It may call `encode` again.
  using Fallback = std::function<Value(Encoder& encoder, nb::handle object)>;

  explicit Encoder(Fallback fallback = {}, std::size_t max_inline_bytes = SIZE_MAX,
                   SizeLimit limit = kStateLimit)
      : fallback_(std::move(fallback)), max_inline_bytes_(max_inline_bytes), limit_(limit) {}

  Value encode(nb::handle object);
  // Returns the keys and indexes that lead to the object being encoded.
  std::string path(char separator) const;

 private:
  struct Step {
    nb::handle key;  // It is null for an index.
    std::size_t index = 0;
  };

  bool measure(nb::handle object, std::size_t depth);
  void count(std::size_t values, std::size_t bytes);
  Value convert(nb::handle object);
  Value encode_at(Step step, nb::handle object);
  Value encode_dict(nb::handle dict);
  Value::List encode_items(nb::handle sequence);
  Value encode_tagged(const Tagged& tagged);

  Fallback fallback_;
  std::size_t max_inline_bytes_;
  SizeLimit limit_;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
  std::vector<Step> path_;
};

// Converts plain values and Tagged objects, and throws on any other type.
Value to_value(nb::handle object);
// `simplify(value, path)` gives a plain stand-in for a value of another type, or raises.
Value encode_metrics(nb::handle metrics, nb::handle simplify);
// Other tags become `decode(tag, payload)`, or Tagged objects if `decode` is null or None.
nb::object to_python(const Value& value, nb::handle decode = {});

}  // namespace waypost::python
