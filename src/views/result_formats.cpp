#include "views/result_formats.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "views/safe_text.h"

namespace waypost {
namespace {

constexpr std::size_t kAutomaticKeys = 20;

void append_text_cell(std::string& out, std::string_view raw) {
  const std::string cell = spreadsheet_text(raw);
  if (!cell.starts_with('\'') && cell.find_first_of(",\"\n") == std::string::npos) {
    out += cell;
    return;
  }
  out += '"';
  for (const char c : cell) out.append(c == '"' ? 2 : 1, c);
  out += '"';
}

void append_cell(std::string& out, const Value& value) {
  if (value.is_bool()) {
    out += value.boolean() ? "True" : "False";
  } else if (value.is_float() && !std::isfinite(value.number())) {
    out += text("{}", std::isnan(value.number()) ? std::abs(value.number()) : value.number());
  } else if (value.is_number()) {
    append_json(out, value);
  } else if (value.is_string()) {
    append_text_cell(out, value.string());
  } else if (!value.is_null()) {
    std::string json;
    append_lenient_json(json, value);
    append_text_cell(out, json);
  }
}

}  // namespace

std::string json_line(const Value& value) {
  std::string line;
  append_lenient_json(line, value);
  return line += '\n';
}

void CsvColumns::add(const Value::Map& row) {
  // The keys that Waypost fills in come last, and always get their columns.
  const std::size_t reserved = names_.empty() ? kAutomaticKeys : 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const bool is_among_last = i + reserved >= row.size();
    if (!is_among_last && names_.size() + reserved >= kMaxColumns) continue;
    if (places_.try_emplace(row[i].first, names_.size()).second) names_.push_back(row[i].first);
  }
}

bool CsvColumns::covers(const Value::Map& row) const {
  return is_full() || std::ranges::all_of(
                          row, [this](const auto& cell) { return places_.contains(cell.first); });
}

void CsvColumns::append_header(std::string& out) const {
  for (const std::string& name : names_) {
    append_text_cell(out, name);
    out += &name == &names_.back() ? '\n' : ',';
  }
}

void CsvColumns::append_row(std::string& out, const Value::Map& row) const {
  std::vector<const Value*> cells(names_.size());
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (i < names_.size() && names_[i] == row[i].first) {
      cells[i] = &row[i].second;
    } else if (const auto place = places_.find(row[i].first); place != places_.end()) {
      cells[place->second] = &row[i].second;
    }
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != nullptr) append_cell(out, *cells[i]);
    out += i + 1 == cells.size() ? '\n' : ',';
  }
}

}  // namespace waypost
