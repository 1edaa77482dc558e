#include "values.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "base/base64.h"
#include "base/fail.h"
#include "search/space.h"
#include "views/safe_text.h"
#include "worker/channel.h"

namespace waypost::python {
namespace {

constexpr SizeLimit kReportLimit{"The report", 1'000'000, kMaxMessageBytes,
                                 "Put large data in a checkpoint."};

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Returns nothing for text with lone surrogates.
std::optional<std::string_view> strict_utf8(nb::handle text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes != nullptr) return std::string_view(bytes, static_cast<std::size_t>(size));
  PyErr_Clear();
  return std::nullopt;
}

std::string_view bytes_of(nb::handle bytes) {
  const auto typed = nb::borrow<nb::bytes>(bytes);
  return {typed.c_str(), typed.size()};
}

// Returns nothing for text with a lone surrogate that stands for no byte.
std::optional<std::string> text_bytes(nb::handle text) {
  if (const auto utf8 = strict_utf8(text)) return std::string(*utf8);
  PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (bytes == nullptr && PyErr_ExceptionMatches(PyExc_UnicodeEncodeError) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  return std::string(bytes_of(checked(bytes)));
}

std::string encoded_with(nb::handle text, const char* errors) {
  return std::string(bytes_of(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", errors))));
}

[[noreturn]] void refuse_surrogate(nb::handle text, const std::string& path) {
  constexpr Py_ssize_t kShown = 40;
  refuse(
      "The text '{}'{} has a lone surrogate, which is half of a character and cannot be stored. "
      "Pass text.encode(errors='replace').decode() instead.",
      encoded_with(checked(PyUnicode_Substring(text.ptr(), 0, kShown)), "backslashreplace"),
      path.empty() ? "" : " in '" + path + "'");
}

Value encode_integer(nb::handle integer) {
  int overflow = 0;
  const std::int64_t small = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return small;
  return Value::tagged("$int", from_str(checked(PyNumber_ToBase(integer.ptr(), 16))));
}

nb::object decode_tagged(std::string_view tag, const Value& payload, nb::handle decode) {
  if (tag == "$tuple") return checked(PySequence_Tuple(to_python(payload, decode).ptr()));
  if (tag == "$int") return checked(PyLong_FromString(payload.string().c_str(), nullptr, 16));
  if (tag == "$bytes") {
    const std::string bytes = from_base64(payload.string());
    return nb::bytes(bytes.data(), bytes.size());
  }
  if (tag == "$dict") {
    nb::dict dict;
    for (const Value& pair : payload.list()) {
      dict[to_python(pair.list().at(0), decode)] = to_python(pair.list().at(1), decode);
    }
    return dict;
  }
  nb::object contents = to_python(payload, decode);
  if (decode && !decode.is_none()) return decode(to_str(tag), contents);
  return nb::cast(Tagged{std::string(tag), std::move(contents)});
}

}  // namespace

nb::str to_str(std::string_view text) {
  return nb::borrow<nb::str>(checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape")));
}

std::string from_str(nb::handle text) {
  std::optional<std::string> bytes = text_bytes(text);
  if (!bytes) refuse_surrogate(text, "");
  return std::move(*bytes);
}

Value Encoder::encode(nb::handle object) {
  if (path_.empty()) values_ = bytes_ = 0;
  measure(object, path_.size());
  return convert(object);
}

// Counts the values before anything is copied, since a few shared references can stand for more
// than fits in memory. Returns false if the object nests too deeply, and `convert` then throws with
// the path.
bool Encoder::measure(nb::handle object, std::size_t depth) {
  if (depth > kMaxNesting) return false;
  PyObject* raw = object.ptr();
  const auto measure_items = [this](nb::handle sequence, std::size_t at) {
    const auto item = PyList_CheckExact(sequence.ptr()) ? PyList_GetItem : PyTuple_GetItem;
    for (Py_ssize_t index = 0; index < Py_SIZE(sequence.ptr()); ++index) {
      if (!measure(item(sequence.ptr(), index), at)) return false;
    }
    return true;
  };
  const auto length_of = [](PyObject* text) {
    return static_cast<std::size_t>(PyUnicode_GetLength(text));
  };
  count(1, PyUnicode_CheckExact(raw) ? length_of(raw) : 0);
  if (PyList_CheckExact(raw) || PyTuple_CheckExact(raw)) return measure_items(object, depth + 1);
  if (PyDict_CheckExact(raw)) {
    for (const auto& [key, member] : nb::borrow<nb::dict>(object)) {
      if (PyUnicode_CheckExact(key.ptr())) {
        count(0, length_of(key.ptr()));
      } else if (!measure(key, depth + 1)) {
        return false;
      }
      if (!measure(member, depth + 1)) return false;
    }
  } else if (PyBytes_CheckExact(raw) && bytes_of(object).size() <= max_inline_bytes_) {
    count(0, bytes_of(object).size());
  } else if (object.type().is(nb::type<Tagged>())) {
    const nb::handle payload = nb::cast<const Tagged&>(object).payload;
    return PyList_CheckExact(payload.ptr()) ? measure_items(payload, depth)
                                            : measure(payload, depth);
  }
  return true;
}

void Encoder::count(std::size_t values, std::size_t bytes) {
  values_ += values;
  bytes_ += bytes;
  if (values_ > limit_.values) {
    refuse("{} holds more than {} values, where a shared one counts each time. {}", limit_.subject,
           limit_.values, limit_.advice);
  }
  if (bytes_ > limit_.bytes) {
    refuse("{} holds too much text: the limit is {}. {}", limit_.subject,
           readable_bytes(static_cast<double>(limit_.bytes)), limit_.advice);
  }
}

Value Encoder::convert(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyFloat_CheckExact(raw)) return PyFloat_AsDouble(raw);
  if (PyLong_CheckExact(raw)) return encode_integer(object);
  if (PyUnicode_CheckExact(raw)) {
    std::optional<std::string> bytes = text_bytes(object);
    if (!bytes) refuse_surrogate(object, path('/'));
    return std::move(*bytes);
  }
  if (PyDict_CheckExact(raw)) return encode_dict(object);
  if (PyList_CheckExact(raw)) return encode_items(object);
  if (PyTuple_CheckExact(raw)) return Value::tagged("$tuple", encode_items(object));
  if (PyBool_Check(raw)) return raw == Py_True;
  if (object.is_none()) return {};
  if (PyBytes_CheckExact(raw) && bytes_of(object).size() <= max_inline_bytes_) {
    return Value::tagged("$bytes", to_base64(bytes_of(object)));
  }
  if (object.type().is(nb::type<Tagged>())) return encode_tagged(nb::cast<const Tagged&>(object));
  if (fallback_) return fallback_(*this, object);
  refuse("'{}' cannot be of type {}.", path('/'), nb::inst_name(object).c_str());
}

Value Encoder::encode_at(Step step, nb::handle object) {
  if (path_.size() >= kMaxNesting) {
    path_.resize(3);
    refuse("'{}/...' nests deeper than {} levels, or contains itself.", path('/'), kMaxNesting);
  }
  path_.push_back(step);
  Value value = convert(object);
  path_.pop_back();
  return value;
}

Value Encoder::encode_dict(nb::handle dict) {
  // A fallback runs Python code, during which another thread may change the original.
  const auto stable = nb::borrow<nb::dict>(checked(PyDict_Copy(dict.ptr())));
  bool plain_keys = true;
  for (const auto& [key, member] : stable) {
    const auto name = PyUnicode_CheckExact(key.ptr()) ? strict_utf8(key) : std::nullopt;
    plain_keys = plain_keys && name && !(stable.size() == 1 && name->starts_with('$'));
  }
  if (plain_keys) {
    Value::Map map;
    map.reserve(stable.size());
    for (const auto& [key, member] : stable)
      map.emplace_back(from_str(key), encode_at({key}, member));
    return map;
  }
  Value::List pairs;
  for (const auto& [key, member] : stable) {
    Value::List pair;
    pair.push_back(encode_at({key}, key));
    pair.push_back(encode_at({key}, member));
    pairs.emplace_back(std::move(pair));
  }
  return Value::tagged("$dict", std::move(pairs));
}

Value::List Encoder::encode_items(nb::handle sequence) {
  Value::List items;
  for (const nb::handle item : nb::borrow<nb::tuple>(checked(PySequence_Tuple(sequence.ptr())))) {
    items.push_back(encode_at({.index = items.size()}, item));
  }
  return items;
}

// The parts of a payload belong to the tagged object's own place, so they add nothing to the path.
Value Encoder::encode_tagged(const Tagged& tagged) {
  if (!PyList_CheckExact(tagged.payload.ptr())) {
    return Value::tagged(tagged.tag, convert(tagged.payload));
  }
  Value::List parts;
  for (const nb::handle part : nb::borrow<nb::list>(tagged.payload)) parts.push_back(convert(part));
  return Value::tagged(tagged.tag, std::move(parts));
}

std::string Encoder::path(char separator) const {
  std::string joined;
  for (const Step& step : path_) {
    if (&step != path_.data()) joined += separator;
    if (step.key) {
      const nb::str key(step.key);
      joined += text_bytes(key).value_or(encoded_with(key, "backslashreplace"));
    } else {
      joined += std::to_string(step.index);
    }
  }
  return joined;
}

Value to_value(nb::handle object) { return Encoder().encode(object); }

Value encode_metrics(nb::handle metrics, nb::handle simplify) {
  const auto simplified = [simplify](Encoder& encoder, nb::handle object) {
    return encoder.encode(simplify(object, to_str(encoder.path('/'))));
  };
  Value encoded = Encoder(simplified, SIZE_MAX, kReportLimit).encode(metrics);
  if (!encoded.tag().empty()) refuse("Metric names must be text that does not start with '$'.");
  return encoded;
}

nb::object to_python(const Value& value, nb::handle decode) {
  if (value.is_null()) return nb::none();
  if (value.is_bool()) return nb::bool_(value.boolean());
  if (value.is_integer()) return nb::int_(value.integer());
  if (value.is_float()) return nb::float_(value.number());
  if (value.is_string()) return to_str(value.string());
  if (value.is_list()) {
    nb::list list;
    for (const Value& item : value.list()) list.append(to_python(item, decode));
    return list;
  }
  if (!value.tag().empty()) return decode_tagged(value.tag(), value.payload(), decode);
  nb::dict dict;
  for (const auto& [key, member] : value.map()) dict[to_str(key)] = to_python(member, decode);
  return dict;
}

void bind_values(nb::module_& module) {
  module.attr("MAX_NESTING") = kMaxNesting;
  module.attr("MAX_CONFIG_VALUES") = kMaxConfigValues;
  module.attr("MAX_CONFIG_BYTES") = kMaxConfigBytes;
  module.attr("MAX_REPORT_VALUES") = kReportLimit.values;
  module.def("terminal_text", [](const nb::str& raw) {
    return to_str(terminal_text(encoded_with(raw, "replace")));
  });
  module.def("spreadsheet_text", [](const nb::str& raw) {
    return to_str(spreadsheet_text(encoded_with(raw, "replace")));
  });
  nb::class_<Tagged>(module, "Tagged")
      .def(nb::init<std::string, nb::object>())
      .def_ro("tag", &Tagged::tag)
      .def_ro("payload", &Tagged::payload);
}

}  // namespace waypost::python
